"""Rate limits, concurrency and retries."""
