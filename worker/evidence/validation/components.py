"""Kappa against cost for a judge's seats or stages, replayed from the votes in its outcomes."""

from collections.abc import Sequence
from functools import cache, partial
from typing import Literal

import msgspec

from venire.evidence.judge_version import JudgeVersion
from venire.evidence.labels.gold import GoldRow
from venire.evidence.stats import agreement
from venire.evidence.stats.estimates import Interval
from venire.evidence.validation.measures import (
    Classes,
    SelectiveResult,
    selective,
    value_and_interval,
)
from venire.judges import Ballot, Judge, Slot, Stage, Verdict, Vote
from venire.judges.cascades import Cascade
from venire.judges.record import ANY_RECORD
from venire.outcome import Outcome

ComponentKind = Literal["whole", "seat", "stage"]
Answers = list[tuple[GoldRow, Verdict | Outcome | None, float]]  # row, verdict and cost


class Component(msgspec.Struct, frozen=True):
    """Kappa and cost of a whole judge, a seat or a stage, on the rows that reached it."""

    name: str
    kind: ComponentKind
    asked: float  # the share of the labelled rows that reached it
    n: int  # those on which it gave a verdict
    kappa: float | None
    kappa_interval: Interval | None
    usd_per_1000: float  # of the rows that it was asked
    selective: SelectiveResult | None = None  # for a stage that takes a `min_margin`


def components(
    judge: JudgeVersion, classes: Classes, rows: Sequence[GoldRow], risk: float
) -> list[Component]:
    definition, total = judge.definition, sum(row.weight for row in rows)
    if not (definition and rows):
        return []

    def component(name: str, kind: ComponentKind, answers: Answers) -> Component:
        judged = [(row, v) for row, v, _ in answers if v and classes.verdict(v) is not None]
        asked = sum(row.weight for row, _, _ in answers)
        cost = sum(row.weight * usd for row, _, usd in answers) / asked if answers else 0.0
        kappa = value_and_interval(agreement.kappa(classes.table(judged)))
        return Component(name, kind, asked / total, len(judged), *kappa, round(1000 * cost, 6))

    whole: Answers = [(row, row.outcome, _cost(row.outcome.votes)) for row in rows]
    found = [component(judge.evaluator, "whole", whole)]
    if isinstance(definition, Cascade):
        tunable = [stage for stage in definition.stages[:-1] if stage.judge.seats]
        for stage in definition.stages:
            answers = _stage(stage, rows)
            found.append(component(stage.name, "stage", answers))
            if stage in tunable:
                final = [(row, v if _may_settle(stage, v) else None) for row, v, _ in answers]
                advice = selective(final, risk, 0.05 / len(tunable))
                found[-1] = msgspec.structs.replace(found[-1], selective=advice)
            rows = [row for row in rows if row.outcome.stage != stage.name]
    elif len(definition.seats) > 1:
        for seat in definition.seats:
            found.append(component(seat.model, "seat", _seat(definition, seat.model, rows)))
    return found


def _cost(ballots: Sequence[Ballot]) -> float:
    return sum(ballot.cost_usd for ballot in ballots)


def _may_settle(stage: Stage, verdict: Verdict | Outcome | None) -> bool:
    if verdict is None:
        return False
    return (verdict.choice or ("pass" if verdict.passed else "fail")) in stage.rule[0]


def _stage(stage: Stage, rows: Sequence[GoldRow]) -> Answers:
    answers: Answers = []
    replay = cache(partial(_replay, stage.judge, None))
    for row in rows:
        ballots = [ballot for ballot in row.outcome.votes if ballot.stage == stage.name]
        verdict: Verdict | Outcome | None = row.outcome
        if row.outcome.stage != stage.name:
            verdict = replay(_votes(ballots)) if ballots else None
        answers.append((row, verdict, _cost(ballots)))
    return answers


def _seat(panel: Judge, model: str, rows: Sequence[GoldRow]) -> Answers:
    replay = cache(partial(_replay, panel, model))
    own = ((row, [b for b in row.outcome.votes if b.model == model]) for row in rows)
    return [(row, replay(_votes(ballots)), _cost(ballots)) for row, ballots in own if ballots]


def _votes(ballots: Sequence[Ballot]) -> tuple[tuple[Slot, Vote], ...]:
    votes = []
    for ballot in ballots:
        verdict = ballot.verdict
        if order := ballot.order:
            verdict = {order[0]: "A", order[1]: "B"}.get(str(verdict), verdict)
        vote = Vote(verdict, cause=ballot.cause, confidence=ballot.confidence)
        votes.append((ballot.slot._replace(stage=None), vote))
    return tuple(votes)


def _replay(
    judge: Judge, only_model: str | None, stored_votes: tuple[tuple[Slot, Vote], ...]
) -> Verdict | None:
    """The verdict from stored votes. With `only_model`, every seat votes as that model did."""
    stored, votes = dict(stored_votes), dict[Slot, Vote]()
    while not isinstance(step := judge.step(ANY_RECORD, votes), Verdict):
        for slot in step:
            if (vote := stored.get(slot._replace(model=only_model or slot.model))) is None:
                return None
            votes[slot] = vote
    return step
