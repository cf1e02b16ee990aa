"""Sends the store's verdicts to a tracing tool, as scores on what was judged.

A score's id comes from its evaluator and its target, so sending it again, or sending a newer
verdict, replaces it. A crash can only cause a repeat. If its verdict ceases to count, the latest
one that does takes its place, or else it is withdrawn.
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

_PROBES = 10


@dataclass(slots=True)
class ScorePage:
    due: list[tuple[Entry, Score]]
    missing: list[Score] = field(default_factory=list)  # the tool lacks their span
    rejected: list[Score] = field(default_factory=list)
    failed: list[Score] = field(default_factory=list)  # on a server error, so never given up


class ScoreOutbox:
    """An `Outbox` for the daemon's `deliver`. `score` empties it too, when it ends."""

    def __init__(
        self, tool: Tool, block: SinkBlock, plan: Plan, redact: Callable[[str], str]
    ) -> None:
        self.name, self._key = f"sinks.{block.id}", tool.connection.key
        self.counts: Counter[str] = Counter()  # no_target, and those of `remove`
        self._tool, self._redact = tool, redact
        self._reasons = block.reasons
        self._evaluators = {it.id: it for it in plan.evaluators}

    def is_waiting(self, db: Database) -> bool:
        return tool_sinks.has_work(db, self._key)

    def take(self, db: Database) -> ScorePage | None:
        if not self.is_waiting(db):
            return None
        self._stage_new(db)
        due = tool_sinks.take_due(db, self._key, self._tool.batch)
        others = tool_sinks.verdicts_near(db, [o for _, o, counts in due if o and not counts])
        latest = {it.id: (seq, it) for seq, o in others if (it := self._score(o))}
        page, outdated, updates = ScorePage([]), [], []
        for entry, outcome, counts in due:
            seq, score = entry.seq, outcome and self._score(outcome)
            if score and not counts:
                seq, score = latest.get(score.id, (seq, Score(score.id, score.target, score.name)))
            if score and _entry(seq, score)._replace(ts=entry.ts) == entry:
                page.due.append((entry, score._replace(ts=entry.ts)))
            else:  # what it says now comes in a later page
                outdated.append(entry)
                updates += [_entry(seq, score)] if score else []
        tool_sinks.drop(db, self._key, outdated)
        tool_sinks.stage(db, self._key, updates)
        return page

    def _stage_new(self, db: Database) -> None:
        """An outcome with no verdict matters only if its target has a score already."""
        new = [(seq, o, self._score(o)) for seq, o in tool_sinks.next_outcomes(db, self._key)]
        self.counts["no_target"] += sum(o.status == "scored" and not it for _, o, it in new)
        scores = [(seq, it) for seq, _, it in new if it]
        known = tool_sinks.known(db, self._key, [it.id for _, it in scores if it.value is None])
        entries = [_entry(seq, it) for seq, it in scores if it.value is not None or it.id in known]
        tool_sinks.stage(db, self._key, entries)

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
        is_up, clock = False, self._tool.connection.clock
        for score in sorted(scores, key=lambda _: clock.random()):  # or bad ones could always lead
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
        missing = [it for it in page.missing if it.value is not None]
        declined = [entries.pop(it.id) for it in (*missing, *page.rejected)]
        tool_sinks.put_off(db, self._key, [entries.pop(it.id) for it in page.failed])
        tool_sinks.mark_delivered(db, self._key, entries.values())
        overdue = tool_sinks.put_off(db, self._key, declined)
        tool_sinks.drop(db, self._key, overdue)
        withdrawn = sum(it.value is None and it.id in entries for _, it in page.due)
        self.counts.update(
            sent=len(entries) - withdrawn,
            withdrawn=withdrawn,
            missing=len(missing),
            rejected=len(page.rejected) + len(page.failed),
            given_up=len(overdue),
        )

    def _score(self, o: Outcome) -> Score | None:
        if not (target := self._target(o)):
            return None
        trace_id = (target.trace_id or "").removeprefix("tr-")  # MLflow adds that to OTLP's ids
        name = f"{o.evaluator}\0{target.kind}\0{target.id.removeprefix('tr-')}\0{trace_id}"
        score_id = sha256(name.encode()).hexdigest()[:32]
        value = next((it for it in (o.choice, o.score, o.passed, o.value) if it is not None), None)
        if o.status != "scored" or value is None:
            return Score(score_id, target, o.evaluator)
        passed = None if o.passed is None else "pass" if o.passed else "fail"
        facts = {"eval_ver": o.eval_ver, "basis": o.basis, "result": passed, "value": o.value}
        return Score(
            id=score_id,
            target=target,
            name=o.evaluator,
            value=value,
            label=o.choice or passed,
            number=o.value if o.score is None else o.score,
            by_model=bool(o.votes),
            metadata={key: str(fact) for key, fact in facts.items() if fact is not None},
            reason=o.reason.replace("\0", "") if self._reasons and o.reason else None,
            ts=o.ts.timestamp(),
        )

    def _target(self, o: Outcome) -> Target | None:
        """An outcome does not record its unit, so that of an earlier version is told by its ids."""
        evaluator = self._evaluators.get(o.evaluator)
        unit = evaluator.unit if evaluator and evaluator.version == o.eval_ver else None
        if o.trace_id == o.req_id and unit != "call":  # also a trace that is a session by itself
            return Target("trace", o.req_id)
        if o.trace_id and o.span_id:
            return Target("span", o.span_id, o.trace_id)
        is_made_up = o.req_id.startswith(o.content_hash[:20])  # its log gave it no id
        if evaluator and evaluator.unit == "session" and not is_made_up:
            return Target("session", o.req_id)
        return None


def _entry(seq: int, score: Score) -> Entry:
    return Entry(score.id, score.ts, seq, hash_number(score._replace(ts=0)))
