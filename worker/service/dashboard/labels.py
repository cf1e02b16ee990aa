"""Labels that have been given: their list, those of one row, and correcting one.

A test row's label is never shown beside its verdict, and neither links to the other.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import Annotated, Any, Literal, NamedTuple

from msgspec.structs import replace
from pydantic import BaseModel, Field

from venire.config import Config
from venire.evidence.judge_version import JudgeVersion, judges_of
from venire.evidence.labels.gold import GoldSet, gold_set, is_development, label_value
from venire.evidence.labels.notes import LONGEST_NOTE, with_notes_as_kept
from venire.judges.scales import Value
from venire.outcome import Outcome
from venire.plan import Plan
from venire.service.dashboard.judge import validated_judges
from venire.service.dashboard.labelling import choices_of, tone_of
from venire.service.dashboard.outcomes import select_evaluator
from venire.service.dashboard.texts import LogIndex, texts_of
from venire.service.http.problems import HttpProblem
from venire.store import Database
from venire.store.evidence.copies import copies_named
from venire.store.evidence.labels import Label, StoredLabel, save_labels, stored_labels

PAGE_SIZE = 50
UNNAMED = "(no name)"

_GONE = "That label is no longer there. It was undone, or its row was purged."
_NO_NAME = "This label is someone else's. Give your own name on the Label page first."


class ShownLabel(NamedTuple):
    stored: StoredLabel
    words: str
    tone: str
    outcome: Outcome | None = None  # only of a development row
    is_test: bool = False
    is_disputed: bool = False  # known only of a development row
    people_differ: bool = False

    @property
    def who(self) -> str:
        return self.stored.annotator or UNNAMED

    @property
    def when(self) -> datetime:
        return datetime.fromtimestamp(self.stored.labelled_at, UTC)


Kind = Literal["", "noted", "differ", "disputed"]
_KINDS: dict[Kind, tuple[str, Callable[[ShownLabel], object]]] = {
    "": ("All", lambda it: True),
    "noted": ("With a note", lambda it: it.stored.note),
    "differ": ("People differ", lambda it: it.people_differ),
    "disputed": ("The judge differs", lambda it: it.is_disputed),
}


class LabelFilter(BaseModel):
    evaluator: str = ""
    by: str = ""
    kind: Kind = ""
    skip: Annotated[int, Field(ge=0)] = 0


class LabelKey(BaseModel):
    evaluator: str
    id: str
    content: str = ""
    annotator: str = ""


def labels_page(
    db: Database, config: Config, log: LogIndex | None, wanted: LabelFilter
) -> dict[str, Any]:
    evaluators = validated_judges(db, config)
    if (evaluator := select_evaluator(evaluators, wanted.evaluator)) is None:
        return {"evaluator": None}
    judge = evaluator.judge_version
    labels = _newest_first(judge, gold_set(db, judge, config.settings.evals.validation))
    theirs = [it for it in labels if wanted.by in ("", it.who)]
    matches = {kind: list(filter(test, theirs)) for kind, (_, test) in _KINDS.items()}
    shown = matches[wanted.kind][wanted.skip : wanted.skip + PAGE_SIZE]
    following = wanted.skip + PAGE_SIZE
    return {
        "evaluator": evaluator,
        "evaluators": evaluators,
        "wanted": wanted,
        "total": len(labels),
        "people": Counter(it.who for it in labels).most_common(),
        "kinds": [(kind, title, len(matches[kind])) for kind, (title, _) in _KINDS.items()],
        "labels": shown,
        "older": following if following < len(matches[wanted.kind]) else None,
        "texts": texts_of(db, log, [it.stored.req_id for it in shown]),
    }


def _newest_first(judge: JudgeVersion, gold: GoldSet) -> list[ShownLabel]:
    rows = {label: row for row in gold.rows for label in row.labels}
    shown = []
    for label in sorted(gold.stored, key=lambda it: -it.revision):
        if label.source != "outcomes":
            continue
        value = _value(judge, label)
        if (row := rows.get(label)) is None:
            shown.append(_shown(judge, label))
            continue
        outcome = row.outcome if row.development else None
        shown.append(
            _shown(judge, label)._replace(
                outcome=outcome,
                is_test=not row.development,
                is_disputed=bool(outcome and _disputes(judge, outcome, value)),
                people_differ=len(row.agreeing) < len(row.labels),
            )
        )
    return shown


def _disputes(judge: JudgeVersion, outcome: Outcome, value: Value | None) -> bool:
    verdict = outcome.passed if isinstance(value, bool) else judge.scale.value_of(outcome)
    return outcome.status == "scored" and verdict not in (None, value)


def _value(judge: JudgeVersion, label: StoredLabel) -> Value | None:
    return label_value(judge, label) if label.fits(judge.scale.stamp) else None


def _shown(judge: JudgeVersion, label: StoredLabel) -> ShownLabel:
    if (value := _value(judge, label)) is None:
        return ShownLabel(label, "another scale", "plain")
    words = ("fail", "pass")[value] if isinstance(value, bool) else str(value)
    return ShownLabel(label, words, tone_of(judge.scale, value))


def labels_on(
    db: Database, plan: Plan, req_id: str, content_hash: str
) -> dict[str, Sequence[ShownLabel]]:
    """One row's labels, for the page that shows its verdicts. By a judge of each metric."""
    found: defaultdict[str, list[ShownLabel]] = defaultdict(list)
    named = copies_named(db, [req_id]).get(req_id, [])
    copies = [it for it in named if it.key == (req_id, content_hash)]
    for judge in {it.metric: it for it in reversed(judges_of(plan))}.values():
        labels = [
            it
            for it in stored_labels(db, judge.metric, req_id)
            if it.source == "outcomes" and it.content_hash in ("", content_hash)
        ]
        is_test = not (labels and copies and is_development(copies, labels))
        for label in labels:
            found[judge.evaluator].append(_shown(judge, label)._replace(is_test=is_test))
    return dict(sorted(found.items()))


