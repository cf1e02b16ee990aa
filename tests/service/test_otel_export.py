from threading import Event

import anyio
import pytest
from clocks import TurnedClock
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes as gen_ai
from opentelemetry.semconv.attributes.error_attributes import ERROR_TYPE
from receiver import SECRET_PATH, attributes, events_in, idle_context, receiving
from serving import as_command, bearer, in_process, until
from support import JUDGE, rows, settings, wait_for

from venire.core import SetupError
from venire.mock import MockProvider
from venire.service.daemon import check_destinations
from venire.service.ingest.external.typed import write_outcomes
from venire.service.sinks import collector as collector_module
from venire.service.sinks.outbox import LEASE, MOST_BACKOFF
from venire.service.tasks import export_outcomes
from venire.store.daemon.leases import acquire_lease

pytestmark = pytest.mark.asyncio

CHECK = {"id": "code-output-nonempty", "sample_rate": 1}
TRACE, SPAN = "5b8efff798038103d269b633813fc60c", "eee19b7ec3c1b174"


def exporting(**more):
    block = {"external": "allow", "endpoint_env": "COLLECTOR_URL", **more}
    return settings(CHECK, otel_export=block)


@pytest.fixture
def collector():
    with receiving() as server:
        yield server


def ids(collector):
    return [attributes(event)[gen_ai.GEN_AI_RESPONSE_ID] for event in collector.events()]


async def check(project, count, start=0):
    await project.score(MockProvider(), rows(count, start), settings(CHECK))


async def test_an_outcome_is_an_event_on_its_span(project, collector):
    (on_span,) = rows(1)
    on_span |= {"trace_id": TRACE, "span_id": SPAN, "model": "gpt-6-luna"}
    await project.score(MockProvider(), [on_span])
    no_answer = {"id": "r1", "prompt": "Well?", "trace_id": "t-1", "span_id": "s-1"}
    await project.score(MockProvider(), [no_answer])
    async with in_process(project, exporting(), env={"COLLECTOR_URL": collector.url}):
        await until(collector.events)
    outcome = project.outcomes()[0]
    scored, refused = collector.events()
    assert collector.posts[0].path == "/v1/logs"
    assert collector.posts[0].headers["content-type"] == "application/x-protobuf"
    assert scored.event_name == "gen_ai.evaluation.result"
    assert (scored.trace_id.hex(), scored.span_id.hex()) == (TRACE, SPAN)
    assert scored.time_unix_nano / 1e9 == pytest.approx(outcome.ts.timestamp(), abs=60)
    said = attributes(scored)
    assert len(said.pop("log.record.uid")) == 32
    assert said == {
        gen_ai.GEN_AI_EVALUATION_NAME: JUDGE,
        gen_ai.GEN_AI_EVALUATION_SCORE_VALUE: outcome.value,
        gen_ai.GEN_AI_EVALUATION_SCORE_LABEL: "pass" if outcome.passed else "fail",
        gen_ai.GEN_AI_RESPONSE_ID: "r0",
        "venire.evaluator": JUDGE,
        "venire.eval_ver": outcome.eval_ver,
        "venire.status": "scored",
        "venire.basis": "reported",
        "venire.inclusion_p": 1.0,
        "venire.model": "gpt-6-luna",
        "venire.cost_usd": outcome.cost_usd,
    }
    assert (refused.span_id, attributes(refused)[ERROR_TYPE]) == (b"", "missing_field")
    assert not any("score" in key for key in attributes(refused))


async def test_reasons_and_headers_go_when_asked_for(project, collector):
    await project.score(MockProvider(), rows(1))
    config = exporting(reasons=True, headers_env="HEADERS")
    env = {
        "COLLECTOR_URL": f"{collector.url}/otlp/?t=1",
        "HEADERS": "Authorization=Basic%20a==, b=c",
    }
    with idle_context(project, config, **env) as service:
        await export_outcomes(service)
    (post,), (event,) = collector.posts, collector.events()
    assert post.path == "/otlp/v1/logs?t=1"
    assert (post.headers["authorization"], post.headers["b"]) == ("Basic a==", "c")
    assert attributes(event)[gen_ai.GEN_AI_EVALUATION_EXPLANATION] == project.outcomes()[0].reason


