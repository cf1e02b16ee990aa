"""Loads the configuration for a command."""

from pathlib import Path

from venire.cli.output import warn
from venire.config import Config, load_config
from venire.transports import SetupError


def load_for_judging(path: Path, store: Path | None) -> Config:
    config = load_config(path, store=store)
    if not config.plan.evaluators:
        raise SetupError(f"{path} has no `evals.evaluators`. `venire init` writes an example.")
    for warning in config.warnings:
        warn(f"warning: {warning}")
    return config
