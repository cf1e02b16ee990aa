"""Loads the configuration, and opens the store, for a command."""

from collections.abc import Iterator
from pathlib import Path

from venire.cli.output import warn
from venire.config import Config, Storage, load_config, load_storage
from venire.core import SetupError
from venire.store import Store
from venire.store.admin.retention import expire_text
from venire.store.judging.requests import StoredRequest, stored_requests


def load_for_judging(path: Path, store: Path | None) -> Config:
    config = load_config(path, store=store)
    if not config.plan.evaluators:
        raise SetupError(f"{path} has no `evals.evaluators`. `venire init` writes an example.")
    for warning in config.warnings:
        warn(f"warning: {warning}")
    return config


def open_store(config: Config | Storage, *, create: bool = False) -> Store:
    """Open the store, and erase text that is past `capture.ttl`, or hide it if read-only."""
    store = Store(config.plan.store if isinstance(config, Config) else config.store, create=create)
    expire_text(store, config.settings.dashboard.capture.stated_ttl)
    return store


def existing_store(config: Path, store: Path | None) -> Store:
    return open_store(load_storage(config, store=store))


def captured_traffic(config: Path, store: Path | None) -> Iterator[StoredRequest]:
    with existing_store(config, store) as opened:
        yield from stored_requests(opened)
