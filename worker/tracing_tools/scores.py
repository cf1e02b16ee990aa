"""Sends the store's verdicts to a tracing tool, as scores on what was judged.

A score's id comes from its evaluator and its target, so sending it again, or sending a newer
verdict, replaces it. A crash can only cause a repeat.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from hashlib import sha256

from venire.config.schema.tracing_tools import SinkBlock
from venire.outcome import Outcome
from venire.plan import Plan
from venire.store import Database
from venire.store.daemon import tool_sinks
from venire.store.daemon.tool_sinks import Entry
from venire.store.judging.identity import hash_number
from venire.tracing_tools.connection import Rejected, ServerError
from venire.tracing_tools.protocol import Score, Target, Tool

_PROBES = 5


@dataclass(slots=True)
class ScorePage:
    due: list[tuple[Entry, Score]]
    missing: list[Score] = field(default_factory=list)  # the tool lacks their span
    rejected: list[Score] = field(default_factory=list)
    failed: list[Score] = field(default_factory=list)  # on a server error, so never given up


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
        for entry, outcome in tool_sinks.take_due(db, self._key, self._tool.batch):
            if score := outcome and self._score(outcome):
                page.due.append((entry, score._replace(ts=entry.ts)))
            else:
                gone.append(entry)
        tool_sinks.drop(db, self._key, gone)
        return page

    async def send(self, page: ScorePage) -> None:
        # A judge that saw the true text, before `redact` was turned on, may have quoted it.
        scores = [it._replace(reason=it.reason and self._redact(it.reason)) for _, it in page.due]
        if len(scores) > 1:
            with suppress(Rejected, ServerError):
                page.missing += await self._tool.write(scores)
                return
        await self._send_singly(scores, page)

    async def _send_singly(self, scores: Sequence[Score], page: ScorePage) -> None:
        """Raises if the tool fails on the first few, which means that it is down."""
        is_up = False
        # Ids are hashes, so the scores of one bad span or evaluator do not come in a row.
        for score in sorted(scores, key=lambda it: it.id):
            try:
                missing = await self._tool.write([score])
            except Rejected:
                page.rejected.append(score)
            except ServerError:
                page.failed.append(score)
                if not is_up and len(page.failed) == min(_PROBES, len(scores)):
                    raise
            else:
                page.missing += missing
                is_up = is_up or not missing

    def remove(self, db: Database, page: ScorePage) -> None:
        entries = {entry.score_id: entry for entry, _ in page.due}
        declined = [entries.pop(it.id) for it in (*page.missing, *page.rejected)]
        tool_sinks.put_off(db, self._key, [entries.pop(it.id) for it in page.failed])
        tool_sinks.mark_delivered(db, self._key, entries.values())
        overdue = tool_sinks.put_off(db, self._key, declined)
        tool_sinks.drop(db, self._key, overdue)
        self.counts.update(
            sent=len(entries),
            missing=len(page.missing),
            rejected=len(page.rejected) + len(page.failed),
            given_up=len(overdue),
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
