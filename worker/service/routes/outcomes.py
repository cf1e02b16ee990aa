"""Routes that accept external outcomes and labels, list outcomes, and lease rows to label."""

from functools import partial
from typing import Annotated

import anyio
import msgspec
from fastapi import APIRouter, Query, Request, Response

from venire.evidence.judge_version import judges_of
from venire.evidence.labels.annotation_queue import Strategy, claim
from venire.judges.protocol import Status
from venire.outcome import Basis
from venire.service.context import CurrentService
from venire.service.dashboard.sessions import Caller, page_or
from venire.service.http.bodies import malformed, read_body, takes
from venire.service.http.problems import PROTOBUF, HttpProblem, feature_absent, json_response
from venire.service.http.tokens import needs
from venire.service.ingest.external.otel import read_events
from venire.service.ingest.external.typed import MOST_ITEMS, write_feedback, write_outcomes
from venire.service.ingest.external.writing import write_entries
from venire.service.ingest.otlp import LOGS, read_export
from venire.sources import BadInput, parse_json
from venire.store import Database
from venire.store.db.counters import read_counter
from venire.store.judging.outcomes import page_outcomes

router = APIRouter(tags=["outcomes and labels"])

_FILTERS = ("req_id", "evaluator", "metric", "eval_ver", "status", "cause", "basis", "model")
_KNOWN = ("cursor", "limit", "pass", *_FILTERS)
_EXTERNAL = "/tt/api/v1/outcomes"  # the same path as the TokenTriage gateway's
_MOST_CLAIM_BYTES = 2**14
_MOST_TYPED_BYTES = 4 * 2**20
_NAMES = {"metric": "faithful", "source": "judge", "evaluator": "rag-eval", "eval_ver": "2"}
_EXAMPLE = {"outcomes": [{"req_id": "r1", **_NAMES, "value": 0.8, "pass": True}]}


@router.post(_EXTERNAL, openapi_extra=takes(example=_EXAMPLE))
async def take_outcomes(
    request: Request, service: CurrentService, role: Annotated[Caller, page_or("ingest")]
) -> Response:
    """Up to 200 outcomes, human labels or items of feedback, each accepted or refused alone."""
    if role != "page" and not service.config.settings.evals.outcomes.api_enabled:
        raise feature_absent("evals.outcomes.api_enabled")
    items = _items(await read_body(request, _MOST_TYPED_BYTES))
    if role == "page" and not all(
        isinstance(i, dict) and i.get("source") == "human" for i in items
    ):
        raise HttpProblem(403, "forbidden", "A signed-in page writes only labels. Send a token.")
    # A page labels only rows that it was shown. One that is gone has been purged, id and all.
    admin, is_page = role != "ingest", role == "page"
    return json_response(await write_outcomes(service, items, admin=admin, known_only=is_page))


@router.post(
    f"{_EXTERNAL}/otel",
    dependencies=[needs("ingest")],
    openapi_extra=takes(PROTOBUF, example={"resourceLogs": []}),
)
async def take_evaluation_events(request: Request, service: CurrentService) -> Response:
    """OTLP/HTTP logs. Each `gen_ai.evaluation.result` event becomes a reported outcome."""
    if not service.config.settings.evals.outcomes.otel_ingest:
        raise feature_absent("evals.outcomes.otel_ingest")
    export = await read_export(request, LOGS)
    now = service.now()
    entries = await anyio.to_thread.run_sync(lambda: read_events(export.decode(), now))
    receipt = await write_entries(service, entries)
    details = dict.fromkeys(it.refusal.detail for it in receipt.results if it.refusal)
    answer = export.answer(receipt.refused, " ".join(details))
    if export.is_protobuf:
        return answer
    # OTLP has its JSON readers pass over the keys that they do not know.
    return json_response(msgspec.structs.asdict(receipt) | msgspec.json.decode(answer.body))


@router.post(
    "/tt/api/v1/feedback",
    dependencies=[needs("ingest")],
    openapi_extra=takes(example={"req_id": "r1", "verdict": "up"}),
)
async def take_feedback(request: Request, service: CurrentService) -> Response:
    """An end user's thumb, `up` or `down`, on one request. A later one replaces it."""
    if not service.config.settings.evals.outcomes.api_enabled:
        raise feature_absent("evals.outcomes.api_enabled")
    fields = _fields(await read_body(request, _MOST_TYPED_BYTES))
    if (verdict := fields.get("verdict")) not in ("up", "down"):
        raise malformed('Send {"req_id": ID, "verdict": "up" or "down"}.')
    receipt = await write_feedback(
        service, fields.get("req_id"), verdict == "up", fields.get("note")
    )
    for result in receipt.results:
        if refusal := result.refusal:
            raise HttpProblem(400, refusal.code, refusal.detail)
    feedback = {"verdict": verdict, "actor": "", "source": "api", "ts": service.now()}
    return json_response({"accepted": True, "req_id": fields["req_id"], "feedback": feedback})


