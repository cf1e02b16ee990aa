"""`venire store export` and `import`."""

import json
import stat
from dataclasses import replace
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from msgspec import structs
from support import JUDGE, Project, judge, rows, settings, write_log

from venire.mock import Answer, MockProvider
from venire.plan import Capture
from venire.store import Store
from venire.store.admin import importing
from venire.store.admin.exporting import export_lines
from venire.store.admin.importing import Import
from venire.store.evidence.labels import Label, gold_revision, save_labels
from venire.store.evidence.promotions import save_attempts, stored_attempts
from venire.store.judging.ledger import correct_spend
from venire.store.judging.rollups import roll_up
from venire.store.judging.saving import save_outcomes

pytestmark = pytest.mark.asyncio

CHECK = {"id": "code-output-nonempty", "sample_rate": 1}
CAPTURE = {"dashboard": {"capture": {"request": True, "response": True}}}


@pytest.fixture
def source(tmp_path):
    """Another checkout, on SQLite."""
    (tmp_path / "source").mkdir()
    source = Project(tmp_path / "source")
    source.configure()
    return source


def exported(project):
    with Store(project.store) as store, store.reading() as db:
        return list(export_lines(db, bodies=True))


def move(source, target, capture=None):
    with Store(target.store) as store:
        merge = Import(store, capture or Capture())
        merge.run(exported(source))
    return merge


def one_in_ten_unreadable(request):
    return "nonsense" if "0>" in request.text else Answer(True, "It says QUOTED é.")


async def test_a_baseline_arrives_whole_once_and_is_not_paid_for_again(source, project, location):
    provider, config = MockProvider(one_in_ten_unreadable), settings(judge(), CHECK) | CAPTURE
    await source.score(provider, rows(2100), config)
    with Store(source.store) as store, store.writing() as db:
        save_labels(db, [Label(f"r{n}", JUDGE, "ann", passed=n % 2 == 0) for n in range(30)])
        save_attempts(db, JUDGE, {(JUDGE, "old"): 1, (JUDGE, "new"): 2})
        db.execute(
            "INSERT INTO picks VALUES (?, 'r1', 'h', 'margin', 0.25, 9, 0, 5, NULL)", [JUDGE]
        )
    file = source.folder / "baseline.jsonl.gz"
    assert source.run("store", "export", file, "--bodies").returncode == 0
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    project.configure(config)

    first, second = (
        json.loads(project.run("store", "import", file, "--json").stdout) for _ in "12"
    )

    counts = {"vote": 2100, "outcome": 4200, "body": 2100, "label": 30, "attempt": 2, "pick": 1}
    counts |= {"spend": 1, "run": 1, "version": 1}
    assert first["added"] == first["read"] == second["read"] == counts
    assert not any(second["added"].values())
    assert exported(project) == exported(source)
    await project.score(provider, rows(2100), config)
    assert provider.bill.calls == 2100


async def test_a_new_store_is_loaded_as_a_used_one_is_merged(source, tmp_path, monkeypatch):
    config = settings(judge(), CHECK)
    timed = [
        row | {"ts": datetime(2027, 1, 1, tzinfo=UTC), "case": row["id"][:2]} for row in rows(60)
    ]
    answered_again = [row | {"response": "Another"} for row in timed[20:40]]
    for log in (timed, timed, answered_again + rows(10, 100)):
        await source.score(MockProvider(one_in_ten_unreadable), log, config)
    with Store(source.store) as store, store.writing() as db:
        some = [structs.replace(o, req_id=f"s{o.req_id}") for o in source.last_outcomes[:9]]
        save_outcomes(db, some + [structs.replace(o, source="llm_judge") for o in some])
    lines = exported(source)
    outcomes = [line for line in lines if line.kind == "outcome"]

    def imported(name):
        with Store(tmp_path / name) as store:
            merge = Import(store, Capture())
            merge.run(lines + outcomes[::7])
            with store.writing() as db:
                roll_up(db)
                stored = db.query("SELECT * FROM outcomes ORDER BY seq")
                schema = set(db.query("SELECT name, sql FROM sqlite_master"))
                counted = db.query("SELECT grain, evaluator, SUM(n) FROM tallies GROUP BY 1, 2")
        return merge.read, merge.added, stored, schema, counted

    monkeypatch.setattr(importing, "_STEP", 50)
    loaded = imported("loaded.db")
    monkeypatch.setattr(importing, "can_load", lambda db: False)
    assert loaded == imported("merged.db")
    assert loaded[1]["outcome"] == len(outcomes) == 318


