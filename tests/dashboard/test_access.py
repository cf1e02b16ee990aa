"""Who may look, and who may write."""

import httpx
import pytest
from clocks import TurnedClock
from labelling import CAPTURE, score, venire
from serving import bearer, in_process
from support import JUDGE, settings

from venire.mock import MockProvider
from venire.store import Store
from venire.store.evidence.labels import gold_revision

PAGES = ("/", "/outcomes", "/request?id=r1", "/label", "/labels", "/judge")
DOOR = "/tt/api/v1/outcomes"
LABEL = {"req_id": "r1", "metric": JUDGE, "source": "human", "pass": True}
WISH = {"evaluator": JUDGE, "holder": "1"}
WRITES = {
    DOOR: {"outcomes": [LABEL]},
    f"/validate?evaluator={JUDGE}": {},
    **{f"/label-{it}": WISH for it in ("rows", "progress", "renew", "return")},
    "/name": {},
    f"/correct?evaluator={JUDGE}&id=r1": {},
}


def written(project):
    with Store(project.store) as store, store.reading() as db:
        tables = ("picks", "validations")
        return gold_revision(db, JUDGE) + sum(len(db.query(f"SELECT 1 FROM {t}")) for t in tables)


def test_sessions_and_what_they_may_do(project, location, view, visitor):
    score(project, 5, config=settings() | CAPTURE)
    started = view()
    url = started["url"]
    stranger, reader, admin = visitor(url, None), visitor(url, "read"), visitor(url)

    for path in PAGES:
        assert stranger.get(path).headers["location"].startswith("./sign-in")
        shown = reader.get(path)
        assert shown.status_code == 200
        assert '="/' not in shown.text  # a proxy may serve them under a prefix
        assert "default-src 'none'" in shown.headers["content-security-policy"]
        assert "unsafe" not in shown.headers["content-security-policy"]
        assert shown.headers["cache-control"] == "no-store"
    assert stranger.post("/sign-in", data={"token": "ingest-token"}).status_code == 403
    assert "cannot label" in reader.get("/label").text

    other_port = {"Origin": "http://127.0.0.1:1"}
    foreign = [other_port, {"Origin": "null"}, {"Origin": ""}, {"Sec-Fetch-Site": "same-site"}]
    for path, body in WRITES.items():
        assert stranger.post(path, json=body).status_code == 401
        assert reader.post(path, json=body).json()["code"] == "forbidden"
        for headers in foreign:
            assert admin.post(path, json=body, headers=headers).json()["code"] == "cross_site"
    assert admin.post("/sign-out", headers=other_port).status_code == 403
    assert written(project) == 0

    # A session opens the pages and their labels, and none of the other routes.
    assert admin.get("/v1/outcomes").status_code == 401
    outside = LABEL | {"source": "judge", "evaluator": "theirs", "eval_ver": "1"}
    assert admin.post(DOOR, json={"outcomes": [outside]}).status_code == 403
    assert admin.post(DOOR, json=WRITES[DOOR], headers=bearer("admin")).status_code == 404
    assert admin.post(DOOR, json=WRITES[DOOR]).json()["accepted"] == 1

    copy = dict(admin.cookies)
    assert httpx.get(url, cookies=copy).status_code == 200
    admin.post("/sign-out")
    assert httpx.get(url, cookies=copy).status_code == 303

    ticket = {"token": started["sign_in"].partition("#")[2]}
    assert [stranger.post("/sign-in", data=ticket).status_code for _ in "12"] == [303, 403]


async def enter(daemon, path="/sign-in", **headers):
    headers = {"Origin": daemon.url} | headers
    return await daemon.client.post(path, data={"token": " admin-token\n"}, headers=headers)


@pytest.mark.asyncio
async def test_the_cookie_is_private_and_the_way_back_stays_on_the_site(project):
    async with in_process(project) as daemon:
        cookie = (await enter(daemon)).headers["set-cookie"]
        assert "HttpOnly" in cookie and "SameSite=lax" in cookie
        assert "admin-token" not in cookie and "Secure" not in cookie
        proxied = {"Origin": "https://example.test", "Sec-Fetch-Site": "same-origin"}
        assert "Secure" in (await enter(daemon, **proxied)).headers["set-cookie"]
        ways = {"outcomes?result=fail": "./outcomes?result=fail", "//example.test": "./"}
        for wanted, given in ways.items():
            assert (await enter(daemon, f"/sign-in?next={wanted}")).headers["location"] == given


@pytest.mark.asyncio
async def test_a_session_outlasts_a_restart_but_not_its_token_or_its_time(project):
    async with in_process(project) as daemon:
        secret = next(iter((await enter(daemon)).cookies.values()))

    async def status(days=0, **env):
        provider = MockProvider()
        provider.clock = TurnedClock()
        provider.clock.offset = days * 86_400
        async with in_process(project, provider=provider, env=env) as daemon:
            cookie = f"venire-{daemon.url.rpartition(':')[2]}={secret}"
            return (await daemon.client.get("/", headers={"Cookie": cookie})).status_code

    assert await status(days=13) == 200
    assert await status(days=15) == 303
    assert await status(VENIRE_ADMIN_TOKEN="another") == 303


@pytest.mark.asyncio
async def test_the_pages_can_be_switched_off(project):
    async with in_process(project) as daemon:
        await enter(daemon)
        daemon.reload(settings() | {"dashboard": {"enabled": False}})
        del daemon.client.headers["Authorization"]
        replies = [await daemon.client.get(p) for p in (*PAGES, "/sign-in", "/static/style.css")]
        replies.append(await daemon.client.post(DOOR, json=WRITES[DOOR]))
        assert {it.json()["key"] for it in replies} == {"dashboard.enabled"}


def test_view_says_why_it_will_not_start(project):
    project.configure()
    assert "There is no store" in venire(project, "view").stderr
    score(project, 3)
    unscored = project.log([{"id": "other", "prompt": "Why?", "response": "Because."}])
    assert "None of the 1 rows" in venire(project, "view", unscored).stderr
    project.configure(settings() | {"dashboard": {"enabled": False}})
    refused = venire(project, "view")
    assert (refused.returncode, "dashboard.enabled" in refused.stderr) == (2, True)
