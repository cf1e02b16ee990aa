"""Checks on JSON, tool calls and final state."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

import msgspec

from venire.core import SetupError, VenireError
from venire.judges.checks.base import Params, Result, Test
from venire.judges.checks.text import searcher
from venire.judges.record import Record, ToolCall


class ValidJson(Params, frozen=True):
    def test(self, record: Record) -> Result:
        try:
            msgspec.json.decode(record.response or "", type=msgspec.Raw)
        except msgspec.DecodeError as error:
            return False, f"The response is not JSON: {error}"
        return True


class JsonSchema(Params, frozen=True):
    schema: dict[str, Any]

    def build(self) -> Test:
        from jsonschema.exceptions import best_match

        validator = schema_validator(self.schema)

        def test(record: Record) -> Result:
            try:
                value = msgspec.json.decode(record.response or "")
            except msgspec.DecodeError as error:
                return False, f"The response is not JSON: {error}"
            worst = best_match(validator.iter_errors(value))
            return worst is None or (False, f"At {worst.json_path}: {worst.message}")

        return test


def schema_validator(schema: dict[str, Any]) -> Any:
    import jsonschema
    from referencing import Registry

    def pattern(validator: Any, wanted: str, value: Any, _: Any) -> Iterator[Any]:
        if isinstance(value, str) and not searcher(wanted)(value):
            yield jsonschema.ValidationError(f"the text does not match {wanted}")

    patterns = jsonschema.FormatChecker(())
    patterns.checks("regex")(lambda text: not isinstance(text, str) or bool(searcher(text)))
    draft: Any = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    try:
        draft.check_schema(schema, format_checker=patterns)
    except jsonschema.SchemaError as error:
        raise SetupError(f"`schema` is invalid at {error.json_path}: {error.message}") from None
    if any(not target.startswith("#") for target in _references(schema)):
        raise SetupError("`schema` has a `$ref` outside itself. Copy that part into `$defs`.")
    linear = jsonschema.validators.extend(draft, {"pattern": pattern})  # type: ignore[no-untyped-call]
    # With `$schema` in it, a reference to the root would switch back to the stock keywords.
    root = {key: value for key, value in schema.items() if key != "$schema"}
    return linear(root, registry=Registry())  # an empty registry fetches nothing


def _references(node: Any) -> Iterator[str]:
    if isinstance(node, dict):
        if isinstance(target := node.get("$ref"), str):
            yield target
        node = list(node.values())
    if isinstance(node, list):
        for child in node:
            yield from _references(child)


class ExpectedCall(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    arguments: dict[str, Any] | None = None  # these at least; None accepts any

    def accepts(self, call: ToolCall) -> bool:
        if call.name != self.name:
            return False
        return not self.arguments or difference(self.arguments, call.arguments, False) is None


class ToolCalls(Params, frozen=True):
    reads_tool_calls = True

    expected: list[str | ExpectedCall] | None = None
    order: Literal["any", "listed"] = "any"
    allow_extra: bool = False

    @property
    def needs(self) -> Sequence[str]:
        return ("response", "reference") if self.expected is None else ("response",)

    def test(self, record: Record) -> Result:
        listed = _calls_in(record.reference) if self.expected is None else self.expected
        wanted = [ExpectedCall(call) if isinstance(call, str) else call for call in listed]
        made = _calls_since_the_request(record)
        unmet = (_unmet if self.order == "any" else _unmet_in_order)(wanted, made)
        if unmet is None and (self.allow_extra or len(made) == len(wanted)):
            return True
        problem = f"No call to {unmet.name} was as expected" if unmet else "There are extra calls"
        return False, f"{problem}. Calls made: {', '.join(call.name for call in made) or 'none'}."


def _calls_in(reference: Any) -> list[str | ExpectedCall]:
    value = _parsed(reference)
    if isinstance(value, str) and not value.strip():
        raise VenireError("`reference` is blank. To expect no calls, write [].")
    try:
        calls = value if isinstance(value, list | tuple) else [value]
        return msgspec.convert(calls, list[str | ExpectedCall])
    except msgspec.ValidationError as error:
        raise VenireError(f"`reference` must list names or {{name, arguments}}: {error}") from None


def _calls_since_the_request(record: Record) -> list[ToolCall]:
    calls: list[ToolCall] = []
    for turn in record.messages:
        if turn.role == "user":
            calls.clear()
        calls += turn.tool_calls
    return [*calls, *record.tool_calls]


def _unmet_in_order(wanted: list[ExpectedCall], made: list[ToolCall]) -> ExpectedCall | None:
    rest = iter(made)
    return next((want for want in wanted if not any(map(want.accepts, rest))), None)


def _unmet(wanted: list[ExpectedCall], made: list[ToolCall]) -> ExpectedCall | None:
    """Pair each with a call of its own; a loose one gives way if a strict one needs its call."""
    holders: dict[int, ExpectedCall] = {}

    def place(want: ExpectedCall, tried: set[int]) -> bool:
        for at, call in enumerate(made):
            if at not in tried and want.accepts(call):
                tried.add(at)
                if at not in holders or place(holders[at], tried):
                    holders[at] = want
                    return True
        return False

    return next((want for want in wanted if not place(want, set())), None)


class FinalState(Params, frozen=True):
    expected: Any = None
    exact: bool = False

    @property
    def needs(self) -> Sequence[str]:
        return ("state", "reference") if self.expected is None else ("state",)

    def test(self, record: Record) -> Result:
        expected = record.reference if self.expected is None else self.expected
        path = difference(_parsed(expected), _parsed(record.state), self.exact)
        return path is None or (False, f"The final state is not as expected at ${path}.")


def _parsed(value: Any) -> Any:
    """A spreadsheet's cell holds JSON as text."""
    try:
        return msgspec.json.decode(value) if isinstance(value, str) else value
    except msgspec.DecodeError:
        return value


def difference(expected: Any, found: Any, exact: bool) -> str | None:
    """The path at which they first differ. Unless `exact`, objects may have more keys."""
    if isinstance(expected, dict) and isinstance(found, dict):
        odd = expected.keys() ^ found.keys() if exact else expected.keys() - found.keys()
        if odd:
            return f".{min(map(str, odd))}"
        parts = [(f".{key}", value, found[key]) for key, value in expected.items()]
    elif isinstance(expected, list | tuple) and isinstance(found, list | tuple):
        if len(expected) != len(found):
            return ""
        parts = [(f"[{at}]", value, found[at]) for at, value in enumerate(expected)]
    else:
        same = expected == found and isinstance(expected, bool) == isinstance(found, bool)
        return None if same else ""
    for step, wanted, got in parts:
        if (rest := difference(wanted, got, exact)) is not None:
            return step + rest
    return None
