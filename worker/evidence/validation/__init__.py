"""Measures a judge against labels, and promotes it."""
