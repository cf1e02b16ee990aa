"""Text past `capture.ttl` leaves by no command, though nothing has been scored since."""

import anyio
import pytest
from clocks import TurnedClock
from labelling import label, venire
from support import rows, settings

from venire.mock import Answer, MockProvider
from venire.store import Store, StoreError
from venire.store.evidence.picks import captured
from venire.store.reporting.one_request import outcomes_under

DAY = 86_400
COMMANDS = [
    "outcomes",
    "store export out.jsonl --bodies",
    "validate --dry-run --json",
    "report --html out.html",
    "label --export 5 --out -",
    "score --stored --preview 5",
]


def judged_days_ago(project, days, ttl):
    config = settings() | {
        "dashboard": {"capture": {"request": True, "response": True, "ttl": ttl}}
    }
    project.configure(config)
    records = [row | {"response": f"SECRET {row['id']}"} for row in rows(30)]
    provider = MockProvider(lambda _: Answer(False, "It says SECRET."))
    clock = TurnedClock(TurnedClock().time() - days * DAY)
    anyio.run(lambda: project.score(provider, records, config, clock=clock))
    return config


def shown(project, command):
    done = venire(project, *command.split())
    assert "Traceback" not in done.stderr
    text = done.stdout
    for file in project.folder.glob("out.*"):
        text += file.read_text()
        file.unlink()
    return text


def holds_text(project):
    tables = {"bodies": "record", "votes": "reason", "outcomes": "reason"}
    with Store(project.store) as store, store.reading() as db:
        return any(db.query(f"SELECT 1 FROM {t} WHERE {c} IS NOT NULL") for t, c in tables.items())


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_erases_expired_text_and_gives_out_none(project, command):
    config = judged_days_ago(project, 3, "7d")
    label(project, range(20), said=lambda _: True)
    assert "SECRET" in shown(project, command)
    config["dashboard"]["capture"]["ttl"] = "2d"
    project.configure(config)
    assert "SECRET" not in shown(project, command)
    assert not holds_text(project)


def test_a_store_that_cannot_be_written_is_read_without_its_expired_text(
    project, location, monkeypatch
):
    def refuse(_):
        raise StoreError("It is read-only.")

    judged_days_ago(project, 3, "2d")
    monkeypatch.setattr(Store, "writing", refuse)
    for command in ("outcomes", "store export out.jsonl --bodies", "score --stored --preview 5"):
        text = shown(project, command)
        assert "r1" in text or "no_bodies" in text
        assert "SECRET" not in text
    assert holds_text(project)


@pytest.mark.parametrize(
    ("days", "ttl", "kept"), [(3, "2d", False), (40, 0, True), (40, "90d", True)]
)
def test_with_no_configuration_the_stores_own_ttl_holds(project, days, ttl, kept):
    judged_days_ago(project, days, ttl)
    (project.folder / "venire.yaml").unlink()
    assert ("SECRET" in shown(project, f"outcomes --store {project.store}")) == kept
    assert holds_text(project) == kept


def test_text_expires_under_a_reader_that_stays_open(project):
    judged_days_ago(project, 0, "2d")
    clock = TurnedClock()
    with Store(project.store, clock) as store:
        store.hide_text_after(2 * DAY)
        for is_fresh in (True, False):
            with store.reading() as db:
                (outcome,) = (it.outcome for it in outcomes_under(db, "r1"))
                found = captured(db, ["r1"]), outcome.reason, outcome.votes[0].reason
            assert list(map(bool, found)) == [is_fresh] * 3
            clock.offset += 3 * DAY


def test_a_rerun_gives_out_no_expired_reason(project):
    config = judged_days_ago(project, 3, "2d")
    records = [row | {"response": f"SECRET {row['id']}"} for row in rows(30)]
    anyio.run(project.score, MockProvider(), records, config)
    assert [outcome.reason for outcome in project.last_outcomes] == [None] * 30
