"""What the daemon sends of its own accord: alerts, and outcomes as OpenTelemetry events."""
