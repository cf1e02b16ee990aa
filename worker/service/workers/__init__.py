"""From the durable queue to the pipeline."""
