"""From a file or a mapping to a plan."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from venire.budget import to_nanos
from venire.config.compile.egress import EgressAudit, EgressPath
from venire.config.compile.entries import compile_evaluators
from venire.config.compile.graders import Checks
from venire.config.compile.rules import check_settings
from venire.config.document import Document, read_document
from venire.config.messages import explain
from venire.config.problems import ConfigError, Findings, in_file_order
from venire.config.schema.block import rule
from venire.config.schema.settings import Settings
from venire.core import SetupError
from venire.plan import Capture, Plan, Postgres
from venire.transports import Egress

DEFAULT_NAME = "venire.yaml"


@dataclass(frozen=True, slots=True)
class Config:
    settings: Settings
    plan: Plan
    state_dir: Path
    warnings: tuple[str, ...]
    egress: Egress  # for `evals.alerts` and `evals.otel_export`, where they are present
    egress_paths: tuple[EgressPath, ...]
    unset_variables: tuple[str, ...]  # warnings too, but only of use before something is sent


@dataclass(frozen=True, slots=True)
class Storage:
    """All that reading a store needs."""

    settings: Settings
    store: Path | Postgres
    state_dir: Path
    capture: Capture


def load_config(
    path: Path,
    *,
    store: Path | None = None,
    environ: Mapping[str, str] = os.environ,
    checks: Checks | None = None,
) -> Config:
    """Read and compile a file. No key or endpoint variable has to be set."""
    return _compile(read_document(path), str(path), path.parent, store, environ, checks or {})


def parse_config(
    data: Mapping[str, Any],
    *,
    base_dir: Path,
    store: Path | None = None,
    environ: Mapping[str, str] = os.environ,
    checks: Checks | None = None,
) -> Config:
    """Compile what a file would hold. `checks` are your own functions, by evaluator id."""
    return _compile(Document(data), "The configuration", base_dir, store, environ, checks or {})


def load_storage(path: Path, *, store: Path | None = None) -> Storage:
    """Find the store without compiling any judge. With `store`, `venire.yaml` need not exist."""
    optional = store is not None and path == Path(DEFAULT_NAME) and not path.exists()
    document = Document() if optional else read_document(path)
    settings, findings = _validate(document)
    if findings.faults:
        raise ConfigError(str(path), in_file_order(findings.faults))
    return _storage(settings, path.parent, store)


def _validate(document: Document) -> tuple[Settings, Findings]:
    findings = Findings(document.line_of)
    findings.faults += document.repeats
    data = {} if document.data is None else document.data
    try:
        return Settings.model_validate(data), findings
    except ValidationError as failure:
        explain(failure, findings)
    return Settings.salvage(data), findings


def _compile(
    document: Document,
    source: str,
    base_dir: Path,
    store: Path | None,
    environ: Mapping[str, str],
    checks: Checks,
) -> Config:
    settings, findings = _validate(document)
    check_settings(settings, findings)
    exits = EgressAudit(_gate(settings), environ, findings)
    with rule:
        evaluators = compile_evaluators(settings, checks, exits, findings)
    _open_other_exits(settings, exits, own_store=store is None)
    if findings.faults:
        raise ConfigError(source, in_file_order(findings.faults))
    storage = _storage(settings, base_dir, store)
    total = settings.evals.max_usd_per_day
    total_cap = None if total is None else to_nanos(total)
    return Config(
        settings=settings,
        plan=Plan(
            evaluators, storage.store, total_cap, storage.capture, settings.evals.outcomes.retention
        ),
        state_dir=storage.state_dir,
        warnings=tuple(map(str, in_file_order(findings.warnings))),
        egress=exits.gate,
        egress_paths=tuple(exits.paths),
        unset_variables=tuple(map(str, in_file_order(exits.unset.warnings))),
    )


def _gate(settings: Settings) -> Egress:
    """Safe to share: each block that uses it is refused without its own `external: allow`."""
    with rule:
        if settings.egress.hosts is not None:
            return Egress("allow", frozenset(settings.egress.hosts))
    return Egress("allow")


def _open_other_exits(settings: Settings, exits: EgressAudit, *, own_store: bool) -> None:
    with rule:
        if own_store:
            exits.open(settings.store, ("store",), "url_env", "prompts, responses and outcomes")
    with rule:
        sends = "evaluator ids, rates and spend"
        exits.open(settings.evals.alerts, ("evals", "alerts"), "endpoint_env", sends)
    with rule:
        export = settings.evals.otel_export
        sends = "outcomes with reasons" if export and export.reasons else "outcomes"
        exits.open(export, ("evals", "otel_export"), "endpoint_env", sends)


def _storage(settings: Settings, base_dir: Path, store: Path | None) -> Storage:
    if store and re.match(r"[a-z][\w+]+:/|.*password=", str(store)):
        raise SetupError(
            "--store takes the path of a SQLite file. For PostgreSQL, put the URL in a variable "
            "and name that in the configuration: `store: {external: allow, url_env: NAME}`."
        )
    # Unlike Path.expanduser, this does not raise for an unknown user.
    folder = os.path.expanduser(settings.dashboard.state_dir or ".venire")  # noqa: PTH111
    state_dir = (base_dir / folder).absolute()
    postgres = settings.store and Postgres(_gate(settings), settings.store.url_env)
    capture = settings.dashboard.capture.model_dump(exclude={"path"}, exclude_none=True)
    return Storage(
        settings, store or postgres or state_dir / "venire.db", state_dir, Capture(**capture)
    )
