"""People's labels: choosing rows for them, and importing them."""