async def test_an_import_that_breaks_off_keeps_the_indexes_and_can_be_repeated(
    source, project, monkeypatch
):
    def breaking_off(lines):
        yield from lines[:-1]
        raise KeyboardInterrupt

    monkeypatch.setattr(importing, "_STEP", 2)
    await source.score(MockProvider(), rows(5))
    with Store(project.store) as store:
        with store.reading() as db:
            schema = db.query("SELECT sql FROM sqlite_master")
        with pytest.raises(KeyboardInterrupt):
            Import(store, Capture()).run(breaking_off(exported(source)))
        with store.reading() as db:
            assert db.query("SELECT sql FROM sqlite_master") == schema
    move(source, project)
    assert exported(project) == exported(source)


async def test_a_move_gives_no_second_cap_and_a_round_trip_counts_once(source, project, location):
    provider, config = MockProvider(), settings(judge(cap=0.05))
    await source.score(provider, rows(80), config)
    move(source, project)
    await project.score(provider, rows(500, start=80), config)
    assert Decimal("0.04") < provider.bill.usd <= Decimal("0.05")
    move(project, source)
    assert source.used_usd() == project.used_usd() == float(provider.bill.usd)


async def test_a_correction_moves_with_its_spend_but_never_lowers_a_day(source, project, store):
    def correct(billed):
        with Store(source.store) as opened, opened.writing() as db:
            correct_spend(db, JUDGE, source.spend()[0].day, billed)

    await source.score(MockProvider(), rows(50))
    correct(5_000_000)
    move(source, project)
    assert project.used_usd() == 0.005
    correct(0)
    for _ in range(2):
        move(source, project)
        assert project.used_usd() == 0.005


async def test_only_the_receiving_stores_labels_make_a_judge_measured(source, project, store):
    await source.score(MockProvider(), rows(3), settings(judge(), CHECK))
    with Store(source.store) as opened, opened.writing() as db:
        db.execute("UPDATE outcomes SET basis = 'measured'")
    assert move(source, project).demoted == 3
    bases = {(outcome.evaluator, outcome.basis) for outcome in project.outcomes()}
    assert bases == {(JUDGE, "reported"), (CHECK["id"], "measured")}


@pytest.mark.parametrize("imported_is_later", [True, False])
async def test_of_two_stores_runs_of_one_input_the_later_stands(
    source, project, location, imported_is_later
):
    sides = [(project, False), (source, True)]
    for side, verdict in sides if imported_is_later else reversed(sides):
        await side.score(MockProvider(verdict), rows(2))
    assert move(source, project).added["outcome"] == 2
    assert [o.passed for o in project.outcomes()] == [imported_is_later] * 2


async def test_the_later_label_stands_and_every_attempt_counts(source, project, store):
    with Store(source.store) as other:
        for place, ids, passed in ((other, "ab", True), (store, "bc", False), (other, "c", True)):
            with place.writing() as db:
                save_labels(db, [Label(id, JUDGE, passed=passed) for id in ids])
                save_attempts(db, JUDGE, {(JUDGE, "theirs" if place is other else "ours"): 1})
    move(source, project)
    with store.reading() as db:
        labels = db.query("SELECT req_id, passed FROM labels ORDER BY revision")
        assert labels == [("b", 0), ("a", 1), ("c", 1)]
        assert gold_revision(db, JUDGE) == 5
        assert stored_attempts(db, JUDGE) == {(JUDGE, "ours"): 1, (JUDGE, "theirs"): 2}


