"""Queries that count and list outcomes."""
