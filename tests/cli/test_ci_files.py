"""Reads the files with junitparser, and with GitHub's own Markdown renderer."""

import io
import json
import shlex
from html.parser import HTMLParser

import cmarkgfm
import pytest
from cmarkgfm.cmark import Options
from junitparser import Error, Failure, JUnitXml
from reporting import venire
from support import JUDGE, environment, judge, rows, settings

from venire.cli.ci.junit import as_junit
from venire.cli.ci.markdown import as_markdown
from venire.cli.ci.result import Quote, Result, Section
from venire.evidence.gate import Finding, Gate
from venire.mock import Answer, MockProvider

FILES = "--junit", "out.xml", "--markdown", "out.md"
GOOD = {"id": "good", "use": "code-regex", "params": {"pattern": "Answer"}, "sample_rate": 1}
A = rows(40)
B = [it | {"response": f"wrong! {n}"} if n < 10 else it for n, it in enumerate(A)]
NASTY = [
    "<script>alert(1)</script> <img src=x> </details> <!-- ]]> &amp;",
    "@octocat #12 www.example.com [a](http://b) ![c](http://d) :smile: $x$",
    "a | b \\| c \\\\| `d` ``e``\\",
    "x\n```\n# one\r# two\r\n\n" + "`" * 300 + "\n~~~\n<b>three",
    "nul \x00 escape \x1b[31m \ufffe \x85 \u2028 😀",
]


@pytest.fixture
def provider(monkeypatch):
    provider = MockProvider()
    provider.script(False, containing="wrong!")
    with provider.serve() as url:
        for name, value in environment(url).items():
            monkeypatch.setenv(name, value)
        yield provider


class Page(HTMLParser):
    def __init__(self, markdown):
        super().__init__()
        self.tags, self.code, self.prose, self.in_code = [], "", "", False
        unsafe = Options.CMARK_OPT_UNSAFE  # so that any raw HTML comes through
        self.feed(cmarkgfm.github_flavored_markdown_to_html(markdown, unsafe))

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.in_code |= tag == "code"

    def handle_endtag(self, tag):
        self.in_code &= tag != "code"

    def handle_data(self, data):
        self.code += data * self.in_code
        self.prose += data * (not self.in_code)


def written(project):
    return [(project.folder / name).read_text("utf-8") for name in FILES[1::2]]


def results(xml):
    suites = JUnitXml.fromstring(xml.encode())
    found = [result for suite in suites for case in suite for result in case.result]
    counts = [sum(isinstance(it, kind) for it in found) for kind in (Failure, Error)]
    assert [suites.failures, suites.errors] == counts
    return found, *counts


@pytest.mark.parametrize(
    ("command", "status", "words"),
    [
        ("score b.jsonl", 0, "passed"),
        ("score b.jsonl --fail-under 0.75", 0, "passed"),
        ("score b.jsonl --fail-under 0.9 --fail-under good=0.7", 0, "passed"),
        ("score b.jsonl --fail-under 0.7 --fail-under good=0.9", 4, "failed"),
        ("score empty.jsonl", 1, "no reliable result"),
        ("score broken.jsonl --fail-under 0.5", 1, "no reliable result"),
        ("score b.jsonl --fail-under god=0.5", 2, "no reliable result"),
        ("score b.jsonl --config absent.yaml", 2, "no reliable result"),
        ("compare b.jsonl a.jsonl", 0, "passed"),
        ("compare a.jsonl b.jsonl --max-drop 0.5", 0, "passed"),
        ("compare a.jsonl b.jsonl", 4, "failed"),
        ("compare a.jsonl b.jsonl --max-drop 0.25", 5, "cannot tell"),
        ("compare a.jsonl short.jsonl", 1, "no reliable result"),
        ("compare a.jsonl empty.jsonl", 1, "no reliable result"),
        ("report", 0, "passed"),
        ("report --fail-under good=0.8", 4, "failed"),
        ("report --fail-under 0.5 --model absent", 1, "no reliable result"),
        ("report --fail-under god=0.5", 2, "no reliable result"),
    ],
)
def test_the_files_agree_with_the_exit_status(project, command, status, words):
    project.configure(settings(GOOD))
    for name, records in ("a", A), ("b", B), ("empty", []), ("short", A[:30]), ("broken", [*A, 7]):
        project.log(records, f"{name}.jsonl")
    assert venire(project, "score", "b.jsonl", *FILES).returncode == 0  # leaves an earlier pass
    assert venire(project, *command.split(), *FILES).returncode == status
    xml, markdown = written(project)
    _, failures, errors = results(xml)
    assert (bool(failures), bool(errors)) == (status == 4, status not in (0, 4))
    assert markdown.startswith(f"## Venire {command.split()[0]}: {words}")


