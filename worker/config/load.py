"""From a file or a mapping to a plan."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from venire.budget import to_nanos
from venire.config.compile.egress import EgressAudit, EgressPath
from venire.config.compile.evaluators import Checks, compile_evaluators
from venire.config.compile.rules import check_settings
from venire.config.compile.tracing_tools import audit_tools
from venire.config.document import Document, read_document
from venire.config.messages import explain
from venire.config.problems import Abandoned, ConfigError, Findings, in_file_order
from venire.config.schema.settings import Settings
from venire.core import SetupError
from venire.plan import Capture, Plan, Postgres

DEFAULT_NAME = "venire.yaml"


@dataclass(frozen=True, slots=True)
class Config:
    settings: Settings
    plan: Plan
    state_dir: Path
    warnings: tuple[str, ...]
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
    rubrics: Sequence[Mapping[str, Any]] = (),
) -> Config:
    """Read and compile a file. No key or endpoint variable has to be set.

    `rubrics` are another file's, which this one may name. They come after its own.
    """
    document = read_document(path)
    if rubrics:
        own = {it.id for it in _validate(document, str(path)).evals.rubrics}
        evals = (document.data or {}).get("evals") or {}
        every = [*(evals.get("rubrics") or ()), *(it for it in rubrics if it["id"] not in own)]
        document.data = (document.data or {}) | {"evals": evals | {"rubrics": every}}
    return _compile(document, str(path), path.parent, store, environ, checks or {})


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
    return _storage(_validate(document, str(path)), path.parent, store)


def _validate(document: Document, source: str) -> Settings:
    """The first round of errors: each key by itself. Compiling is the second."""
    findings = Findings(document.line_of)
    findings.errors += document.repeats
    try:
        settings = Settings.model_validate({} if document.data is None else document.data)
    except ValidationError as failure:
        explain(failure, findings)
    if findings.errors:  # raised out here, since pydantic's error holds what was typed
        raise ConfigError(source, in_file_order(findings.errors))
    return settings


def _compile(
    document: Document,
    source: str,
    base_dir: Path,
    store: Path | None,
    environ: Mapping[str, str],
    checks: Checks,
) -> Config:
    settings, findings = _validate(document, source), Findings(document.line_of)
    check_settings(settings, findings)
    audit = EgressAudit(environ, findings)
    with suppress(Abandoned):
        evaluators = tuple(compile_evaluators(settings, base_dir, checks, audit, findings))
    _audit_other_paths(settings, audit, own_store=store is None)
    audit_tools(settings, audit, findings)
    if findings.errors:
        raise ConfigError(source, in_file_order(findings.errors))
    storage = _storage(settings, base_dir, store)
    total = settings.evals.max_usd_per_day
    total_cap = None if total is None else to_nanos(total)
    return Config(
        settings=settings,
        plan=Plan(
            evaluators,
            storage.store,
            total_cap,
            storage.capture,
            settings.evals.outcomes.retention,
            settings.egress.hosts,
        ),
        state_dir=storage.state_dir,
        warnings=tuple(map(str, in_file_order(findings.warnings))),
        egress_paths=tuple(audit.paths),
        unset_variables=tuple(map(str, in_file_order(audit.unset.warnings))),
    )


def _audit_other_paths(settings: Settings, audit: EgressAudit, *, own_store: bool) -> None:
    if own_store and (store := settings.store):
        sends = "prompts, responses and outcomes"
        audit.add(settings.egress_for(store), store, ("store",), "url_env", sends)
    if alerts := settings.evals.alerts:
        sends = "evaluator ids, rates and spend"
        audit.add(settings.egress_for(alerts), alerts, ("evals", "alerts"), "endpoint_env", sends)
    if export := settings.evals.otel_export:
        at = ("evals", "otel_export")
        sends = "outcomes with reasons" if export.reasons else "outcomes"
        audit.add(settings.egress_for(export), export, at, "endpoint_env", sends)


def _storage(settings: Settings, base_dir: Path, store: Path | None) -> Storage:
    if store and re.match(r"[a-z][\w+]+:/|.*password=", str(store)):
        raise SetupError(
            "--store takes the path of a SQLite file. For PostgreSQL, put the URL in a variable "
            "and name that in the configuration: `store: {external: allow, url_env: NAME}`."
        )
    # Unlike Path.expanduser, this does not raise for an unknown user.
    folder = os.path.expanduser(settings.dashboard.state_dir)  # noqa: PTH111
    state_dir = (base_dir / folder).absolute()
    postgres = settings.store and Postgres(
        settings.egress_for(settings.store), settings.store.url_env
    )
    capture = settings.dashboard.capture.model_dump(exclude={"path"})
    return Storage(
        settings, store or postgres or state_dir / "venire.db", state_dir, Capture(**capture)
    )
