"""The HTTP application: its routes, tokens and errors."""
