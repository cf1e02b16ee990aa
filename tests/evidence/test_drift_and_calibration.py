import random

import pytest
from msgspec.structs import replace
from outcome_rows import DAY, START, outcome, verdicts
from reporting import configure, keep, venire
from serving import in_process, until
from support import JUDGE, judge, settings

from venire.evidence.reports.calibration import raw_score
from venire.store import Store
from venire.store.evidence.promotions import stored_fits

PSI, SEASONAL = "psi-window-v1", "robust-seasonal-v1"
DRIFT = {"detectors": [PSI, SEASONAL]}


def quality(**more):
    return {"quality": {"enabled": True, "confidence": 0.9, **more}}


def day(number, passes, ours, **more):
    return verdicts(passes, 100 - passes, ts=START + number * DAY, **ours, **more)


def steady_week(ours, **more):
    passes = (90, 92, 88, 91, 89, 93, 90)
    return [o for number, count in enumerate(passes) for o in day(number, count, ours, **more)]


def states(scan):
    return {
        model: [check["state"] for check in segment["checks"].values()]
        for model, segment in scan["segments"].items()
    }


def test_each_model_is_drifting_clean_or_unmeasured(location, project):
    ours = configure(project, drift=DRIFT)
    keep(project, steady_week(ours, model="a") + steady_week(ours, model="b"))
    keep(project, day(7, 60, ours, model="a") + day(7, 89, ours, model="b"))
    keep(project, day(7, 10, ours, model="new"))
    ran = venire(project, "drift", "--json", "--fail")
    assert (ran.returncode, ran.json[JUDGE]["state"]) == (4, "drifting")
    expected = {"a": ["drifting"] * 2, "b": ["clean"] * 2, "new": ["unmeasured"] * 2}
    assert states(ran.json[JUDGE]) == expected
    assert "pass rate 60.0%, usually 90.4%" in venire(project, "drift").stdout
    assert venire(project, "drift", "--fail", "--at", "2026-09-28").returncode == 0


def test_without_a_detector_or_across_versions_drift_is_unmeasured(project):
    ours = configure(project, drift={"detectors": ["homemade"]})
    keep(project, steady_week(ours | {"eval_ver": "old"}) + day(7, 20, ours))
    ran = venire(project, "drift", "--json", "--fail")
    assert (ran.returncode, ran.json[JUDGE]["detectors"], "Unknown" in ran.stderr) == (5, [], True)
    configure(project, drift=DRIFT)
    assert "need 50, have 0" in venire(project, "drift").stdout
    assert venire(project, "drift", "--fail").returncode == 5


def test_scores_that_move_within_a_pass_are_drift_too(project):
    ours = configure(project, drift=DRIFT)
    keep(project, steady_week(ours) + verdicts(90, 0, value=0.75, ts=START + 7 * DAY, **ours))
    keep(project, verdicts(0, 10, ts=START + 7 * DAY, **ours))
    assert states(venire(project, "drift", "--json").json[JUDGE]) == {"": ["drifting", "clean"]}


