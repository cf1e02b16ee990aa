"""The daemon: its routes, its durable queue, its workers and its background tasks."""
