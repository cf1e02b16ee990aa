"""People's annotations in a tracing tool, as rows of labels."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime

from venire.evidence.labels.importing import LabelRow
from venire.judges import Record, Unit
from venire.plan import Evaluator
from venire.sources import Reader
from venire.sources.values import as_name
from venire.tracing_tools.periods import read_period
from venire.tracing_tools.protocol import Annotation, Target, Tool


@dataclass(slots=True)
class Annotated:
    rows: list[LabelRow] = field(default_factory=list)
    not_by_people: int = 0
    misplaced: int = 0  # on something other than what their evaluator judges
    other_names: Counter[str] = field(default_factory=Counter)  # of people's annotations


async def read_labels(
    tool: Tool, since: float, until: float, evaluators: dict[str, Evaluator]
) -> Annotated:
    """`evaluators` has the judge that the annotations of each name are for."""
    found: dict[Annotation, None] = {}
    judged: dict[tuple[Unit, str, str], Record] = {}
    async for fetched in read_period(tool, since, until):
        annotations = await tool.annotations(fetched.traces) if fetched.traces else []
        annotations = [it for it in annotations if not it.is_own]
        found |= dict.fromkeys(it._replace(value=_text(it.value)) for it in annotations)
        annotated = {it.target.trace_id or it.target.id for it in annotations if it.by_person}
        for trace in fetched.traces:
            if trace.id in annotated:
                rows = ((trace.id, span.row) for span in trace.spans)
                judged |= _places(trace.id, list(Reader(units=["trace"]).read_many(rows)))
    result, latest = Annotated(), {}
    for it in sorted(found, key=lambda it: datetime.fromisoformat(it.at)):
        if not it.by_person:
            result.not_by_people += 1
        elif not (evaluator := evaluators.get(it.name)):
            result.other_names[it.name] += 1
        elif row := _row(it, evaluator, judged):
            latest[row.req_id, row.metric, row.annotator] = row
        else:
            result.misplaced += 1
    result.rows = list(latest.values())
    return result


def _text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else (as_name(value) or "").lower()


def _places(trace_id: str, items: Sequence[object]) -> dict[tuple[Unit, str, str], Record]:
    """What an annotation on each span, and on the trace, is about, for a judge of each unit.

    People annotate a trace or its root alike, and mean its call too if it has only one.
    """
    records = [it for it in items if isinstance(it, Record)]
    calls = [it for it in records if it.unit == "call"]
    places: dict[tuple[Unit, str, str], Record] = {}
    for whole in (it for it in records if it.unit == "trace"):
        for record in (whole, *calls) if len(calls) == 1 else (whole,):
            places[record.unit, "trace", trace_id] = record
            places[record.unit, "span", whole.span_id or ""] = record
    return places | {("call", "span", it.span_id or ""): it for it in calls}


def _row(
    it: Annotation, evaluator: Evaluator, judged: dict[tuple[Unit, str, str], Record]
) -> LabelRow | None:
    target: Target = it.target
    if record := judged.get((evaluator.unit, target.kind, target.id)):
        req_id, content = record.id, record.content_hash()
    elif evaluator.unit == target.kind == "session":
        req_id, content = target.id, ""
    else:
        return None
    place = f"{it.name} on {target.kind} {target.id}"
    return LabelRow(
        place,
        req_id,
        label=str(it.value),
        annotator=it.annotator,
        metric=evaluator.id,
        content_hash="",
        feedback=False,
        note=it.note or "",
        own_content=content,
    )
