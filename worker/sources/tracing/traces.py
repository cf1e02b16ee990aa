"""A whole trace: its calls with what the other spans add to them, and its own record. No I/O."""

from collections.abc import Iterable, Iterator
from functools import cached_property

from msgspec.structs import replace

from venire.judges import Record, TraceStep
from venire.judges.sections import as_text
from venire.sources.gaps import HAS_A_GAP
from venire.sources.items import CALL_FAILED, FAILED_CALL, Skipped
from venire.sources.steps import StepLog, steps_of
from venire.sources.tracing.calls import TraceCalls, TraceMemory
from venire.sources.tracing.pieces import Piece
from venire.sources.tracing.tree import SpanTree
from venire.sources.units import ended, hash_of, unit_record

_NO_RESULT = "[the result was not logged]"
_NOT_LOGGED = "A model call's text was not logged. Turn on the tracer's content capture."


def read_trace(
    pieces: Iterable[Piece], memory: TraceMemory | None = None, *, is_whole: bool = True
) -> "Trace":
    """The pieces of one trace, in any order. Unless `is_whole`, more may be still to come."""
    pieces, memory = list(pieces), memory or TraceMemory()
    has_gap = any(piece.is_gap for piece in pieces)
    pieces = [piece for piece in pieces if not piece.is_gap] or pieces
    has_calls = has_gap or any(piece.is_call and not piece.span.stands_in for piece in pieces)
    if not is_whole and (trace_id := pieces[0].span.trace_id):  # its root may come after its calls
        if has_calls:
            memory.claim(("has calls", trace_id), trace_id)
        has_calls = memory.is_claimed(("has calls", trace_id))
    if has_calls:
        pieces = [
            replace(it, record=None, skipped=None) if it.span.stands_in else it for it in pieces
        ]
    return Trace(SpanTree(pieces), memory, is_whole=is_whole, has_gap=has_gap)


