"""Whatever comes in, only items or a SetupError come out, and every record can be stored."""

import gzip
import json
import os
import runpy
from contextlib import suppress
from pathlib import Path

import msgspec
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from venire.core import SetupError
from venire.judges import Record
from venire.sources import MAX_DEPTH, Reader, TooLarge, parse_json, read_records, read_rows
from venire.sources.assembly import assemble
from venire.sources.dates import Dates

fuzz = settings(
    max_examples=int(os.environ.get("VENIRE_FUZZ_EXAMPLES", "100")),
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)

messages, traces, streams = (
    runpy.run_path(str(Path(__file__).with_name(f"test_{name}.py")))
    for name in ("messages", "traces", "streams")
)
CHAT = {"messages": [messages["USER"]], "response": messages["COMPLETION"]}
SEEDS = [
    *({"request": asked, "response": answer} for asked, answer in messages["EXCHANGES"].values()),
    *(traces["export"](traces["span"](1, each)) for each in traces["CONVENTIONS"].values()),
    traces["logs"](*traces["MESSAGE_EVENTS"]),
    [messages["asked"]("1"), messages["answered"]("1")],
    *({"prompt": "q", "response": events} for events in streams["STREAMS"].values()),
    {
        "prompt": "q",
        "response": "a",
        "history": [["q", "a"]],
        "tools": [{"name": "f"}],
        "error": "",
    },
    traces["export"](traces["span"](1, traces["openinference"](traces["LONG"][:3], "a", "b"))),
    CHAT | {"call_type": "completion", "startTime": 1769333400, "request_tags": ["t"]},
    {"trace": {"id": "t"}, "observations": [{"id": 1, "type": "GENERATION", "input": CHAT}]},
    {"traceID": "1", "spans": [{"spanID": "1", "tags": [{"key": "gen_ai.prompt", "value": "q"}]}]},
    {"conversations": [{"from": "human", "value": "q"}, {"from": "gpt", "value": "a"}]},
    dict.fromkeys(("id", "prompt", "response", "tags", "state", "tool_calls", "reference"), "x"),
    {"prompt": "q", "response_a": "a", "response_b": CHAT["response"], "ts": "25/1/2026 9:30"},
]


def slots(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from slots(value[key])


KEYS = sorted({key for _, key in slots(SEEDS) if isinstance(key, str)})
PIECES = [holder[key] for holder, key in slots(SEEDS)]
words = st.sampled_from([*KEYS, "\ud83d", "\0", ""]) | st.text(max_size=8)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | words | st.sampled_from(PIECES),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=3),
    max_leaves=4,
)


@st.composite
def damaged_documents(draw):
    document = json.loads(json.dumps(draw(st.sampled_from(SEEDS))))
    for _ in range(draw(st.integers(1, 3))):
        holder, key = draw(st.sampled_from(list(slots(document))))
        if isinstance(holder, dict) and draw(st.booleans()):
            key = draw(words)
        holder[key] = json.loads(json.dumps(draw(values)))
    return document


def check(items):
    for item in items:
        if isinstance(item, Record):
            assert 0 < len(item.id) <= 256
            assert "\0" not in "".join((item.id, item.model or "", *item.tags))
            assert item.ts is None or item.ts.tzinfo
            assert msgspec.json.decode(msgspec.json.encode(item), type=Record) == item
        else:
            assert item.why.encode()


@fuzz
@given(damaged_documents())
def test_damaged_documents(document):
    check(Reader().read(document, "here"))


@fuzz
@given(st.text("0123456789-/.:+ TZJanPMUTCé²", max_size=30) | st.floats() | st.integers())
def test_odd_times(ts):
    check(Reader().read({"prompt": "q", "response": "a", "ts": ts}, "here"))


TOKENS = [
    *(bytes([byte]) for byte in b'{}[]",:;\t\r\n\\ 1\0\xff'),
    *(b"prompt,response\n", b'{"prompt":"q","response":"a"}', b'"data"', b"\xef\xbb\xbf", b"NaN"),
]


@fuzz
@given(
    parts=st.lists(st.sampled_from(TOKENS) | st.binary(max_size=4), max_size=30),
    name=st.sampled_from(["a.jsonl", "a.json", "a.csv", "a"]),
    zipped=st.booleans(),
)
def test_odd_bytes(write, parts, name, zipped):
    data = b"".join(parts)
    path = write(gzip.compress(data)[: 20 + len(data)] if zipped else data, name)
    with suppress(SetupError):
        check(read_records([path]))
    with suppress(SetupError):
        msgspec.json.encode(list(read_rows(path)))


TEXTS = st.sampled_from(
    [
        *("", "Hello", '"Quoted"', "[1]", '{"a": 1}', '{"role": "assistant", "content": "Hi"}'),
        *('{"choices": [{"message": {"content": "Hi"}}]}', f"data:image/png;base64,{'A' * 40}"),
        *("a\n</think>\nb", "[REDACTED]", "a... [truncated]", "content='a' additional_kwargs={}"),
        '{"error": {"message": "No", "code": 1}}',
    ]
)


@given(TEXTS, TEXTS, st.dictionaries(st.sampled_from(["reference", "context"]), TEXTS | st.none()))
def test_the_short_way_gives_the_same_record_as_the_long_one(prompt, response, more):
    fields = {"prompt": prompt, "response": response, **more}
    assert assemble(fields, Dates()) == assemble(fields | {"state": None}, Dates())


@pytest.mark.parametrize(("opener", "closer"), [(b"[", b"]"), (b'{"a":', b"}")])
def test_the_limit_on_nesting_is_exact(opener, closer):
    def nested(depth):
        return b"[[]," + opener * (depth - 1) + b"1" + closer * (depth - 1) + b"]"

    assert parse_json(nested(MAX_DEPTH))
    with pytest.raises(TooLarge):
        parse_json(nested(MAX_DEPTH + 1))
