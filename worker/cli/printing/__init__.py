"""What each command prints for a person, when `--json` is not given."""