class Trace:
    def __init__(
        self, tree: SpanTree, memory: TraceMemory, *, is_whole: bool, has_gap: bool
    ) -> None:
        self._tree, self._pieces = tree, tree.pieces
        self._is_whole, self._has_gap = is_whole, has_gap
        self.id = next(iter(tree.pieces.values())).span.trace_id
        self._calls = dict(TraceCalls(self.id, memory, tree).items())

    @cached_property
    def calls(self) -> list[Record | Skipped]:
        """One item for each model call, in the order that they began."""
        return [
            self._completed(node, call) if isinstance(call, Record) else call
            for node, call in self._calls.items()
        ]

    @cached_property
    def session(self) -> str | None:
        """That of the outermost span that names one."""
        named = {piece.span.session for piece in self._pieces.values()} - {None}
        if len(named) < 2:
            return named.pop() if named else None
        return next(filter(None, (piece.span.session for piece in self._tree.in_order())))

    def record(self) -> Record | None:
        """The trace as a unit. None if it shows neither a model call nor an agent's text."""
        calls = [call for call in self.calls if isinstance(call, Record)]
        agents = [piece for piece in self._tree.in_order() if piece.span.kind == "agent"]
        has_text = any(piece.input or piece.output for piece in agents)
        if not (calls or has_text or FAILED_CALL in self.calls):
            return None
        last = self._calls[self._last] if self._last else None
        asked, output = self._ends()
        if isinstance(last, Record) and last.tool_calls and not (last.tool_step or last.response):
            output = output or as_text(last.tool_calls[0].arguments)  # an answer given as a call
        steps = ended(self._steps(asked), output)
        is_waiting = steps[-1].kind == "no_output" and isinstance(last, Record) and last.tool_calls
        labels = [piece.labels for piece in self._tree.in_order() if piece.labels]
        first = next(self._tree.in_order())
        own_id = self.id or (calls[0].id if calls else first.span.span_id)
        record = unit_record("trace", own_id, steps, [*labels, *calls])
        texts = sorted({piece.text_hash for piece in self._pieces.values()} - {""})
        return replace(
            record,
            parts_hash=hash_of("trace with a gap" if self._has_gap else "trace", texts),
            ts=min((piece.start for piece in self._pieces.values() if piece.start), default=None),
            name=first.span.name,
            session=self.session,
            agent=record.agent or (agents[0].actor if agents else None),
            model=last.model if isinstance(last, Record) else record.model,
            trace_id=self.id or None,
            span_id=first.span.span_id or None,
            tool_step=bool(is_waiting) and not (self._is_run or self._is_unfinished),
            unfinished=bool(is_waiting) and self._is_unfinished,
            refused=record.refused or self._gap(calls, steps),
        )

    def _completed(self, node: str, call: Record) -> Record:
        metadata, agent, case = call.metadata, call.agent, call.case
        for piece in self._around(node):
            if piece.labels:
                metadata, case = piece.labels.metadata | metadata, case or piece.labels.case
            agent = agent or (piece.actor if piece.span.kind == "agent" else None)
        is_last = call.tool_step and self._is_whole and node == self._last
        unfinished = is_last and self._is_unfinished
        return replace(
            call,
            session=call.session or self.session,
            metadata=metadata,
            agent=agent,
            case=case,
            retrieved=self._retrieved.get(node),
            tool_step=call.tool_step and not (unfinished or (is_last and self._is_run)),
            unfinished=unfinished,
        )

    def _around(self, node: str | None) -> list[Piece]:
        """Innermost first."""
        return [self._pieces[each] for each in self._tree.ancestors(node) if each in self._pieces]

    @cached_property
    def _callers(self) -> set[str]:
        return self._tree.callers(self._calls)

    @cached_property
    def _depths(self) -> dict[str, int]:
        return self._tree.depths(self._callers)

    @cached_property
    def _last(self) -> str | None:
        """The last call of the run itself, and not of a tool or a sub-agent in it."""
        calls = [n for n, c in self._calls.items() if isinstance(c, Record) or c == FAILED_CALL]
        return min(reversed(calls), key=self._depths.__getitem__, default=None)

    @property
    def _is_run(self) -> bool:
        around = self._around(self._last)
        return len(self._calls) > 1 or any(piece.span.kind == "agent" for piece in around)

    @property
    def _is_unfinished(self) -> bool:
        """Whether a call may have followed the last one that is here."""
        assert self._last
        around = self._around(self._last)
        if self._has_gap or any(piece.span.is_open for piece in around):
            return True
        if any(piece.span.kind == "agent" or piece.span.is_entry for piece in around):
            return False
        is_cut = any(each not in self._pieces for each in self._tree.ancestors(self._last))
        return is_cut and (self._is_run or all(piece.is_call for piece in around))

    @cached_property
    def _retrieved(self) -> dict[str, str]:
        """For each call, what was retrieved before it, if all of that was logged whole."""
        if all(piece.span.kind != "retriever" for piece in self._pieces.values()):
            return {}
        found: list[Piece] = []
        contexts = {}
        for node, is_end in self._tree.visits:
            piece = self._pieces[node]
            if is_end and self._is_retrieval(node) and not piece.span.failed:
                found.append(piece)
            elif not is_end and node in self._calls:
                before = [
                    p for p in found if not (p.start and piece.start and p.start > piece.start)
                ]
                if before and all(p.output is not None and not p.cut for p in before):
                    contexts[node] = "\n\n".join(dict.fromkeys(p.output or "" for p in before))
        return contexts

    def _is_retrieval(self, node: str) -> bool:
        """Of retrievers in one another, only the outermost says what the application got."""
        kinds = [piece.span.kind for piece in (self._pieces[node], *self._around(node))]
        return kinds[0] == "retriever" and "retriever" not in kinds[1:]

    def _ends(self) -> tuple[str | None, str | None]:
        """What the run was asked and gave back, by the outermost spans that say."""
        calls = list(self._calls)
        first, last = (calls[0], self._last) if calls else (None, None)
        outer = [
            self._around(node)[::-1] if calls else list(self._tree.in_order())
            for node in (first, last)
        ]
        outer = [[p for p in each if p.span.kind in (None, "agent")] for each in outer]
        asked = next((piece.input for piece in outer[0] if piece.input), None)
        return asked, next((p.output for p in outer[1] if p.output and not p.span.failed), None)

    def _steps(self, asked: str | None) -> list[TraceStep]:
        log = StepLog()
        records = {n: c for n, c in self._calls.items() if isinstance(c, Record)}
        first = next((records[n] for n, _ in self._tree.visits if n in records), None)
        if first:
            log.begin(list(steps_of(first.turns, 0)), asked)
        elif asked := asked or next(filter(None, (self._pieces[n].input for n in self._calls)), ""):
            log.add(TraceStep("user", asked))
        least = self._depths[self._last] if self._last else 0
        tools: dict[str, str | None] = {}
        for node, is_end in self._tree.visits:
            depth = max(0, self._depths[node] - least)
            if is_end:
                for step in self._closing_steps(node, depth, log, tools):
                    (log.end_tool if step.kind == "tool_result" else log.add)(step)
            elif node in records:
                log.add_call(records[node], depth, has_input=records[node] is not first)
            else:
                self._begin(node, depth, log, tools)
        return log.steps

    def _begin(self, node: str, depth: int, log: StepLog, tools: dict[str, str | None]) -> None:
        piece = self._pieces[node]
        span, step = piece.span, TraceStep("agent", name=piece.actor, depth=depth)
        if span.kind == "agent":
            has_acted = any(s.span_id for s in log.steps)
            if has_acted and node in self._callers:
                log.add(replace(step, span_id=span.span_id))
        elif span.kind == "tool" or (span.failed and not piece.is_call and log.awaits(span.name)):
            around = [p for p in self._around(node) if p.span.kind or p.is_call][:1]
            if not any(p.span.kind == "tool" and p.actor == piece.actor for p in around):
                call = replace(step, kind="tool_call", arguments=piece.input, span_id=span.span_id)
                tools[node] = log.begin_tool(call)

    def _closing_steps(
        self, node: str, depth: int, log: StepLog, tools: dict[str, str | None]
    ) -> Iterator[TraceStep]:
        """A failed span that is none of these, such as a cache miss, is not the run's error."""
        piece = self._pieces[node]
        span = piece.span
        text = (span.failed and span.error) or piece.output
        step = TraceStep(
            "error", text or "", piece.actor, failed=span.failed, depth=depth, span_id=span.span_id
        )
        result = replace(step, text=_NO_RESULT) if text is None and not span.failed else step
        if node in tools:
            yield replace(result, kind="tool_result", name=tools[node])
        elif self._is_retrieval(node):
            yield replace(result, kind="retrieval", arguments=piece.input)
        elif self._calls.get(node) == FAILED_CALL:
            yield replace(step, text=span.error or CALL_FAILED, failed=True)
        elif span.failed and (span.kind == "agent" or piece.is_root) and not piece.is_call:
            is_told = log.steps and log.steps[-1].kind == "error"
            if not (is_told and span.error in (None, log.steps[-1].text)):
                yield replace(step, text=span.error or "It ended with an error.")

    def _gap(self, calls: list[Record], steps: list[TraceStep]) -> tuple[str, str] | None:
        if self._has_gap:
            return HAS_A_GAP
        if any(call.response is None and not call.tool_calls for call in calls):
            return "incomplete", _NOT_LOGGED
        for step in steps:
            piece = self._pieces.get(step.span_id or "")
            if piece and piece.cut and step.text in (piece.output, _NO_RESULT):
                return "incomplete", piece.cut
        return None
