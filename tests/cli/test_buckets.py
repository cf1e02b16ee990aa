"""Buckets, through Arrow's real clients: gs:// against a stand-in, and s3:// against MinIO.

Those clients open their own sockets, so every test here must name a loopback endpoint.
"""

import gzip
import io
import json
import os
import socket
import subprocess
import sys
from contextlib import suppress

import cloud_storage
import httpx
import pandas as pd
import pytest
from pyarrow import fs
from reporting import venire
from support import JUDGE, environment, rows, settings, wait_for

from venire import Venire
from venire.core import SetupError
from venire.mock import MockProvider
from venire.sources import read_records

USER, PASSWORD = "venire-test", "venire-test-password"
NAMING_A_LOG = [
    ["score"],
    ["compare", "log.jsonl"],
    ["label"],
    ["label", "--export", 1],
    ["outcomes", "--with-text"],
    ["failures", JUDGE],
    ["report", "--html", "a.html", "--log"],
    ["report", "--markdown", "a.md", "--log"],
    ["tune", "--dry-run", JUDGE],
    ["view"],
]


def objects():
    def lines(records):
        return "".join(json.dumps(it) + "\n" for it in records).encode()

    sheet = io.BytesIO()
    pd.DataFrame({"id": ["r0", "r1"], "label": ["pass", "fail"]}).to_excel(sheet, index=False)
    return {
        "logs/model=a/part 0.parquet": pd.DataFrame(rows(3)).to_parquet(),
        "logs/model=b/part-0.parquet": pd.DataFrame(rows(2, 3)).to_parquet(),
        "logs/more.jsonl.gz": gzip.compress(lines(rows(1, 5))),
        "logs/_SUCCESS": b"",
        "logs-old/broken.jsonl": lines(rows(3, 6, padding=9000)),
        "labels.xlsx": sheet.getvalue(),
    }


@pytest.fixture
def provider(project, monkeypatch):
    project.configure()
    with (provider := MockProvider()).serve() as url:
        for name, value in environment(url).items():
            monkeypatch.setenv(name, value)
        yield provider


@pytest.fixture
def gs(monkeypatch, tmp_path_factory):
    """Gives the file in which the stand-in logs its requests."""
    home = tmp_path_factory.mktemp("gs")
    for name, data in objects().items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_bytes(data)
    command = [sys.executable, "-I", cloud_storage.__file__]
    with (
        (home / "requests").open("w") as log,
        subprocess.Popen(command, cwd=home, stdout=subprocess.PIPE, stderr=log) as server,
    ):
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", f"127.0.0.1:{int(server.stdout.readline())}")
        yield home / "requests"
        server.kill()


def aim_at_s3(monkeypatch, endpoint):
    keys = {"AWS_ACCESS_KEY_ID": USER, "AWS_SECRET_ACCESS_KEY": PASSWORD}
    for name, value in {**keys, "AWS_REGION": "eu-west-1", "AWS_ENDPOINT_URL": endpoint}.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def s3(monkeypatch, tmp_path_factory):
    if not (program := os.environ.get("VENIRE_TEST_MINIO")):
        pytest.skip("set VENIRE_TEST_MINIO to the minio program")
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    home = tmp_path_factory.mktemp("minio")
    env = {"MINIO_ROOT_USER": USER, "MINIO_ROOT_PASSWORD": PASSWORD, "HOME": str(home)}
    env |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "MINIO_SITE_REGION": "eu-west-1"}
    command = [program, "server", "--quiet", "--address", address, home / "data"]

    def is_ready():
        with suppress(httpx.TransportError):
            return httpx.get(f"http://{address}/minio/health/cluster").is_success

    with subprocess.Popen(command, env=env) as server:
        try:
            wait_for(is_ready)
            aim_at_s3(monkeypatch, endpoint := f"http://{address}")
            options = {"region": "eu-west-1", "endpoint_override": endpoint}
            client = fs.S3FileSystem(
                access_key=USER, secret_key=PASSWORD, allow_bucket_creation=True, **options
            )
            client.create_dir("traffic")
            for name, data in objects().items():
                with client.open_output_stream(f"traffic/{name}", compression=None) as stream:
                    stream.write(data)
            yield
        finally:
            server.kill()


