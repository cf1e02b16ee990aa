"""Queries on the daemon's working state: its queue, leases, checkpoints and alerts."""
