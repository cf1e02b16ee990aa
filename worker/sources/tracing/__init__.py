"""Model calls in spans and log events."""
