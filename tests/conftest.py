import ipaddress
import os
import shutil
import sys
from uuid import uuid4

import pytest

LOCAL_NAMES = {None, "", "localhost", b"localhost"}
NO_POSTGRES = "set VENIRE_TEST_POSTGRES to a server's URL to run them"
NO_CHROMIUM = "put `chromium` on PATH, or its path in VENIRE_TEST_CHROMIUM, to run them"


def is_local(host):
    if host in LOCAL_NAMES:
        return True
    try:
        return ipaddress.ip_address(os.fsdecode(host)).is_loopback
    except ValueError:
        return False


def refuse_the_outside(event, arguments):
    if event == "socket.connect" and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif event == "socket.getaddrinfo":
        host = arguments[0]
    else:
        return
    if not is_local(host):
        pytest.fail(f"a test tried to reach {host}")


sys.addaudithook(refuse_the_outside)

# No credential library may find this machine's sign-ins, or ask a metadata service for one.
for name in list(os.environ):
    if name.startswith(("AWS_", "AZURE_", "GOOGLE_", "GCE_", "CLOUDSDK_", "IDENTITY_", "MSI_")):
        del os.environ[name]
os.environ |= {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "BOTO_CONFIG": os.devnull,
    "NO_GCE_CHECK": "true",
    "GCE_METADATA_HOST": "127.0.0.1:9",
    "GCE_METADATA_IP": "127.0.0.1:9",
    "CLOUDSDK_CONFIG": os.devnull,
    "AZURE_TOKEN_CREDENTIALS": "EnvironmentCredential",
}


@pytest.fixture(autouse=True)
def no_real_keys_or_proxies(monkeypatch):
    for name in list(os.environ):
        if name.upper().endswith(("_API_KEY", "_PROXY")):
            monkeypatch.delenv(name)


@pytest.fixture
def project(tmp_path):
    from support import Project

    return Project(tmp_path)


def pytest_terminal_summary(terminalreporter):
    skipped = terminalreporter.stats.get("skipped", ())
    if count := sum(NO_POSTGRES in str(report.longrepr) for report in skipped):
        terminalreporter.write_line(f"{count} PostgreSQL tests were skipped: {NO_POSTGRES}.")
    if count := sum(NO_CHROMIUM in str(report.longrepr) for report in skipped):
        terminalreporter.write_line(f"{count} browser tests were skipped: {NO_CHROMIUM}.")


@pytest.fixture(scope="session")
def chromium():
    """Its path. Named in VENIRE_TEST_CHROMIUM, it must work: nothing is skipped then."""
    found = os.environ.get("VENIRE_TEST_CHROMIUM") or shutil.which("chromium")
    return found or pytest.skip(NO_CHROMIUM)


@pytest.fixture(scope="session")
def postgres_server():
    """The URL of a server whose user may create databases."""
    return os.environ.get("VENIRE_TEST_POSTGRES") or pytest.skip(NO_POSTGRES)


@pytest.fixture
def postgres(postgres_server, monkeypatch):
    """The location of an empty database. Its URL is in STORE_URL, which commands inherit."""
    import psycopg

    from venire.plan import Postgres
    from venire.transports import Egress

    name = f"venire_test_{uuid4().hex}"
    monkeypatch.setenv("STORE_URL", psycopg.conninfo.make_conninfo(postgres_server, dbname=name))
    with psycopg.connect(postgres_server, autocommit=True) as server:
        server.execute(f"CREATE DATABASE {name} TEMPLATE template0 ENCODING 'UTF8'")
        yield Postgres(Egress("allow"), "STORE_URL")
        server.execute(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture(params=["sqlite", "postgres"])
def location(request, project):
    """Runs a test once on each database. The test's `project` keeps its store there too."""
    if request.param == "postgres":
        project.postgres = request.getfixturevalue("postgres")
    return project.store


@pytest.fixture
def store(location):
    """An open, empty store, once on each database."""
    from venire.store import Store

    with Store(location) as opened:
        yield opened
