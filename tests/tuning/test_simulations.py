"""The search and the promotion test, on simulated and on recorded judges. Pass -s for figures."""

import json
import os
from pathlib import Path
from statistics import median
from types import SimpleNamespace

import numpy as np
import pytest
import yaml
from labelling import label
from reporting import venire
from support import JUDGE, environment, judge, settings

from venire.config import load_config
from venire.config.schema.settings import Validation
from venire.evidence.judge_version import JudgeVersion
from venire.evidence.stats.agreement import confusion, kappa
from venire.evidence.stats.promotion import decide
from venire.evidence.validation.measures import Classes
from venire.judges import Ballot, Verdict, Vote
from venire.mock import Answer, MockProvider
from venire.sources import read_records
from venire.transports import Usage
from venire.tuning.candidates import Candidates
from venire.tuning.prompts import Row
from venire.tuning.results import choose
from venire.tuning.search import Search

SCALE = int(os.environ.get("VENIRE_SIMULATION_SCALE", "1"))
DATA = os.environ.get("VENIRE_REFERENCE_DATA")
PROMPT_CHANGES = ("reasons", "thresholds", "examples", "criteria")
HALF = 200
VERDICTS = {
    passed: Verdict("scored", passed=passed, votes=(Ballot("m", passed, cost_usd=0.001),))
    for passed in (True, False)
}


@pytest.fixture
def fifty(project):
    project.configure(settings(judge(model="current")))
    candidates = Candidates(project.folder / "venire.yaml", None, JUDGE)
    graders = {f"m{n}": {"judge": judge(model=f"m{n}")["judge"]} for n in range(50)}
    return candidates, [candidates.compile(name, it, name) for name, it in graders.items()]


def tune(candidates, kappas, truth, random, attempt):
    """One search among judges of these true kappas: its winner, if the test labels promote it."""
    said = {
        it: (truth != (random.random(2 * HALF) < (1 - k) / 2)).tolist() for it, k in kappas.items()
    }
    current, *given = kappas
    rows = [
        Row(n, SimpleNamespace(label=it, passed=it, weight=1, outcome=VERDICTS[verdict]), None)
        for n, (it, verdict) in enumerate(zip(truth[:HALF].tolist(), said[current], strict=False))
    ]
    trials = SimpleNamespace(
        try_out=lambda some, places: {it: [VERDICTS[said[it][n]] for n in places] for it in some}
    )
    classes = Classes(JudgeVersion.of(current.evaluator), [])
    skipped = (*PROMPT_CHANGES, "checks", "panels")  # a panel of poor judges can truly be good
    options = Search(candidates, trials, rows, classes, None, skipped, str).run(given)
    if steps := choose(options[1:], options[0][1], best=False):
        (step,) = steps
        table = confusion(truth[HALF:].tolist(), said[step.candidate][HALF:])
        return decide(table, Validation(), attempt=attempt).promoted and step.candidate
    return None


def test_the_luckiest_of_poor_candidates_is_not_promoted_however_often_one_tunes(fifty):
    (candidates, given), random, runs = fifty, np.random.default_rng(1), 10 * SCALE
    kappas = {candidates.current: 0.3} | dict.fromkeys(given, 0.49)
    promoted = 0
    for truth in random.random((runs, 2 * HALF)) < 0.5:
        promoted += any(tune(candidates, kappas, truth, random, 2 + n) for n in range(5))
    print(f"\nA poor judge was promoted in {promoted} of {runs} runs of five searches.")
    assert promoted <= 0.05 * runs


def test_one_good_candidate_among_poor_ones_is_found_and_promoted(fifty):
    (candidates, given), random, runs = fifty, np.random.default_rng(2), 20 * SCALE
    kappas = {candidates.current: 0.3} | dict.fromkeys(given, 0.45) | {given[25]: 0.8}
    truths = random.random((runs, 2 * HALF)) < 0.5
    found = sum(tune(candidates, kappas, truth, random, 2) is given[25] for truth in truths)
    print(f"\nThe good judge was promoted in {found} of {runs} runs.")
    assert found >= 0.8 * runs


PRICES = {"gpt-4": 10, "text-davinci-003": 1, "bem": 0.2}


def recorded(name):
    price = {"input_per_mtok": PRICES[name], "output_per_mtok": 0}
    keys = {"method": "reference", "provider": "openai-compatible", "price": price}
    return judge(id=name, model=name, **keys)


def replayed(judge, record, verdicts):
    """Its verdict on a row from the recorded ones, and the price of those that it asks for."""
    votes = {}
    while not isinstance(step := judge.step(record, votes), Verdict):
        for slot in step:
            said = verdicts[slot.model]
            votes[slot] = Vote(said == "pass") if said else Vote(cause="unreadable_reply")
    return step.passed, sum(PRICES[slot.model] for slot in votes)


@pytest.mark.skipif(not DATA, reason="set VENIRE_REFERENCE_DATA")
@pytest.mark.timeout(1800)
def test_a_cascade_matches_gpt_4_on_nq301_for_a_fraction_of_its_bill(project, monkeypatch):
    log = Path(DATA, "pointwise_nq301.jsonl")
    rows = [json.loads(line) for line in log.read_bytes().splitlines()]
    records = list(read_records([log]))
    config = settings(recorded("gpt-4"))
    gpt_4 = project.plan(config).evaluators[0].judge
    texts = (next(iter(gpt_4.asks(it).values())).call.text for it in records)
    verdicts = {text: row["recorded_verdict"] for text, row in zip(texts, rows, strict=True)}

    def answer(request):
        said = verdicts[request.text][request.model]
        return Answer(said == "pass", text=None if said else "Unsure.", usage=Usage(100, 1))

    def on_unseen(judge, unseen):
        found = [(replayed(judge, records[n], rows[n]["recorded_verdict"]), n) for n in unseen]
        pairs = [(rows[n]["label"] == "pass", it[0]) for it, n in found if it[0] is not None]
        return kappa(confusion(*zip(*pairs, strict=True))).value, sum(it[1] for it, _ in found)

    bills, losses, folder = [], [], project.folder
    (folder / "others.yaml").write_text(yaml.safe_dump(settings(*map(recorded, list(PRICES)[1:]))))
    options = ["--with", "../others.yaml", *(f"--skip={it}" for it in PROMPT_CHANGES)]
    with MockProvider(answer, record=False).serve() as url:
        for name, value in environment(url).items():
            monkeypatch.setenv(name, value)
        for draw in range(20):
            project.folder = folder / str(draw)
            project.folder.mkdir()
            project.configure(config)
            order = np.random.default_rng(draw).permutation(len(rows))
            label(project, [{"id": rows[n]["id"], "label": rows[n]["label"]} for n in order[:400]])
            done = venire(project, "tune", "gpt-4", log, "--out", "tuned.yaml", "--json", *options)
            assert done.returncode == 0, done.stderr
            winner = load_config(project.folder / "tuned.yaml").plan.evaluators[0].judge
            (new, bill), (old, whole) = (on_unseen(it, order[400:]) for it in (winner, gpt_4))
            bills.append(bill / whole)
            losses.append(old - new)
            print(f"{bills[-1]:.0%} {new - old:+.3f}", json.loads(done.stdout)["winner"])
    print(f"Medians: {median(bills):.1%} of the bill, and kappa {-median(losses):+.3f}.")
    assert median(bills) <= 0.3
    assert median(losses) <= 0.02
