"""The spans of one trace, and which lies in which."""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator
from functools import cached_property

from venire.sources.tracing.pieces import Piece

_MAX_HOPS = 64


class SpanTree:
    """A span that comes twice counts once. Its nodes are span ids."""

    def __init__(self, pieces: Iterable[Piece]) -> None:
        self.pieces: dict[str, Piece] = {}
        self.parents: dict[str, str] = {}
        for number, piece in enumerate(pieces):
            span = piece.span
            node, parent = span.span_id, span.parent_id
            if span.is_event or not node:  # an event is a child of the span that it is about
                node, parent = f"#{number}", span.span_id or parent
            earlier = self.pieces.get(node)
            if not earlier or not (span.is_open or (earlier.is_call and not piece.is_call)):
                self.pieces[node], self.parents[node] = piece, parent

    def ancestors(self, node: str | None) -> list[str]:
        """Innermost first. The last may be missing from the trace."""
        path = [node or ""]
        while len(path) <= _MAX_HOPS and (parent := self.parents.get(path[-1])):
            if parent in path:
                return []  # a loop says nothing about which span wraps which
            path.append(parent)
        return path[1:]

    def by_start(self, nodes: Iterable[str]) -> list[str]:
        """Spans that have no time stay in the order that they came in."""
        return sorted(nodes, key=self._start)

    def _start(self, node: str) -> tuple[float, int, str]:
        piece = self.pieces[node]
        if piece.start is None:
            return 0, 0, ""
        # Within one tick of the clock, a tool or a retriever comes before the call that it feeds.
        sent = len(piece.record.turns) if piece.record else 0
        return piece.start.timestamp(), sent, piece.span.span_id

    @cached_property
    def visits(self) -> list[tuple[str, bool]]:
        """Each span as it begins and as it ends (True), with all that it holds in between."""
        children = defaultdict(list)
        for node in reversed(self.by_start(self.pieces)):
            is_held = self.parents[node] in self.pieces and self.ancestors(node)
            children[self.parents[node] if is_held else ""].append((node, False))
        visits, stack = [], children[""]
        while stack:
            visits.append(visit := stack.pop())
            if not visit[1]:
                stack += [(visit[0], True), *children[visit[0]]]
        return visits

    def in_order(self) -> Iterator[Piece]:
        return (self.pieces[node] for node, is_end in self.visits if not is_end)

    def callers(self, calls: Iterable[str]) -> set[str]:
        """The agents that make calls themselves, as opposed to only holding other agents."""
        agents = (filter(self._is_agent, self.ancestors(call)) for call in calls)
        return {next(each, "") for each in agents}

    def depths(self, callers: Container[str]) -> dict[str, int]:
        """A sub-agent, and whatever a tool does, lies one level below its caller."""
        depths = {}
        inner = [(0, False)]  # the depth of a span's children, and whether they are in an agent
        for node, is_end in self.visits:
            if is_end:
                inner.pop()
                continue
            depth, is_in_agent = inner[-1]
            depths[node] = depth = depth + (is_in_agent and node in callers)
            is_tool = self.pieces[node].span.kind in ("tool", "retriever")
            inner.append((depth + 1, False) if is_tool else (depth, is_in_agent or node in callers))
        return depths

    def _is_agent(self, node: str) -> bool:
        return node in self.pieces and self.pieces[node].span.kind == "agent"
