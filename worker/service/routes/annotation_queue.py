"""The route that leases rows from the annotation queue."""

from functools import partial
from typing import Annotated

import anyio
import msgspec
from fastapi import APIRouter, Request, Response

from venire.evidence.judge_version import judges_of
from venire.evidence.labels.annotation_queue import Strategy, claim
from venire.service.context import CurrentService
from venire.service.http.bodies import malformed, read_body
from venire.service.http.problems import HttpProblem, feature_absent, json_response
from venire.service.http.tokens import needs

router = APIRouter(tags=["labels"])

_MOST_BYTES = 2**14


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
        body = msgspec.json.decode(await read_body(request, _MOST_BYTES), type=ClaimBody)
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
