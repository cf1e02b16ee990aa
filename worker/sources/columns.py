"""Venire's own keys, the usual other names for them, and `--map`."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from venire.core import SetupError
from venire.sources.decoding import role_of
from venire.sources.fragments import ANSWERS, LABELS, Fields
from venire.sources.hints import map_hint
from venire.sources.items import Cells, UnknownSchema
from venire.sources.literals import structure_in
from venire.sources.metadata import as_metadata
from venire.sources.values import ABSENT, folded, listing, lookup, objects_in

# For each field, its names from most to least preferred. Two names of one rank are ambiguous.
_NAMES = {
    "id": ("id", "request_id", "req_id", "record_id", "_id", "uuid"),
    "prompt": (
        "prompt",
        "request request_body",
        "input question query user_input user_message user_prompt instruction",
        "inputs",
    ),
    "messages": ("messages", "conversation", "contents"),
    "history": ("chat_history", "conversation_history", "message_history", "history"),
    "system": ("system_prompt", "system_message", "system_instruction"),
    "response": (
        "response",
        "response_body",
        "output answer completion actual_output model_output model_response prediction",
        "model_answer generated_answer assistant_response reply outputs",
    ),
    "reference": (
        "reference",
        "expected expected_output expected_answer expected_response ground_truth "
        "reference_answer references ideal",
    ),
    "context": (
        "retrieval_context",  # deepeval's `context` is what should have been retrieved
        *("context", "contexts", "retrieved_contexts", "retrieved_context", "retrieved_documents"),
        *("retrieved_docs", "retrieved_chunks", "retrieved_passages", "source_documents"),
        *("documents", "docs", "passages"),
    ),
    "response_a": ("response_a", "output_a answer_a"),
    "response_b": ("response_b", "output_b answer_b"),
    "tool_calls": ("tool_calls",),
    "tools": ("tools", "tool_definitions", "available_tools", "functions"),
    "state": ("state",),
    "status": ("status", "status_code", "http_status"),
    "error": ("error", "error_message", "exception"),
    "response_id": ("response_id", "completion_id"),
    "model": ("model", "model_name"),
    "ts": ("ts", "timestamp", "created_at", "start_time", "datetime", "created", "date"),
    "case": ("case", "case_id"),
    "tags": ("tags", "tag"),
    "session": ("session_id", "conversation_id", "thread_id", "session"),
    "trace_id": ("trace_id",),
    "agent": ("agent_name",),
    "metadata": ("metadata",),
}
_RANKS = {
    name if name.startswith("_") else folded(name): (field, rank)
    for field, ranks in _NAMES.items()
    for rank, names in enumerate(ranks)
    for name in names.split()
}
# In many data sets a plain `answer` is the right one, and the model's has a name such as these.
_LIKE_A_RESPONSE = re.compile(
    r"(?!correct|gold|true|right|target|is|has).*"
    r"(?:response|output|answer|completion|prediction|generation|reply|generatedtext|pred)"
)
_METADATA = "metadata."
_NAMED = "named column "
_ORDERS = {"dmy": True, "mdy": False}
_INDEX = re.compile(r"\[(-?\d+)\]")


def field_of(key: str) -> str | None:
    return _rank_of(key)[0] or None


def _rank_of(key: str) -> tuple[str, int]:
    return _RANKS.get(key) or _RANKS.get(folded(key)) or ("", 0)


def _field_name(name: str) -> str:
    """A key of the metadata keeps its case."""
    base, dot, key = name.partition(".")
    return base.lower() + dot + key


def _base(field: str) -> str:
    return "metadata" if field.startswith(_METADATA) and field != _METADATA else field


def with_named_columns(mapping: Mapping[str, str], keys: Iterable[str]) -> dict[str, str]:
    """A mapping under which a row's columns of these names, if it has any, are metadata too."""
    return {**mapping, **{_NAMED + key: key for key in keys}}


