"""The Label page. It shows no verdict until a row is answered, and never another person's label."""

from collections.abc import Collection, Mapping, Sequence
from itertools import islice
from random import Random
from typing import Any, NamedTuple

from venire.config import Config
from venire.evidence.judge_version import JudgeVersion
from venire.evidence.labels.annotation_queue import Strategy, claim, pool_of
from venire.evidence.labels.gold import gold_set
from venire.evidence.labels.notes import LONGEST_NOTE
from venire.evidence.labels.people import LONGEST_NAME
from venire.evidence.reports.evaluators import KnownEvaluator, known_evaluators
from venire.evidence.validation.wording import NO_MODEL
from venire.judges import Record
from venire.judges.scales import Scale, Value, split_choice
from venire.service.dashboard.judge import assessed
from venire.service.dashboard.outcomes import model_filter, select_evaluator
from venire.service.dashboard.texts import LogIndex, texts_of
from venire.service.http.problems import HttpProblem
from venire.store import Database, Store
from venire.store.evidence.picks import Key, Pick, lease, open_rows
from venire.store.reporting.counts import count_outcomes

LEASE_SIZE = 10  # rows leased at a time
LEASE_SECONDS = 900
_LETTERS = "abcdefghijklmopqr"  # n, s and u are note, skip and undo
_TEXTS_AT_ONCE = 50


class Choice(NamedTuple):
    """An answer button, with its keyboard shortcut."""

    key: str
    value: Value
    title: str
    fields: Mapping[str, object]  # the label, as the outcomes route takes it
    tone: str
    meaning: str


def label_page(db: Database, config: Config, name: str, person: str) -> dict[str, Any]:
    judges = _judges(db, config)
    if (evaluator := select_evaluator(judges, name)) is None:
        return {"evaluator": None}
    counts, capture = count_outcomes(db, evaluator.scope), config.plan.capture
    return _progress(db, config, evaluator, person) | {
        "evaluators": judges,
        "choices": choices_of(evaluator.judge_version),
        "models": sorted({count.model or NO_MODEL for count in counts}),
        "captures": capture.request and capture.response,
        "any": bool(counts),
        "longest_name": LONGEST_NAME,
        "longest_note": LONGEST_NOTE * capture.reasons,
    }


def progress(
    db: Database, config: Config, name: str, person: str, answered: Sequence[Key]
) -> dict[str, Any]:
    """Validation so far. Reveals a verdict only for a development row."""
    found = _progress(db, config, judge_named(db, config, name), person)
    rows = (row.outcome for row in found["assessment"].gold.rows if row.development)
    outcome = next((it for it in rows if (it.req_id, it.content_hash) in answered), None)
    return found | {"answered": bool(answered), "outcome": outcome}


def _progress(
    db: Database, config: Config, evaluator: KnownEvaluator, person: str
) -> dict[str, Any]:
    assessment = assessed(db, config, evaluator)
    own = sum(it.annotator == person and it.source == "outcomes" for it in assessment.gold.stored)
    return {"evaluator": evaluator, "assessment": assessment, "person": person, "own": own}


def judge_named(db: Database, config: Config, name: str) -> KnownEvaluator:
    if evaluator := select_evaluator(_judges(db, config), name):
        return evaluator
    raise HttpProblem(404, "not_found", "No judge is configured any more. Reload the page.")


def lease_rows(
    store: Store,
    log: LogIndex | None,
    judge: JudgeVersion,
    strategy: Strategy,
    model: str,
    holder: str,
) -> dict[Key, Record]:
    """Lease the next rows to label, with their text."""
    segment = model_filter(model)
    if log:
        keys = _claim_from_log(store, log, judge, segment, holder)
    else:
        leased = claim(
            store, judge, LEASE_SIZE, strategy, segment, seconds=LEASE_SECONDS, holder=holder
        )
        keys = [(item.req_id, item.content_hash) for item in leased.items]
    with store.reading() as db:
        return _with_text(db, log, keys)


def _claim_from_log(
    store: Store, log: LogIndex, judge: JudgeVersion, segment: str | None, holder: str
) -> list[Key]:
    pool, rng = pool_of(judge, segment, with_text=False), Random()
    while True:
        with store.reading() as db:
            seqs, size = log.seqs_in(pool), 2 * LEASE_SIZE
            rows = open_rows(db, pool, rng.sample(seqs, min(size, len(seqs))))
            while len(rows) < LEASE_SIZE and size < len(seqs):
                size *= 4
                rows = open_rows(db, pool, rng.sample(seqs, min(size, len(seqs))))
        size, one_segment = len(seqs), int(segment is not None)
        picks = [
            Pick(row.req_id, row.content_hash, "uniform", 1 / size, size, one_segment)
            for row in rng.sample(rows, min(LEASE_SIZE, len(rows)))
        ]
        with store.writing() as db:
            won = lease(db, judge.metric, picks, db.now + LEASE_SECONDS, holder)
        if won or not picks:  # else someone took them all meanwhile
            return [(pick.req_id, pick.content_hash) for pick in won]


def rows_for_second_opinion(
    db: Database,
    config: Config,
    log: LogIndex | None,
    judge: JudgeVersion,
    model: str,
    person: str,
    skipped: Collection[Key],
) -> dict[Key, Record]:
    """A random few of the rows that only one other person has labelled.

    They are not leased: a third opinion does no harm, and a lease would overwrite the record of
    how the row was first drawn.
    """
    segment = model_filter(model)
    found = {
        (row.outcome.req_id, row.outcome.content_hash)
        for row in gold_set(db, judge, config.settings.evals.validation).rows
        if len(row.labels) == 1
        and row.labels[0].source == "outcomes"
        and row.labels[0].annotator != person
        and segment in (None, row.outcome.model or "")
    }
    keys = list(found.difference(skipped))
    Random().shuffle(keys)
    rows: dict[Key, Record] = {}
    for start in range(0, len(keys), _TEXTS_AT_ONCE):
        rows |= _with_text(db, log, keys[start : start + _TEXTS_AT_ONCE])
        if len(rows) >= LEASE_SIZE:
            break
    return dict(islice(rows.items(), LEASE_SIZE))


def _with_text(db: Database, log: LogIndex | None, keys: Sequence[Key]) -> dict[Key, Record]:
    texts = texts_of(db, log, [req_id for req_id, _ in keys])
    return {key: texts[key] for key in keys if key in texts}


def _judges(db: Database, config: Config) -> list[KnownEvaluator]:
    return [it for it in known_evaluators(db, config.plan.evaluators) if it.can_be_labelled]


def choices_of(judge: JudgeVersion) -> list[Choice]:
    scale = judge.scale
    # Where answers are numbers, a digit must not stand for another one.
    has_numbers = scale.levels or any(name.isdigit() for name in scale.choices)
    spare_keys = iter(_LETTERS if has_numbers else "1234567890" + _LETTERS)
    return [
        Choice(
            it.key or next(spare_keys, ""),
            it.value,
            it.title,
            _route_fields(scale, it.value),
            tone_of(scale, it.value),
            it.meaning,
        )
        for it in scale.options
    ]


def tone_of(scale: Scale, value: Value) -> str:
    passes = None if scale.is_pair else scale.passes(value)
    return {True: "good", False: "bad", None: "info"}[passes]


def _route_fields(scale: Scale, value: Value) -> dict[str, object]:
    if isinstance(value, str):
        return {"winner" if split_choice(value)[0] else "category": value}
    return {"pass": value} if isinstance(value, bool) else {"score": value, "levels": scale.levels}