async def test_a_fleet_sends_each_once_and_a_restart_goes_on(
    project, location, collector, monkeypatch
):
    monkeypatch.setattr(collector_module, "PAGE_SIZE", 7)
    url = f"{collector.url}/v1/logs"
    for start in (0, 50):
        await check(project, 50, start)
        with (
            idle_context(project, exporting(), COLLECTOR_URL=url) as one,
            idle_context(project, exporting(), COLLECTOR_URL=url) as other,
        ):
            names = {"metric": "m", "evaluator": "e", "eval_ver": "1", "source": "code"}
            theirs = [{"req_id": f"x{start + n}", "value": 1, **names} for n in range(15)]
            await write_outcomes(one, theirs, admin=False)
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(export_outcomes, one)
                tasks.start_soon(export_outcomes, other)
    assert sorted(ids(collector)) == sorted(f"r{n}" for n in range(100))
    assert all(post.path == "/v1/logs" and events_in(post.body) for post in collector.posts)


async def test_the_lease_of_a_dead_process_lapses(project, location, collector):
    await check(project, 1)
    with idle_context(project, exporting(), COLLECTOR_URL=collector.url) as service:
        await service.store.write(acquire_lease, "otel_export", "dead", LEASE)
        await export_outcomes(service)
        assert not collector.posts
        service.clock.offset += LEASE
        await export_outcomes(service)
    assert ids(collector) == ["r0"]


PAGE = (200, {"content-type": "text/html"}, b"<title>Sign in</title>")
ELSEWHERE = (307, {"location": "/elsewhere"}, b"")
ECHO = (401, {}, f"no key s3cretkey at {SECRET_PATH}".encode())


@pytest.mark.parametrize("answer", [None, 503, 500, 400, 413, ECHO, ELSEWHERE, PAGE])
async def test_nothing_is_lost_while_the_collector_takes_nothing(
    project, collector, answer, caplog
):
    await check(project, 3)
    env = {"COLLECTOR_URL": collector.url + SECRET_PATH, "HEADERS": "key=s3cretkey"}
    collector.answer = lambda post: answer
    with idle_context(project, exporting(headers_env="HEADERS"), **env) as service:
        await export_outcomes(service)
    tried, collector.posts, collector.answer = collector.posts, [], lambda post: 200
    later = TurnedClock()
    later.offset = MOST_BACKOFF
    with idle_context(project, exporting(), later, **env) as service:
        await export_outcomes(service)
    assert {post.path for post in tried} == {f"{SECRET_PATH}/v1/logs"}
    assert collector.events() == events_in(tried[0].body)
    assert [record.action for record in caplog.records] == ["delivery_failed"]
    assert "s3cret" not in caplog.text
    assert "127.0.0.1" not in caplog.text


async def test_the_whole_fleet_waits_as_long_as_it_is_asked_to(project, location, collector):
    await check(project, 1)
    collector.answer = lambda post: (429, {"retry-after": "100"}, b"")
    clock = TurnedClock()
    for clock.offset, tries in [(0, 1), (70, 1), (170, 2)]:
        with idle_context(project, exporting(), clock, COLLECTOR_URL=collector.url) as service:
            await export_outcomes(service)
        assert len(collector.posts) == tries


async def test_a_batch_that_is_too_large_is_split(project, collector):
    await check(project, 20)
    collector.answer = lambda post: 413 if len(events_in(post.body)) > 6 else 200
    with idle_context(project, exporting(), COLLECTOR_URL=collector.url) as service:
        await export_outcomes(service)
    assert sorted(ids(collector)) == sorted(f"r{n}" for n in range(20))