def _find(db: Database, config: Config, key: LabelKey) -> tuple[JudgeVersion, StoredLabel]:
    if evaluator := select_evaluator(validated_judges(db, config), key.evaluator):
        for it in stored_labels(db, evaluator.judge_version.metric, key.id):
            is_wanted = (it.content_hash, it.annotator) == (key.content, key.annotator)
            if is_wanted and it.source == "outcomes":
                return evaluator.judge_version, it
    raise HttpProblem(404, "not_found", _GONE)


def correction_page(
    db: Database, config: Config, log: LogIndex | None, key: LabelKey, person: str
) -> dict[str, Any]:
    """It shows neither the verdict nor anyone else's label."""
    judge, label = _find(db, config, key)
    texts = texts_of(db, log, [label.req_id])
    records = [it for (_, content), it in texts.items() if label.content_hash in ("", content)]
    return {
        "key": key,
        "person": person,
        "judge": judge,
        "label": _shown(judge, label),
        "value": _value(judge, label),
        "choices": choices_of(judge),
        "record": records[0] if len(records) == 1 else None,
        "longest_note": LONGEST_NOTE * config.plan.capture.reasons,
    }


def correct(
    db: Database, config: Config, key: LabelKey, person: str, answer: str, note: str | None
) -> None:
    """`answer` is the `repr` of a choice's value, "" to leave it as it is, or `undo`."""
    judge, old = _find(db, config, key)
    values = {repr(it.value): it.value for it in judge.scale.options}
    label = partial(Label, old.req_id, judge.metric, content_hash=old.content_hash)
    is_same_answer = answer in ("", repr(_value(judge, old)))
    if not (is_same_answer or answer in values or answer == "undo"):
        raise HttpProblem(400, "bad_parameter", "The judge no longer has that answer. Reload.")
    is_anothers = old.annotator not in ("", person)
    if is_anothers and not person:
        raise HttpProblem(400, "bad_parameter", _NO_NAME)
    note = note and note.replace("\r\n", "\n").strip()
    if answer == "undo":
        labels = [label(old.annotator)]
    elif is_same_answer:
        if is_anothers and note and note != old.note:
            note = f"(Edited by {person}) {note}"
        passed = None if old.passed is None else bool(old.passed)
        said = label(old.annotator, passed=passed, winner=old.winner, score=old.score)
        labels = [replace(said, value=old.value, scale=old.scale, note=note)]
    elif is_anothers:  # nobody's name may stand over an answer that they did not give
        if note and note == old.note:
            note = f"(Written by {old.annotator}) {note}"
        fields = judge.scale.label_fields(values[answer])
        labels = [label(old.annotator), label(person, note=note or None, **fields)]
    else:
        labels = [label(old.annotator, note=note, **judge.scale.label_fields(values[answer]))]
    if "ambiguous" in save_labels(db, with_notes_as_kept(db, config.plan, labels)):
        detail = "This id has had several texts. Import the label again with `label --run RUN`."
        raise HttpProblem(409, "ambiguous_request", detail)
