"""Which real request an outcome is of. The copies of one request share a `request` number."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from hashlib import sha256
from itertools import chain
from secrets import randbits

import msgspec

from venire.judges import Record
from venire.model_names import without_route
from venire.store.db.database import Database, Row, placeholders
from venire.store.db.text import as_json, as_key
from venire.store.judging.facets import Facets, facets_of

STREAM = 0  # the run number of what belongs to no run
UNKNOWN_PROMPT = 0

_TEXT_BITS = 2**24 - 1  # of an `only_timed` request's number; its text has no say in the others
_IDS_COMPARED = 2000
_LOOKED_UP = 256  # keys in one statement

_encode = msgspec.json.Encoder().encode


class InputIds:
    """The first ids of a run's input. They show whether another input means the same by an id."""

    def __init__(self) -> None:
        self.reruns: frozenset[int] = frozenset()  # the runs whose input this one repeats
        self.was_scored_before_runs = False
        self._texts: dict[str, set[int | str]] = {}  # each id's prompt hashes and content hashes
        self._agrees: dict[int | None, bool] = {}

    def add(self, req_id: str, prompt_hash: int, content_hash: str) -> None:
        if len(self._texts) < _IDS_COMPARED:
            self._texts.setdefault(as_key(req_id), set()).update((prompt_hash, content_hash))
            self._agrees.clear()

    def agrees_with(self, db: Database, run: int | None) -> bool:
        """False if under half of the shared ids share their prompts: they are row numbers.

        None stands for the rows whose prompts are not known. Those must share their whole text.
        """
        if (agrees := self._agrees.get(run)) is None:
            if run is None:
                sql = "SELECT req_id, content_hash FROM outcomes WHERE prompt_hash = 0"
                sql += " AND source = 'venire' AND req_id"
            else:
                sql = (
                    "SELECT req_id, prompt_hash, content_hash FROM outcomes WHERE prompt_hash != 0"
                )
                sql += f" AND {_in_run(db, run)} AND req_id"
            rows = db.find(sql, list(self._texts))
            same = {req_id for req_id, *texts in rows if self._texts[req_id].intersection(texts)}
            agrees = self._agrees[run] = 2 * len(same) >= len({row[0] for row in rows})
        return agrees


def _in_run(db: Database, run: int) -> str:
    sql = "SELECT MIN(first_seq), MAX(last_seq) FROM samples WHERE run = ?"
    ((first, last),) = db.query(sql, [run])
    return f"run = {run}" + (f" AND +seq BETWEEN {first} AND {last}" if last else "")


class Identity(msgspec.Struct, gc=False, array_like=True):
    """What the store needs to know of an outcome's request, and where that was met."""

    prompt_hash: int
    request: int  # proposed; the store takes the number of a copy that it has already
    anonymous: bool = False  # it has neither an id of its own nor a time
    answer_hash: int | None = None
    response_id: str | None = None
    run: int = STREAM
    position: int | None = None
    draw: float | None = None
    reused: bool = False  # its verdict is that of an earlier outcome
    cluster: str | None = None  # known only in an import
    can_grow: bool = False  # a trace or a session under its own id
    only_timed: bool = False  # it has a time and a prompt, but no id of its own
    facets: Facets | None = None  # they are redacted as they are stored
    session_id: str | None = None
    undecoded: Sequence[tuple[str, str]] = ()  # ids and hashes that 0.1.0 may have given its row
    question_hash: int | None = None


def identify(record: Record, content_hash: str) -> Identity:
    prompt_hash = hash_prompt(record)
    request, anonymous, only_timed, can_grow = _numbered(record, content_hash, prompt_hash)
    response_id = record.response_id and as_key(record.response_id)
    answer = answer_hash(record) if response_id or record.span_id else None
    return Identity(
        prompt_hash,
        request,
        anonymous,
        answer,
        response_id,
        session_id=session_of(record),
        can_grow=can_grow,
        only_timed=only_timed,
        facets=facets_of(record),
        question_hash=question_hash(record),
    )


def request_number(record: Record, content_hash: str) -> int:
    """Only the `request` of `identify`, at half the cost."""
    return _numbered(record, content_hash, hash_prompt(record))[0]


