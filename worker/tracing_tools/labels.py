"""People's annotations in a tracing tool, as rows of labels."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime

from venire.evidence.labels.importing import LabelRow
from venire.judges import Record
from venire.plan import Evaluator
from venire.sources import Reader
from venire.sources.values import as_name
from venire.tracing_tools.periods import read_period
from venire.tracing_tools.protocol import Annotation, Tool

# What an annotation may be about, by its target's kind and id.
Places = dict[tuple[str, str], list[Record]]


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
    judged: Places = {}
    async for fetched in read_period(tool, since, until):
        annotations = await tool.annotations(fetched.traces) if fetched.traces else []
        annotations = [it for it in annotations if not it.is_own]
        found |= dict.fromkeys(it._replace(value=_text(it.value)) for it in annotations)
        annotated = {it.target.trace_id or it.target.id for it in annotations if it.by_person}
        for trace in fetched.traces:
            if trace.id in annotated:
                rows = ((trace.id, span.row) for span in trace.spans)
                # A trace that names no session is a session too.
                reader = Reader(units=["trace"] if trace.session else ["trace", "session"])
                judged |= _places(trace.id, list(reader.read_many(rows)))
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
    return (as_name(value) or "").lower()


def _places(trace_id: str, items: Sequence[object]) -> Places:
    """People annotate a trace or its root alike, and may mean a call in it."""
    records = [it for it in items if isinstance(it, Record)]
    places: Places = {}
    for whole in (it for it in records if it.unit == "trace"):
        places["trace", trace_id] = places["span", whole.span_id or ""] = records
    for call in (it for it in records if it.unit == "call"):
        place = "span", call.span_id or ""
        places[place] = [call, *(it for it in places.get(place, ()) if it.unit != "call")]
    return places


def _row(it: Annotation, evaluator: Evaluator, judged: Places) -> LabelRow | None:
    target = it.target
    meant = [r for r in judged.get((target.kind, target.id), ()) if r.unit == evaluator.unit]
    if len(meant) > 1:  # such as an agent's steps, and its answer
        meant = [record for record in meant if not evaluator.where.skips(record)]
    if len(meant) == 1:
        req_id, content = meant[0].id, meant[0].content_hash()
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
