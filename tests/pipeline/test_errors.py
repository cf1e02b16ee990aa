"""When several tasks fail together, none of their errors is lost."""

import json
import logging
import traceback

import pytest

from venire.cli.app import _explain
from venire.core import VenireError, other_errors, ungrouped
from venire.pipeline.pipeline import plain_errors
from venire.service.logs import JsonFormatter


def three_errors():
    try:
        raise KeyError("https://host.example/?key=SECRET")
    except KeyError as error:
        inner = ExceptionGroup("", [error, VenireError("The disk is full.")])
    return ExceptionGroup("", [VenireError("The store is locked."), inner])


def assert_tells_all(text):
    assert "KeyError at test_errors.py:" in text
    assert "The disk is full." in text
    assert "SECRET" not in text


def test_a_caller_gets_the_first_error_with_the_others_in_its_traceback():
    with pytest.raises(VenireError, match="locked") as raised, plain_errors():
        raise three_errors()
    assert_tells_all("".join(traceback.format_exception(raised.value)))


def test_the_command_prints_them_all(capsys):
    assert _explain(three_errors()) == 1
    assert_tells_all(capsys.readouterr().err)


def test_the_daemon_logs_them_all():
    record = logging.makeLogRecord({"name": "venire", "exc_info": (None, three_errors(), None)})
    line = JsonFormatter().format(record)
    assert json.loads(line)["error"] == "VenireError"
    assert_tells_all(line)


def test_notes_pass_through_outer_groups_and_are_not_repeated():
    inner = ungrouped(three_errors())
    group = ExceptionGroup("", [OSError(), inner, inner])
    ungrouped(group)
    assert len(other_errors(ungrouped(group))) == 3
