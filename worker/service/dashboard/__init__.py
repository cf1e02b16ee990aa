"""The dashboard: its templates, and the data for each page."""
