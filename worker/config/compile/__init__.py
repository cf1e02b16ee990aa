"""From validated keys to a plan."""
