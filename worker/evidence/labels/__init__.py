"""Human labels: choosing rows to label, importing labels, and the gold set."""