@pytest.mark.parametrize(("bugs", "state"), [(11, "clean"), (50, "drifting")])
def test_a_category_that_grows_is_drift(location, project, bugs, state):
    ours = configure(project, drift=DRIFT) | {"status": "scored", "cause": None}
    for number, count in enumerate([10] * 7 + [bugs]):
        names = ["bug"] * count + ["bill", "other"] * ((100 - count) // 2)
        keep(project, [outcome(None, START + number * DAY, category=it, **ours) for it in names])
    assert states(venire(project, "drift", "--json").json[JUDGE]) == {"": [state, "unmeasured"]}
    assert "%, usually 10.0%" in venire(project, "drift").stdout


def test_categories_with_no_pass_count_as_verdicts_in_the_note_on_cases(project):
    ours = configure(project) | {"status": "scored", "cause": None, "category": "bug"}
    keep(project, [outcome(None, START, case=f"c{n % 10}", **ours) for n in range(60)])
    assert "60 verdicts tell as much as 10 " in venire(project, "report").stdout


def test_a_weekly_dip_is_usual_once_there_are_weeks_of_it(project):
    ours = configure(project, drift={"detectors": [SEASONAL]})
    keep(project, [o for n in range(50) for o in day(n, 90 if n % 7 else 50, ours)])
    assert venire(project, "drift", "--fail").returncode == 0
    assert venire(project, "drift", "--fail", "--at", "2026-10-06").returncode == 4


def test_an_hour_just_begun_or_a_date_to_come_hides_nothing(project):
    ours = configure(project, drift={"detectors": [SEASONAL]})
    stray = [outcome(ts=ts, **ours) for ts in (START + 7 * DAY + 3600, 2**33)]
    keep(project, steady_week(ours) + day(7, 50, ours) + stray)
    assert venire(project, "drift", "--fail").returncode == 4


def said(rows, agreement=0.9):
    chance = random.Random(0)
    return [(o, o.passed == (chance.random() < agreement)) for o in rows]


def named(rows):
    """Ids decide the holdout, so they must not depend on which tests ran before."""
    return [replace(o, req_id=f"{o.ts:%j}-{n}") for n, o in enumerate(rows)]


def claim(project):
    ran = venire(project, "calibrate", "--json")
    assert ran.returncode == 0, ran.stderr
    return ran.json[JUDGE][""]


def test_calibration_is_off_until_it_is_asked_for(project):
    keep(project, day(0, 90, configure(project)))
    ran = venire(project, "calibrate")
    assert (ran.returncode, "evals.calibration.quality" in ran.stderr) == (2, True)


def test_each_trigger_refits_and_nothing_else_does(location, project):
    ours = configure(project, calibration=quality())
    rows = named(steady_week(ours))
    keep(project, rows, said(rows[:60]))
    found = claim(project)
    assert (found["state"], found["trigger"]) == ("too_few", "new_version")
    assert "need 50" in found["why_not"]
    keep(project, labels=said(rows))
    found = claim(project)
    assert (found["state"], found["trigger"], found["drift"]) == (
        "calibrated",
        "stale",
        "unmeasured",
    )
    assert found["calibration"]["bins"][1]["probability"]["value"] == pytest.approx(0.9, abs=0.04)
    assert not claim(project)["refitted"]
    assert "90% CI" in venire(project, "calibrate").stdout
    configure(project, calibration=quality(confidence=0.99))
    wider = claim(project)
    lows = [it["calibration"]["bins"][1]["probability"]["low"] for it in (wider, found)]
    assert (wider["trigger"], lows[0] < lows[1]) == ("config", True)
    configure(project, calibration=quality(confidence=0.99, refit_interval="1ms"))
    assert claim(project)["trigger"] == "schedule"


def test_there_is_no_claim_while_drift_fires_and_then_newer_labels_take_over(project):
    ours = configure(project, calibration=quality(), drift={"detectors": [PSI]})
    rows = named(steady_week(ours))
    keep(project, rows, said(rows))
    assert claim(project)["drift"] == "clean"
    keep(project, day(7, 40, ours))
    found = claim(project)
    assert (found["state"], found["trigger"], found["calibration"]) == ("drifting", "drift", None)
    later = named([o for number in range(8, 16) for o in day(number, 40, ours)])
    keep(project, later)
    found = claim(project)
    assert (found["state"], found["predates_drift"]) == ("calibrated", True)
    keep(project, labels=said(later, agreement=0.6))
    found = claim(project)
    assert (found["labels"], found["predates_drift"]) == (800, False)
    assert found["calibration"]["bins"][1]["probability"]["value"] == pytest.approx(0.6, abs=0.08)


@pytest.mark.parametrize(
    ("fields", "score"),
    [
        ({"passed": False}, 0),
        ({"passed": False, "margin": 1 / 3}, 1 / 3),
        ({"passed": True, "margin": 0.6}, 0.8),
        ({"passed": True, "value": 0.9, "margin": 0.5}, 0.9),
        ({"passed": True, "value": 1.0, "score": 5, "margin": 0.2}, 1),
        ({"passed": None}, None),
    ],
)
def test_the_raw_score_of_each_kind_of_verdict(fields, score):
    assert raw_score(outcome(**fields)) == pytest.approx(score)


@pytest.mark.asyncio
async def test_the_daemon_refits_by_itself(project):
    ours = configure(project, calibration=quality())
    rows = named(steady_week(ours))
    keep(project, rows, said(rows))

    def fits():
        with Store(project.store) as store, store.reading() as db:
            return stored_fits(db, JUDGE, ours["eval_ver"])

    async with in_process(project, settings(judge(), calibration=quality())):
        await until(fits)
    found = claim(project)
    assert (found["state"], found["refitted"]) == ("calibrated", False)
