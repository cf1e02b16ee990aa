"""From HTTP bodies and followed files to the durable queue."""
