"""Sends the store's verdicts to a tracing tool, as scores on what was judged.

A score's id comes from its evaluator and its target, so sending it again, or sending a newer
verdict, replaces it. A crash can only cause a repeat.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from hashlib import sha256

from venire.config.schema.tracing_tools import SinkBlock
from venire.outcome import Outcome
from venire.plan import Plan
from venire.store import Database
from venire.store.daemon import tool_sinks
from venire.store.daemon.tool_sinks import Entry
from venire.store.judging.identity import hash_number
from venire.tracing_tools.connection import Rejected
from venire.tracing_tools.protocol import Score, Target, Tool


@dataclass(slots=True)
class ScorePage:
    due: list[tuple[Entry, Score]]
    missing: list[Score] = field(default_factory=list)  # the tool lacks their span
    rejected: list[Score] = field(default_factory=list)


class ScoreOutbox:
    """The daemon's `deliver` drives it, and so does `score`."""

    def __init__(
        self, tool: Tool, block: SinkBlock, plan: Plan, redact: Callable[[str], str]
    ) -> None:
        self.name, self._key = f"sinks.{block.id}", tool.connection.key
        self.counts: Counter[str] = Counter()  # sent, no_target, missing, rejected, given_up
        self._tool, self._redact = tool, redact
        self._reasons = block.reasons
        self._evaluators = {it.id: it for it in plan.evaluators}

    def is_waiting(self, db: Database) -> bool:
        return tool_sinks.has_work(db, self._key)

    def take(self, db: Database) -> ScorePage | None:
        if not self.is_waiting(db):
            return None
        verdicts = tool_sinks.next_verdicts(db, self._key)
        entries = [
            Entry(it.id, it.ts, seq, hash_number(it._replace(ts=0)))
            for seq, outcome in verdicts
            if (it := self._score(outcome))
        ]
        self.counts["no_target"] += len(verdicts) - len(entries)
        tool_sinks.stage(db, self._key, entries)
        page, gone = ScorePage([]), []
        for entry, outcome in tool_sinks.due_scores(db, self._key, self._tool.batch):
            if score := outcome and self._score(outcome):
                page.due.append((entry, score._replace(ts=entry.ts)))
            else:
                gone.append(entry)
        tool_sinks.drop(db, self._key, gone)
        return page

    async def send(self, page: ScorePage) -> None:
        # A judge that saw the true text, before `redact` was turned on, may have quoted it.
        scores = [it._replace(reason=it.reason and self._redact(it.reason)) for _, it in page.due]
        if scores:
            await self._write(scores, page)

    async def _write(self, scores: Sequence[Score], page: ScorePage) -> None:
        try:
            page.missing += await self._tool.write(scores)
        except Rejected:  # one bad score must not hold up the others
            if half := len(scores) // 2:
                await self._write(scores[:half], page)
                await self._write(scores[half:], page)
            else:
                page.rejected += scores

    def remove(self, db: Database, page: ScorePage) -> None:
        left = {score.id for score in (*page.missing, *page.rejected)}
        sent = [entry for entry, _ in page.due if entry.score_id not in left]
        tool_sinks.mark_delivered(db, self._key, sent)
        given_up = tool_sinks.put_off(db, self._key, [e for e, _ in page.due if e.score_id in left])
        self.counts.update(
            sent=len(sent),
            missing=len(page.missing),
            rejected=len(page.rejected),
            given_up=given_up,
        )

    def _score(self, o: Outcome) -> Score | None:
        number = o.value if o.score is None else o.score
        said = o.choice or (o.passed if o.score is None else o.score)
        value = number if said is None else said
        if value is None or not (target := self._target(o)):
            return None
        passed = None if o.passed is None else "pass" if o.passed else "fail"
        facts = {"eval_ver": o.eval_ver, "basis": o.basis, "result": passed, "value": o.value}
        name = f"{o.evaluator}\0{target.kind}\0{target.id}\0{target.trace_id or ''}"
        return Score(
            id=sha256(name.replace("\0tr-", "\0").encode()).hexdigest()[:32],  # MLflow's prefix
            target=target,
            name=o.evaluator,
            value=value,
            label=o.choice or passed,
            number=number,
            by_model=bool(o.votes),
            metadata={key: str(fact) for key, fact in facts.items() if fact is not None},
            reason=o.reason.replace("\0", "") if self._reasons and o.reason else None,
            ts=o.ts.timestamp(),
        )

    def _target(self, o: Outcome) -> Target | None:
        """An outcome does not name its unit. That of an earlier version shows in its ids."""
        evaluator = self._evaluators.get(o.evaluator)
        unit = evaluator.unit if evaluator and evaluator.version == o.eval_ver else None
        if o.trace_id == o.req_id and unit != "call":  # also a trace that is a session by itself
            return Target("trace", o.req_id)
        if o.trace_id and o.span_id:
            return Target("span", o.span_id, o.trace_id)
        is_made_up = o.req_id.startswith(o.content_hash[:20])
        if evaluator and evaluator.unit == "session" and not is_made_up:
            return Target("session", o.req_id)
        return None
