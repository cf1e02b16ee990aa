"""The daemon: its routes, its durable queue, and the chores that run beside the judging."""
