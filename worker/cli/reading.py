"""Opens the store and parses times, for the commands that report on stored outcomes."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from pydantic import TypeAdapter, ValidationError

from venire.cli.loading import open_store
from venire.cli.output import warn
from venire.config import load_config, load_storage
from venire.config.schema.settings import Evals
from venire.config.schema.values import Seconds
from venire.core import SetupError
from venire.evidence.reports.evaluators import KnownEvaluator, known_evaluators
from venire.store import Store


class Opened(NamedTuple):
    store: Store
    settings: Evals
    evaluators: list[KnownEvaluator]


@contextmanager
def open_evidence(
    config: Path, store: Path | None, only: str | None, eval_ver: str | None = None
) -> Iterator[Opened]:
    """With `--store` the configuration may be absent: each evaluator's latest version is read."""
    loaded = load_config(config, store=store) if config.exists() else None
    storage = load_storage(config, store=store)
    for warning in loaded.warnings if loaded else ():
        warn(f"warning: {warning}")
    with open_store(storage) as opened:
        with opened.reading() as db:
            configured = loaded.plan.evaluators if loaded else ()
            evaluators = known_evaluators(db, configured, only, eval_ver)
        yield Opened(opened, storage.settings.evals, evaluators)


def moment(text: str, now: float, option: str) -> float:
    """A duration before now, or a date or time, which is UTC unless it says otherwise."""
    try:
        return now - TypeAdapter[float](Seconds).validate_python(text)
    except ValidationError:
        pass
    try:
        when = datetime.fromisoformat(text.strip())
    except ValueError:
        raise SetupError(
            f"{option} takes a duration such as 24h or 7d, or a UTC time such as 2027-01-31 "
            "or 2027-01-31T09:00."
        ) from None
    return (when if when.tzinfo else when.replace(tzinfo=UTC)).timestamp()
