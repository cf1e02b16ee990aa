"""Has candidates judge labelled rows, through `score` as a trial and under the caps."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Protocol

from venire.budget import Nanos, to_nanos
from venire.evidence.gate import CAPPED, INTERRUPTED, UNRELIABLE
from venire.judges import Record
from venire.outcome import Outcome
from venire.pipeline import Options
from venire.pipeline.scoring.estimate import Forecast, estimate
from venire.pipeline.scoring.recording import RunOptions
from venire.pipeline.scoring.summary import Summary
from venire.plan import Evaluator, Plan
from venire.store.db.text import as_key
from venire.tuning.candidates import Candidate, Candidates

_RUN = RunOptions(source="venire tune", trial=True, listed=False)


class Score(Protocol):
    def __call__(
        self,
        plan: Plan,
        options: Options,
        items: Iterable[Record],
        export: Callable[[Iterable[Outcome]], object],
        *,
        run: RunOptions,
    ) -> Summary: ...


class Stopped(Exception):
    """Tuning cannot go on. The votes so far are kept, so the same command resumes it."""

    def __init__(self, message: str, exit_status: int) -> None:
        super().__init__(message)
        self.exit_status = exit_status


def key_of(it: Record | Outcome) -> tuple[str, str]:
    """A stored outcome has a very long id only in its shortened form."""
    if isinstance(it, Record):
        return as_key(it.id), it.content_hash()
    return as_key(it.req_id), it.content_hash


class Trials:
    def __init__(self, candidates: Candidates, options: Options, score: Score) -> None:
        self.spent: Nanos = 0
        self.failures: dict[Candidate, str] = {}  # why each could not be asked
        self._candidates = candidates
        self._options = options
        self._score = score

    def try_out(
        self, candidates: Sequence[Candidate], records: Sequence[Record]
    ) -> dict[Candidate, list[Outcome]]:
        """Each one's outcomes, in the order of `records`. One that had to stop is left out."""
        evaluators = {it: self._unofficial(it) for it in candidates}
        outcomes, summary = self._run(list(evaluators.values()), records)
        found = {}
        for candidate, evaluator in evaluators.items():
            own = {key_of(it): it for it in outcomes if it.evaluator == evaluator.id}
            stopped = summary.evaluators[evaluator.id].stopped
            if stopped or any(key_of(it) not in own for it in records):
                self.failures[candidate] = stopped or "It left some rows unjudged."
            else:
                found[candidate] = [own[key_of(it)] for it in records]
        return found

    def judge_as_version(self, candidate: Candidate, records: Sequence[Record]) -> None:
        """Under the evaluator's own id and metric, where `validate` counts it as a version."""
        evaluator = self._official(candidate)
        _, summary = self._run([evaluator], records)
        if stopped := summary.evaluators[evaluator.id].stopped:
            raise Stopped(f"{candidate.name} had to stop: {stopped}", UNRELIABLE)

    def forecast(
        self, candidates: Sequence[Candidate], records: Sequence[Record]
    ) -> list[Forecast]:
        current = self._candidates.current
        evaluators = [
            (self._official if it is current else self._unofficial)(it) for it in candidates
        ]
        return list(estimate(self._plan(evaluators), self._options, records).evaluators.values())

    def _official(self, candidate: Candidate) -> Evaluator:
        evaluator = candidate.evaluator
        return replace(evaluator, sample_rate=1, cap=self._candidates.caps[evaluator.id])

    def _unofficial(self, candidate: Candidate) -> Evaluator:
        """It spends under its account, but no label or report is of its metric."""
        name = f"{candidate.account}/tune-{candidate.evaluator.version}"
        cap = self._candidates.caps[candidate.account]
        return replace(candidate.evaluator, id=name, metric=name, sample_rate=1, cap=cap)

    def _plan(self, evaluators: Sequence[Evaluator]) -> Plan:
        plan, total_cap = self._candidates.config.plan, self._candidates.total_cap
        # A request for new criteria quotes rows under an id of its own, which no purge would name.
        capture = replace(plan.capture, request=False, response=False)
        return replace(plan, evaluators=tuple(evaluators), total_cap=total_cap, capture=capture)

    def _run(
        self, evaluators: Sequence[Evaluator], records: Sequence[Record]
    ) -> tuple[list[Outcome], Summary]:
        options, outcomes = self._options, list[Outcome]()
        if options.run_cap is not None:
            options = replace(options, run_cap=max(0, options.run_cap - self.spent))
        summary = self._score(self._plan(evaluators), options, records, outcomes.extend, run=_RUN)
        self.spent += sum(to_nanos(it.spent_usd) for it in summary.evaluators.values())
        if summary.interrupted:
            raise Stopped("Interrupted.", INTERRUPTED)
        for it in summary.evaluators.values():
            if "budget" in it.causes:
                raise Stopped(it.examples.get("budget") or "A cap was reached.", CAPPED)
        return outcomes, summary
