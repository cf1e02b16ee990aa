"""Queries on outcomes, votes, batches and spend."""
