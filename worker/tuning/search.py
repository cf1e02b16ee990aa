"""The search, which sees development rows only: race candidates, vary the best, combine them."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

import msgspec
import numpy as np

from venire import judges
from venire.evidence.validation.measures import Classes
from venire.judges import Method, Record, replies
from venire.judges.cascades import parts_of
from venire.judges.methods.pointwise import PassFail, pass_probability
from venire.judges.model_judge import ModelJudge
from venire.pipeline.redacting import RedactionStep
from venire.plan import Where
from venire.tuning import prompts
from venire.tuning.candidates import Candidate, Candidates
from venire.tuning.cascades import Step, Steps, cascades, replay
from venire.tuning.prompts import Row
from venire.tuning.results import Labels, Result, fit_threshold
from venire.tuning.trials import Trials

_FIRST_ROUND = 32  # rows; each later round doubles them
_PROBE = 2  # rows that show whether a model gives probabilities
_PANEL_POOL = 4
_NOT_KEPT = "An earlier run wrote them, and `dashboard.capture` did not keep them."
_WITH_LOGPROBS = ("openai", "azure", "openai-compatible")


def method_of(candidate: Candidate) -> Method:
    judge = candidate.evaluator.judge
    assert isinstance(judge, ModelJudge)
    return judge.method


def reason_variants(candidates: Candidates, base: Candidate) -> list[Candidate]:
    if method_of(base).reasons != "always":
        return []
    never = candidates.variant(base, "no reason", reason="never")
    return never + candidates.variant(base, "reasons for fails", reason="fails")


class Search:
    def __init__(
        self,
        candidates: Candidates,
        trials: Trials,
        rows: Sequence[Row],
        classes: Classes,
        redact: RedactionStep,
        skipped: Collection[str],
        notify: Callable[[str], None],
    ) -> None:
        # Examples are set aside, so that all candidates are compared on rows that none was shown.
        shown = [] if "examples" in skipped else prompts.pick_examples(rows, classes.scale)
        self._examples = [rows[place] for place in shown]
        rows = [row for place, row in enumerate(rows) if place not in shown]
        self.labels = Labels([row.gold for row in rows], classes)
        self.dropped: dict[Candidate, int] = {}  # each after so many rows
        self.outcomes = {candidates.current: [row.gold.outcome for row in rows]}
        self._candidates = candidates
        self._trials = trials
        self._rows = rows
        self._redact = redact
        self._skipped = skipped
        self._notify = notify
        # The disputes that criteria were written from, and the judge whose verdicts count on them.
        self._told: dict[Candidate, tuple[Collection[int], Candidate]] = {}

    def run(self, given: Sequence[Candidate]) -> list[tuple[Steps, Result]]:
        """Every judge that could be written to the configuration, and each check alone."""
        candidates, current = self._candidates, self._candidates.current
        first = [*given, *(part for it in (current, *given) for part in candidates.parts(it))]
        if "checks" not in self._skipped:
            first += candidates.checks([row.record for row in self._rows])
        self._race("judges and checks", first)
        self._race("prompts", [it for base in self._worth_varying() for it in self._variants(base)])
        if "thresholds" not in self._skipped:
            fitted = [it for base in self._finished() for it in self._with_threshold(base)]
            self._race("thresholds", fitted)
        if "panels" not in self._skipped:
            self._race("panels", self._panels())
        results = {it: self.result(it) for it in self._finished()}
        options: list[Steps] = [(Step(it),) for it in results]
        if "cascades" not in self._skipped:
            options += cascades(results, current)
        return [(steps, replay(steps, results)) for steps in options]

    def result(self, candidate: Candidate) -> Result:
        result = self.labels.result(self.outcomes[candidate])
        if candidate.is_check:
            return result
        told, base = self._told.get(candidate, ((), candidate))
        if places := [place for place in told if place < len(result.sides)]:
            untold = self.result(base)
            for name in ("sides", "values", "margins"):
                getattr(result, name)[places] = getattr(untold, name)[places]
        return replace(result, stages=len(parts_of(candidate.evaluator.judge)))

    def _finished(self) -> list[Candidate]:
        return [it for it, outcomes in self.outcomes.items() if len(outcomes) == len(self._rows)]

    def _race(self, what: str, entrants: Sequence[Candidate]) -> None:
        """Judge more and more rows, and drop whoever a judge that costs no more outclasses."""
        known = {it.evaluator.version: it for it in self.outcomes}
        running = [it for it in entrants if known.setdefault(it.evaluator.version, it) is it]
        self.outcomes |= {it: [] for it in running}
        done, total = 0, len(self._rows)
        while running and done < total:
            upto = min(total, max(_FIRST_ROUND, 2 * done))
            rows = f"rows {done + 1} to {upto} of {total}"
            self._notify(f"Trying {what} on {rows}, with {len(running)} still in the running.")
            found = self._trials.try_out(running, [row.record for row in self._rows[done:upto]])
            for candidate, outcomes in found.items():
                self.outcomes[candidate] += outcomes
            running, done = list(found), upto
            if done < total:
                models = [it for it in (*running, *self._finished()) if not it.is_check]
                promise = {it: self._promise(it) for it in models}
                for it in running:
                    if it in promise and any(o.outclasses(promise[it]) for o in promise.values()):
                        self.dropped[it] = done
                running = [it for it in running if it not in self.dropped]

    def _promise(self, candidate: Candidate) -> Result:
        """Its result with a fitted threshold, if it can have one: that can rescue a weak judge."""
        result, threshold = self.result(candidate), self._threshold(candidate)
        if threshold is None:
            return result
        sides = result.sides.copy()
        for place, probability in self._probabilities(candidate).items():
            sides[place] = int(probability < threshold)
        return replace(result, sides=sides, values=sides)

    def _probabilities(self, candidate: Candidate) -> dict[int, float]:
        if "sidecar" in candidate.grader:
            scores = enumerate(it.value for it in self.outcomes[candidate])
            return {place: score for place, score in scores if score is not None}
        if not (candidate.single_model and isinstance(method_of(candidate), PassFail)):
            return {}
        told, _ = self._told.get(candidate, ((), None))
        return {
            place: probability
            for place, it in enumerate(self.outcomes[candidate])
            if len(it.votes) == 1 and place not in told
            if (probability := pass_probability(it.votes[0])) is not None
        }

    def _threshold(self, candidate: Candidate) -> float | None:
        found = {} if "thresholds" in self._skipped else self._probabilities(candidate)
        places = list(found)
        passed, weights = self.labels.sides[places] == 0, self.labels.weights[places]
        return fit_threshold(np.array(list(found.values())), passed, weights)

    def _with_threshold(self, base: Candidate) -> list[Candidate]:
        if (threshold := self._threshold(base)) is None:
            return []
        found = self._candidates.variant(base, f"threshold {threshold:g}", threshold=threshold)
        self._told |= {it: self._told[base] for it in found if base in self._told}
        return found

    def _worth_varying(self) -> list[Candidate]:
        """The best model, the cheapest that is left, and the current one."""
        promise = {it: self._promise(it) for it in self._finished() if it.single_model}
        best = sorted(promise, key=lambda it: promise[it].merit)[-1:]
        cheapest = sorted(promise, key=lambda it: promise[it].cost)[:1]
        current = [it for it in promise if it is self._candidates.current]
        return list(dict.fromkeys([*best, *cheapest, *current]))

    def _variants(self, base: Candidate) -> list[Candidate]:
        found = [] if "reasons" in self._skipped else reason_variants(self._candidates, base)
        if "thresholds" not in self._skipped and (probed := self._with_logprobs([*found, base][0])):
            found[:1] = probed
        if "examples" not in self._skipped:
            for it in dict.fromkeys([base, *found[:1]]):
                found += self._with_examples(it)
        if "criteria" not in self._skipped:
            found += self._rewritten(base)
        return found

    def _with_logprobs(self, base: Candidate) -> list[Candidate]:
        seat = base.evaluator.judge.seats[0]
        can_have = seat.provider in _WITH_LOGPROBS and isinstance(method_of(base), PassFail)
        if not can_have or seat.options.get("logprobs"):
            return []
        options = {**seat.options, "logprobs": True, "top_logprobs": 5, "temperature": 0}
        found = self._candidates.variant(base, "logprobs", options=options, self_consistency_k=None)
        tried = self._trials.try_out(found, [row.record for row in self._rows[:_PROBE]])
        ballots = [ballot for some in tried.values() for it in some for ballot in it.votes]
        for it in found:
            self._trials.failures.pop(it, None)  # most hosted models refuse, which is no news
        return found if any(it.confidence is not None for it in ballots) else []

    def _redacted(self, row: Row) -> Row:
        note = replies.short(self._redact.data(row.note))  # a cut could hide a secret's shape
        return row._replace(record=self._redact(row.record, ()), note=note)

    def _with_examples(self, base: Candidate) -> list[Candidate]:
        method = method_of(base)
        if method.examples or not self._examples:
            return []
        rows = [self._redacted(row) for row in self._examples]
        if method.reasons == "never":
            rows = [row._replace(note=None) for row in rows]
        examples = [prompts.example_keys(it.record, it.gold.label, it.note, method) for it in rows]
        return self._candidates.variant(base, "examples", examples=msgspec.to_builtins(examples))

    def _rewritten(self, base: Candidate) -> list[Candidate]:
        method, outcomes = method_of(base), self.outcomes[base]
        places = prompts.pick_disputes(self.result(base).right.tolist(), outcomes)
        block: dict[str, Any] = base.grader["judge"]
        # A rewrite would lose a question's variables, or a built-in judge's own way of asking.
        is_plain = "{{" not in block.get("criteria", "") and not block.get("yes_fails")
        is_plain &= base.grader.get("use") in (None, "judge-task-completion")
        if not (places and is_plain and method.terms.get("criteria")):
            return []
        disputes = [(self._redacted(self._rows[place]), outcomes[place]) for place in places]
        criteria = self._ask_for_criteria(base, prompts.rewrite_request(method, disputes))
        found = (
            self._candidates.variant(base, "new criteria", criteria=criteria) if criteria else []
        )
        self._told |= dict.fromkeys(found, (places, base))
        return found

    def _ask_for_criteria(self, base: Candidate, request: Record) -> str | None:
        judge = judges.judge(prompts.Rewrite(), base.evaluator.judge.seats[0])
        evaluator = replace(base.evaluator, judge=judge, where=Where(), unit="call")
        writer = replace(base, name=f"{base.name}, new criteria", evaluator=evaluator)
        for outcome in self._trials.try_out([writer], [request]).get(writer, ()):
            if outcome.status == "scored" and outcome.reason:
                return outcome.reason
            self._trials.failures[writer] = outcome.reason or _NOT_KEPT
        return None

    def _panels(self) -> list[Candidate]:
        models = [it for it in self._finished() if it.single_model and it not in self._told]
        by_question: dict[bytes, list[Candidate]] = {}
        for it in sorted(models, key=lambda it: self.result(it).merit, reverse=True):
            by_question.setdefault(method_of(it).instructions.digest, []).append(it)
        trios = [it for some in by_question.values() for it in combinations(some[:_PANEL_POOL], 3)]
        return [panel for trio in trios for panel in self._candidates.panel(trio)]
