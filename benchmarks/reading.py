"""CPU time to read one record (400 + 1,200 characters) in each format.

    python3 run.py python benchmarks/reading.py [RECORDS] [FORMAT...]
    python3 run.py python benchmarks/reading.py score [RECORDS] [FORMAT...]
    python3 run.py python benchmarks/reading.py parquet [RECORDS]

The first times the reader alone; its ratio is to `json.loads` on the plain file's lines, timed in
the same run. The second times a whole `venire score` whose judge samples 1%, start-up included.
The third reads the same rows as JSON Lines and as Parquet: each in a process of its own, and then
rows of four shapes in turns, with no imports.
"""

import csv
import gzip
import json
import sys
import tempfile
import time
from collections import deque
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from harness import VENIRE, evaluator, measure, mock, project

from venire.judges import Record
from venire.sources import read_records

ENGLISH = "The answer, in short: it depends on the load; see the notes below.\nThen try again. "
JAPANESE = "東京の天気は晴れです。気温は二十三度で、夕方から風が強くなるでしょう。\n"


def plain(number, text=ENGLISH):
    words = f"{number} {text * 40}"
    return {"id": f"req-{number}", "prompt": words[:400], "response": words[:1200]}


def labelled(number):
    return plain(number) | {"model": "gpt-4o", "ts": "2026-01-31T09:30:00Z", "tags": ["a", "b"]}


def dated(number):
    return plain(number) | {"ts": time.strftime("%d.%m.%Y %H:%M:%S", time.gmtime(1.7e9 + number))}


def unnamed(number):
    return {key: value for key, value in plain(number).items() if key != "id"}


def code(number):
    return plain(number, "Use this:\n```js\nconst a = [1, 2].map((x) => ({x: b[x]}));\n```\n")


def structured(number):
    row = plain(number)
    return row | {"response": json.dumps({"category": "load", "summary": row["response"]})}


def retrieved(number):
    return plain(number) | {"reference": "It depends.", "context": ENGLISH * 4}


def gateway(number):
    usage = {"input_tokens": 100, "output_tokens": 300}
    return labelled(number) | {"latency_ms": 812, "usage": usage, "metadata": {"user": number}}


def turns(number):
    row = plain(number)
    return (
        {"role": "user", "content": row["prompt"]},
        {"role": "assistant", "content": row["response"]},
    )


def chat(number):
    return {"id": number, "messages": [{"role": "system", "content": "Be brief."}, *turns(number)]}


def chat_with_tools(number):
    """Every tenth has a tool call, so a Parquet file gives all its messages those keys."""
    row = chat(number)
    if number % 10 == 0:
        call = {"id": "c", "type": "function", "function": {"name": "f", "arguments": "{}"}}
        result = {"role": "tool", "tool_call_id": "c", "content": "21"}
        row["messages"][2:2] = {"role": "assistant", "tool_calls": [call]}, result
    return row


def exchange(number):
    asked, answer = turns(number)
    return {
        "request": {"model": "gpt-4o", "messages": [asked]},
        "response": {"id": f"chatcmpl-{number}", "choices": [{"message": answer}]},
    }


def otlp(number):
    asked, answer = turns(number)
    values = {
        "gen_ai.operation.name": "chat",
        "gen_ai.input.messages": json.dumps([asked]),
        "gen_ai.output.messages": json.dumps([answer]),
    }
    attributes = [{"key": key, "value": {"stringValue": text}} for key, text in values.items()]
    span = {"traceId": f"a{number:031x}", "spanId": f"a{number:015x}", "attributes": attributes}
    return {"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}


def busy_otlp(number):
    """A real trace is mostly spans of other things."""
    export = otlp(number)
    spans = export["resourceSpans"][0]["scopeSpans"][0]["spans"]
    attributes = [{"key": f"http.field{n}", "value": {"stringValue": "GET"}} for n in range(6)]
    common = {"traceId": spans[0]["traceId"], "parentSpanId": f"b{0:015x}", "name": "GET /"}
    spans += [common | {"spanId": f"b{n + 1:015x}", "attributes": attributes} for n in range(9)]
    return export


def lines(make, opener=open, **options):
    def write(path, count):
        with opener(path, "wt", encoding="utf-8") as file:
            file.writelines(json.dumps(make(n), **options) + "\n" for n in range(count))

    return write


def array(path, count):
    path.write_text(json.dumps([plain(number) for number in range(count)], indent=2))


def table(path, count):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, plain(0))
        writer.writeheader()
        writer.writerows(map(plain, range(count)))


def parquet(make):
    """With pyarrow's defaults, as pandas writes it: Snappy, and a million rows to a group."""

    def write(path, count):
        import pyarrow as pa
        from pyarrow.parquet import write_table

        parts = (range(start, min(start + 10_000, count)) for start in range(0, count, 10_000))
        write_table(pa.concat_tables(pa.Table.from_pylist([*map(make, it)]) for it in parts), path)

    return write


