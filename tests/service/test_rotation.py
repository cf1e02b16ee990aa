"""Keys and tokens from files, which a reload reads again."""

import anyio
import httpx
import pytest
from serving import in_process, until
from support import rows, settings

from venire.core import SetupError
from venire.mock import MockProvider
from venire.transports.variables import read_variable


def header(token):
    return {"Authorization": f"Bearer {token}"}


@pytest.fixture
def files(project):
    first = {"JUDGE_KEY": "old-key", "VENIRE_INGEST_TOKEN": "old", "VENIRE_READ_TOKEN": "one\ntwo"}
    for name, value in first.items():
        (project.folder / name).write_text(f"{value}\n")
    return {name: project.folder / name for name in first}


def named(files):
    return {f"{name}_FILE": str(path) for name, path in files.items()}


@pytest.mark.asyncio
async def test_rotation_drops_no_request_and_no_call(project, files):
    keys = {"anthropic": "old-key"}
    provider = MockProvider(latency=0.05, key=keys)

    async def post(token, some):
        body = {"requests": some}
        answer = await daemon.client.post("/v1/requests", json=body, headers=header(token))
        return answer.status_code

    async with in_process(project, provider=provider, env=named(files), concurrency=8) as daemon:
        assert (await post("old", rows(100)), await post("new", rows(1))) == (200, 401)
        await until(lambda: provider.in_flight)
        files["VENIRE_INGEST_TOKEN"].write_text("old\nnew\n")
        files["JUDGE_KEY"].write_text("new-key")
        keys["anthropic"] = "new-key"  # revoked at once, which is the worst case
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(daemon.reread)
            for start in range(100, 110):
                assert await post("old", rows(1, start)) == 200
        assert (await post("old", rows(5, 110)), await post("new", rows(5, 115))) == (200, 200)
        files["VENIRE_INGEST_TOKEN"].write_text("new\n")
        await daemon.reread()
        assert await post("old", rows(1)) == 401
        await daemon.drained()
    assert [o.status for o in project.outcomes()] == ["scored"] * 120
    assert provider.bill.calls == 120
    assert project.used_usd() == float(provider.bill.usd)


@pytest.mark.asyncio
async def test_a_session_lasts_as_long_as_its_own_token(project, files):
    async def statuses():
        return [(await browser.get("/outcomes")).status_code for browser in (one, two)]

    async with (
        in_process(project, env=named(files)) as daemon,
        httpx.AsyncClient(base_url=daemon.url, verify=False) as one,
        httpx.AsyncClient(base_url=daemon.url, verify=False) as two,
    ):
        for token, browser in (("one", one), ("two", two)):
            await browser.post("/sign-in", data={"token": token}, headers={"Origin": daemon.url})
        assert await statuses() == [200, 200]
        files["VENIRE_READ_TOKEN"].write_text("three\ntwo")
        await daemon.reread()
        assert await statuses() == [303, 200]


@pytest.mark.asyncio
async def test_one_bad_file_changes_nothing(project, files):
    provider = MockProvider(key="old-key")
    async with in_process(project, provider=provider, env=named(files)) as daemon:
        files["VENIRE_READ_TOKEN"].write_text("three")
        files["JUDGE_KEY"].write_text("")
        with pytest.raises(SetupError, match="JUDGE_KEY_FILE names is empty"):
            await daemon.reread()
        assert (await daemon.client.get("/metrics", headers=header("one"))).status_code == 200
        await daemon.post(rows(1))
        await daemon.drained()
    assert [o.status for o in project.outcomes()] == ["scored"]


@pytest.mark.parametrize(
    ("content", "fault"),
    [(None, "cannot be read"), (b"\xff\xfek\0", "is not UTF-8"), (b"k" * 70_000, "is over 64 KiB")],
    ids=["missing", "utf-16", "large"],
)
def test_a_bad_file_is_explained_and_never_named(tmp_path, content, fault):
    path = tmp_path / "sk-pasted-by-mistake"
    if content:
        path.write_bytes(content)
    with pytest.raises(SetupError, match=f"API_KEY_FILE names {fault}") as raised:
        read_variable({"API_KEY_FILE": str(path), "API_KEY": "stale"}, "API_KEY")
    assert "pasted" not in str(raised.value)


def test_score_takes_a_key_and_url_from_files_as_windows_saves_them(project, files):
    files["JUDGE_URL"] = project.folder / "url"
    files["JUDGE_KEY"].write_text("\ufeffthe-key\r\n", "utf-8")
    project.configure(settings())
    with MockProvider(key="the-key").serve() as url:
        files["JUDGE_URL"].write_text(url)
        unset = {"JUDGE_KEY": "", "JUDGE_URL": ""}
        done = project.run("score", project.log(rows(2)), env=named(files) | unset)
    assert (done.returncode, len(project.outcomes())) == (0, 2)
    assert "not set" not in done.stderr
