"""Loads the configuration and opens the store, for a command."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from venire.cli.output import warn
from venire.config import Config, Storage, load_config, load_storage
from venire.core import SetupError
from venire.evidence.reports.evaluators import KnownEvaluator, chosen_evaluators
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


class Opened(NamedTuple):
    store: Store
    storage: Storage
    evaluators: list[KnownEvaluator]


@contextmanager
def open_evidence(
    config: Path,
    store: Path | None,
    only: str | None,
    eval_ver: str | None = None,
    run: str | None = None,
) -> Iterator[Opened]:
    """With `--store` the configuration may be absent: each evaluator's latest version is read."""
    loaded = load_config(config, store=store) if config.exists() else None
    storage = load_storage(config, store=store)
    for warning in loaded.warnings if loaded else ():
        warn(f"warning: {warning}")
    with open_store(storage) as opened:
        with opened.reading() as db:
            configured = loaded.plan.evaluators if loaded else ()
            evaluators = chosen_evaluators(db, configured, only, eval_ver, run)
        yield Opened(opened, storage, evaluators)