class FieldMap:
    """The user's `--map FIELD=PATH` pairs. An empty path leaves the field out."""

    def __init__(self, mapping: Mapping[str, str]) -> None:
        self.paths = {
            _field_name(field.strip()): _INDEX.sub(r".\1", path.strip().removeprefix("$."))
            for field, path in mapping.items()
            if not field.startswith(_NAMED)
        }
        self.named = [key for field, key in mapping.items() if field.startswith(_NAMED)]
        self.rows = self.paths.pop("rows", "")
        order = self.paths.pop("dates", None)
        if order is not None and order not in _ORDERS:
            raise SetupError(
                f"Write {map_hint(dates='dmy')} for day first, or mdy for month first."
            )
        self.day_first = _ORDERS.get(order or "")
        if unknown := [field for field in self.paths if _base(field) not in _NAMES]:
            raise SetupError(
                f"{map_hint()} names no field of a record: {listing(unknown)}. "
                f"The fields are {', '.join(_NAMES)} and metadata.KEY."
            )

    def apply(self, fields: Fields, source: dict[str, Any]) -> set[str]:
        """Returns the fields whose paths led somewhere."""
        if "prompt" in self.paths and "messages" not in self.paths:
            fields.pop("messages", None)
        found = self.found_in(source)
        for field, path in self.paths.items():
            if field.startswith(_METADATA):
                own = {field.removeprefix(_METADATA): found.get(field)}
                # First, so that no limit on the number of keys leaves it out.
                fields["metadata"] = own | as_metadata(fields.get("metadata")) | own
            elif path:
                fields[field] = found.get(field)
            else:
                fields.pop(field, None)
        return set(found)

    def found_in(self, source: dict[str, Any]) -> Fields:
        values = ((field, lookup(source, path)) for field, path in self.paths.items() if path)
        return {field: value for field, value in values if value is not ABSENT}


class Columns:
    """Which of one set of keys holds which field."""

    def __init__(
        self, keys: tuple[str, ...], mapped: Mapping[str, str], named: Sequence[str] = ()
    ) -> None:
        # `--map reference=answer` says that `answer` is not the response.
        taken = {folded(path) for field, path in mapped.items() if _base(field) not in LABELS}
        best: dict[str, tuple[int, list[str]]] = {}
        for key in keys:
            field, rank = _rank_of(key)
            if not field or field in mapped or folded(key) in taken:
                continue
            if field not in best or rank < best[field][0]:
                best[field] = (rank, [key])
            elif rank == best[field][0]:
                best[field][1].append(key)
        if [folded(key) for key in best.get("response", (0, []))[1]] == ["answer"]:
            best["response"][1].extend(_rivals(keys, taken))
        self.keys = keys
        self.pairs = [(field, names[0]) for field, (_, names) in best.items()]
        if "messages" in best and "system" in keys and "system" not in best:
            self.pairs.append(("system", "system"))
        contexts = [key for key in keys if field_of(key) == "context" and folded(key) not in taken]
        self._contexts = sorted(contexts, key=_rank_of) if "context" in best else []
        fields = {field: folded(key) for field, key in self.pairs}
        is_chat = "messages" in fields and "prompt" not in fields
        self._may_be_reference = is_chat and fields.get("response") == "answer"
        self._named = [it for it in named if it in keys or it.partition(".")[0] in keys]
        used = {key for _, key in self.pairs}
        used.update(self._named, (it.partition(".")[0] for it in self._named))
        heads = {folded(head) for path in mapped.values() for head in heads_of(path)}
        self.unused = [key for key in keys if key not in used and folded(key) not in heads]
        self._clashes = {field: names for field, (_, names) in best.items() if len(names) > 1}
        found = best.keys() | mapped.keys()
        self.has_content = "prompt" in found or not found.isdisjoint(ANSWERS)
        # With no key to spare, no mapping could find the answer: it is missing, not misnamed.
        self.complete = not found.isdisjoint(ANSWERS - {"state"}) or (
            self.has_content
            and ("state" in found or (len(self.pairs) == len(keys) and "metadata" not in best))
        )
        is_renamed = self.pairs != [(key, key) for key in keys]
        self.as_they_are = self.has_content and not (is_renamed or self._named)
        self._needed = [field for field in ("prompt", "response") if field not in found]

    def read(self, row: dict[str, Any]) -> Fields:
        if self.as_they_are:
            return dict(row)
        if self._clashes or not self.has_content:
            raise self.error()
        fields = {field: row[key] for field, key in self.pairs}
        if self._named:
            values = ((it, lookup(row, it)) for it in self._named)
            own = {key: value for key, value in values if value is not ABSENT and value != ""}
            fields["metadata"] = own | as_metadata(fields.get("metadata"))
        if self._may_be_reference:
            _check_answer(fields)
        if self._contexts:
            key = next((key for key in self._contexts if row[key] not in (None, "")), None)
            fields["context"] = row[key or self._contexts[0]]
            if key and type(row) is Cells and "actual_output" in row:
                fields["context"] = _deepeval_list(row[key])
        return fields

    def error(self) -> UnknownSchema:
        found = f"Keys found: {listing(self.keys)}."
        if self._clashes:
            causes = (f"{listing(keys)} could each be the {f}" for f, keys in self._clashes.items())
            cure = map_hint(**{field: keys[0] for field, keys in self._clashes.items()})
            return UnknownSchema(f"{'; '.join(causes)}. {found} Choose, as in {cure}")
        cure = map_hint(**dict.fromkeys(self._needed, "KEY"))
        return UnknownSchema(
            f"no key is known to hold the {' or the '.join(self._needed)}. {found} "
            f"Name it with {cure} (a nested key is written a.b.0.c)"
        )