def workbook(path, count):
    from venire.export_tables import write_workbook

    with path.open("wb") as file:
        write_workbook([*plain(0)], (plain(number).values() for number in range(count)), file)


FORMATS = {
    "plain": lines(plain),
    "labelled": lines(labelled),
    "local-dates": lines(dated),
    "extra-keys": lines(gateway),
    "code": lines(code),
    "json-answers": lines(structured),
    "with-context": lines(retrieved),
    "no-ids": lines(unnamed),
    "japanese": lines(lambda number: plain(number, JAPANESE), ensure_ascii=False),
    "japanese-escaped": lines(lambda number: plain(number, JAPANESE)),
    "messages": lines(chat),
    "gzip": lines(plain, gzip.open),
    "array": array,
    "csv": table,
    "parquet": parquet(plain),
    "parquet-labelled": parquet(labelled),
    "parquet-messages": parquet(chat),
    "xlsx": workbook,
    "openai-pairs": lines(exchange),
    "otlp": lines(otlp),
    "otlp-10-spans": lines(busy_otlp),
}


def microseconds(work, count):
    """The best of three."""
    times = []
    for _ in range(3):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times) / count * 1e6


def time_the_reader(count=30_000, *names):
    count = int(count)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "log")

        def parse_only():
            with path.open("rb") as file:
                deque(map(json.loads, file), maxlen=0)

        def read():
            assert sum(type(item) is Record for item in read_records([path])) == count

        print(f"{'format':18}{'µs':>7}{'records/s':>11}{'ratio':>7}")
        FORMATS["plain"](path, count)
        floor = microseconds(parse_only, count)
        for name in names or FORMATS:
            FORMATS[name](path, count)
            cost = microseconds(read, count)
            print(f"{name:18}{cost:7.1f}{1e6 / cost:11,.0f}{cost / floor:7.1f}")


def time_the_command(count=300_000, *names):
    print(f"{'format':18}{'records':>10}{'CPU s':>7}{'records/s':>11}{'peak MB':>9}")
    with mock() as provider:
        for name in names or ("plain", "no-ids"):
            for rows in (int(count) // 10, int(count)):
                with project(evaluator(0.01)) as folder:
                    FORMATS[name](folder / "log", rows)
                    cost = measure([*VENIRE, "score", "log"], folder, **provider.environment)
                speed = f"{cost.cpu:7.2f}{rows / cost.cpu:11,.0f}"
                print(f"{name:18}{rows:10,}{speed}{cost.megabytes:9.0f}")


COUNT_RECORDS = """
import sys
from venire.judges import Record
from venire.sources import read_records
assert sum(type(item) is Record for item in read_records(["log"])) == int(sys.argv[1])
"""


def write_log(name, path, count):
    FORMATS[name](path, count)


def compare_parquet(count=1_000_000):
    print(f"{'format':18}{'records':>10}{'CPU s':>7}{'peak MB':>9}{'ratio':>7}")
    for rows in (int(count) // 10, int(count)):
        costs = []
        for name in ("plain", "parquet"):
            with tempfile.TemporaryDirectory() as folder:
                # Elsewhere, since a child's peak memory starts from its parent's.
                with ProcessPoolExecutor(1) as pool:
                    pool.submit(write_log, name, Path(folder, "log"), rows).result()
                costs.append(cost := measure([sys.executable, "-c", COUNT_RECORDS, rows], folder))
            ratio = cost.cpu / costs[0].cpu
            print(f"{name:18}{rows:10,}{cost.cpu:7.2f}{cost.megabytes:9.0f}{ratio:7.2f}")
    print(f"\n{'shape':18}{'JSON Lines µs':>14}{'Parquet µs':>12}{'ratio':>7}")
    for make in (plain, labelled, chat, chat_with_tools):
        as_lines, as_parquet = in_turns([lines(make), parquet(make)], 10_000)
        print(f"{make.__name__:18}{as_lines:14.1f}{as_parquet:12.1f}{as_parquet / as_lines:7.2f}")


def in_turns(writers, count):
    """The best time for each format. They take turns, so that a busy moment slows them alike."""

    def cost(path):
        return microseconds(lambda: deque(read_records([path]), maxlen=0), count)

    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, str(number)) for number in range(len(writers))]
        for write, path in zip(writers, paths, strict=True):
            write(path, count)
        rounds = [[*map(cost, paths)] for _ in range(5)]
    return map(min, zip(*rounds, strict=True))


if __name__ == "__main__":
    if sys.argv[1:2] == ["score"]:
        time_the_command(*sys.argv[2:])
    elif sys.argv[1:2] == ["parquet"]:
        compare_parquet(*sys.argv[2:])
    else:
        time_the_reader(*sys.argv[1:])
