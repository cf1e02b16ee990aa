"""The labelling and Judge pages. Labelling shows nothing of a verdict until a row is answered."""

from collections.abc import Mapping, Sequence
from random import Random
from typing import Any, NamedTuple

from venire.config import Config
from venire.evidence.judge_version import JudgeVersion
from venire.evidence.labels.annotation_queue import Strategy, claim, pool_of
from venire.evidence.reports.evaluators import KnownEvaluator, known_evaluators
from venire.evidence.validation.wording import NO_MODEL
from venire.judges import Record
from venire.judges.scales import Scale, Value, split_choice
from venire.service.dashboard.outcomes import model_filter, select_evaluator
from venire.service.dashboard.texts import LogIndex, texts_of
from venire.service.http.problems import HttpProblem
from venire.store import Database, Store
from venire.store.evidence.picks import Key, Pick, lease, open_rows
from venire.store.reporting.counts import count_outcomes

LEASE_SIZE = 10  # rows leased at a time
LEASE_SECONDS = 900
MOST_DISPUTES = 100
_LETTERS = "abcdefghijklmnopqr"  # s and u are skip and undo


class Choice(NamedTuple):
    """An answer button, with its keyboard shortcut."""

    key: str
    title: str
    fields: Mapping[str, object]  # the label, as the outcomes route takes it
    tone: str = "info"
    meaning: str = ""


def label_page(db: Database, config: Config, name: str) -> dict[str, Any]:
    judges = _judges(db, config)
    if (evaluator := select_evaluator(judges, name)) is None:
        return {"evaluator": None}
    counts = count_outcomes(db, evaluator.scope)
    return _validation(db, config, evaluator) | {
        "evaluators": judges,
        "choices": _choices(evaluator.judge_version),
        "models": sorted({count.model or NO_MODEL for count in counts}),
        "captures": config.plan.capture.request and config.plan.capture.response,
        "any": bool(counts),
    }


def progress(db: Database, config: Config, name: str, answered: Sequence[Key]) -> dict[str, Any]:
    """Validation so far. Reveals a verdict only for a development row."""
    evaluator = judge_named(db, config, name)
    validation = _validation(db, config, evaluator)
    rows = (row.outcome for row in validation["assessment"].gold.rows if row.development)
    outcome = next((it for it in rows if (it.req_id, it.content_hash) in answered), None)
    return validation | {"answered": bool(answered), "outcome": outcome}


def _validation(db: Database, config: Config, evaluator: KnownEvaluator) -> dict[str, Any]:
    from venire.evidence.validation.assessment import assess  # loads numpy

    assessment = assess(db, evaluator.judge_version, config.settings.evals.validation)
    return {"evaluator": evaluator, "assessment": assessment}


def judge_named(db: Database, config: Config, name: str) -> KnownEvaluator:
    if evaluator := select_evaluator(_judges(db, config), name):
        return evaluator
    raise HttpProblem(404, "not_found", "No judge is configured any more. Reload the page.")


def lease_rows(
    store: Store, log: LogIndex | None, judge: JudgeVersion, strategy: Strategy, model: str
) -> dict[Key, Record]:
    """Lease the next rows to label, with their text."""
    segment = model_filter(model)
    if log:
        keys = _claim_from_log(store, log, judge, segment)
    else:
        items = claim(store, judge, LEASE_SIZE, strategy, segment, seconds=LEASE_SECONDS).items
        keys = [(item.req_id, item.content_hash) for item in items]
    with store.reading() as db:
        texts = texts_of(db, log, [req_id for req_id, _ in keys])
    return {key: texts[key] for key in keys if key in texts}


def _claim_from_log(
    store: Store, log: LogIndex, judge: JudgeVersion, segment: str | None
) -> list[Key]:
    pool = pool_of(judge, segment, with_text=False)
    rng, seqs = Random(), log.seqs_in(pool)
    with store.reading() as db:
        size = 2 * LEASE_SIZE
        while len(rows := open_rows(db, pool, rng.sample(seqs, min(size, len(seqs))))) < LEASE_SIZE:
            if size >= len(seqs):
                break
            size *= 4
    size, one_segment = len(seqs), int(segment is not None)
    picks = [
        Pick(row.req_id, row.content_hash, "uniform", 1 / size, size, one_segment)
        for row in rng.sample(rows, min(LEASE_SIZE, len(rows)))
    ]
    with store.writing() as db:
        won = lease(db, judge.metric, picks, db.now + LEASE_SECONDS)
    return [(pick.req_id, pick.content_hash) for pick in won]


def _judges(db: Database, config: Config) -> list[KnownEvaluator]:
    return [it for it in known_evaluators(db, config.plan.evaluators) if it.can_be_labelled]


def _choices(judge: JudgeVersion) -> list[Choice]:
    scale = judge.scale
    # Where answers are numbers, a digit must not stand for another one.
    has_numbers = scale.levels or any(name.isdigit() for name in scale.choices)
    spare_keys = iter(_LETTERS if has_numbers else "1234567890" + _LETTERS)
    tones = {} if scale.is_pair else {True: "good", False: "bad", None: "info"}
    return [
        Choice(
            it.key or next(spare_keys, ""),
            it.title,
            _route_fields(scale, it.value),
            tones.get(scale.passes(it.value), "info"),
            it.meaning if it.key or not it.meaning else f"{it.value}: {it.meaning}",
        )
        for it in scale.options
    ]


def _route_fields(scale: Scale, value: Value) -> dict[str, object]:
    if isinstance(value, str):
        return {"winner" if split_choice(value)[0] else "category": value}
    return {"pass": value} if isinstance(value, bool) else {"score": value, "levels": scale.levels}


def _validated_judges(db: Database, config: Config) -> list[KnownEvaluator]:
    return [it for it in known_evaluators(db, config.plan.evaluators) if it.can_be_validated]


def evidence_on(db: Database, config: Config, log: LogIndex | None, name: str) -> dict[str, Any]:
    """The Judge page: validation and calibration. Viewing it records nothing."""
    from venire.evidence.reports.calibration import review_calibration  # loads numpy

    evals, evaluators = config.settings.evals, _validated_judges(db, config)
    if (evaluator := select_evaluator(evaluators, name)) is None:
        return {"evaluator": None}
    validation = _validation(db, config, evaluator)
    disputed = validation["assessment"].result.disputed[:MOST_DISPUTES]
    return validation | {
        "evaluators": evaluators,
        "calibrates": evals.calibration.quality.enabled,
        "review": review_calibration(db, evaluator, evals),
        "disputed": disputed,
        "texts": texts_of(db, log, [row.req_id for row in disputed]),
    }


def validate_named(store: Store, config: Config, name: str) -> None:
    from venire.evidence.validation.assessment import validate  # loads numpy

    with store.reading() as db:
        evaluator = select_evaluator(_validated_judges(db, config), name)
    if evaluator:
        validate(store, evaluator.judge_version, config.settings.evals.validation)
