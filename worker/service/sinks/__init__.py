"""Where the daemon sends things: alerts to a webhook, and outcomes to a collector."""
