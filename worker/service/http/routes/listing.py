"""Outcomes out."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from venire.judges.protocol import Status
from venire.outcome import Basis
from venire.service.context import CurrentService
from venire.service.http.problems import HttpProblem, json_response
from venire.service.http.tokens import needs
from venire.store import Database
from venire.store.db.counters import read_counter
from venire.store.judging.outcomes import page_outcomes

router = APIRouter(tags=["outcomes"])

_FILTERS = ("req_id", "evaluator", "metric", "eval_ver", "status", "cause", "basis", "model")
_KNOWN = ("cursor", "limit", "pass", *_FILTERS)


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
