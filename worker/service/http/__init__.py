"""What the routes share: reading bodies, checking tokens and reporting errors."""
