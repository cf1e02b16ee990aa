"""Lists the cascades that some candidates could make, and replays each from their verdicts."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from venire.tuning.candidates import Candidate, Keys
from venire.tuning.results import NO_VERDICT, SAME_COST, Result

_MOST_CHECKS, _MOST_CHEAP, _MOST_LAST = 3, 6, 4
_MARGIN_QUANTILES = (0.25, 0.5, 0.75)

Results = Mapping[Candidate, Result]


class Step(NamedTuple):
    """One stage. With no rule it settles every verdict, as the last does."""

    candidate: Candidate
    settles: str | None = None  # only this verdict
    min_margin: float = 0.0
    agrees_with: Candidate | None = None
    defers: bool = False


Steps = tuple[Step, ...]


def replay(steps: Steps, results: Results) -> Result:
    last = results[steps[-1].candidate]
    sides, values, costs = last.sides, last.values, last.costs
    for step in reversed(steps[:-1]):
        own = results[step.candidate]
        ends = (own.sides != NO_VERDICT) & (own.margins >= step.min_margin) & (not step.defers)
        if step.settles:
            ends &= own.sides == own.labels.side_names.index(step.settles)
        if step.agrees_with:
            ends &= own.sides == results[step.agrees_with].sides
        sides, values = np.where(ends, own.sides, sides), np.where(ends, own.values, values)
        costs = own.costs + np.where(ends, 0, costs)
    return Result(last.labels, sides, values, last.margins, costs, last.stages + len(steps) - 1)


def cascades(results: Results, current: Candidate) -> Iterator[Steps]:
    """A free check, then one cheap judge or two that must agree, then a last judge."""
    ranked = sorted(results, key=lambda it: results[it].merit, reverse=True)
    ranked = [it for it in ranked if "cascade" not in it.grader]
    checks = [it for it in ranked if it.is_check][:_MOST_CHECKS]
    models = [it for it in ranked if not it.is_check]
    cheapest = sorted(models, key=lambda it: results[it].cost)
    lasts = [*models[:_MOST_LAST], *cheapest[:2], *(it for it in models if it is current)]
    for last in dict.fromkeys(lasts):
        cheap = [it for it in models if SAME_COST * results[it].cost < results[last].cost]
        cheap = sorted(cheap[:_MOST_CHEAP], key=lambda it: results[it].cost)
        end = (Step(last),)
        middles = [step for it in cheap for step in _alone(it, results[it])]
        middles += [
            (Step(first, defers=True), Step(second, side, agrees_with=first))
            for first, second in combinations(cheap, 2)
            if not _seats(first) & _seats(second)
            for side in (None, *_sides(results[second]))
        ]
        yield from (middle + end for middle in middles)
        for check in checks:
            agreeing: list[Steps] = [(Step(it, agrees_with=check),) for it in cheap]
            yield (Step(check), *end)
            yield from ((Step(check, defers=True), *middle, *end) for middle in agreeing)
            for side in _sides(results[check]):
                yield from ((Step(check, side), *it, *end) for it in [(), *middles, *agreeing])


def _seats(candidate: Candidate) -> set[tuple[str, str | None]]:
    return {(seat.model, seat.endpoint_env) for seat in candidate.evaluator.judge.seats}


def _sides(result: Result) -> Sequence[str]:
    return result.labels.side_names


def _alone(candidate: Candidate, result: Result) -> list[Steps]:
    quantiles = np.quantile(result.margins, _MARGIN_QUANTILES, method="lower")
    margins = sorted({0.0, *(np.floor(1000 * quantiles) / 1000).tolist()})
    rules = [(side, margin) for margin in margins for side in (None, *_sides(result))]
    return [(Step(candidate, *rule),) for rule in rules if any(rule)]


def describe(steps: Steps) -> str:
    def stage(step: Step) -> str:
        rules = [f"settles {step.settles}"] if step.settles else []
        rules += [f"margin {step.min_margin:g}"] * bool(step.min_margin)
        rules += ["if they agree"] * bool(step.agrees_with)
        rules += ["settles all"] * (step is not steps[-1] and not (rules or step.defers))
        return step.candidate.name + (f" ({', '.join(rules)})" if rules else "")

    return " > ".join(map(stage, steps))


def cascade_keys(steps: Steps, side_names: Sequence[str]) -> Keys:
    ids: dict[Candidate, str] = {}
    stages = []
    for number, step in enumerate(steps, 1):
        words = re.findall("[a-z0-9]+", step.candidate.name.partition(",")[0].lower())
        ids[step.candidate] = "-".join([f"stage{number}", *words])[:40].rstrip("-")
        rule: Keys = {
            "settles": step.settles and [step.settles],
            "min_margin": step.min_margin,
            "agrees_with": step.agrees_with and ids[step.agrees_with],
        }
        if not (any(rule.values()) or step.defers or number == len(steps)):
            rule["settles"] = list(side_names)
        given = {key: it for key, it in rule.items() if it}
        stages.append({"id": ids[step.candidate], **given, **step.candidate.grader})
    return {"cascade": {"stages": stages}}
