"""Exports and imports votes, outcomes, labels and spend."""
