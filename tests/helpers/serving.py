"""Starts a daemon for a test: in this process, or as the command."""

import json
import time
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from subprocess import Popen
from uuid import uuid4

import anyio
import httpx
from clocks import HastyClock
from support import Project, environment

from venire.config import parse_config
from venire.mock import MockProvider
from venire.pipeline import Options
from venire.pipeline.pipeline import plain_errors
from venire.service.context import ServiceContext
from venire.service.daemon import Daemon
from venire.service.server import listen, url_of
from venire.store.daemon.queue import backlogs
from venire.transports import RetryPolicy
from venire.transports.variables import Variables

TOKENS = {f"VENIRE_{role.upper()}_TOKEN": f"{role}-token" for role in ("admin", "ingest", "read")}


def bearer(role):
    return {"Authorization": f"Bearer {role}-token"}


@dataclass
class InProcess:
    daemon: Daemon
    service: ServiceContext
    provider: MockProvider
    client: httpx.AsyncClient  # with the admin's token
    url: str
    project: Project
    grpc_url: str | None

    async def post(self, records):
        return await self.client.post("/v1/requests", json={"requests": records})

    async def drained(self, evaluator=None):
        """Wait until all that was accepted has its outcome."""
        with anyio.fail_after(60):
            while waiting := await self.service.reader.read(backlogs):
                if evaluator and evaluator not in waiting:
                    break
                await anyio.sleep(0.01)

    def reload(self, config):
        environ, complete = self.service.environ, self.project.complete(config)
        loaded = parse_config(complete, base_dir=self.project.folder, environ=environ)
        self.daemon.reload(loaded, environ)

    async def reread(self):
        """What SIGHUP does, with the default configuration."""
        load = partial(parse_config, self.project.complete(), base_dir=self.project.folder)
        await self.daemon.reread(load)


@asynccontextmanager
async def in_process(
    project, config=None, provider=None, *, env=None, haste=None, follow=(), grpc=False, **options
):
    """On a real port. Judges reach `provider` directly, and its clock is the daemon's."""
    provider = provider or MockProvider()
    if haste:
        provider.clock = HastyClock(haste)
    environ = Variables({**environment(), **TOKENS, **(env or {})})
    options = {"clock": provider.clock, "transport": provider.transport(), **options}
    loaded = parse_config(project.complete(config), base_dir=project.folder, environ=environ)
    with (
        plain_errors(),
        listen("127.0.0.1", 0) as listener,
        ServiceContext.open(
            loaded, Options(environ=environ, retry=RetryPolicy.UNTIL_RECOVERED, **options)
        ) as service,
    ):
        daemon, url = Daemon(service, follow), url_of(listener)
        grpc_url = daemon.listen_for_grpc("127.0.0.1", 0) if grpc else None
        async with anyio.create_task_group() as tasks, _client(httpx.AsyncClient, url) as client:
            tasks.start_soon(daemon.run, listener)
            await daemon.ready.wait()
            yield InProcess(daemon, service, provider, client, url, project, grpc_url)
            daemon.stop()


@dataclass
class Command:
    process: Popen
    client: httpx.Client  # with the admin's token
    url: str
    log_file: Path
    grpc_url: str | None

    def log(self):
        return [json.loads(line) for line in self.log_file.read_text().split("\n")[:-1]]

    def stop(self):
        self.process.terminate()
        return self.process.wait(60)


@contextmanager
def as_command(project, *arguments, url="http://127.0.0.1:9", env=None, **popen):
    """`venire serve`, after `project.configure(...)`. `url` is the mock provider's."""
    log_file = project.folder / f"serve-{uuid4().hex}.log"
    arguments = ("serve", "--port", 0, "--json", *arguments)
    with (
        log_file.open("w") as log,
        project.start(
            *arguments, url=url, env=TOKENS | (env or {}), stderr=log, **popen
        ) as process,
    ):
        try:
            started = process.stdout.readline()
            assert started, log_file.read_text()
            address = json.loads(started)["url"]
            with _client(httpx.Client, address) as client:
                yield Command(process, client, address, log_file, json.loads(started)["grpc_url"])
        finally:
            process.kill()


async def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        await anyio.sleep(0.01)


def _client(kind, url):
    return kind(base_url=url, headers=bearer("admin"), timeout=60, verify=False)
