"""Reads JSON items as other producers' outcomes, human labels and end users' feedback."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from typing import Any, NoReturn

from msgspec.structs import replace

from venire.evidence.judge_version import judges_of
from venire.evidence.labels.gold import is_demo
from venire.evidence.labels.people import is_persons_name
from venire.judges.scales import WINNERS, levels_text
from venire.service.context import ServiceContext
from venire.service.ingest.external.writing import (
    MOST_NAME,
    Entry,
    Receipt,
    Refusal,
    is_name,
    outside_outcome,
    write_entries,
)
from venire.sources.dates import Dates
from venire.sources.items import BadInput
from venire.sources.values import as_id, as_name, as_tags
from venire.store.evidence.labels import Label, Source

MOST_ITEMS = 200

_LABEL_SOURCES: dict[str, Source] = {"human": "outcomes", "feedback": "feedback"}
_MOST_NUMBER = 1_000_000
_SATISFACTION = "satisfied"  # the metric, where no judge asks that


async def write_outcomes(
    service: ServiceContext, items: Sequence[object], *, admin: bool, known_only: bool = False
) -> Receipt:
    """Items are as in the route's body. The caller has checked the token or the signed-in page.

    This does not look at `api_enabled`, which switches only the route.
    """
    own = {evaluator.id.casefold() for evaluator in service.config.plan.evaluators}
    now = service.now()
    judges = judges_of(service.config.plan)[::-1]
    rubrics = {it.metric: it.scale.levels for it in judges if it.scale.levels}
    entries: list[Entry | Refusal] = []
    for item in items:
        try:
            entries.append(_read(_Fields(item), own, rubrics, admin, now))
        except _Refused as refused:
            entries.append(Refusal(*refused.args))
    return await write_entries(service, entries, known_only)


async def write_feedback(
    service: ServiceContext, req_id: object, is_satisfied: bool, note: object
) -> Receipt:
    """A thumb names no metric, so it labels each one that asks whether the user was satisfied."""
    asking = [it.metric for it in judges_of(service.config.plan) if it.asks_satisfaction]
    item = {"req_id": req_id, "source": "feedback", "pass": is_satisfied, "note": note}
    items = [item | {"metric": metric} for metric in dict.fromkeys(asking or [_SATISFACTION])]
    return await write_outcomes(service, items, admin=False)


class _Refused(Exception):
    """Its arguments are those of a `Refusal`."""


class _Fields:
    def __init__(self, item: object) -> None:
        if not isinstance(item, dict):
            raise _Refused("invalid_item", None, "Each outcome must be a JSON object.")
        self.get = item.get

    def name(self, field: str) -> str | None:
        raw = self.get(field)
        if raw is None:
            return None
        name = str(raw).strip()
        if type(raw) not in (str, int, float) or not is_name(name):
            raise _invalid(field, f"one line of text, of up to {MOST_NAME} bytes")
        return name or None

    def required(self, field: str) -> str:
        return self.name(field) or _missing(field)

    def req_id(self) -> str:
        """Normalised as a record's id is, so that the two match."""
        raw = self.get("req_id")
        if raw is not None and type(raw) not in (str, int, float):
            raise _invalid("req_id", "the request's id, as text")
        return as_id(raw) or _missing("req_id")

    def number(self, field: str, least: int, most: int) -> float | None:
        raw = self.get(field)
        if raw is None:
            return None
        if type(raw) not in (int, float) or not least <= raw <= most:
            raise _invalid(field, f"a number from {least:,} to {most:,}")
        return float(raw)

    def of_type(self, field: str, kinds: type | tuple[type, ...], wanted: str) -> Any:
        raw = self.get(field)
        if raw is not None and not isinstance(raw, kinds):
            raise _invalid(field, wanted)
        return raw

    def levels(self) -> list[int]:
        wanted = "a list of up to 101 whole numbers: the rubric's levels"
        raw: list[Any] = self.of_type("levels", list, wanted) or []
        if len(raw) > 101 or any(type(it) is not int or abs(it) > _MOST_NUMBER for it in raw):
            raise _invalid("levels", wanted)
        return raw

    def time(self, field: str) -> datetime | None:
        try:
            return None if self.get(field) is None else Dates().read(self.get(field))
        except BadInput:
            raise _invalid(field, "a time such as 2026-01-31T09:30:00Z") from None

    def verdict(self) -> dict[str, Any]:
        if self.get("winner") not in (None, *WINNERS):
            raise _invalid("winner", "`a`, `b` or `tie`")
        if (category := self.name("category")) in WINNERS or (category and self.get("winner")):
            raise _invalid("category", "a name other than `a`, `b` and `tie`, with no `winner`")
        return {
            "category": category,
            "value": self.number("value", 0, 1),
            "passed": self.of_type("pass", bool, "true or false"),
            "winner": self.get("winner"),
        }


