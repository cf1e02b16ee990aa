"""The labelling page. Nothing that it is sent before an answer depends on a verdict."""

from collections.abc import Sequence
from random import Random
from typing import Any, NamedTuple, cast

from venire.config import Config
from venire.evidence.judge_version import JudgeVersion
from venire.evidence.labels.annotation_queue import Strategy, claim
from venire.evidence.reports.tracked import Tracked, tracked_evaluators
from venire.evidence.stats.split import held_out
from venire.evidence.validation.wording import NO_MODEL
from venire.judges import Record
from venire.judges.cascades import Cascade
from venire.service.dashboard.choosing import can_be_labelled, chosen
from venire.service.dashboard.texts import Log, texts_of
from venire.service.http.problems import HttpProblem
from venire.store import Database, Store
from venire.store.evidence.picks import Key, Pick, Pool, lease, open_rows
from venire.store.judging.outcomes import kept_outcomes
from venire.store.reporting.browsing import is_labelled
from venire.store.reporting.counts import count_outcomes

HAND = 10  # rows leased at a time
LEASE_SECONDS = 900
_KEYS = "1234567890abcdefghijklmnopqr"  # s and u are skip and undo


class Choice(NamedTuple):
    key: str
    title: str
    says: dict[str, object]  # as the outcomes route takes it
    tone: str = "info"
    meaning: str = ""


def label_page(db: Database, config: Config, name: str) -> dict[str, Any]:
    judges = _judges(db, config)
    if (tracked := chosen(judges, name)) is None:
        return {"tracked": None}
    counts = count_outcomes(db, tracked.scope)
    return _standing(db, config, tracked) | {
        "everyone": judges,
        "choices": _choices(tracked.subject),
        "models": sorted({count.model or NO_MODEL for count in counts}),
        "captures": config.plan.capture.request and config.plan.capture.response,
        "any": bool(counts),
    }


def progress(db: Database, config: Config, name: str, answered: Sequence[Key]) -> dict[str, Any]:
    """A verdict comes only for a row of the tuning part: the rest must stay a blind test."""
    from venire.evidence.validation.segments import TUNING_SHARE

    tracked = judge_named(db, config, name)
    subject, outcome = tracked.subject, None
    for key in answered:
        if held_out(key[0], "tuning", TUNING_SHARE) and is_labelled(db, subject.metric, key):
            kept = kept_outcomes(db, subject.evaluator, subject.version, [key[0]]).get(key)
            outcome = kept[0].outcome if kept else None
    return _standing(db, config, tracked) | {"answered": bool(answered), "outcome": outcome}


def _standing(db: Database, config: Config, tracked: Tracked) -> dict[str, Any]:
    from venire.evidence.validation.assessment import (
        assess,  # a daemon loads the statistics only if asked
    )

    assessment = assess(db, tracked.subject, config.settings.evals.validation)
    return {"tracked": tracked, "assessment": assessment}


def judge_named(db: Database, config: Config, name: str) -> Tracked:
    if tracked := chosen(_judges(db, config), name):
        return tracked
    raise HttpProblem(404, "not_found", "No judge is configured any more. Reload the page.")


def deal(
    store: Store, log: Log | None, subject: JudgeVersion, strategy: Strategy, model: str
) -> dict[Key, Record]:
    """Lease the next rows."""
    segment = {"": None, NO_MODEL: ""}.get(model, model)
    if log:
        keys = _claim_from_log(store, log, subject, segment)
    else:
        items = claim(store, subject, HAND, strategy, segment, seconds=LEASE_SECONDS).items
        keys = [(item.req_id, item.content_hash) for item in items]
    with store.reading() as db:
        texts = texts_of(db, log, [req_id for req_id, _ in keys])
    return {key: texts[key] for key in keys if key in texts}


def _claim_from_log(
    store: Store, log: Log, subject: JudgeVersion, segment: str | None
) -> list[Key]:
    pool = Pool(
        subject.evaluator,
        subject.version,
        subject.metric,
        segment,
        with_text=False,
        scale=subject.scale,
    )
    chance, seqs = Random(), log.seqs_in(pool)
    with store.reading() as db:
        size = 2 * HAND
        while len(rows := open_rows(db, pool, chance.sample(seqs, min(size, len(seqs))))) < HAND:
            if size >= len(seqs):
                break
            size *= 4
    picks = [
        Pick(
            row.req_id,
            row.content_hash,
            "uniform",
            1 / len(seqs),
            len(seqs),
            int(segment is not None),
        )
        for row in chance.sample(rows, min(HAND, len(rows)))
    ]
    with store.writing() as db:
        won = lease(db, subject.metric, picks, db.now + LEASE_SECONDS)
    return [(pick.req_id, pick.content_hash) for pick in won]


def _judges(db: Database, config: Config) -> list[Tracked]:
    return list(filter(can_be_labelled, tracked_evaluators(db, config.plan.evaluators)))


def _choices(subject: JudgeVersion) -> list[Choice]:
    if subject.kind == "pairwise":
        titles = {"a": "A is better", "b": "B is better", "tie": "Tie"}
        return [Choice(winner[0], title, {"winner": winner}) for winner, title in titles.items()]
    if not (levels := subject.levels):
        passes = Choice("p", "Pass", {"pass": True}, "good")
        return [passes, Choice("f", "Fail", {"pass": False}, "bad")]
    judge = subject.judge
    last = judge.stages[-1].judge if isinstance(judge, Cascade) else judge
    meanings = cast(Any, last).identity["method"]["levels"]
    keys = list(map(str, levels)) if levels[0] >= 0 and levels[-1] <= 9 else [*_KEYS]
    keys += [""] * len(levels)
    return [
        Choice(
            key, f"Level {level}", {"score": level, "levels": levels}, tone, meanings[str(level)]
        )
        for key, level in zip(keys, levels, strict=False)
        for tone in ["good" if subject.passes(level) else "bad"]
    ]
