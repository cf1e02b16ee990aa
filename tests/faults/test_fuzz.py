"""Damaged replies, exports, sheets and texts. tests/sources/test_fuzz.py has the logs."""

import json
import re
from base64 import b64encode
from contextlib import suppress
from functools import partial
from itertools import count
from xml.etree import ElementTree

import agent_spans
import anyio.from_thread
import cmarkgfm
import grpc
import httpx
import msgspec
import otlp_exports
import pytest
from clocks import LoopClock, run_virtually
from cmarkgfm.cmark import Options
from fuzzing import ODD_TEXTS, Damage, damaged_bytes, damaged_text, fuzz, in_bounded_time, slots
from google.protobuf.json_format import ParseDict, ParseError
from judges.bench import reply, seat, verdict
from serving import in_process
from support import JUDGE, environment, judge, rows, settings
from tool_mocks import TOOLS

from venire import judges, tracing_tools
from venire.cli.ci.junit import as_junit
from venire.cli.ci.markdown import MOST_BYTES, as_markdown
from venire.cli.ci.result import Quote, Result, Section
from venire.cli.exporting import SHEET, OutputFile, save_sheet
from venire.config import parse_config
from venire.core import SetupError, VenireError
from venire.evidence.gate import Finding, Gate
from venire.evidence.labels.importing import import_labels, read_label_rows
from venire.judges.methods import checklist, claims, classify, themes
from venire.redaction import KINDS, Redaction
from venire.redaction.redactor import Redactor
from venire.service.ingest.otlp import LOGS, METRICS, TRACES
from venire.sources import Reader
from venire.store import Store
from venire.tracing_tools.labels import read_labels
from venire.tracing_tools.periods import fetch, read_period
from venire.tracing_tools.protocol import Score, Target
from venire.transports import CallError
from venire.transports.pool import ClientPool

MARKUP = [*ODD_TEXTS, *"`|<>&*_#\n\r\t", "```", "<b>", "<!--", "]]>", "[a](b)", "www.a.org", "@a"]


def odd_text(chance, pieces=MARKUP):
    return damaged_text("".join(chance.choices(pieces, k=chance.randrange(8))), chance)


@pytest.fixture(params=TOOLS)
def mock_tool(request, monkeypatch):
    with TOOLS[request.param]() as tool:
        transport = httpx.MockTransport(tool.respond_in_process)
        monkeypatch.setattr(tracing_tools, "ClientPool", partial(ClientPool, transport=transport))
        tool.now = lambda: 1_800_000_000
        for session in (None, "chat-7"):
            call = tool.add(session=session)
            tool.annotate("span", call, JUDGE, "pass")
            tool.annotate("trace", call, JUDGE, "fail")
        yield tool


def test_a_tools_damaged_answer_gives_a_named_error_or_is_read(mock_tool, tmp_path):
    environ, call = environment() | mock_tool.env, mock_tool.spans[-2]
    raw = settings(sources=[mock_tool.block()])
    config = parse_config(raw, base_dir=tmp_path, environ=environ)
    targets = Target("span", call.id, call.trace), Target("session", "chat-7")
    scores = [Score("1", it, JUDGE, True, "pass", 1, True, {}, None, 0) for it in targets]

    async def use_it():
        block, clock = config.settings.evals.sources[0], LoopClock()
        mock_tool.written.clear()
        async with tracing_tools.connect(block, config, environ, clock) as tool:
            async for fetched in read_period(tool, 0, clock.time(), whole_sessions=True):
                list(Reader(units=["session"]).read_many(fetched.rows("tool")))
            async for page in tool.arrivals(0, None):
                await fetch(tool, list(dict.fromkeys(page.traces.values())))
            await read_labels(tool, 0, clock.time(), {JUDGE: config.plan.evaluators[0]})
            await tool.write(scores)

    answers, sound = [], mock_tool.answer
    mock_tool.answer = lambda it: answers.append(sound(it)) or answers[-1]
    run_virtually(use_it())
    damage = Damage(answers)

    @fuzz(0.5)
    def check(chance):
        turn, numbers, given = chance.randrange(len(answers)), count(), []

        def answer(request):
            if (number := next(numbers)) == turn:
                given.append(json.dumps(damage.to(sound(request), chance)))
                return given[0]
            assert number < 10 * len(answers)
            try:
                return sound(request)
            except (ValueError, LookupError):  # a cursor or an id that it never gave
                return 422, ""

        mock_tool.answer = answer
        with in_bounded_time(given), suppress(VenireError, CallError):
            run_virtually(use_it())

    check()