def _read(
    fields: _Fields,
    own: Collection[str],
    rubrics: Mapping[str, Sequence[int]],
    admin: bool,
    now: datetime,
) -> Entry:
    req_id, metric = fields.req_id(), fields.required("metric")
    source = fields.required("source").casefold()
    if source == "human" and not admin:
        detail = "A human label is gold, so it needs the admin's token."
        raise _Refused("admin_only", "source", detail)
    if source == "venire":
        detail = "This source marks Venire's own outcomes. Name your kind, as `judge` or `code`."
        raise _Refused("reserved_source", "source", detail)
    if source in _LABEL_SOURCES:
        label = _label(fields, req_id, metric, _LABEL_SOURCES[source], own)
        if label.score is not None:
            label = replace(label, scale=levels_text(fields.levels() or rubrics.get(metric, ())))
        return Entry(label, claimed=fields.get("basis"))
    if fields.get("undo"):
        raise _invalid("undo", "left out, as only human labels and feedback can be undone")
    evaluator, version = fields.required("evaluator"), fields.required("eval_ver")
    if evaluator.casefold() in own:
        detail = "This is one of Venire's own evaluators. Give yours another name."
        raise _Refused("reserved_evaluator", "evaluator", detail)
    outcome = outside_outcome(
        *(req_id, evaluator, version, metric, source, fields.time("ts") or now),
        **_with_a_result(fields.verdict()),
        reason=fields.of_type("reason", str, "text"),
        cost_usd=fields.number("cost_usd", 0, _MOST_NUMBER),
        model=fields.name("model"),
        tags=_tags(fields),
    )
    return Entry(outcome, coerced=outcome.eval_ver != version, claimed=fields.get("basis"))


def _label(
    fields: _Fields, req_id: str, metric: str, source: Source, own: Collection[str]
) -> Label:
    if is_demo(_tags(fields)):
        raise _Refused("demo_data", "labels", "Demo data is never gold. Send real labels.")
    result_fields: dict[str, Any] = {}
    if not fields.of_type("undo", bool, "true or false"):
        score = fields.number("score", -_MOST_NUMBER, _MOST_NUMBER)
        result_fields = _with_a_result(fields.verdict() | {"score": score})
        result_fields["winner"] = result_fields.pop("category") or result_fields["winner"]
        result_fields["note"] = fields.of_type("note", str, "text")
    content_hash = fields.name("content_hash") or ""
    return Label(req_id, metric, _annotator(fields, own), source, content_hash, **result_fields)


def _annotator(fields: _Fields, own: Collection[str]) -> str:
    labels = fields.get("labels")
    in_labels = as_name(labels.get("annotator")) if isinstance(labels, dict) else None
    evaluator = fields.name("evaluator") or ""
    # One person who labels for two judges must not pass for two people who agree.
    fallback = "" if evaluator.casefold() in own else evaluator
    # People's names hold characters that other names may not, such as joiners and wide spaces.
    named = fields.get("annotator")
    if not (isinstance(named, str) and is_persons_name(named := named.strip())):
        named = fields.name("annotator")
    return named or in_labels or fallback


def _tags(fields: _Fields) -> tuple[str, ...]:
    labels = fields.of_type("labels", (dict, list), "an object or a list")
    return as_tags(labels) if labels else ()


def _with_a_result(result_fields: dict[str, Any]) -> dict[str, Any]:
    if all(part is None for part in result_fields.values()):
        raise _Refused(
            "missing_field", "value", "Give `value` (0 to 1), `pass`, `winner` or `category`."
        )
    return result_fields


def _missing(field: str) -> NoReturn:
    raise _Refused("missing_field", field, f"`{field}` is required.")


def _invalid(field: str, wanted: str) -> _Refused:
    return _Refused("invalid_field", field, f"`{field}` must be {wanted}.")
