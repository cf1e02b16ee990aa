"""Code checks: free, offline verdicts."""
