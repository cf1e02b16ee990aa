"""The steps of a trace or a session, each told once, though every call repeats its history."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from venire.judges import Record, ToolCall, TraceStep, Turn

_BY_A_MODEL = ("assistant", "tool_call")


class StepLog:
    def __init__(self) -> None:
        self.steps: list[TraceStep] = []
        self._told: Counter[object] = Counter()
        self._asked: set[int] = set()  # a hash of each conversation so far
        self._unanswered: list[TraceStep] = []  # tool calls that have no result yet
        self._unseen: list[int] = []  # places of tools' own results that no model has been sent
        self._input: str | None = None  # told before the first call, which may repeat it
        self._context: str | None = None  # the last one told

    def add(self, step: TraceStep) -> None:
        if step.kind == "system" and self._told[_key(step)]:
            return
        if step.kind == "tool_call":
            self._unanswered.append(step)
        elif step.kind == "tool_result":
            call = self._answer(step)
            step = replace(step, name=step.name or (call and call.name))
        self._told[_key(step)] += 1
        self.steps.append(step)

    def begin(self, sent: Sequence[TraceStep], asked: str | None) -> None:
        """Opens a trace with its first call's history, and what the run was asked, if known."""
        end = _end_of_history(sent)
        for step in sent[:end]:
            self.add(replace(step, earlier=True))
        for step in sent[end:]:
            if step.kind == "system":
                self.add(step)
        # It is in the history if the trace goes on from a tool's result.
        if asked and any(step.kind == "user" for step in sent[end:] or [TraceStep("user")]):
            self.add(TraceStep("user", asked))
            self._input = asked.strip()

    def add_history(self, history: Iterable[TraceStep]) -> None:
        """Adds what follows the last step that is already told."""
        met: Counter[object] = Counter()
        new: list[TraceStep] = []
        for step in history:
            met[key := _key(step)] += 1
            if met[key] > self._told[key]:
                new.append(step)
            elif step.kind != "system":
                new = [each for each in new if each.kind == "system"]
        for step in new:
            self.add(step)

    def add_call(
        self, call: Record, depth: int = 0, *, has_input: bool = False, is_turn: bool = False
    ) -> None:
        """Adds what is new in a model call.

        has_input: the user's own words are told, so any others are the application's.
        is_turn: it is a turn of a session, so a question without history is new, even if repeated.
        """
        sent = list(steps_of(call.turns, depth))
        end = _end_of_history(sent)
        self.add_history(sent[:end])
        so_far = 0
        for place, step in enumerate(sent):
            if step.kind != "system":
                so_far = _hash_with(so_far, step)
            if place >= end:
                is_new = so_far not in self._asked or (is_turn and not end)
                self._add_sent(step, is_new, (has_input and not end) or depth > 0)
            self._asked.add(so_far)
        self._input = None
        if call.context not in (None, self._context):  # a log repeats it, as it does the history
            self._context = call.context
            self.add(TraceStep("retrieval", call.context or "", depth=depth))
        if call.tool_calls:  # results and calls of an earlier round will not be matched any more
            self._unseen = [n for n in self._unseen if self.steps[n].depth < depth]
            self._unanswered = [step for step in self._unanswered if step.depth < depth]
        answer = [Turn("assistant", call.response or "", call.tool_calls)]
        for step in steps_of([*answer, *call.later], depth, call.span_id):
            so_far = _hash_with(so_far, step)
            self._asked.add(so_far)
            self.add(step)

    def begin_tool(self, call: TraceStep) -> str | None:
        """A tool's span begins. Returns the name by which a model asked for it, or its own."""
        waiting = [step for step in self._unanswered if step.depth == call.depth]
        named = [step for step in waiting if step.name == call.name]
        named = named or [step for step in waiting if (step.name or "") in (call.name or "")]
        same = [s for s in named or waiting if call.arguments and s.arguments == call.arguments]
        if asked := same or named:
            self._unanswered.remove(asked[0])
            self._unanswered.insert(0, asked[0])
            return asked[0].name
        self.add(call)
        return call.name

    def end_tool(self, result: TraceStep) -> None:
        self._unseen.append(len(self.steps))
        self.add(result)

    def awaits(self, tool: str | None) -> bool:
        return any(step.name == tool for step in self._unanswered)

    def _add_sent(self, step: TraceStep, is_new: bool, has_input: bool) -> None:
        if step.kind == "tool_result":
            if not self._show(step) and (is_new or self._call_for(step)):
                self.add(step)
        elif step.kind == "system":
            self.add(step)
        elif is_new and not has_input:
            if self._input == step.text.strip():
                self._input = None
            else:
                self.add(replace(step, kind="prompt") if self._input else step)
        elif is_new and not self._told[_key(step)]:
            self.add(replace(step, kind="prompt"))

    def _show(self, sent: TraceStep) -> bool:
        """A tool's span has told this result already. What the model was sent is the truer copy."""
        ran = [(n, self.steps[n]) for n in self._unseen if self.steps[n].depth == sent.depth]
        ran = [(n, step) for n, step in ran if sent.name in (None, step.name)]
        if not ran:
            return False
        place, step = next((each for each in ran if each[1].text == sent.text), ran[0])
        self._unseen.remove(place)
        self.steps[place] = replace(step, text=sent.text or step.text)
        return True

    def _call_for(self, result: TraceStep) -> TraceStep | None:
        calls = (step for step in self._unanswered if step.depth == result.depth)
        return next((call for call in calls if result.name in (None, call.name)), None)

    def _answer(self, result: TraceStep) -> TraceStep | None:
        if call := self._call_for(result):
            self._unanswered.remove(call)
        return call


def _end_of_history(sent: Sequence[TraceStep]) -> int:
    return max((n + 1 for n, step in enumerate(sent) if step.kind in _BY_A_MODEL), default=0)


def _hash_with(so_far: int, step: TraceStep) -> int:
    """The hash of a conversation, with one more step."""
    return hash((so_far, step.kind, step.text.strip(), step.name))


def _key(step: TraceStep) -> object:
    """Leaves out what two copies of a step may spell differently: arguments and results."""
    match step.kind:
        case "tool_call":
            return step.kind, step.name
        case "tool_result":
            return step.kind
    return {"prompt": "user", "output": "assistant"}.get(step.kind, step.kind), step.text.strip()


def steps_of(turns: Iterable[Turn], depth: int, span_id: str | None = None) -> Iterator[TraceStep]:
    for turn in turns:
        if turn.role == "tool":
            yield TraceStep("tool_result", turn.text, turn.name, depth=depth)
        elif turn.text.strip():
            yield TraceStep(turn.role, turn.text, depth=depth, span_id=span_id)
        for call in turn.tool_calls:
            yield TraceStep(
                "tool_call", "", call.name, call.arguments, depth=depth, span_id=span_id
            )


def turns_in(steps: Sequence[TraceStep]) -> tuple[Turn, ...]:
    """The steps as a chat, for checks and judges that know only those."""
    turns = []
    for step in steps:
        if step.kind == "tool_call":
            turns.append(Turn("assistant", "", (ToolCall(step.name or "", step.arguments),)))
        elif step.kind == "tool_result":
            turns.append(Turn("tool", step.text, (), step.name))
        elif step.depth == 0 and (step.kind == "system" or step.kind == "user"):
            turns.append(Turn(step.kind, step.text))
        elif step.depth == 0 and step.kind in ("assistant", "output"):
            turns.append(Turn("assistant", step.text))
    return tuple(turns)
