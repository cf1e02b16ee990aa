"""The ways in for outcomes and labels that Venire did not make."""