@router.get("/tt/api/v1/fleet", include_in_schema=False)
async def ask_for_a_token() -> Response:
    """`tokentriage.management` sends its token only after this route has asked for one."""
    detail = "Send `Authorization: Bearer TOKEN`. /openapi.json lists the routes."
    raise HttpProblem(401, "unauthenticated", detail, headers={"WWW-Authenticate": "Bearer"})


def _fields(body: bytes) -> dict[str, object]:
    try:
        parsed = parse_json(body)
    except BadInput as error:
        raise malformed(f"The body is {error}.") from None
    return parsed if isinstance(parsed, dict) else {}


def _items(body: bytes) -> list[object]:
    items = _fields(body).get("outcomes")
    if not isinstance(items, list):
        raise malformed('The body has no list `outcomes`. Send `{"outcomes": [...]}`.')
    if len(items) > MOST_ITEMS:
        detail = f"The limit is {MOST_ITEMS} outcomes a request. None was stored. Send fewer."
        raise HttpProblem(413, "too_many_outcomes", detail, limit=MOST_ITEMS)
    return items


@router.get("/v1/outcomes", dependencies=[needs("read")])
async def list_outcomes(
    request: Request,
    service: CurrentService,
    cursor: Annotated[int, Query(ge=0, lt=2**63)] = 0,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    passed: Annotated[bool | None, Query(alias="pass")] = None,
    req_id: str | None = None,
    evaluator: str | None = None,
    metric: str | None = None,
    eval_ver: str | None = None,
    status: Status | None = None,
    cause: str | None = None,
    basis: Basis | None = None,
    model: str | None = None,
) -> Response:
    """Outcomes in the order that they were stored: `{"outcomes", "next_cursor", "has_more"}`.

    Pass `next_cursor` as `cursor` for the next page, or later for what is new.
    """
    if request.query_params.keys() - _KNOWN:
        detail = f"A parameter is not known. Choose among {', '.join(_KNOWN)}."
        raise HttpProblem(400, "bad_parameter", detail)
    for name in request.query_params:
        if len(request.query_params.getlist(name)) > 1:
            detail = f"`{name}` is given more than once. Ask for one value at a time."
            raise HttpProblem(400, "bad_parameter", detail)
    equal = {name: request.query_params.get(name) for name in _FILTERS}
    verdict = None if passed is None else int(passed)

    def answer(db: Database) -> Response:
        page = page_outcomes(db, cursor, limit + 1, passed=verdict, **equal)
        shown, has_more = page[:limit], len(page) > limit
        # Past the rows that did not match, so that polling does not read them again.
        last = shown[-1][0] if has_more else max(cursor, read_counter(db, "outcomes"))
        return json_response(
            {
                "outcomes": [outcome for _, outcome in shown],
                "next_cursor": str(last),
                "has_more": has_more,
            }
        )

    return await service.reader.read(answer)


class ClaimBody(msgspec.Struct, forbid_unknown_fields=True):
    k: Annotated[int, msgspec.Meta(ge=1, le=200)] = 20
    strategy: Strategy = "uniform"
    segment: str | None = None
    metric: str | None = None  # or a judge's id; the first judge's by default


@router.post("/tt/api/v1/evals/annotation-queue/claim", dependencies=[needs("admin")])
async def claim_rows(request: Request, service: CurrentService) -> Response:
    """Lease `k` unlabelled rows, drawn by `strategy`, of one `segment` and `metric` if given."""
    config = service.config
    if not config.settings.evals.annotation_queue.enabled:
        raise feature_absent("evals.annotation_queue.enabled")
    for side in ("request", "response"):
        if not getattr(config.plan.capture, side):
            raise feature_absent(f"dashboard.capture.{side}")
    try:
        body = msgspec.json.decode(await read_body(request, _MOST_CLAIM_BYTES), type=ClaimBody)
    except (msgspec.DecodeError, UnicodeError) as error:
        shape = '{"k": 1 to 200, "strategy": "uniform", "hard_cases" or "starved_segments"}'
        raise malformed(f"{str(error)[:200]}. Send {shape}.") from None
    judges = judges_of(config.plan)
    named = [it for it in judges if body.metric in (None, it.evaluator, it.metric)]
    if not named:
        known = ", ".join(dict.fromkeys(it.metric for it in judges)) or "none"
        raise HttpProblem(400, "unknown_metric", f"No judge has that `metric`. There are: {known}.")
    work = partial(claim, service.reader, named[0], body.k, body.strategy, body.segment)
    return json_response(await anyio.to_thread.run_sync(work))
