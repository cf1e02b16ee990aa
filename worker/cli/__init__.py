"""The `venire` command. It only parses and prints."""

from venire.cli.app import main

__all__ = ["main"]
