"""`venire tune`, as a user runs it, against scripted judges."""

import json
import sqlite3
from contextlib import closing, redirect_stdout
from io import StringIO
from random import Random
from statistics import mean

import msgspec
import pytest
import yaml
from labelling import CAPTURE, is_development, label, number, truth
from msgspec.structs import replace
from reporting import venire
from support import JUDGE, environment, judge, rows, settings

from venire.cli.printing.tuning import print_tuned
from venire.config import load_config
from venire.mock import Answer, Failure, MockProvider
from venire.tuning.candidates import judge_blocks
from venire.tuning.tuning import Tuned

PROMPT_CHANGES = ("reasons", "thresholds", "examples", "criteria")
COUNT = 240


def skipping(*kinds):
    return [word for kind in kinds for word in ("--skip", kind)]


def model(name, price=1, **more):
    entry = judge(id=name, model=name, **more)
    entry["judge"]["price"] = {"input_per_mtok": price, "output_per_mtok": price}
    return entry | {"use": JUDGE}


class Tuning:
    """A labelled log, and a current judge called `dear`. `says[model]` scripts each model."""

    def __init__(self, project, provider):
        self.project, self.provider = project, provider
        self.says = {"dear": lambda n, _: truth(n) != (n % 20 == 1)}
        provider.script(lambda it: self.says[it.model](number(it), it))
        self.out = project.folder / "tuned.yaml"

    def prepare(self, records=None, cap=5, question=None, said=truth, **evals):
        records = records or rows(COUNT)
        self.project.configure(
            settings(model("dear", 10, cap=cap, **question or {}) | {"id": JUDGE}, **evals)
        )
        self.project.log(records)
        label(self.project, range(len(records)), said=said)

    def run(self, *options, others=(), skip=PROMPT_CHANGES):
        if others:
            (self.project.folder / "others.yaml").write_text(yaml.safe_dump(settings(*others)))
            options += ("--with", "others.yaml")
        arguments = JUDGE, "log.jsonl", "--out", self.out, *skipping(*skip), *options
        return venire(self.project, "tune", *arguments)

    def result(self, *options, **more):
        done = self.run("--json", *options, **more)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def written(self):
        return yaml.safe_load(self.out.read_text())["evals"]["evaluators"][0]

    def asked(self, name):
        return {number(it) for it in self.provider.calls if it.model == name}

    def stored(self):
        with closing(sqlite3.connect(self.project.store)) as db:
            return list(db.iterdump())

    def validated(self):
        done = venire(self.project, "validate", "--json", "-c", self.out)
        return json.loads(done.stdout)[JUDGE]


@pytest.fixture
def tuning(project, monkeypatch):
    provider = MockProvider()
    with provider.serve() as url:
        for name, value in environment(url).items():
            monkeypatch.setenv(name, value)
        yield Tuning(project, provider)


def test_a_cheap_judge_that_is_as_good_wins_and_only_it_sees_test_rows(tuning):
    tuning.prepare()
    config = tuning.project.folder / "venire.yaml"
    config.write_text(before := f"# ours\n{config.read_text()}# the end\n")
    tuning.says |= {"good": tuning.says["dear"], "poor": lambda n, _: n % 2 == 0}
    others = [model("poor"), model("good")]
    stored = tuning.stored()
    forecast = tuning.result("--dry-run", others=others)
    assert (tuning.provider.calls, tuning.stored(), tuning.out.exists()) == ([], stored, False)
    found = tuning.result(others=others)
    assert (found["winner"], found["dropped"]) == ("good", {"poor": 32})
    assert found["against"]["difference"] == 0
    assert (len(tuning.asked("good")), len(tuning.asked("poor"))) == (COUNT, 32)
    assert len(tuning.provider.calls) <= forecast["calls"] == COUNT * 2.5
    assert config.read_text() == before
    assert "# ours\n" in tuning.out.read_text()
    assert tuning.out.read_text().endswith("# the end\n")
    assert load_config(tuning.out).plan.evaluators[0].version == found["winner_on_test"]["eval_ver"]
    assert [day.evaluator for day in tuning.project.spend()] == ["good", JUDGE, "poor"]
    assert json.loads(venire(tuning.project, "runs", "--json").stdout) == []
    assert "tune-" not in venire(tuning.project, "report", "--json").stdout

    bought = len(tuning.provider.calls)
    again = tuning.run(others=others)
    assert "will promote it" in again.stdout
    assert len(tuning.provider.calls) == bought
    validated = tuning.validated()
    assert (validated["promoted"], validated["attempt"]) == (True, 2)
    assert validated["n"] == found["test_labels"] == COUNT - found["development_labels"]
    assert label(tuning.project, [0])["unchanged"] == 1  # the trials add no metric to choose from