@pytest.mark.parametrize("command", ["score b.jsonl", "compare a.jsonl b.jsonl"])
def test_a_cap_is_no_pass(project, provider, command):
    project.configure()
    project.log(A, "a.jsonl"), project.log(B, "b.jsonl")
    assert venire(project, *command.split(), "--max-usd", 0.01, *FILES).returncode == 3
    xml, markdown = written(project)
    assert results(xml)[2] and "stopped by a cap (exit 3)" in markdown
    assert "budget" in markdown  # the cause of the missing verdicts


def test_each_regression_has_its_reason_and_both_answers(project, provider, monkeypatch):
    provider.script(Answer(text='{"reason": "It ducks.", "pass": false}'), containing="ducks")
    project.configure()
    b = [it | {"response": it["response"].replace("wrong!", "ducks")} for it in B[::-1]]
    piped = "".join(json.dumps(it) + "\n" for it in b).encode()
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(piped))))
    assert venire(project, "compare", project.log(A), "-", *FILES).returncode == 4
    xml, markdown = written(project)
    for n in range(10):
        parts = f"Prompt: Question <{n}>", f"Response in A: Answer {n}", f"Response in B: ducks {n}"
        text = "\n\n".join(["Reason: It ducks.", *parts])
        assert text in [it.text for it in results(xml)[0]] and text in Page(markdown).code


@pytest.mark.parametrize("command", ["score log.jsonl", "report --log log.jsonl"])
@pytest.mark.parametrize("reasons", [True, False])
def test_redaction_and_capture_are_obeyed(project, provider, command, reasons):
    provider.script(Answer(text='{"reason": "Rude.", "pass": false}'), containing="Write to")
    config = settings(redact=True) | {"dashboard": {"capture": {"reasons": reasons}}}
    project.configure(config)
    long = "Write to " + "x " * 990 + "ann@example.com"  # the cut falls inside the address
    project.log([{"id": "first", "prompt": "I am bob@example.com", "response": long}])
    venire(project, "score", "log.jsonl")
    assert venire(project, *command.split(), *FILES).returncode == 0
    for text in written(project):
        assert "first" in text and "ann@" not in text and "bob@" not in text
        assert [it in text for it in ("Rude.", "Write to", "I am [REDACTED_EMAIL")] == [reasons] * 3


def test_a_report_quotes_only_the_rows_that_it_counts(project):
    project.configure(settings(GOOD))
    tagged = [it | {"model": f"m{n % 2}", "tags": [f"t{n % 3}"]} for n, it in enumerate(B)]
    venire(project, "score", project.log(tagged))
    venire(project, "report", "--model", "m0", "--tag", "t0", "--log", "log.jsonl", *FILES)
    assert sorted(it.text[-8:] for it in results(written(project)[0])[0]) == [
        "wrong! 0",
        "wrong! 6",
    ]


@pytest.mark.parametrize("text", NASTY)
def test_text_stays_text(text):
    section = Section(text, {"pass": "1"}, 1, [Quote(text, text, {"Response": text})])
    result = Result("score", Gate([Finding(4, text, text)]), [section])
    shown = text
    for odd in "\x00\x1b\ufffe\x85":
        shown = shown.replace(odd, ascii(odd)[1:-1])
    lines = shown.replace("\r\n", "\n").replace("\r", "\n")
    row = results(as_junit(result))[0][-1]
    assert (row.message, row.text) == (shown, f"Reason: {lines}\n\nResponse: {lines}")
    page = Page(as_markdown(result))
    plain = Section("x", {"pass": "1"}, 1, [Quote("x", "x", {"Response": "x"})])
    harmless = Page(as_markdown(Result("score", Gate([Finding(4, "@", "x")]), [plain])))
    assert (page.tags, page.prose) == (harmless.tags, harmless.prose)
    assert row.text in page.code


