"""Which rows are one request: two models' equal answers are not, and a row that says more is."""

import csv
import io
import json
from datetime import UTC, datetime

import anyio
import batching
import pytest
from labelling import CAPTURE, label, number, score, truth, validate, venire
from serving import in_process
from support import JUDGE, rows, settings

from venire import Venire
from venire.mock import MockProvider
from venire.store import Store
from venire.store.judging.rollups import roll_up

GPT, GEMINI, CLAUDE = "gpt-6-luna", "gemini-3-flash", "claude-opus-4-5"
JUNE = datetime(2026, 6, 1, tzinfo=UTC)


def said(records, **metadata):
    return [record | metadata for record in records]


def run(project, records, **options):
    """The summary of a scoring."""
    project.configure()
    provider = MockProvider(lambda request: truth(number(request)))
    summary = anyio.run(lambda: project.score(provider, records, **options))
    return summary.evaluators[JUDGE]


def report(project, *options):
    return venire(project, "report", "--json", *options).json[JUDGE]


def sizes(project, by):
    return {name: it["n"] for name, it in report(project, "--by", by)["by"][by].items()}


def fold(project):
    with Store(project.store) as store, store.writing() as db:
        roll_up(db)


@pytest.mark.parametrize("together", [False, True])
@pytest.mark.parametrize(
    ("by", "one", "other", "names"),
    [
        ("model", {"model": GPT}, {"model": GEMINI}, [GPT, GEMINI]),
        ("tag", {"tags": ("v1",)}, {"tags": ("v2",)}, ["v1", "v2"]),
    ],
)
def test_equal_answers_share_a_vote_and_not_an_outcome(
    project, location, together, by, one, other, names
):
    first, second = said(rows(12), **one), said(rows(12), **other)
    if together:
        result = run(project, first + second + first[:1])
        assert (result.scored, result.skipped) == (24, {"repeated": 1})
    else:
        run(project, first)
        assert run(project, second).spent_usd == 0
        assert all(getattr(o, k) == v for o in project.last_outcomes for k, v in other.items())
    assert sum(day.calls for day in project.spend()) == 12
    assert run(project, second + first).judged_earlier == 24
    assert sizes(project, by) == dict.fromkeys(names, 12)


def test_a_rerun_restates_what_it_adds_and_keeps_what_it_lacks(project, location):
    run(project, rows(9))
    fold(project)
    full = said(rows(9), model=CLAUDE, ts=JUNE, tags=("prod",))
    for records in (full, rows(9)):
        result = run(project, records)
        assert (result.judged_earlier, result.spent_usd, result.flags) == (9, 0, {"same_family": 9})
        assert project.last_outcomes == sorted(project.outcomes(), key=lambda o: o.req_id)
        assert sizes(project, "model") == {CLAUDE: 9}
        assert sizes(project, "tag") == {"prod": 9}
        assert sizes(project, "day") == {"2026-06-01": 9}
    run(project, said(rows(9), ts=JUNE.replace(day=2), tags=("de", "prod")))
    assert sizes(project, "day") == {"2026-06-02": 9}
    assert sizes(project, "tag") == {"de": 9, "prod": 9}
    assert sizes(project, "model") == {CLAUDE: 9}


@pytest.mark.parametrize("together", [False, True])
def test_only_one_model_takes_over_an_outcome_that_names_none(project, location, together):
    named = said(rows(5), model=GPT) + said(rows(5), model=GEMINI)
    if not together:
        run(project, rows(5))
    assert run(project, rows(5) + named if together else named).scored == 10
    assert sizes(project, "model") == {GPT: 5, GEMINI: 5}


def test_a_dry_run_restates_nothing(project):
    run(project, rows(3))
    done = venire(project, "score", project.log(said(rows(3), model=GPT)), "--dry-run")
    assert done.returncode == 0, done.stderr
    assert sizes(project, "model") == {"": 3}


