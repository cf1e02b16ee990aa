"""Which kind of evaluator and which metric suit a test set, and the rules that say so."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Literal

Oracle = Literal["reference", "acceptable-set", "rubric", "tool-calls", "final-state", "behavior"]
Graders = Literal["none", "sample", "all", "expert"]
Systems = Literal["one", "paired", "independent"]
Attempts = Literal["single", "all", "any"]

CODE = "exact-or-programmatic"
HUMAN = "rubric-human"
JUDGE = "llm-judge"
PREFERENCE = "pairwise-preference"
TRAJECTORY = "trajectory-or-state-check"
EXPERT = "human-expert"


@dataclass(frozen=True, slots=True)
class Situation:
    """A test set, as described by the answers to the four questions of `advise`."""

    oracle: Oracle
    graders: Graders
    systems: Systems
    attempts: Attempts


@dataclass(frozen=True, slots=True)
class RuleTrace:
    """What happened to one rule: it won, an earlier rule won, or it did not match."""

    rule: str
    result: Literal["fired", "beaten", "stopped"]
    stopped_at: str | None  # the first clause that did not hold


@dataclass(frozen=True, slots=True)
class RuledOut:
    """A kind of evaluator that does not suit the test set."""

    evaluator: str
    why: str


@dataclass(frozen=True, slots=True)
class Advice:
    """The recommended evaluator and metric, and how to run them."""

    evaluator: str | None
    metric: str
    admissible: tuple[str, ...]
    conditional: tuple[str, ...]  # admissible once checked against people's labels
    inadmissible: tuple[RuledOut, ...]
    evidence: tuple[str, ...]  # what the evaluator needs; with none, what to do instead
    entry: Mapping[str, object] | None  # a starting entry for `evals.evaluators`
    first: tuple[str, ...]  # commands to run before `command`
    command: str
    trace: tuple[RuleTrace, ...]


class _Rule:
    def __init__(self, name: str, answer: str, **when: str) -> None:
        self.name, self.answer = name, answer
        self.when = when  # for each question, the answers that match, separated by spaces


_EVALUATOR_RULES = (
    _Rule("E1", CODE, oracle="reference"),
    _Rule("E2", CODE, oracle="acceptable-set"),
    _Rule("E3", JUDGE, oracle="rubric", graders="none"),
    _Rule("E4", JUDGE, oracle="rubric", graders="sample"),
    _Rule("E5", HUMAN, oracle="rubric", graders="all"),
    _Rule("E6", EXPERT, oracle="rubric", graders="expert"),
    _Rule("E7", TRAJECTORY, oracle="tool-calls"),
    _Rule("E8", TRAJECTORY, oracle="final-state"),
    _Rule("E9", EXPERT, oracle="behavior", graders="sample all expert"),
)
_METRIC_RULES = (
    _Rule("M1", "paired difference", systems="paired"),
    _Rule("M2", "pass rates with intervals, two-proportion comparison", systems="independent"),
    _Rule("M3", "pass^k", systems="one", attempts="all"),
    _Rule("M4", "pass@k", systems="one", attempts="any"),
    _Rule("M5", "pass rate with an interval", systems="one"),
)


_CHECKS = {
    "E1": "code-normalised-match",
    "E2": "code-acceptable-set",
    "E7": "code-tool-calls",
    "E8": "code-final-state",
}
_JUDGE_ENTRY = {
    "id": "meets-rubric",
    "sample_rate": 1,
    "max_usd_per_day": 1,
    "judge": {
        "external": "allow",
        "model": "claude-haiku-4-5",
        "api_key_env": "ANTHROPIC_API_KEY",
        "criteria": "Write your rubric here.",
    },
}
# A free check reads people's grades as the response, so that every metric applies to them.
_GRADES_ENTRY = {"id": "human-grade", "sample_rate": 1, "use": "code-label"}
_GRADES_AS_RESPONSE = " --map response=label"

_ANSWERS = ("reference", "acceptable-set")
_ACTIONS = ("tool-calls", "final-state")
# The oracles that each evaluator suits, and why it suits no other.
_SUITS: Mapping[str, tuple[tuple[str, ...], str]] = {
    CODE: ((*_ANSWERS, *_ACTIONS), "code needs an exact answer, call or state to compare with"),
    HUMAN: ((*_ANSWERS, "rubric"), "raters need a text and a written standard to grade it by"),
    JUDGE: ((*_ANSWERS, "rubric"), "a judge needs a text and a written standard to grade it by"),
    PREFERENCE: ((), "it ranks two answers, and both may be wrong; use it only to claim a ranking"),
    TRAJECTORY: (_ACTIONS, "there are no expected calls or final state to check"),
    EXPERT: ((*_ANSWERS, *_ACTIONS, "rubric", "behavior"), "there is nobody to grade"),
}
_EVIDENCE: Mapping[str | None, tuple[str, ...]] = {
    JUDGE: (
        "agreement with human labels",
        "position sensitivity",
        "length bias",
        "self-preference",
    ),
    HUMAN: ("chance-corrected agreement between raters",),
    EXPERT: ("two or more experts agreeing on a sample",),
    None: ("restate the behavior as a rubric, a set of acceptable answers or expected calls",),
}


def advise(situation: Situation) -> Advice:
    """Pick the evaluator, then the metric; in each pass the first rule that matches wins."""
    chosen, evaluator_trace = _first_match(_EVALUATOR_RULES, situation)
    metric, metric_trace = _first_match(_METRIC_RULES, situation)
    assert metric is not None
    evaluator = chosen.answer if chosen else None
    fit = [name for name, (oracles, _) in _SUITS.items() if chosen and situation.oracle in oracles]
    mapping = _GRADES_AS_RESPONSE if evaluator in (HUMAN, EXPERT) else ""
    compares = situation.systems != "one"
    report = "venire report" if situation.attempts == "single" else "venire report --k 3"
    return Advice(
        evaluator=evaluator,
        metric=metric.answer,
        admissible=tuple(name for name in fit if name != JUDGE),
        conditional=tuple(name for name in fit if name == JUDGE),
        inadmissible=tuple(
            RuledOut(name, why) for name, (_, why) in _SUITS.items() if name not in fit
        ),
        evidence=_EVIDENCE.get(evaluator, ()),
        entry=_entry(chosen) if chosen else None,
        first=() if compares else (f"venire score log.jsonl{mapping}",),
        command=f"venire compare A.jsonl B.jsonl{mapping}" if compares else report,
        trace=(*evaluator_trace, *metric_trace),
    )


def _entry(rule: _Rule) -> Mapping[str, object]:
    if rule.name in _CHECKS:
        return {"id": _CHECKS[rule.name], "sample_rate": 1}
    return _JUDGE_ENTRY if rule.answer == JUDGE else _GRADES_ENTRY


def _first_match(
    rules: Sequence[_Rule], situation: Situation
) -> tuple[_Rule | None, list[RuleTrace]]:
    answers, winner, trace = asdict(situation), None, []
    for rule in rules:
        unmet = [key for key, values in rule.when.items() if answers[key] not in values.split()]
        if unmet:
            clause = f"{unmet[0]} is {' or '.join(rule.when[unmet[0]].split())}"
            trace.append(RuleTrace(rule.name, "stopped", clause))
        else:
            trace.append(RuleTrace(rule.name, "beaten" if winner else "fired", None))
            winner = winner or rule
    return winner, trace
