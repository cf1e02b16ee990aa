"""Purging, retention, export and import."""
