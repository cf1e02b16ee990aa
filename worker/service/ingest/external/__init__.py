"""Outcomes and labels from other producers."""