def in_base64(export):
    for holder, key in slots(export := json.loads(json.dumps(export))):
        if str(key).endswith("Id"):
            holder[key] = b64encode(bytes.fromhex(holder[key])).decode()
    return export


def test_a_damaged_export_over_grpc_is_taken_or_refused_as_malformed(project, caplog):
    run = agent_spans.export(agent_spans.run("a", "s", found="A page"))
    events = [it for _, it in (*otlp_exports.DETAILS, *otlp_exports.MESSAGES)]
    exports = [(TRACES, run)] * 3 + [(LOGS, it) for it in events]
    exports = [(signal, in_base64(it)) for signal, it in exports]
    damage, numbers = Damage([it for _, it in exports]), count()
    check = {"use": "code-output-nonempty", "sample_rate": 1}
    config = settings(*(check | {"id": it, "unit": it} for it in ("call", "trace", "session")))
    with (
        anyio.from_thread.start_blocking_portal() as portal,
        portal.wrap_async_context_manager(in_process(project, config, grpc=True)) as daemon,
        grpc.insecure_channel(daemon.grpc_url[7:], [("grpc.enable_http_proxy", 0)]) as channel,
    ):

        def send(signal, body):
            package = signal.request.DESCRIPTOR.file.package
            service = signal.request.__name__.removeprefix("Export").removesuffix("Request")
            export = channel.unary_unary(f"/{package}.{service}/Export")
            return export(body, timeout=60, metadata=[("authorization", "Bearer ingest-token")])

        @fuzz()
        def check(chance):
            signal, export = chance.choice(exports)
            body = damaged_bytes(ParseDict(export, signal.request()).SerializeToString(), chance)
            with suppress(
                ParseError, TypeError, ValueError, SystemError
            ):  # protobuf cannot hold it
                body = ParseDict(damage.to(export, chance), signal.request()).SerializeToString()
            for trace in (agent_spans.trace_of("a"), otlp_exports.TRACE):  # a new one each time
                body = body.replace(bytes.fromhex(trace), (1 + next(numbers)).to_bytes(16))
            with in_bounded_time(body):
                try:
                    send(chance.choice([signal] * 9 + [TRACES, LOGS, METRICS]), body)
                except grpc.RpcError as refusal:
                    assert refusal.code() is grpc.StatusCode.INVALID_ARGUMENT

        assert send(TRACES, ParseDict(exports[0][1], TRACES.request()).SerializeToString()) == b""
        check()
        portal.call(daemon.drained)
    assert [it.getMessage() for it in caplog.records if it.exc_info] == []
    assert "Answer" not in caplog.text and project.outcomes()


PERSONAL = ["canary.bird@example.org", "4111 1111 1111 1111", "DE89370400440532013000"]
NEAR_MISSES = [*MARKUP, *"0123 .-+():@/", "phone ", "::", "DE89", "sk-", "eyJ", "[REDACTED_"]


@fuzz(2)
def test_redaction_finds_a_value_amid_any_text_and_can_be_repeated(chance):
    redactor = Redactor(Redaction(frozenset(KINDS), {}), b"key")
    value = chance.choice(PERSONAL)
    text = f"{odd_text(chance, NEAR_MISSES)} is {value} or {odd_text(chance, NEAR_MISSES)}"
    with in_bounded_time(text):
        once = redactor.text(text)
        assert value not in once and redactor.text(once) == once
        nested = {text: [{odd_text(chance): text}, 1e308, float("nan"), -1]}
        assert value not in str(redactor.data(nested))


ANSWERS = [
    (
        checklist.checklist({"kind": "Is it kind?", "rude": "Is it?"}, yes_fails=["rude"])["rude"],
        {"kind": {"reason": "Yes.", "pass": True}, "rude": {"reason": "No.", "answer": False}},
    ),
    (
        claims.claims(),
        {
            "claims": [
                {"claim": "Paris.", "supported": True},
                {"claim": "Rome.", "supported": False},
            ]
        },
    ),
    (classify.classify({"ok": "Fine", "2": "Bad"}), {"reason": "Fine.", "category": "ok"}),
    (themes.ProposeThemes(), {"mode_1": {"name": "Wrong city", "description": "It names Rome."}}),
    (judges.rubric("helpfulness"), {"reason": "Fine.", "score": 4}),
]
REPLIES = Damage([answer for _, answer in ANSWERS])


