"""Input past a stated limit is refused by a process that has less memory than the input."""

import gzip
import json
import resource

import pytest
from support import settings

MEGABYTE = 2**20
CHECK = {"id": "code-output-nonempty", "sample_rate": 1}
GOOD = b'{"id": "good", "prompt": "p", "response": "r"}'


def run_confined(project, *arguments):
    def confine():
        resource.setrlimit(resource.RLIMIT_DATA, (300 * MEGABYTE,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (30, 30))

    run = project.run(*arguments, preexec_fn=confine)
    assert "unexpected" not in run.stderr
    assert len(run.stdout + run.stderr) < 5000
    return run


def bomb(before, filler, after):
    """320 MiB of `filler`, in a small file of gzip members."""
    middle = gzip.compress(filler * (MEGABYTE // len(filler)))
    return gzip.compress(before) + middle * 320 + gzip.compress(after)


OVERSIZED = {
    "text.jsonl.gz": (GOOD + b'\n{"prompt": "p", "response": "', b"a", b'"}\n'),
    "first.jsonl.gz": (b'{"prompt": "p", "response": "', b"a", b'"}\n' + GOOD),
    "text.json.gz": (b"[" + GOOD + b', {"prompt": "p", "response": "', b"a", b'"}]'),
    "list.json.gz": (b"[" + GOOD + b', {"prompt": "p", "tags": [', b"1,", b"1]}]"),
    "nested.json.gz": (b"[" + GOOD + b', {"prompt": ', b"[", b""),
    "cell.csv.gz": (b'prompt,response\np,r\np,"', b"a", b'"\n'),
    "lines.csv.gz": (b'prompt,response\np,r\np,"', b"a" * 63 + b"\n", b'"\n'),
    "cells.csv.gz": (b"prompt,response\np,r\n", b"a,", b"\n"),
}


@pytest.mark.parametrize("name", OVERSIZED)
def test_an_oversized_record(project, name):
    project.configure(settings(CHECK))
    (project.folder / name).write_bytes(bomb(*OVERSIZED[name]))
    run = run_confined(project, "score", name)
    assert run.returncode in (1, 2)
    assert "16 MiB" in run.stdout + run.stderr or "nested" in run.stdout + run.stderr


@pytest.mark.parametrize("in_a_string", [False, True])
def test_a_record_nested_too_deeply(project, in_a_string):
    project.configure(settings(CHECK))
    nest = "[" * 200_000 + "]" * 200_000
    line = f'{{"messages": {json.dumps(nest) if in_a_string else nest}, "response": "r"}}'
    (project.folder / "log.jsonl").write_bytes(GOOD + b"\n" + line.encode())
    run = run_confined(project, "score", "log.jsonl", "--json")
    summary = json.loads(run.stdout)
    assert summary["read"] + summary["unreadable"] == 2
    assert in_a_string or summary["unreadable"] == 1


ALIASES = "a0: &a0 [x]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(12)
)
MERGES = "m0: &m0 {k: 1}\n" + "".join(
    f"m{n + 1}: &m{n + 1} {{<<: [{', '.join([f'*m{n}'] * 9)}]}}\n" for n in range(12)
)
CONFIGS = {
    "aliases": (ALIASES + "evals: {evaluators: *a12}", "20,000"),
    "merges": (MERGES + "evals: *m12", "20,000"),
    "cycle": ("evals: &e {evaluators: [*e]}", "alias"),
    "nesting": ("evals: " + "[" * 100_000, "nest"),
    "size": ("# " + "a" * 2 * MEGABYTE, "1,000,000"),
}


@pytest.mark.parametrize("name", CONFIGS)
def test_a_configuration_past_a_limit(project, name):
    text, limit = CONFIGS[name]
    (project.folder / "venire.yaml").write_text(text)
    run = run_confined(project, "check")
    assert run.returncode == 2
    assert limit in run.stderr


def test_many_large_records_are_judged_in_bounded_memory(project):
    project.configure(settings(CHECK))
    text = gzip.compress(b"a" * 2 * MEGABYTE + b'"}\n')
    starts = (gzip.compress(b'{"id": "%d", "prompt": "p", "response": "' % n) for n in range(200))
    (project.folder / "log.jsonl.gz").write_bytes(b"".join(start + text for start in starts))
    run = run_confined(project, "score", "log.jsonl.gz", "--json")
    assert json.loads(run.stdout)["evaluators"][CHECK["id"]]["passed"] == 200
