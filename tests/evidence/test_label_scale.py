"""A level means something only on the scale that it was given on."""

import pytest
from labelling import label, score, validate, venire
from serving import in_process
from support import JUDGE, judge, settings

from venire.mock import MockProvider
from venire.store import Store
from venire.store.evidence.labels import stored_labels


def rubric(top, threshold):
    levels = {level: f"Level {level}" for level in range(1, top + 1)}
    rubrics = [{"id": "tone", "criteria": "Warm", "levels": levels, "threshold": threshold}]
    return settings(judge(method="pointwise-rubric", rubric={"id": "tone"}), rubrics=rubrics)


def of_five(n, _=None):
    return n % 5 + 1


def test_labels_of_another_scale_are_left_out_until_it_returns(project, location):
    def report():
        return venire(project, "report", "--json").json[JUDGE]

    score(project, 100, of_five, rubric(5, 4))
    label(project, range(100), said=of_five)
    score(project, 100, lambda n, _: 2 * of_five(n), rubric(10, 8))
    found = report()
    assert (found["pass_rate"], found["corrected"]) == (0.4, None)
    assert "100 labelled on another scale" in venire(project, "report").stdout
    assert validate(project, "--dry-run")["left_out"] == {"other_kind": 100}
    assert venire(project, "label", "--export", "7", "--out", "s.csv", "--json").json["rows"] == 7

    score(project, 100, of_five, rubric(5, 3))
    assert report()["corrected"]["rate"] == pytest.approx(0.6, abs=0.02)

    project.configure(rubric(10, 8))
    assert label(project, range(100), said=lambda n: 2 * of_five(n))["replaced"] == 100
    assert report()["corrected"]["rate"] == pytest.approx(0.4, abs=0.02)


def test_a_sheet_made_for_another_scale_is_refused(project):
    score(project, 5, of_five, rubric(5, 4))
    venire(project, "label", "--export", "5", "--out", "sheet.csv")
    sheet = project.folder / "sheet.csv"
    sheet.write_text(sheet.read_text("utf-8").replace(",,,", ",4,,"), "utf-8")
    project.configure(rubric(10, 8))
    done = venire(project, "label", sheet, "--json").json
    assert (done["added"], len(done["refused"])) == (0, 5)
    project.configure(rubric(5, 4))
    assert venire(project, "label", sheet, "--json").json["added"] == 5


def test_a_scale_moves_with_its_labels(project):
    score(project, 5, of_five, rubric(5, 4))
    label(project, range(5), said=of_five)
    venire(project, "store", "export", "all.jsonl")
    venire(project, "store", "import", "all.jsonl", "--store", "other.db")
    with Store(project.folder / "other.db") as store, store.reading() as db:
        assert {it.scale for it in stored_labels(db, JUDGE)} == {"1,2,3,4,5"}


@pytest.mark.asyncio
async def test_a_label_sent_to_the_daemon_records_its_scale(project):
    said = {"metric": JUDGE, "source": "human", "score": 2}
    items = [said | {"req_id": "a"}, said | {"req_id": "b", "levels": [0, 1, 2]}]
    config = rubric(5, 4)
    config["evals"]["outcomes"] = {"api_enabled": True}
    async with in_process(project, config, MockProvider()) as daemon:
        answer = await daemon.client.post("/tt/api/v1/outcomes", json={"outcomes": items})
        assert answer.json()["accepted"] == 2
    with Store(project.store) as store, store.reading() as db:
        assert sorted(it.scale for it in stored_labels(db, JUDGE)) == ["0,1,2", "1,2,3,4,5"]
