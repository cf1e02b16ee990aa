"""A labeller's note is redacted as other text is, and lasts as long as its label."""

import json

from clocks import TurnedClock
from labelling import label, score, validate
from reporting import venire
from support import JUDGE, Project, settings

from venire.store import Store
from venire.store.admin.exporting import LabelLine, export_lines
from venire.store.admin.retention import expire_text
from venire.store.evidence.labels import stored_labels

SAID = {"id": "r1", "label": "pass"}


def notes(project):
    with Store(project.store) as store, store.reading() as db:
        return {it.req_id: it.note for it in stored_labels(db, JUDGE) if it.note}


def test_a_note_is_no_change_of_label_and_goes_when_its_label_changes(project, location):
    score(project, 3)
    label(project, [SAID])
    assert label(project, [SAID], Note="'=1+1\r\nnul \0")["notes"] == 1
    label(project, [SAID], note="")
    assert notes(project)["r1"][:-1] == "=1+1\nnul "  # PostgreSQL has a stand-in for it
    assert validate(project)["gold_revision"] == 1
    label(project, [SAID], "--map", "note=comment", comment="x" * 3000)
    assert notes(project) == {"r1": "x" * 1999 + "…"}
    label(project, [SAID | {"label": "fail"}])
    assert not notes(project)


def test_judged_text_in_a_column_called_notes_is_no_note(project):
    score(project, 3)
    label(project, [SAID], "--map", "response=notes", prompt="Question <1>", notes="Answer 1")
    assert not notes(project)


def test_notes_are_redacted_or_not_kept_as_configured(project):
    score(project, 3, config=settings(redact=True))
    label(project, [SAID], note="It gave out ann@example.com")
    assert notes(project)["r1"].startswith("It gave out [REDACTED_EMAIL_")
    project.configure(settings(redact=True) | {"dashboard": {"capture": {"reasons": False}}})
    assert label(project, [SAID | {"id": "r2"}], note="Quoted")["notes_not_kept"] == 1
    assert list(notes(project)) == ["r1"]


def test_notes_move_with_the_store_outlast_the_ttl_and_are_purged(project, location, tmp_path):
    other = Project(tmp_path / "other")
    other.folder.mkdir()
    other.configure()

    def moved(*options):
        file = tmp_path / "export.jsonl"
        assert venire(project, "store", "export", file, *options).returncode == 0
        assert venire(other, "store", "import", file).returncode == 0
        return notes(other)

    score(project, 3)
    label(project, [SAID, SAID | {"id": "r2"}], note="First")
    assert moved("--no-reasons") == {}
    assert moved() == {"r1": "First", "r2": "First"}
    label(project, [SAID], note="Second")
    assert moved() == {"r1": "Second", "r2": "First"}

    assert (
        json.loads(venire(project, "purge", "--id", "r2", "--json").stdout)["erased"]["labels"] == 1
    )
    assert notes(project) == {"r1": "Second"}
    clock = TurnedClock()
    clock.offset = 31 * 86_400
    with Store(other.store, clock) as store:
        expire_text(store, 30 * 86_400)
        with store.reading() as db:
            assert {it.note for it in stored_labels(db, JUDGE)} == {"First", "Second"}
            exported = [it.note for it in export_lines(db) if isinstance(it, LabelLine)]
            assert sorted(exported) == ["First", "Second"]
