"""The dashboard: its templates, and what each of them is given."""