def test_a_restated_outcome_is_measured_only_if_its_model_is_promoted(project):
    run(project, rows(1))
    with Store(project.store) as store, store.writing() as db:
        sql = "INSERT INTO promotions (evaluator, eval_ver, judge_model) VALUES (?, ?, ?)"
        (o,) = project.last_outcomes
        db.execute(sql, [JUDGE, o.eval_ver, o.judge_model])
    assert run(project, rows(1, start=1)).basis == "measured"
    assert run(project, said(rows(1, start=1), model=GPT)).basis == "reported"


def test_variants_survive_a_move_and_are_scored_again_from_the_store(project):
    both = said(rows(4), model=GPT) + said(rows(4), model=GEMINI)
    score(project, both, config=settings() | CAPTURE)
    venire(project, "store", "export", "all.jsonl")
    for _ in range(2):
        venire(project, "store", "import", "all.jsonl", "--store", "other.db")
    moved = report(project, "--store", "other.db")["by"]["model"]
    assert {name: it["n"] for name, it in moved.items()} == {GPT: 4, GEMINI: 4}
    project.configure(settings({"id": "code-exact-match", "sample_rate": 1}) | CAPTURE)
    done = venire(project, "score", "--stored", "--out", "-")
    models = [json.loads(line)["model"] for line in done.stdout.splitlines()]
    assert sorted(models) == [GEMINI] * 4 + [GPT] * 4, done.stderr


def test_a_shared_label_counts_for_each_model_and_once_overall(project, location):
    score(project, said(rows(90), model=GPT) + said(rows(90), model=GEMINI))
    sheet = venire(project, "label", "--export", "200", "--out", "-").stdout
    assert len(list(csv.DictReader(io.StringIO(sheet)))) == 90
    assert label(project, range(80))["added"] == 80
    result = validate(project, "--dry-run")
    assert [result["n"], *(segment["n"] for segment in result["segments"])] == [80, 80, 80]
    assert not result["left_out"]
    found = report(project)
    assert [it["corrected"]["labels"] for it in (found, *found["by"]["model"].values())] == [80] * 3


def test_a_users_check_sees_the_metadata_of_each_call(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    config = settings({"id": "mine", "sample_rate": 1})
    checks = {"mine": lambda record: "ok" in record.tags or record.model == "a"}
    calls = [{}, {"tags": ["ok"]}, {}, {"model": "a"}, {"model": "b"}, {"model": "a"}]
    with Venire(config, checks=checks) as judge:
        passed = [judge.judge_sync(rows(1)[0] | more).passed for more in calls]
        assert passed == [False, True, False, True, False, True]
        (outcome,) = judge.score(said(rows(1), model="b", tags=["ok"]))
        assert outcome.passed
    assert [(o.model, o.passed) for o in project.outcomes()] == [("a", True), ("b", True)]


@pytest.mark.asyncio
async def test_a_batch_buys_one_vote_for_two_models(project):
    project.configure()
    both = said(rows(6), model=GPT) + said(rows(6), model=GEMINI)
    summary = await project.score(batching.mock(), both, batch=True)
    assert summary.evaluators[JUDGE].scored == 12
    assert sorted(o.model for o in project.outcomes()) == [GEMINI] * 6 + [GPT] * 6
    assert sum(day.calls for day in project.spend()) == 6


@pytest.mark.asyncio
async def test_the_daemon_tells_models_apart_and_restates(project, location):
    async with in_process(project, settings(), MockProvider()) as daemon:
        await daemon.post(said(rows(4), ts=JUNE.isoformat()))
        await daemon.drained()
        for _ in range(2):
            await daemon.post(said(rows(4), model=GPT) + said(rows(4), model=GEMINI))
        await daemon.drained()
    found = [(o.model, o.ts == JUNE) for o in project.outcomes()]
    assert found == [(GPT, True)] * 4 + [(GEMINI, False)] * 4
    assert sum(day.calls for day in project.spend()) == 4