def _numbered(record: Record, content_hash: str, prompt_hash: int) -> tuple[int, bool, bool, bool]:
    """The `request`, `anonymous`, `only_timed` and `can_grow` of its `Identity`."""
    is_made_up = record.id.startswith(content_hash[:20])
    anonymous = is_made_up and record.ts is None
    only_timed = is_made_up and not anonymous and bool(record.turns)
    can_grow = record.unit != "call" and record.id in (record.session, record.trace_id)
    if anonymous:
        request = randbits(62)
    else:
        # Many exports keep only milliseconds. A made-up id holds the time as it was logged.
        ts = record.ts and record.ts.replace(microsecond=record.ts.microsecond // 1000 * 1000)
        name = (content_hash, record.case, record.id[28:]) if is_made_up else record.id
        model = record.model and without_route(record.model)
        labels = (model, sorted(record.tags)) if record.unit != "session" else ()
        # The daemon joins a unit from redacted parts, so it never sees the prompt that a file has.
        logged = ts and ts.timestamp(), None if can_grow and ts else prompt_hash, *labels
        request = hash_number(name, *logged)
        if only_timed:
            request = hash_number(*logged) & ~_TEXT_BITS | request & _TEXT_BITS
    return request, anonymous, only_timed, can_grow


def session_of(record: Record) -> str | None:
    """The session that it is a part of."""
    return as_key(record.session) if record.session and record.unit != "session" else None


def sole_neighbours(db: Database, requests: Iterable[int]) -> dict[int, int]:
    """For `only_timed` requests: the one stored request that differs only in its text, if any."""
    starts = {request: request & ~_TEXT_BITS for request in requests}
    within = f"FROM outcomes WHERE request BETWEEN column1 AND column1 + {_TEXT_BITS}"
    ends = f"(SELECT MIN(request) {within}), (SELECT MAX(request) {within})"
    sole = {
        start: first
        for wanted, _, values in _wanted("request", [(it,) for it in starts.values()])
        for start, first, last in db.query(f"SELECT column1, {ends} FROM {wanted}", values)
        if first and first == last
    }
    return {request: sole[start] for request, start in starts.items() if start in sole}


def hash_prompt(record: Record) -> int:
    if record.original and record.original.prompt_hash:
        return record.original.prompt_hash
    if record.unit == "session":  # it stays one request as it grows
        return hash_number(next((step.text for step in record.steps if step.kind == "user"), ""))
    return hash_number([(turn.role, turn.text) for turn in record.turns])


def question_hash(record: Record) -> int | None:
    """What `hash_prompt` would be with only the user's turns. None if it is that already."""
    if record.original and record.original.prompt_hash:
        return record.original.question_hash
    if not record.messages or record.unit == "session":
        return None
    asked = [(turn.role, turn.text) for turn in record.messages if turn.role == "user"]
    return hash_number(asked) if len(asked) < len(record.messages) else None


def answer_hash(record: Record) -> int:
    """Of what two logs of one call agree in."""
    if record.original and record.original.answer_hash:
        return record.original.answer_hash
    tools = [call.name for call in record.tool_calls]
    return hash_number((record.response or "").strip(), tools, record.response_a, record.response_b)


def hash_number(*parts: object) -> int:
    """Above 0, and well below the largest BIGINT. Stores rely on it never changing."""
    try:
        encoded = _encode(parts)
    except UnicodeEncodeError:
        encoded = as_json(parts).encode()
    return (int.from_bytes(sha256(encoded).digest()[:8]) >> 2) + 1


def all_with(db: Database, columns: str, names: str, keys: Iterable[Row]) -> list[Row]:
    """`columns` of each outcome whose columns `names` hold one of `keys`."""
    return [
        row
        for wanted, equal, values in _wanted(names, keys)
        for row in db.query(
            f"SELECT {columns} FROM (SELECT DISTINCT * FROM {wanted}) AS wanted"
            f" CROSS JOIN outcomes WHERE {equal}",
            values,
        )
    ]


def one_with(
    db: Database, columns: str, names: str, keys: Iterable[Row], rest: str = "", *before: object
) -> list[Row]:
    """Like `all_with`, but one outcome a key, however many there are. `rest` says which."""
    return one_with_later(db, columns, names, keys, rest, *before)()


def one_with_later(
    db: Database, columns: str, names: str, keys: Iterable[Row], rest: str = "", *before: object
) -> Callable[[], list[Row]]:
    pending = [
        db.query_later(
            f"SELECT {columns} FROM outcomes WHERE seq IN ("
            f"SELECT (SELECT seq FROM outcomes WHERE {equal} {rest} LIMIT 1) FROM {wanted})",
            [*before, *values],
        )
        for wanted, equal, values in _wanted(names, keys)
    ]
    return lambda: [row for rows in pending for row in rows()]


def _wanted(names: str, keys: Iterable[Row]) -> Iterator[tuple[str, str, Sequence[object]]]:
    columns, distinct = names.split(", "), list(set(keys))
    equal = " AND ".join(f"{name} = column{n}" for n, name in enumerate(columns, 1))
    for start in range(0, len(distinct), _LOOKED_UP):
        part = distinct[start : start + _LOOKED_UP]
        size = 1 << (len(part) - 1).bit_length()  # few sizes, so that statements stay prepared
        part += part[-1:] * (size - len(part))
        values = ",".join([placeholders(len(columns))] * size)
        yield f"(VALUES {values}) AS listed", equal, list(chain.from_iterable(part))