def test_a_candidate_may_name_the_configurations_rubric(tuning):
    tone = {"id": "tone", "criteria": "Warm?", "levels": {1: "No", 2: "Yes"}, "threshold": 2}
    question = {"method": "pointwise-rubric", "rubric": {"id": "tone"}}
    tuning.prepare(question=question, said=lambda n: 1 + truth(n), rubrics=[tone])
    tuning.says = dict.fromkeys(("dear", "cheap"), lambda n, _: 1 + truth(n))
    assert tuning.result(others=[model("cheap", **question)])["winner"] == "cheap"
    assert yaml.safe_load(tuning.out.read_text())["evals"]["rubrics"] == [tone]


def test_it_says_what_adopting_the_winner_would_cost_in_trust(tuning):
    tuning.prepare()
    tuning.says["cheap"] = tuning.says["dear"]
    assert "only the test labels" in tuning.run("--dry-run").stdout
    found = msgspec.convert(tuning.result(others=[model("cheap")]), Tuned)
    unproven = replace(found.winner_on_test, validation="more_labels", reasons=["too few"])
    unsettled = replace(found.against, conclusion="cannot_tell", interval=(-0.044, 0.002))
    with redirect_stdout(StringIO()) as shown:
        print_tuned(
            replace(found, winner_on_test=unproven, against=unsettled), "t.yaml", best=False
        )
    assert "could be 4.4 points less accurate" in shown.getvalue()
    assert "The winner's outcomes would be `reported`" in shown.getvalue()

    bought = len(tuning.provider.calls)
    assert venire(tuning.project, "score", "log.jsonl", "-c", tuning.out).returncode == 0
    assert "corrected with" in venire(tuning.project, "report", "-c", tuning.out).stdout
    assert len(tuning.provider.calls) == bought


def test_outcomes_from_before_prompts_were_hashed_are_split_as_the_winners_are(tuning):
    tuning.prepare()
    assert venire(tuning.project, "score", "log.jsonl").returncode == 0
    with closing(sqlite3.connect(tuning.project.folder / ".venire/venire.db")) as db, db:
        db.execute("UPDATE outcomes SET prompt_hash = 0")
        db.execute("UPDATE labels SET tuned_on = NULL")
    tuning.says["cheap"] = tuning.says["dear"]
    found = tuning.result(others=[model("cheap")])
    counts = {found[it]["n"] for it in ("against", "current_on_test", "winner_on_test")}
    assert counts == {found["test_labels"]} == {COUNT - found["development_labels"]}


def test_against_names_the_test_labels_that_the_other_version_never_judged(tuning):
    tuning.prepare()
    tuning.says["cheap"] = tuning.says["dear"]
    found = tuning.result(others=[model("cheap")])
    later = range(COUNT, COUNT + 40)
    venire(tuning.project, "score", tuning.project.log(rows(40, COUNT)), "-c", tuning.out)
    label(tuning.project, later)
    old = found["current_on_test"]["eval_ver"]
    shown = venire(tuning.project, "validate", JUDGE, "-c", tuning.out, "--against", old).stdout
    unjudged = tuning.validated()["test_labels"] - found["test_labels"]
    assert f"left out    {unjudged} test labels that it has not judged" in shown


def test_a_winner_that_only_suits_the_development_rows_is_found_out(tuning):
    tuning.prepare()
    tuning.says["locked"] = lambda n, _: Failure("bad_key")
    tuning.says["first"] = lambda n, _: n % 50 == 0 or tuning.says["dear"](n, _)
    found = tuning.result("--skip", "cascades", others=[model("first", 20), model("locked")])
    assert (found["status"], list(found["failed"])) == ("kept", ["locked"])
    assert tuning.written()["judge"]["model"] == "dear"
    development = tuning.asked("first")
    assert len(development) == found["development_labels"]
    tuning.says["lucky"] = lambda n, _: truth(n) if n in development else n % 2 == 0
    done = tuning.run(others=[model("lucky")])
    assert "Keep the current judge" in done.stdout
    assert not tuning.validated()["promoted"]


