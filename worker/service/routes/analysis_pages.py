"""The pages that look into results: one request, runs, failures and versions."""

from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

from fastapi import Query, Request, Response

from venire.service.context import CurrentService
from venire.service.dashboard import failures, runs, versions
from venire.service.dashboard.analyses import analysed_page
from venire.service.dashboard.rendering import CurrentLog, page_from, page_router
from venire.service.dashboard.request import WantedRequest, one_request
from venire.service.dashboard.sessions import signed_in
from venire.store import Database

if TYPE_CHECKING:
    from venire.service.dashboard.compare import Compared

router = page_router(signed_in)

Start = Annotated[int, Query(ge=0, le=10**9)]  # the number of rows on earlier pages


@router.get("/request")
async def request_page(
    request: Request,
    service: CurrentService,
    log: CurrentLog,
    wanted: Annotated[WantedRequest, Query()],
) -> Response:
    plan = service.config.plan
    return await page_from(request, "request", lambda db: one_request(db, plan, log, wanted))


@router.get("/runs")
async def runs_page(
    request: Request, service: CurrentService, evaluator: str = "", start: Start = 0
) -> Response:
    work = partial(runs.run_list, config=service.config, name=evaluator, start=start)
    return await analysed_page(request, "runs", (evaluator, start), work, _as_it_is)


@router.get("/run")
async def run_page(request: Request, service: CurrentService, id: str) -> Response:
    work = partial(runs.one_run, config=service.config, name=id)
    return await analysed_page(request, "run", id, work, _as_it_is)


@router.get("/compare")
async def compare_page(
    request: Request,
    service: CurrentService,
    log: CurrentLog,
    a: str,
    b: str,
    evaluator: str = "",
    start: Start = 0,
) -> Response:
    def work(db: Database) -> "Compared":
        from venire.service.dashboard.compare import compared  # loads numpy

        return compared(db, service.config.plan, a, b, evaluator)

    def gather(db: Database, found: "Compared") -> dict[str, Any]:
        from venire.service.dashboard.compare import side_by_side

        return side_by_side(db, log, found, start)

    return await analysed_page(request, "compare", (a, b, evaluator), work, gather)


@router.get("/failures")
async def failures_page(
    request: Request,
    service: CurrentService,
    log: CurrentLog,
    wanted: Annotated[failures.FailureFilter, Query()],
) -> Response:
    plan = service.config.plan
    return await analysed_page(
        request,
        "failures",
        wanted.model_dump_json(),
        lambda db: failures.analyse(db, plan, wanted),
        lambda db, found: failures.failures_page(db, plan, log, wanted, found),
    )


@router.get("/versions")
async def versions_page(request: Request, service: CurrentService, evaluator: str = "") -> Response:
    work = partial(versions.version_list, config=service.config, name=evaluator)
    return await analysed_page(request, "versions", evaluator, work, _as_it_is)


def _as_it_is(_: Database, values: dict[str, Any]) -> dict[str, Any]:
    return values
