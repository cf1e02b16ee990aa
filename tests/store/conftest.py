import os
from contextlib import closing

import pytest
from outages import Relay, running_cluster


@pytest.fixture(scope="session")
def cluster(postgres_server):
    with running_cluster() as running:
        yield running


@pytest.fixture
def own_postgres(cluster, project, monkeypatch):
    """Like `postgres`, on a server that the test may crash. The `project` uses it."""
    import psycopg

    from venire.plan import Postgres
    from venire.transports import Egress

    with psycopg.connect(cluster.url, autocommit=True) as server:
        server.execute("DROP SCHEMA IF EXISTS venire CASCADE")
    monkeypatch.setenv("STORE_URL", cluster.url)
    project.postgres = Postgres(Egress("allow"), "STORE_URL")
    return project.postgres


@pytest.fixture
def relay(cluster, own_postgres, monkeypatch):
    """Stands between the `project` and its server."""
    with closing(Relay(cluster.port)) as relay:
        url = os.environ["STORE_URL"].replace(f":{cluster.port}/", f":{relay.port}/")
        monkeypatch.setenv("STORE_URL", url)
        yield relay