@fuzz(3)
def test_a_damaged_reply_gives_a_verdict_in_range_or_none_at_all(chance):
    method, answer = chance.choice(ANSWERS)
    model = judges.judge(method, seat())
    assert verdict(model, reply(json.dumps(answer))).status == "scored"
    text = json.dumps(REPLIES.to(answer, chance), ensure_ascii=chance.random() < 0.5)
    with in_bounded_time(text := damaged_text(text, chance) if chance.random() < 0.3 else text):
        found = verdict(model, reply(text))
        assert "\0" not in (found.reason or "") and msgspec.json.encode(found)
        if found.status == "scored":
            assert 0 <= (found.value or 0) <= 1 and found.category in (None, "ok", "2")
        else:
            assert found.cause == "unreadable_reply"
            assert found.passed is found.value is found.category is None


LABELS = Damage(
    [
        {"id": "r0", "label": "pass", "annotator": "a", "note": "Fine.", "metric": JUDGE},
        {"id": "r1", "label": 4, "rubric_levels": "(1|2)", "content_hash": "ab" * 16, "tags": []},
        rows(1)[0] | {"label": False, "source": "feedback", "ts": "2026-05-06"},
    ]
)


def test_each_row_of_a_damaged_label_file_is_counted_once(project):
    plan = project.plan(settings(judge()))
    with Store(project.store) as store:

        @fuzz()
        def check(chance):
            written = [
                row | {key: LABELS.to(row[key], chance), "id": f"r{n}"}
                for n, row in enumerate(chance.choices(LABELS.samples, k=3))
                for key in [chance.choice([*row])]
            ]
            written[0]["id"] = LABELS.to("first", chance)
            with in_bounded_time(written), suppress(SetupError):
                found = read_label_rows(project.log(written), {})
                done = import_labels(store, plan, found, None, None, None)
                kept = done.added + done.replaced + done.unchanged + done.removed
                assert kept + done.blank + len(done.refused) == len(written)

        check()


@fuzz(0.3)
def test_a_sheet_gives_back_its_notes_in_every_format(tmp_path, chance):
    note = re.sub("[\0\ud800-\udfff]", "", f"a{odd_text(chance)[:9000]}z")  # as the store has it
    path = tmp_path / f"sheet.{chance.choice(('csv', 'xlsx', 'parquet'))}"
    path.unlink(missing_ok=True)
    with in_bounded_time((path.name, note)):
        sheet = ["id", "label", "note"], [["007", "pass", note], ["=1+1", "fail", ""]]
        save_sheet(OutputFile(path, SHEET, []), sheet)
        first, second = read_label_rows(path, {})
        note = re.sub("\r\n?", "\n", note) if path.suffix == ".csv" else note  # editors change them
        assert (first.req_id, first.label, first.note, second.label) == (
            "007",
            "pass",
            note,
            "fail",
        )


OWN_TAGS = {"h2", "h3", "p", "ul", "li", "pre", "code", "table", "thead", "tbody", "tr", "th", "td"}


@fuzz()
def test_any_text_stays_text_in_junit_and_markdown(chance):
    text = partial(odd_text, chance)
    quotes = [Quote(text(), chance.choice((None, text())), {"Prompt": text()}) for _ in range(3)]
    sections = [Section(text() + str(n), {"rate": "50%"}, 9, quotes) for n in range(2)]
    findings = [Finding(4, text(), sections[0].evaluator)] * chance.randrange(2)
    with in_bounded_time(result := Result("score", Gate(findings), sections)):
        root = ElementTree.fromstring(as_junit(result).encode())
        assert len(root.findall(".//testcase")) == 9
        assert bool(root.findall(".//failure")) == bool(findings)
        markdown = as_markdown(result)
        assert len(markdown.encode()) <= MOST_BYTES
        html = cmarkgfm.github_flavored_markdown_to_html(markdown, Options.CMARK_OPT_UNSAFE)
        assert set(re.findall("</?([^>]*)", html)) <= OWN_TAGS
        assert html.count("<tr>") == 3 and html.count("<h2>") == 1
