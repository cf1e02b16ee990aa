import pytest

from venire.core import SetupError
from venire.judges import Record, ToolCall, Turn, check, function_check, is_check


def outcome(judge, **fields):
    result = judge.step(Record("r", **fields), {})
    assert result.passed or result.reason
    return result.passed if result.status == "scored" else result.cause


AGE = {"schema": {"required": ["age"], "properties": {"age": {"type": "integer"}}}}
SLOW = {"pattern": "^(a+)+$"}  # a backtracking engine would never finish


@pytest.mark.parametrize(
    ("name", "params", "response", "reference", "expected"),
    [
        ("output-nonempty", {}, "0", None, True),
        ("output-nonempty", {}, " \n\u3000", None, False),
        ("output-nonempty", {}, None, None, "missing_field"),
        ("exact-match", {}, "Paris", "Paris", True),
        ("exact-match", {}, "Paris ", "Paris", False),
        ("exact-match", {}, "4", ["four", 4], True),
        ("exact-match", {}, "", "", "missing_field"),
        ("exact-match", {"expected": 0}, "0", "1", True),
        ("exact-match", {"expected": ""}, "", None, True),
        ("normalised-match", {}, ' "The  BEATLES." ', "beatles", True),
        ("normalised-match", {}, "**Straße**.", "STRASSE", True),
        ("normalised-match", {}, "ｃａｆｅ\u0301", "café", True),
        ("normalised-match", {}, "-5", "5", False),
        ("normalised-match", {}, "1.5", "15", False),
        ("normalised-match", {}, "2**3", "2 3", False),
        ("normalised-match", {}, "C#", "C", False),
        ("normalised-match", {}, "A", "The", False),
        ("normalised-match", {}, "A, B", "B", False),
        ("normalised-match", {}, "?", "!", False),
        ("acceptable-set", {"values": ["yes", "no"]}, "No.", None, True),
        ("acceptable-set", {"values": ["correct"]}, "Incorrect.", None, False),
        ("acceptable-set", {"values": ["no"], "normalise": False}, "No", None, False),
        ("acceptable-set", {}, "UK", ["Britain", "uk"], True),
        ("regex", {"pattern": r"(?i)order #\d+"}, "Your ORDER #12 is in.", None, True),
        ("regex", {"pattern": "sorry", "must_match": False}, "So sorry", None, False),
        ("regex", SLOW, "a" * 5000 + "!", None, False),
        ("valid-json", {}, ' {"a": [1, null]}\n', None, True),
        *(("valid-json", {}, bad, None, False) for bad in ("", "NaN", "[1,]", "{} {}", "01")),
        ("valid-json", {}, "```json\n{}\n```", None, False),
        ("json-schema", AGE, '{"age": 3}', None, True),
        *(("json-schema", AGE, bad, None, False) for bad in ("{}", '{"age": true}', "{")),
        ("json-schema", {"schema": SLOW}, f'"{"a" * 5000}!"', None, False),
        ("json-schema", AGE, "[" * 100_000, None, "check_error"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_checks_of_the_text(name, params, response, reference, expected):
    judge = check(f"code-{name}", params)
    assert outcome(judge, response=response, reference=reference) == expected


PARIS, ROME = (ToolCall("weather", {"city": city, "unit": "C"}) for city in ("Paris", "Rome"))
BOOK = ToolCall("book")
IN_PARIS = {"name": "weather", "arguments": {"city": "Paris"}}


@pytest.mark.parametrize(
    ("params", "reference", "made", "expected"),
    [
        ({"expected": [IN_PARIS]}, None, [PARIS], True),
        ({"expected": [IN_PARIS]}, None, [ROME], False),
        ({"expected": ["weather", IN_PARIS]}, None, [PARIS, ROME], True),
        ({"expected": ["weather", "weather"], "allow_extra": True}, None, [PARIS, BOOK], False),
        ({}, ["book", "weather"], [PARIS, BOOK], True),
        ({"order": "listed"}, ["book", "weather"], [PARIS, BOOK], False),
        ({}, "book", [PARIS, BOOK], False),
        ({"allow_extra": True}, '[{"name": "book"}]', [PARIS, BOOK], True),
        ({}, [], [], True),
        ({}, [], [BOOK], False),
        ({}, None, [BOOK], "missing_field"),
        ({}, "", [BOOK], "check_error"),
        ({}, [{"tool": "book"}], [BOOK], "check_error"),
    ],
)
def test_expected_tool_calls_are_those_since_the_last_request(params, reference, made, expected):
    earlier = (Turn("assistant", "", (ToolCall("old"),)), Turn("user", "Go on."))
    messages = (*earlier, Turn("assistant", "", tuple(made[:1])))
    fields = {"messages": messages, "tool_calls": tuple(made[1:]), "reference": reference}
    assert outcome(check("code-tool-calls", params), response="", **fields) == expected


@pytest.mark.parametrize(
    ("params", "reference", "state", "expected"),
    [
        ({}, {"paid": True}, {"paid": True, "at": 3}, True),
        ({"exact": True}, {"paid": True}, {"paid": True, "at": 3}, False),
        ({}, {"paid": True}, {"paid": 1}, False),
        ({}, '{"cart": [1, 2]}', {"cart": [1.0, 2]}, True),
        ({"expected": {"cart": [1, 2]}}, None, {"cart": [2, 1]}, False),
        ({}, [], [], True),
        ({}, ["tea"], [], False),
        ({}, {"paid": True}, None, "missing_field"),
    ],
)
def test_expected_final_state(params, reference, state, expected):
    assert outcome(check("code-final-state", params), state=state, reference=reference) == expected


@pytest.mark.parametrize(
    ("name", "params", "words"),
    [
        ("code-regex", {"patern": "a"}, "It takes: pattern, must_match"),
        ("code-regex", {"pattern": "(?=a)"}, "look-around"),
        ("code-acceptable-set", {"values": []}, "values"),
        ("code-json-schema", {"schema": {"type": "text"}}, "invalid at"),
        ("code-json-schema", {"schema": {"$ref": "other.json"}}, "outside itself"),
    ],
)
def test_bad_params_are_explained(name, params, words):
    with pytest.raises(SetupError, match=words):
        check(name, params)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda record: record.response == "hi", True),
        (lambda record: (False, "Too curt."), False),
        (lambda record: 1 / 0, "check_error"),
        (lambda record: None, "check_error"),
        (lambda record: "false", "check_error"),
    ],
)
def test_a_function_that_breaks_gives_no_score(function, expected):
    assert outcome(function_check(function), response="hi") == expected


def test_a_function_that_cannot_be_a_check_is_refused():
    async def later(record):
        return True

    def misspelt(record):
        return True

    misspelt.needs = ["respons"]
    for function in (later, lambda: True, misspelt):
        with pytest.raises(SetupError):
            function_check(function)


def test_a_package_adds_checks_by_entry_point(tmp_path, monkeypatch):
    (tmp_path / "shop_checks.py").write_text(
        "def paid(record, least):\n    return record.state['paid'] >= least\npaid.needs = ['state']"
    )
    (about := tmp_path / "shop-1.dist-info").mkdir()
    (about / "METADATA").write_text("Name: shop\nVersion: 1\n")
    (about / "entry_points.txt").write_text(
        "[venire.checks]\npaid = shop_checks:paid\nbroken = shop_checks:gone\n"
    )
    assert not is_check("paid")
    monkeypatch.syspath_prepend(tmp_path)
    assert is_check("paid")
    assert outcome(check("paid", {"least": 5}), state={"paid": 5}) is True
    assert outcome(check("paid", {"least": 5}), response="Paid.") == "missing_field"
    with pytest.raises(SetupError, match="least"):
        check("paid")
    with pytest.raises(SetupError, match="could not be loaded"):
        check("broken")
