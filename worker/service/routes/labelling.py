"""The pages on which people label rows, and see what their labels say of a judge."""

from typing import Annotated

from anyio.to_thread import run_sync
from fastapi import Depends, Query, Request, Response
from fastapi.responses import RedirectResponse
from pydantic import BaseModel, Field, ValidationError

from venire.evidence.labels.annotation_queue import Strategy
from venire.evidence.labels.people import LONGEST_NAME, is_persons_name, tidy_name
from venire.service.context import CurrentService
from venire.service.dashboard import judge, labelling, labels
from venire.service.dashboard.rendering import CurrentLog, link, page, page_from, page_router
from venire.service.dashboard.sessions import (
    may_write,
    name_of,
    read_form,
    remember_name,
    signed_in,
)
from venire.service.http.bodies import malformed, read_body
from venire.service.http.problems import HttpProblem, json_response
from venire.store.evidence.picks import Key, end_leases, renew_leases

router = page_router(signed_in)

_MOST_BYTES = 2**20
_WRITES = [Depends(may_write)]


@router.get("/judge")
async def judge_page(
    request: Request, service: CurrentService, log: CurrentLog, evaluator: str = ""
) -> Response:
    config = service.config
    return await page_from(
        request, "judge", lambda db: judge.judge_page(db, config, log, evaluator)
    )


@router.post("/validate", dependencies=_WRITES)
async def record_validation(service: CurrentService, evaluator: str) -> Response:
    await run_sync(judge.validate_named, service.reader, service.config, evaluator)
    return RedirectResponse(link("judge", evaluator=evaluator), 303)


@router.get("/labels")
async def labels_page(
    request: Request,
    service: CurrentService,
    log: CurrentLog,
    wanted: Annotated[labels.LabelFilter, Query()],
) -> Response:
    config = service.config
    return await page_from(
        request, "labels", lambda db: labels.labels_page(db, config, log, wanted)
    )


@router.get("/correct")
async def correction_page(
    request: Request,
    service: CurrentService,
    log: CurrentLog,
    key: Annotated[labels.LabelKey, Query()],
) -> Response:
    config, person = service.config, name_of(request)
    return await page_from(
        request, "label_correction", lambda db: labels.correction_page(db, config, log, key, person)
    )


@router.post("/correct", dependencies=_WRITES)
async def correct_label(
    request: Request, service: CurrentService, key: Annotated[labels.LabelKey, Query()]
) -> Response:
    form = await read_form(request)
    answer = "undo" if "undo" in form else form.get("answer", "")
    person, note = name_of(request), form.get("note")
    await service.store.write(labels.correct, service.config, key, person, answer, note)
    return RedirectResponse(link("labels", evaluator=key.evaluator), 303)


@router.get("/label")
async def label_page(
    request: Request,
    service: CurrentService,
    evaluator: str = "",
    second: bool = False,
    rename: bool = False,
) -> Response:
    config, person = service.config, name_of(request)
    asked = {"second": second, "rename": rename}
    return await page_from(
        request, "label", lambda db: labelling.label_page(db, config, evaluator, person) | asked
    )


@router.post("/name", dependencies=_WRITES)
async def take_name(request: Request, evaluator: str = "", second: bool = False) -> Response:
    name = tidy_name((await read_form(request)).get("name", ""))
    if not is_persons_name(name):
        detail = f"A name is one line of 1 to {LONGEST_NAME} characters. Go back and type yours."
        raise HttpProblem(400, "bad_parameter", detail)
    response = RedirectResponse(link("label", evaluator=evaluator, second=second or None), 303)
    remember_name(request, response, name)
    return response


# What the Label page's script asks for. Its labels go through the outcomes route.


class PageBody(BaseModel):
    evaluator: str
    holder: Annotated[str, Field(pattern=r"^[0-9a-z]{1,64}$")]  # random, for each load of the page
    person: str = ""
    second: bool = False  # the page collects second opinions
    strategy: Strategy = "uniform"
    model: str = ""
    rows: Annotated[list[Key], Field(max_length=1000)] | None = None


async def _read_page_body(request: Request, _: Annotated[None, Depends(may_write)]) -> PageBody:
    try:
        return PageBody.model_validate_json(await read_body(request, _MOST_BYTES))
    except ValidationError:
        raise malformed("This is not what the labelling page sends. Reload it.") from None


CurrentBody = Annotated[PageBody, Depends(_read_page_body)]


@router.post("/label-rows")
async def next_rows(
    request: Request, service: CurrentService, log: CurrentLog, body: CurrentBody
) -> Response:
    """`rows` are those that were skipped."""
    config, store = service.config, service.reader
    version = (await store.read(labelling.judge_named, config, body.evaluator)).judge_version

    def draw() -> Response:
        if body.second:
            with store.reading() as db:
                rows = labelling.rows_for_second_opinion(
                    db, config, log, version, body.model, body.person, body.rows or ()
                )
        else:
            rows = labelling.lease_rows(store, log, version, body.strategy, body.model, body.holder)
        return page(request, "label_rows", rows=rows, scale=version.scale)

    return await run_sync(draw)


@router.post("/label-progress")
async def progress(request: Request, service: CurrentService, body: CurrentBody) -> Response:
    """`rows` holds the one that was just answered, if any."""
    config, answered = service.config, (body.rows or [])[:1]
    return await page_from(
        request,
        "label_progress",
        lambda db: labelling.progress(db, config, body.evaluator, body.person, answered),
    )


@router.post("/label-renew")
async def renew(service: CurrentService, body: CurrentBody) -> Response:
    """Answers with the rows that the page still holds."""
    metric, seconds = await _metric(service, body), labelling.LEASE_SECONDS
    return json_response(await service.store.write(renew_leases, metric, body.holder, seconds))


@router.post("/label-return")
async def return_rows(service: CurrentService, body: CurrentBody) -> Response:
    """`rows`, or else all that the page holds, go back to the queue."""
    await service.store.write(end_leases, await _metric(service, body), body.holder, body.rows)
    return Response(status_code=204)


async def _metric(service: CurrentService, body: PageBody) -> str:
    evaluator = await service.store.read(labelling.judge_named, service.config, body.evaluator)
    return evaluator.judge_version.metric