@pytest.mark.parametrize("in_part", [False, True])
async def test_rejected_data_is_logged_and_not_sent_again(project, collector, caplog, in_part):
    partial = {"rejected_log_records": 2, "error_message": "too old for s3cretkey"}
    reply = ExportLogsServiceResponse(partial_success=partial).SerializeToString()
    rejection = (200, {}, reply) if in_part else 400
    collector.answer = lambda post: rejection if events_in(post.body) else 200
    await check(project, 2)
    env = {"COLLECTOR_URL": collector.url, "HEADERS": "authorization=Bearer s3cretkey"}
    with idle_context(project, exporting(headers_env="HEADERS"), **env) as service:
        await export_outcomes(service)
        service.clock.offset += MOST_BACKOFF
        await export_outcomes(service)
    assert [len(events_in(post.body)) for post in collector.posts if events_in(post.body)] == [2]
    assert "rejected 2 events" in caplog.text
    assert "s3cret" not in caplog.text


async def test_it_goes_by_the_proxy_and_only_if_that_is_allowed(project):
    await check(project, 1)
    with receiving() as proxy:
        env = {
            "COLLECTOR_URL": "http://far.invalid",
            "http_proxy": f"localhost:{proxy.server_port}",
        }
        fenced = exporting() | {"egress": {"hosts": ["127.0.0.1", "far.invalid"]}}
        with (
            idle_context(project, fenced, **env) as service,
            pytest.raises(SetupError, match="proxy"),
        ):
            await export_outcomes(service)
        assert not proxy.posts
        with idle_context(project, exporting(), **env) as service:
            await export_outcomes(service)
    assert [post.path for post in proxy.posts] == ["http://far.invalid/v1/logs"]


@pytest.mark.parametrize(
    ("url", "headers", "named"),
    [("", "a=b", "COLLECTOR_URL"), ("s3cret:4318", "a=b", "COLLECTOR_URL")]
    + [("http://127.0.0.1:9", it, "HEADERS") for it in ("", "Bearer s3cret", "a=s3cret%0Ab")],
)
async def test_a_bad_variable_is_named_and_not_shown(project, url, headers, named):
    config = exporting(headers_env="HEADERS")
    with (
        pytest.raises(SetupError, match=named) as caught,
        idle_context(project, config, COLLECTOR_URL=url, HEADERS=headers) as service,
    ):
        check_destinations(service.config, service.environ)
    assert "s3cret" not in str(caught.value)


async def test_a_kill_before_the_answer_loses_nothing(project, collector):
    await check(project, 1500)
    project.configure(exporting())
    in_flight, killed = Event(), Event()

    def hold_the_last(post):
        if len(collector.events()) + len(events_in(post.body)) < 1500:
            return 200
        in_flight.set()
        killed.wait(60)
        return None

    collector.answer = hold_the_last
    with as_command(project, env={"COLLECTOR_URL": collector.url}):
        wait_for(in_flight.is_set)
    killed.set()
    collector.answer = lambda post: 200
    later = TurnedClock()
    later.offset = LEASE
    with idle_context(project, exporting(), later, COLLECTOR_URL=collector.url) as service:
        await export_outcomes(service)
    assert sorted(ids(collector)) == sorted(f"r{n}" for n in range(1500))


async def test_the_verdict_on_a_span_of_the_sdk_comes_back_on_that_span(project, collector):
    def run_app(url):
        traces = TracerProvider()
        exporter = OTLPSpanExporter(f"{url}/v1/traces", headers=bearer("ingest"))
        traces.add_span_processor(SimpleSpanProcessor(exporter))
        call = {
            gen_ai.GEN_AI_OPERATION_NAME: "chat",
            gen_ai.GEN_AI_RESPONSE_ID: "chatcmpl-1",
            gen_ai.GEN_AI_INPUT_MESSAGES: '[{"role": "user", "content": "Hello?"}]',
            gen_ai.GEN_AI_OUTPUT_MESSAGES: '[{"role": "assistant", "content": "Hello."}]',
        }
        with traces.get_tracer("app").start_as_current_span("chat", attributes=call) as span:
            return span.get_span_context()

    async with in_process(project, exporting(), env={"COLLECTOR_URL": collector.url}) as daemon:
        span = await anyio.to_thread.run_sync(run_app, daemon.url)
        await until(collector.events)
    (event,) = collector.events()
    assert int.from_bytes(event.trace_id) == span.trace_id
    assert int.from_bytes(event.span_id) == span.span_id
    assert ids(collector) == ["chatcmpl-1"]
