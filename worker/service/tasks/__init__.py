"""One file for each background task. Each exports a `chore`: see `venire.service.schedule`."""
