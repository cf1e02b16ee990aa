"""`serve` while its PostgreSQL server is not up yet, goes silent, or changes a password."""

import os
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import psycopg
import pytest
from serving import TOKENS, as_command, bearer, in_process, until
from support import rows, wait_for

from venire.service.workers import heartbeat
from venire.store import StoreError


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def status(url):
    with suppress(httpx.TransportError):
        return httpx.get(url, verify=False).status_code
    return None


def test_serve_waits_for_the_server_and_can_be_stopped_meanwhile(project, cluster, own_postgres):
    project.configure()
    ports = free_port(), free_port()
    url, other_url = (f"http://127.0.0.1:{port}" for port in ports)
    with ExitStack() as stack:
        cluster.crash()
        try:
            daemon, other = (project.start("serve", "--port", it, env=TOKENS) for it in ports)
            for process in (daemon, other):
                stack.enter_context(process)
                stack.callback(process.kill)
            wait_for(lambda: status(f"{url}/healthz") == status(f"{other_url}/healthz") == 200)
            assert status(f"{url}/readyz") == 503
            body = {"json": {"requests": rows(1)}, "headers": bearer("ingest"), "verify": False}
            refused = httpx.post(f"{url}/v1/requests", **body)
            assert (refused.status_code, refused.headers["Retry-After"]) == (503, "5")
            other.terminate()
            assert other.wait(30) == 0
            assert other.stderr.read().count('"store_away"') == 1
        finally:
            cluster.start()
        assert daemon.stdout.readline().startswith("Listening on")
        assert status(f"{url}/readyz") == 200
        assert httpx.post(f"{url}/v1/requests", **body).json()["accepted"] == 1


def test_a_wrong_password_fails_at_once(project, cluster, own_postgres):
    project.configure()
    url = cluster.url.replace("tester", "alice:hunter2")
    with project.start("serve", "--port", 0, env={"STORE_URL": url}) as daemon:
        try:
            assert daemon.wait(60) == 2
        finally:
            daemon.kill()
        assert "refused the user or password" in daemon.stderr.read()


@pytest.mark.asyncio
async def test_it_is_not_ready_while_the_store_is_silent(project, monkeypatch):
    monkeypatch.setattr(heartbeat, "SILENT_SECONDS", 0.1)
    async with in_process(project, lease=0.4) as daemon:
        with daemon.service.store.reading():  # so that the daemon's writes neither end nor fail
            await until(lambda: not daemon.service.store_is_up, 10)
            assert (await daemon.client.get("/readyz")).status_code == 503
        await until(lambda: daemon.service.store_is_up)


@pytest.mark.asyncio
async def test_a_reload_takes_a_new_password(project, cluster, own_postgres, monkeypatch):
    file = project.folder / "url"
    monkeypatch.setenv("STORE_URL_FILE", str(file))

    def write_url(password, database="postgres"):
        file.write_text(f"postgresql://rotated:{password}@127.0.0.1:{cluster.port}/{database}")

    with psycopg.connect(cluster.url, autocommit=True) as server:
        server.execute("CREATE USER rotated SUPERUSER PASSWORD 'old'")
        write_url("old")
        async with in_process(project, env={"STORE_URL_FILE": str(file)}) as daemon:
            server.execute("ALTER USER rotated PASSWORD 'new'")
            for wrong, cure in ((["typo"], "user or password"), (["new", "other"], "a restart")):
                write_url(*wrong)
                with pytest.raises(StoreError, match=cure):
                    await daemon.reread()
            write_url("new")
            await daemon.reread()
            cut = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'rotated'"
            server.execute(cut)
            await daemon.post(rows(3))  # which may meet the cut
            assert (await daemon.post(rows(3))).status_code == 200
            await daemon.drained()
    assert len(project.outcomes()) == 3


@contextmanager
def pgbouncer(cluster, mode):
    port, user = free_port(), "postgres" if os.geteuid() == 0 else None
    with TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        Path(folder, "users").write_text('"tester" ""\n')
        Path(folder, "ini").write_text(
            f"[databases]\npostgres = host=127.0.0.1 port={cluster.port}\n[pgbouncer]\n"
            f"listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            f"auth_type = trust\nauth_file = users\npool_mode = {mode}\n"
        )
        command = [os.environ["VENIRE_PGBOUNCER"], "--quiet", "ini"]
        with subprocess.Popen(command, cwd=folder, user=user) as process:
            try:
                yield cluster.url.replace(f":{cluster.port}/", f":{port}/")
            finally:
                process.kill()


@pytest.mark.skipif(not os.environ.get("VENIRE_PGBOUNCER"), reason="set VENIRE_PGBOUNCER=PROGRAM")
@pytest.mark.parametrize("mode", ["transaction", "session"])
def test_behind_pgbouncer(project, cluster, own_postgres, mode):
    project.configure()
    with pgbouncer(cluster, mode) as url, as_command(project, env={"STORE_URL": url}) as daemon:

        def is_ready():
            return daemon.client.get("/readyz").status_code == 200

        assert is_ready()
        cluster.crash()
        try:
            crashed = time.monotonic()
            wait_for(lambda: not is_ready(), 10)
            print(f"503 after {time.monotonic() - crashed:.1f} s")
            assert daemon.client.get("/healthz").status_code == 200
        finally:
            cluster.start()
        wait_for(is_ready)
        assert daemon.client.post("/v1/requests", json={"requests": rows(3)}).status_code == 200