def test_a_rows_test_has_its_own_name_whichever_other_rows_fail():
    def names(*ids):
        section = Section("x", {}, len(ids), [Quote(it, "why", {}) for it in ids])
        *_, suite = JUnitXml.fromstring(as_junit(Result("score", Gate([]), [section])).encode())
        return [case.name for case in suite]

    assert names("b") == ["gate", "row b"]
    assert names("gate", "b", "b") == ["gate", "row gate", "row b", "row b (2)"]


@pytest.mark.parametrize("evaluators", [3, 700])
def test_the_markdown_fits_a_comment(evaluators):
    quotes = [Quote("id", "😀" * 2000, {"Response": "\n" * 1000})] * 200
    sections = [
        Section(f"judge-{n}" + "x" * 40, {"pass": "1"}, 900, quotes) for n in range(evaluators)
    ]
    gate = Gate([Finding(4, "é" * 1000, it.evaluator) for it in sections])
    markdown = as_markdown(Result("score", gate, sections))
    assert 40_000 < len(markdown.encode()) <= 60_000
    assert markdown.endswith(f" of {900 * evaluators:,} fails are shown.\n")
    assert markdown.count("### Fails") == (3 if evaluators == 3 else 0)


def test_a_steps_summary_is_added_to_and_other_files_are_left_alone(project, monkeypatch):
    project.configure(settings(GOOD))
    log, summary = project.log(A), project.folder / "summary"
    summary.write_text("Mine")
    for target in [summary], [log], ["-"], ["same", "--junit", "same"], ["same", "--out", "same"]:
        assert venire(project, "score", log, "--markdown", *target).returncode == 2
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(summary))
    venire(project, "score", log, "--markdown", summary)
    assert summary.read_text().startswith("Mine\n## Venire score: passed\n")


@pytest.mark.parametrize(
    "floor", ["absent=0.5", "off=0.5", "list/c=0.5", "=1", "list=90", "nan", "x"]
)
def test_a_bad_floor_costs_nothing(project, provider, floor):
    checklist = judge(id="list", method="checklist", criteria={"a": "Is kind.", "b": "Is short."})
    project.configure(settings(checklist, GOOD | {"id": "off", "sample_rate": 0}))
    ran = venire(project, "score", project.log(A), "--fail-under", floor)
    assert (ran.returncode, "unexpected" in ran.stderr, provider.calls) == (2, False, [])


def test_a_checklists_floor_holds_each_criterion_that_has_none(project, provider):
    project.configure(settings(judge(id="list", method="checklist", criteria={"a": "A", "b": "B"})))
    floors = "--fail-under=list=0.9", "--fail-under=list/a=0.5"
    for command in ["score", project.log(B)], ["report"]:
        ran = venire(project, *command, *floors)
        assert (ran.returncode, ran.stderr) == (
            4,
            "list/b: the pass rate, 75.00%, is under 90.00%.\n",
        )


def test_the_closing_hints_work_as_they_are_printed(project):
    project.configure(settings(GOOD | {"id": JUDGE}))
    (project.folder / "venire.yaml").rename(project.folder / "my config.yaml")
    ran = venire(project, "score", project.log(B), "-c", "my config.yaml", "--store", "other.db")
    hints = [shlex.split(line.partition(": venire ")[2]) for line in ran.stdout.splitlines()[-2:]]
    assert [
        (it.returncode, "r7" in it.stdout or "10" in it.stdout)
        for it in (venire(project, *hint) for hint in hints)
    ] == [(0, True)] * 2


def test_a_long_finding_leaves_room_for_the_figures():
    gate, section = Gate([Finding(4, "a" * 100_000)]), Section("judge", {"rate": "50%"}, 0, [])
    assert "| 50% |" in as_markdown(Result("score", gate, [section]))
