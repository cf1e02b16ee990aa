"""Turns a verdict into an outcome."""

from datetime import UTC, datetime

from venire.budget import Nanos, to_usd
from venire.judges import Record, Verdict
from venire.outcome import Basis, Outcome
from venire.pipeline.work import Work
from venire.plan import Evaluator
from venire.store.evidence.promotions import Promoted
from venire.transports.providers import families


class OutcomeMaker:
    def __init__(self, evaluator: Evaluator) -> None:
        self.promoted: Promoted = frozenset()
        self._evaluator = evaluator
        self._families = frozenset[str]().union(*(s.families for s in evaluator.judge.seats))

    def make(self, work: Work, verdict: Verdict, cost: Nanos, now: float) -> Outcome:
        evaluator, record = self._evaluator, work.record
        named = {ballot.answered_by for ballot in verdict.votes if ballot.answered_by}
        judge_model = ",".join(sorted(named)) or None
        flags: tuple[str, ...] = ("media",) * record.has_media
        if record.model and self._families & families(record.model):
            flags += ("same_family",)
        return Outcome(
            req_id=record.id,
            evaluator=evaluator.id,
            metric=evaluator.metric,
            eval_ver=evaluator.version,
            status=verdict.status,
            cause=verdict.cause,
            passed=verdict.passed,
            value=verdict.value,
            winner=verdict.winner,
            category=verdict.category,
            reason=verdict.reason,
            votes=verdict.votes,
            basis=self._basis(judge_model, record.model, flags),
            cost_usd=to_usd(cost),
            inclusion_p=work.inclusion_p,
            model=record.model,
            ts=record.ts or datetime.fromtimestamp(work.arrived or now, UTC),
            content_hash=work.content_hash,
            case=record.case,
            tags=record.tags,
            score=verdict.score,
            margin=verdict.margin,
            stage=verdict.stage,
            flags=verdict.flags + flags,
            judge_model=judge_model,
            length=_length(record, pair=evaluator.judge.scale.is_pair),
            trace_id=record.trace_id,
            span_id=record.span_id,
        )

    def _basis(self, judge_model: str | None, model: str | None, flags: tuple[str, ...]) -> Basis:
        barred = "same_family" in flags and not self._evaluator.same_family_allowed
        promoted = (judge_model, model) in self.promoted and not barred
        return "measured" if promoted or not self._evaluator.judge.seats else "reported"


def verdict_of(o: Outcome) -> Verdict:
    """What the judge said of the text, without what is known of that one request."""
    flags = tuple([flag for flag in o.flags if flag not in ("media", "same_family")])
    said = o.status, o.cause, o.passed, o.value, o.winner, o.score, o.reason, o.votes
    return Verdict(*said, o.margin, o.stage, flags, o.category)


def _length(record: Record, *, pair: bool) -> int | None:
    if pair:
        return len(record.response_a or "") - len(record.response_b or "")
    return None if record.response is None else len(record.response)