def heads_of(path: str) -> tuple[str, ...]:
    """The keys at which a path may start."""
    return (path, path.partition(".")[0]) if path else ()


def _rivals(keys: Iterable[str], taken: set[str]) -> list[str]:
    """The keys beside `answer` that could be the response."""
    return [
        key
        for key in keys
        if (name := folded(key)) not in (*taken, "answer")
        and (
            field_of(key) == "response" or (not field_of(key) and _LIKE_A_RESPONSE.fullmatch(name))
        )
    ]


def _check_answer(fields: Fields) -> None:
    """A conversation that ends with another answer makes a plain `answer` ambiguous too."""
    last = (objects_in(structure_in(fields["messages"])) or [{}])[-1]
    said = last.get("content")
    if role_of(last) == "assistant" and type(said) is str and said not in ("", fields["response"]):
        raise UnknownSchema(
            "'answer' and the last message could each be the response. Choose, as in "
            f"{map_hint(reference='answer')} or {map_hint(response='answer')}"
        )


def _deepeval_list(cell: str) -> Any:
    return cell if cell.startswith("[") else cell.split("|")


def side_fields(row: dict[str, Any]) -> Fields:
    """What the usual names give, for a schema that finds the conversation itself."""
    return {field: row[key] for field, key in _side_pairs(tuple(filter(field_of, row)))}


@lru_cache(maxsize=64)
def _side_pairs(keys: tuple[str, ...]) -> list[tuple[str, str]]:
    return Columns(keys, dict.fromkeys(("prompt", "messages", "response"), "")).pairs


def from_cells(fields: Fields) -> None:
    """Gives a table's cells the values that they would have had in JSON."""
    for field, cell in list(fields.items()):
        if cell == "" and field not in ("prompt", "response", "response_a", "response_b"):
            del fields[field]
        elif field in ("state", "reference"):
            value = structure_in(cell)
            is_texts = type(value) is list and value and all(type(item) is str for item in value)
            if field == "state" or is_texts:
                fields[field] = value
