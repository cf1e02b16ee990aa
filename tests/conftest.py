import ipaddress
import os
import sys

import pytest

LOCAL_NAMES = {None, "", "localhost", b"localhost"}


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


@pytest.fixture(autouse=True)
def no_real_keys_or_proxies(monkeypatch):
    for name in list(os.environ):
        if name.upper().endswith(("_API_KEY", "_PROXY")):
            monkeypatch.delenv(name)


@pytest.fixture
def project(tmp_path):
    from support import Project

    return Project(tmp_path)