def test_a_free_check_and_two_cheap_judges_that_agree_spare_the_dear_one(tuning):
    records = [
        it | {"reference": f"Answer {n}" if n % 3 == 1 else "x"} for n, it in enumerate(rows(COUNT))
    ]
    tuning.prepare(records)
    tuning.says["dear"] = lambda n, _: truth(n)
    tuning.says["one"] = lambda n, _: truth(n) != (n % 10 == 1 or n % 10 == 2)
    tuning.says["two"] = lambda n, _: truth(n) != (n % 10 == 3 or n % 10 == 4)
    found = tuning.result("--skip", "panels", others=[model("one", 0.1), model("two", 0.1)])
    stages = tuning.written()["cascade"]["stages"]
    assert (stages[0]["use"][:5], stages[0]["settles"]) == ("code-", ["pass"])
    assert stages[2]["agrees_with"] == stages[1]["id"]
    assert found["winner_on_test"]["kappa"] == 1
    shown = next(it for it in found["front_runners"] if it["role"] == "winner")
    for half, figures in ((True, shown), (False, found["winner_on_test"])):
        log = tuning.project.log([it for n, it in enumerate(records) if is_development(n) == half])
        options = "-c", tuning.out, "--store", f"{half}.db", "--json"
        scored = venire(tuning.project, "score", log, *options).json["evaluators"][JUDGE]
        passes = [truth(n) for n in range(COUNT) if is_development(n) == half]
        assert (figures["kappa"], scored["pass_rate"]) == (1, pytest.approx(mean(passes)))
        assert figures["usd_per_1000"] == pytest.approx(1000 * scored["spent_usd"] / len(passes))
        assert figures["usd_per_1000"] < 0.4 * found["current_on_test"]["usd_per_1000"]


def test_a_panel_wins_where_its_members_err_apart(tuning):
    tuning.prepare()
    names = ("claude-x", "gemini-x", "mistral-x")
    for place, name in enumerate(names):
        tuning.says[name] = lambda n, _, place=place: truth(n) != (n % 8 == place)
    others = [model(name, provider="openai-compatible") for name in names]
    found = tuning.result("--best", "--skip", "cascades", others=others)
    assert found["winner"].startswith("panel of")
    assert found["winner_on_test"]["kappa"] == 1


def test_examples_and_a_threshold_rescue_a_model_that_passes_everything(tuning):
    def says(n, request):
        noise = Random(n).random() / 20
        learnt = "Example 6" in request.instructions
        return Answer(True, probability=(0.9 if truth(n) and learnt else 0.7) + noise)

    records = [it | {"response": f"Write to user{n}@example.com"} for n, it in enumerate(rows(160))]
    tuning.prepare(records, redact=True)
    tuning.says["dear"] = says
    done = tuning.run("--best", skip=["criteria"])
    block = tuning.written()["judge"]
    assert 0.75 < block["threshold"] < 0.9
    assert (block["reason"], len(block["examples"])) == ("never", 6)
    assert "users' text (redacted as configured)" in done.stderr
    sent = "".join(it.instructions + it.text for it in tuning.provider.calls)
    assert "@example.com" not in tuning.out.read_text() + sent
    assert tuning.validated()["kappa"] == 1

    test_rows = [n for n in range(160) if not is_development(n)]
    label(tuning.project, test_rows, said=lambda n: not truth(n))
    assert tuning.result("--best", skip=["criteria"])["winner_on_test"]["kappa"] < 0
    assert tuning.written()["judge"] == block  # the test labels have no say in it


def test_a_sidecar_gets_a_threshold_of_its_own(tuning):
    tuning.prepare(rows(120))
    tuning.says["sidecar"] = lambda n, _: 0.6 + 0.2 * truth(n) + Random(n).random() / 10
    block = {"external": "allow", "endpoint_env": "JUDGE_URL"}
    others = [{"id": "scorer", "sample_rate": 1, "sidecar": block}]
    found = tuning.result(others=others, skip=["reasons", "examples", "criteria", "cascades"])
    assert 0.7 < tuning.written()["sidecar"]["threshold"] < 0.8
    assert found["winner_on_test"]["kappa"] == 1


def longer_wins(n, request):
    return "A" if request.text.index("long") < request.text.index("brief") else "B"


@pytest.mark.parametrize(
    ("question", "said", "says"),
    [
        (
            {"method": "pointwise-rubric", "rubric": {"id": "helpfulness"}},
            lambda n: 1 + n % 5,
            None,
        ),
        ({"method": "classify", "categories": {"x": "X", "y": "Y"}}, lambda n: "xy"[n % 2], None),
        ({"method": "pairwise"}, lambda n: "ab"[n % 2], longer_wins),
    ],
)
def test_levels_categories_and_pairs_are_tuned_too(tuning, question, said, says):
    pairs = [("long", "brief"), ("brief", "long")]
    both = [dict(zip(("response_a", "response_b"), pairs[n % 2], strict=True)) for n in range(100)]
    records = [it | (both[n] if says else {}) for n, it in enumerate(rows(100))]
    tuning.prepare(records, question=question, said=said)
    right = says or (lambda n, _: said(n))
    tuning.says["dear"] = lambda n, it: right(n, it) if n % 4 != 1 else True
    tuning.says["good"] = lambda n, it: right(n, it) if "Example 6" in it.instructions else True
    found = tuning.result("--best", others=[model("good", **question)], skip=["criteria"])
    assert found["winner_on_test"]["kappa"] == 1
    assert len(next(judge_blocks(tuning.written()))["examples"]) == 6


