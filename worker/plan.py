"""A configuration, compiled to what the pipeline runs."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

from venire.budget import Nanos, Price
from venire.judges import Judge, Record, Unit, eval_ver
from venire.judges.cascades import parts_of
from venire.judges.model_judge import ModelJudge
from venire.judges.sections import as_text
from venire.model_names import names_of
from venire.redaction import Redaction
from venire.transports import Egress, Seat


@dataclass(frozen=True, slots=True)
class Where:
    """Which records an evaluator looks at. Within a key any pattern may match; all keys must."""

    models: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()
    names: tuple[str, ...] = ()
    tool_steps: bool = True
    agents: tuple[str, ...] = ()
    tools: tuple[str, ...] = ()
    metadata: tuple[tuple[str, tuple[str, ...]], ...] = ()  # keys, each with its patterns

    def skips(self, record: Record) -> str | None:
        """The reason that this record is not eligible, if there is one."""
        if self.models and not _any_match(self.models, names_of(record.model or "")):
            return "where.model"
        if self.tags and not _any_match(self.tags, record.tags):
            return "where.tags"
        if self.names and not _any_match(self.names, (record.name or "",)):
            return "where.name"
        if self.agents and not _any_match(self.agents, _agents(record)):
            return "where.agent"
        if self.tools and not _any_match(self.tools, tools_called(record)):
            return "where.tool"
        for key, patterns in self.metadata:
            if not _any_match(patterns, _texts(record.metadata.get(key))):
                return "where.metadata"
        if record.tool_step and not self.tool_steps:
            return "where.step"
        return None


def _agents(record: Record) -> tuple[str, ...]:
    names = record.agent, *(step.name for step in record.steps if step.kind == "agent")
    return tuple(filter(None, names))


def tools_called(record: Record) -> tuple[str, ...]:
    calls = [call for turn in record.messages for call in turn.tool_calls]
    steps = (step.name or "" for step in record.steps if step.kind == "tool_call")
    return (*steps, *(call.name for call in (*calls, *record.tool_calls)))


def _texts(value: object) -> tuple[str, ...]:
    values = value if isinstance(value, list) else [value]
    return tuple(as_text(each) for each in values if each is not None)


def _any_match(patterns: tuple[str, ...], values: tuple[str, ...]) -> bool:
    return any(v == p or fnmatchcase(v, p) for p in patterns for v in values)


@dataclass(frozen=True, eq=False)
class Evaluator:
    id: str
    metric: str
    judge: Judge
    sample_rate: float
    cap: Nanos | None = None
    prices: Mapping[Seat, Price] = field(default_factory=dict)  # one for each of the judge's seats
    where: Where = field(default_factory=Where)
    same_family_allowed: bool = False
    user_satisfaction: bool | None = None  # None leaves it to the rubric and the metric's name
    sharers: int = 1  # how many evaluators share its votes and `account`: a checklist's criteria
    redaction: Redaction | None = None  # the same for all evaluators of a plan
    unit: Unit = "call"
    idle: float = 1800  # seconds without news after which the daemon closes a trace or session

    @cached_property
    def account(self) -> str:
        """Whose cap and spend it counts under. A checklist's criteria, `ID/NAME`, share `ID`."""
        return self.id.partition("/")[0]

    @property
    def gives_pass_rate(self) -> bool:
        return bool(self.sample_rate) and self.judge.scale.has_pass

    @cached_property
    def version(self) -> str:
        return eval_ver(self.judge, self.redaction and self.redaction.identity, self.unit)


def means_user_satisfaction(metric: str) -> bool:
    """True of `satisfied` and `user-satisfaction`, but not of `constraint-satisfaction`."""
    pattern = "(judge|is|overall|end|user|customer)*satisf(ied|action)(score|rate|rating)?"
    return bool(re.fullmatch(pattern, re.sub("[^a-z]", "", metric.lower())))


@dataclass(frozen=True, slots=True)
class Capture:
    """What is kept of the judged text."""

    request: bool = False
    response: bool = False
    reasons: bool = True
    ttl: float = 720 * 3600  # seconds; 0 keeps them as long as their outcome


@dataclass(frozen=True, slots=True)
class Postgres:
    egress: Egress
    url_env: str
    environ: Mapping[str, str] = field(
        default_factory=lambda: os.environ, repr=False, compare=False
    )

    def __str__(self) -> str:
        return "the PostgreSQL database"


@dataclass(frozen=True, eq=False)
class Plan:
    evaluators: tuple[Evaluator, ...]
    store: Path | Postgres  # a path is a SQLite file
    total_cap: Nanos | None = None
    capture: Capture = field(default_factory=Capture)
    retention: float = 0  # seconds that outcomes are kept; 0 is for ever
    hosts: tuple[str, ...] | None = None  # `egress.hosts`, for the buckets that are read

    @property
    def units(self) -> frozenset[Unit]:
        return frozenset(evaluator.unit for evaluator in self.evaluators)

    @property
    def metadata_keys(self) -> list[str]:
        """Those that a question or a `where` names."""
        parts = [part for it in self.evaluators for part in parts_of(it.judge)]
        asked = [
            key for it in parts if isinstance(it, ModelJudge) for key in it.method.metadata_keys
        ]
        return sorted({*asked, *(key for it in self.evaluators for key, _ in it.where.metadata)})
