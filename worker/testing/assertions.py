"""Assertions that fail with the judge's reason, and tell its errors from a failing answer."""

from collections.abc import Iterable, Mapping

from venire.core import VenireError
from venire.evidence.gate import TOO_LOW, Floors
from venire.outcome import Outcome
from venire.pipeline.scoring.summary import Summary

_SHOWN = 20


class NoVerdict(VenireError):
    """The judge gave no verdict. It says nothing of the answer, so it is no AssertionError."""


def assert_passes(outcomes: Outcome | Iterable[Outcome]) -> None:
    """Takes one outcome or many, such as a `Run`. A pair passes if `response_a` wins."""
    __tracebackhide__ = True
    _expect(True, outcomes)


def assert_fails(outcomes: Outcome | Iterable[Outcome]) -> None:
    """For testing that a judge catches bad answers. A judge's error does not count as one."""
    __tracebackhide__ = True
    _expect(False, outcomes)


def assert_pass_rate(
    summary: Summary, at_least: float | Floors, *, max_unscored: float = 0.01
) -> None:
    """The gate of `venire score --fail-under`, with one floor or floors by id."""
    __tracebackhide__ = True
    if not isinstance(at_least, Mapping) and not 0 <= at_least <= 1:
        raise ValueError("`at_least` is a share from 0 to 1, such as 0.9.")
    gate = summary.gate(max_unscored=max_unscored, fail_under=at_least)
    if not gate.status:
        return
    lines = [f"{summary.read} records read, {summary.unreadable} unreadable"]
    for name, result in summary.evaluators.items():
        if result.pass_rate is not None and result.interval:
            low, high = result.interval
            rate = f"{result.pass_rate:.1%} of {result.rate_n} pass (95% CI {low:.1%}-{high:.1%})"
        else:
            rate = f"no pass rate, of {result.sampled} sampled"
        if result.bounds:
            rate += "; {:.1%}-{:.1%} with the rows that have no verdict".format(*result.bounds)
        lines.append(f"{name}: {rate}")
        lines += (f"  {n} {why}: {result.examples.get(why)}" for why, n in result.causes.items())
    if gate.status == TOO_LOW:
        floor = "its floor" if isinstance(at_least, Mapping) else f"{at_least:.1%}"
        which = [str(it) for it in gate.findings if isinstance(at_least, Mapping)]
        raise AssertionError("\n".join([f"The pass rate is under {floor}.", *which, *lines]))
    raise NoVerdict("\n".join(["Too little was judged to tell.", *lines]))


def _expect(wanted: bool, given: Outcome | Iterable[Outcome]) -> None:
    __tracebackhide__ = True
    outcomes = list(given) if isinstance(given, Iterable) else [given]
    if not all(isinstance(outcome, Outcome) for outcome in outcomes):
        raise TypeError("Pass what `await judge(...)`, `judge_sync(...)` or `score(...)` gives.")
    if not outcomes:
        raise NoVerdict("There are no outcomes: no record was given, eligible or sampled.")
    undecided = [outcome for outcome in outcomes if outcome.status != "scored"]
    wrong = [o for o in outcomes if o.status == "scored" and o.passed is not wanted]
    if wrong:
        raise AssertionError(_listed(wrong + undecided))
    if undecided:
        raise NoVerdict(_listed(undecided))


def _listed(outcomes: list[Outcome]) -> str:
    lines = [_describe(outcome) for outcome in outcomes[:_SHOWN]]
    if more := len(outcomes) - len(lines):
        lines.append(f"... and {more} more")
    return "\n".join(lines)


def _describe(outcome: Outcome) -> str:
    if outcome.status != "scored":
        what = f"gave no verdict on {outcome.req_id} ({outcome.status}, {outcome.cause})"
    else:
        what = f"{'passed' if outcome.passed else 'failed'} {outcome.req_id}"
        if outcome.winner or outcome.score is not None:
            what += f" (winner {outcome.winner})" if outcome.winner else f" (score {outcome.score})"
    lines = [f"{outcome.evaluator} {what}: {outcome.reason or 'no reason was kept'}"]
    if len(outcome.votes) > 1:
        lines += (f"  {v.model}: {v.cause or v.verdict}. {v.reason or ''}" for v in outcome.votes)
    return "\n".join("".join(c if c.isprintable() else " " for c in line) for line in lines)