def test_criteria_are_rewritten_from_development_disputes_and_notes(tuning):
    def says(n, request):
        if "Rewrite the criteria" in request.instructions:
            return {"criteria": "Multiples of three fail."}
        return truth(n) if "Multiples" in request.instructions else True

    tuning.prepare()
    tuning.says["dear"] = says
    config = tuning.project.folder / "venire.yaml"
    config.write_text(yaml.safe_dump(yaml.safe_load(config.read_text()) | CAPTURE))
    notes = "".join(f"r{n},{truth(n)},note {n}.\n" for n in range(COUNT))
    (tuning.project.folder / "sheet.csv").write_text(f"ID,Label,Note\n{notes}")
    assert venire(tuning.project, "label", "sheet.csv").returncode == 0
    found = tuning.result("--best", skip=PROMPT_CHANGES[:3])
    assert tuning.written()["judge"]["criteria"] == "Multiples of three fail."
    (request,) = [it for it in tuning.provider.calls if "Rewrite" in it.instructions]
    shown = [f"r{n}" for n in range(COUNT) if f"note {n}." in request.text]
    assert len(shown) == 12
    assert set(shown) <= set(found["against"]["fixed"])  # which are development rows
    assert "people said" in request.text
    assert "people said" not in "".join(tuning.stored())  # no purge would find it


def test_a_given_candidate_gets_no_credit_for_its_own_examples(tuning):
    tuning.prepare(rows(120))
    known = [n for n in range(120) if is_development(n) and n % 20 == 1]
    examples = [it | {"label": truth(n)} for n, it in enumerate(rows(120)) if n in known]
    tuning.says["told"] = lambda n, it: truth(n) if n in known else tuning.says["dear"](n, it)
    found = tuning.result("--best", others=[model("told", examples=examples)])
    assert found["status"] == "kept"


def test_a_candidate_cannot_lift_the_cap_of_an_evaluator_with_its_id(tuning):
    tuning.prepare(rows(120))
    tuning.project.configure(settings(model("dear") | {"id": JUDGE}, model("good", cap=0.01)))
    tuning.says["good"] = tuning.says["dear"]
    assert tuning.run(others=[model("good", 5)]).returncode == 3
    assert all(it.used <= 0.01e9 for it in tuning.project.spend() if it.evaluator == "good")


@pytest.mark.parametrize(("options", "cap"), [(("--max-usd", 0.9), 5), ((), 0.9)])
def test_a_cap_holds_over_all_rounds(tuning, options, cap):
    tuning.prepare(cap=cap)
    done = tuning.run(*options, skip=())
    assert done.returncode == 3, done.stdout
    assert 0.7 < tuning.project.used_usd() <= 0.9
    assert "Nothing was written" in done.stderr
    assert not tuning.out.exists()


def test_too_few_labels_cost_nothing(tuning):
    tuning.prepare(rows(40))
    done = tuning.run()
    assert (done.returncode, tuning.provider.calls, tuning.out.exists()) == (1, [], False)
    assert "it takes 60 labelled rows in the log, and there are 40" in done.stdout


def test_what_could_leak_or_overwrite_is_refused_before_any_call(tuning):
    tuning.prepare()
    ungated = model("good")
    del ungated["judge"]["external"]
    assert "external" in tuning.run(others=[ungated]).stderr
    assert "one verdict" in tuning.run(others=[model("pair", method="pairwise")]).stderr
    tuning.out.write_text("mine: 1\n")
    assert "was not written by `tune`" in tuning.run().stderr
    tuning.out = tuning.project.folder / "venire.yaml"
    assert "would overwrite" in tuning.run().stderr
    assert not tuning.provider.calls


def test_a_file_in_another_folder_names_the_same_store_and_checks(tuning):
    tuning.prepare(rows(120))
    (tuning.project.folder / "mine.py").write_text("def check(record):\n    return True\n")
    own = {"id": "own", "sample_rate": 1, "use": "mine:check"}
    tuning.project.configure(settings(model("dear") | {"id": JUDGE}, own))
    tuning.out = tuning.project.folder / "other" / "tuned.yaml"
    tuning.out.parent.mkdir()
    tuning.result()
    assert load_config(tuning.out).plan.store == tuning.project.store
    assert f"{tuning.project.folder / 'mine.py'}:check" in tuning.out.read_text()


def test_rows_with_very_long_ids_are_tuned_on(tuning):
    records = [it | {"id": it["id"] + "語" * 200} for it in rows(COUNT)]
    tuning.project.configure(settings(model("dear", 10) | {"id": JUDGE}))
    tuning.project.log(records)
    labels = [{"id": it["id"], "label": truth(n)} for n, it in enumerate(records)]
    sheet = tuning.project.log(labels, "labels.jsonl")
    assert venire(tuning.project, "label", sheet).returncode == 0
    found = tuning.result()
    assert found["development_labels"] + found["test_labels"] == COUNT