def refusal(project, *command):
    ran = venire(project, *command)
    assert (ran.returncode, len(ran.stderr.strip().split("\n\n"))) == (2, 1), ran.stderr
    assert PASSWORD not in ran.stderr
    return " ".join(ran.stderr.split())


@pytest.mark.parametrize("scheme", ["gs", "s3"])
def test_a_bucket_is_read_wherever_a_file_is(project, provider, request, scheme):
    request.getfixturevalue(scheme)
    project.configure(settings() | {"egress": {"hosts": ["127.0.0.1"]}})
    bucket = f"{scheme}://traffic"
    for missing in (f"{scheme}://nowhere/logs", f"{bucket}/logs/a.parquet", f"{bucket}/log"):
        assert "no such bucket or object" in refusal(project, "score", missing)
    assert "no file matches" in refusal(project, "score", f"{bucket}/logs/*.csv")
    assert not provider.calls

    assert venire(project, "score", f"{bucket}/logs").returncode == 0
    models = {it.req_id: it.model for it in project.outcomes()}
    assert models == {"r0": "a", "r1": "a", "r2": "a", "r3": "b", "r4": "b", "r5": None}
    with Venire(project.folder / "venire.yaml") as client:
        ids = sorted(it.req_id for it in client.score(f"{bucket}/*/model=?/*.parquet"))
    assert ids == ["r0", "r1", "r2", "r3", "r4"]
    sides = f"{bucket}/logs/", f"{bucket}/logs/**/*"
    assert venire(project, "compare", *sides).returncode == 0
    assert len(provider.calls) == 6
    assert (
        json.loads(venire(project, "label", f"{bucket}/labels.xlsx", "--json").stdout)["added"] == 2
    )
    for command in (["outcomes", "--with-text"], ["label", "--export", 4]):
        assert "Answer 5" in venire(project, *command, f"{bucket}/logs").stdout
    assert venire(project, "failures", JUDGE, f"{bucket}/logs").returncode == 0
    assert venire(project, "report", "--html", "a.html", "--log", f"{bucket}/logs").returncode == 0


def test_a_wrong_key_or_region_is_named(project, provider, s3, monkeypatch):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_REGION"):
        with monkeypatch.context() as wrong:
            wrong.setenv(name, "ap-south-1")
            for path in ("logs/", "logs/more.jsonl.gz"):
                assert name in refusal(project, "score", f"s3://traffic/{path}")
    assert not provider.calls


def test_a_broken_download_is_a_loss_of_unknown_size(project, provider, gs):
    ran = venire(project, "score", "gs://traffic/logs-old/broken.jsonl", "--max-unscored", 1)
    assert (ran.returncode, "cut off" in ran.stderr) == (1, True), ran.stderr
    assert "GOOGLE_APPLICATION_CREDENTIALS" in refusal(project, "score", "gs://private/logs")


@pytest.mark.parametrize("url", ["gs://traffic/logs", "s3://traffic/logs"])
def test_no_request_passes_the_gate(project, provider, gs, monkeypatch, url):
    address = os.environ["STORAGE_EMULATOR_HOST"]
    aim_at_s3(monkeypatch, f"http://{address}")
    with pytest.raises(SetupError, match="cannot be read here"):  # it has no permission
        read_records([url])
    project.configure(settings() | {"egress": {"hosts": ["127.0.0.1"]}})
    assert venire(project, "score", project.log(rows(2))).returncode == 0
    monkeypatch.setenv(
        "STORAGE_EMULATOR_HOST", elsewhere := address.replace("127.0.0.1", "localhost")
    )
    aim_at_s3(monkeypatch, f"http://{elsewhere}")
    for command in NAMING_A_LOG:
        assert "not in `egress.hosts`" in refusal(project, *command, url), command
    with Venire(project.folder / "venire.yaml") as client:
        for read in (client.estimate, lambda it: client.score(it).summary_sync()):
            with pytest.raises(SetupError, match=r"not in `egress\.hosts`"):
                read(url)
    project.configure()
    monkeypatch.setenv("VENIRE_OFFLINE", "1")
    assert "VENIRE_OFFLINE" in refusal(project, "score", url)
    monkeypatch.setattr("venire.core.find_spec", lambda _: None)
    assert "`files` extra" in refusal(project, "score", url)
    assert gs.read_text() == ""