async def test_text_moves_only_where_both_sides_want_it(source, project, store):
    await source.score(MockProvider(one_in_ten_unreadable), rows(5), settings() | CAPTURE)
    usual, bare = (source.run("store", "export", *more).stdout for more in ([], ["--no-reasons"]))
    assert "QUOTED" in usual and "Question" not in usual
    assert "QUOTED" not in bare and bare.count("\n") == usual.count("\n")
    move(source, project, replace(Capture(), reasons=False))
    assert "QUOTED" not in str(exported(project)) and "Question" not in str(exported(project))


async def test_bad_lines_are_named_and_the_rest_is_imported(source, project, location):
    await source.score(MockProvider(), rows(6))
    lines = [json.loads(line) for line in source.run("store", "export").stdout.splitlines()]
    lines[0]["description"] = "{}"
    lines[2]["key"] = "xyz"
    lines[3]["vote"]["verdict"] = None
    lines[9]["outcome"]["inclusion_p"] = 0
    lines[10]["outcome"]["length"] = 2**70
    lines[11]["kind"] = "opinion"
    file = write_log(project.folder / "bad.jsonl", lines[:-1])
    file.write_text(file.read_text()[:-20])
    project.configure()
    done = project.run("store", "import", "bad.jsonl", "--json")
    assert done.returncode == 1
    assert json.loads(done.stdout)["added"] == {"run": 1, "vote": 4, "outcome": 2, "spend": 1}
    named = [line.split(": ")[0] for line in done.stderr.splitlines()[:-2]]
    assert named == [f"bad.jsonl:{n}" for n in (1, 3, 4, 10, 11, 12, 15)]


async def test_a_file_that_lacks_lines_is_imported_but_does_not_pass_for_whole(source, project):
    await source.score(MockProvider(), rows(3))
    lines = source.run("store", "export").stdout.splitlines(keepends=True)
    project.configure()
    for kept, added in ((lines[:-2], 2), (lines[1:], 1), ([], 0)):
        done = project.run("store", "import", "-", "--json", input="".join(kept))
        result = json.loads(done.stdout)
        assert (done.returncode, result["whole"]) == (1, False)
        assert result["added"].get("outcome", 0) == added
        assert "cut short" in done.stderr
    assert project.run("store", "import", "-", input="".join(lines * 2)).returncode == 0


async def test_an_export_replaces_only_an_export(source):
    await source.score(MockProvider(), rows(3))
    log = source.log([row | {"kind": "outcome"} for row in rows(3)])
    before = (source.folder / log).read_bytes()
    done = source.run("store", "export", log)
    assert (done.returncode, (source.folder / log).read_bytes()) == (2, before)
    assert [source.run("store", "export", "all.jsonl.gz").returncode for _ in "12"] == [0, 0]


async def test_another_kind_of_file_is_refused_before_a_store_is_made(project):
    project.configure()
    done = project.run("store", "import", project.log(rows(3)))
    assert (done.returncode, project.store.exists()) == (2, False)
    assert "store export" in done.stderr


async def test_a_validated_judge_is_validated_alike_after_a_move(source, project, location):
    def result(place, *command):
        done = place.run(*command, "--json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)[JUDGE]

    records = [row | {"response": "good" if n % 3 else "bad"} for n, row in enumerate(rows(300))]
    await source.score(MockProvider(lambda request: "\ngood\n" in request.text), records)
    labels = [{"id": row["id"], "label": row["response"] == "good"} for row in records[:200]]
    assert source.run("label", source.log(labels)).returncode == 0
    validated = result(source, "validate")
    assert validated["promoted"]
    project.configure()
    assert project.run("store", "import", "-", input=source.run("store", "export").stdout).stdout

    assert result(project, "report")["basis"] == "reported"
    again = result(project, "validate")
    assert all(again[key] == validated[key] for key in ("n", "kappa_interval", "promoted"))
    ours, theirs = result(project, "report"), result(source, "report")
    assert all(ours[key] == theirs[key] for key in ("n", "pass_rate", "basis", "corrected"))
