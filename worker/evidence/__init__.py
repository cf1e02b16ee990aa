"""What human labels and outcomes say about a judge."""
