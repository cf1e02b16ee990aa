from base64 import b64encode

import pytest

from venire.core import SetupError
from venire.service.http.problems import HttpProblem
from venire.service.http.tokens import Tokens

ENVIRON = {"VENIRE_ADMIN_TOKEN": "admin", "VENIRE_INGEST_TOKEN": "old\r\n\r\nnew, with:signs\n"}


def basic(password):
    return "Basic " + b64encode(f"pk-lf-any:{password}".encode()).decode()


@pytest.mark.parametrize(
    ("header", "role"),
    [
        ("Bearer old", "ingest"),
        ("bearer  new, with:signs", "ingest"),
        (basic("new, with:signs"), "ingest"),
        (basic("admin"), "admin"),
    ],
)
def test_each_of_a_roles_tokens_is_valid(tmp_path, header, role):
    assert Tokens(ENVIRON, tmp_path).authorize(header, "ingest", basic=True) == role


@pytest.mark.parametrize(
    ("header", "takes_basic", "said"),
    [
        (None, False, "There is no token"),
        ("Bearer ", False, "There is no token"),
        ("Bearer other", False, "not known"),
        (basic("other"), True, "not known"),
        (basic("old"), False, "another form"),
        ("Basic é", True, "another form"),
        ("Bearer%20old", False, "another form"),
    ],
)
def test_a_401_tells_a_wrong_token_from_none(tmp_path, header, takes_basic, said):
    with pytest.raises(HttpProblem, match=said) as refused:
        Tokens(ENVIRON, tmp_path).authorize(header, "ingest", basic=takes_basic)
    problem = refused.value
    assert (problem.status, problem.code) == (401, "unauthorized")
    assert ("invalid_token" in problem.headers["WWW-Authenticate"]) == ("no token" not in said)


def test_no_token_of_the_admin_may_have_another_role(tmp_path):
    with pytest.raises(SetupError, match="VENIRE_INGEST_TOKEN is the admin's token too"):
        Tokens(ENVIRON | {"VENIRE_ADMIN_TOKEN": "admin\nold"}, tmp_path)


@pytest.mark.parametrize(("role", "opens"), [("INGEST", False), ("READ", True), ("ADMIN", True)])
def test_an_ingest_token_alone_leaves_the_dashboard_shut(tmp_path, role, opens):
    assert Tokens({f"VENIRE_{role}_TOKEN": "secret"}, tmp_path).opens_dashboard == opens
