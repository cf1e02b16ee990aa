"""From bytes to JSON values and table rows."""
