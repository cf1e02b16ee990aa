"""Scores a finite input."""
