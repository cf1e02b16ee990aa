import csv
import io
import json

import pytest
from labelling import CAPTURE, label, score, truth, validate
from reporting import venire
from support import JUDGE, judge, rows, settings

from venire.sources import read_records

RUBRIC = judge(id="helpful", method="pointwise-rubric", rubric={"id": "helpfulness"})
PAIRS = judge(id="better", method="pairwise")


def counts(done):
    return {name: n for name, n in done.items() if n and isinstance(n, int)}


def sheet(text):
    return list(csv.DictReader(io.StringIO(text.removeprefix("\ufeff"), newline="")))


def fill_in(project, filled):
    with (project.folder / "filled.csv").open("w", newline="", encoding="utf-8-sig") as stream:
        writer = csv.DictWriter(stream, filled[0])
        writer.writeheader()
        writer.writerows(filled)
    return json.loads(venire(project, "label", "filled.csv", "--json").stdout)


def test_labels_may_come_before_or_after_the_judging(project, location):
    project.configure()
    assert counts(label(project, range(30))) == {"added": 30, "not_judged_yet": 30}
    assert validate(project)["left_out"] == {"not_judged": 30}
    score(project, 60)
    assert counts(label(project, range(60))) == {"added": 30, "unchanged": 30}
    found = validate(project)
    assert (found["confusion"]["counts"], found["gold_revision"]) == ([[40, 0], [0, 20]], 60)


def test_a_label_is_replaced_or_undone_only_by_its_own_annotator(project, location):
    score(project, 1)
    label(project, [0], "--annotator", "first")
    label(project, [0], annotator="second")
    assert counts(label(project, [0], said=lambda _: "pass", annotator="first")) == {"replaced": 1}
    assert counts(label(project, [0], said=lambda _: "undo", annotator="second")) == {"removed": 1}
    found = validate(project)
    assert (found["confusion"]["counts"], found["gold_revision"]) == ([[0, 1], [0, 0]], 4)


@pytest.mark.parametrize(
    "text",
    [
        "id,label\nr0,fail\nr1,pass\nr2,\n",
        "id,label\nr0,Incorrect\nr1,👍\nr2,\n",
        "\ufeffMy labels\r\n\r\nRequest ID;Label \r\nr0; No\r\nr1;YES\r\nr2;\r\n",
        "req_id\tlabel\tnote\nr0\t0.0\t\nr1\t1.0\tfine\nr2\t\tunsure\n",
        '[{"id": "r0", "label": false}, {"id": "r1", "label": 1}, {"id": "r2", "label": null}]',
    ],
)
def test_a_file_as_people_save_it(project, text):
    score(project, 3)
    (project.folder / "labels.txt").write_bytes(text.encode())
    done = venire(project, "label", "labels.txt")
    assert (done.returncode, done.stdout.splitlines()[0]) == (0, "Labels: 2 added, 1 blank.")
    assert validate(project)["confusion"]["counts"] == [[1, 0], [0, 1]]


@pytest.mark.parametrize(
    ("row", "why"),
    [
        ({"id": "r1", "label": "maybe"}, "write pass or fail"),
        ({"id": "r1", "label": 0.7}, "write pass or fail"),
        ({"label": "pass"}, "has no `id`"),
        ({"id": "r1", "label": "pass", "metric": "other"}, "No judge or metric is called"),
        ({"id": "r1", "label": "pass", "content_hash": "1.2E+31"}, "is damaged"),
        ({"id": "r1", "label": "pass", "tags": ["demo"]}, "never gold"),
        ({"id": "r1", "label": "pass", "source": "model"}, "only people's labels"),
        ({"id": "r1", "label": "pass", "annotator": "claude-haiku-4-5"}, "only people's labels"),
    ],
)
def test_a_bad_row_is_refused_and_the_rest_are_kept(project, row, why):
    project.configure()
    path = project.log([{"id": "r0", "label": "fail"}, row])
    done = venire(project, "label", path.name)
    assert done.returncode == 1
    assert done.stderr.startswith("log.jsonl:2: ")
    assert why in done.stderr
    assert "1 added, 1 refused" in done.stdout


def test_differing_labels_in_one_file_are_both_refused(project):
    project.configure()
    done = label(project, [{"id": "r0", "label": "pass"}, {"id": "r0", "label": "fail"}])
    assert (done["added"], len(done["refused"])) == (0, 2)


def test_exported_outcomes_are_not_labels(project):
    score(project, 3)
    venire(project, "outcomes", "--out", "outcomes.csv")
    assert "--map label=COLUMN" in venire(project, "label", "outcomes.csv").stderr
    assert "3 refused" in venire(project, "label", "outcomes.csv", "--map", "label=pass").stdout


def test_labels_of_demo_traffic_are_never_gold(project):
    score(project, [row | {"tags": ("demo",)} for row in rows(90)])
    label(project, range(90))
    found = validate(project)
    assert (found["n"], found["promoted"], found["left_out"]) == (0, False, {"demo": 90})
    assert venire(project, "label", "--export", 5).returncode == 2


def test_an_id_with_two_contents_needs_its_hash(project, location):
    project.configure()
    label(project, [1])
    score(project, rows(2))
    score(project, [row | {"response": "Another"} for row in rows(2)])
    assert validate(project)["left_out"] == {"ambiguous": 1}
    assert "content_hash" in label(project, [0])["refused"][0]["why"]
    first, second = (it.content_hash for it in project.outcomes()[:2])
    label(
        project,
        [
            {"id": it.req_id, "content_hash": it.content_hash, "label": "pass"}
            for it in project.outcomes()
            if it.content_hash in (first, second)
        ],
    )
    found = validate(project)
    assert (found["n"], found["left_out"]) == (2, {})


@pytest.mark.parametrize("ids", [{}, {"id": "same"}])
def test_a_labelled_log_needs_no_ids_of_its_own(project, ids):
    log = [
        {"prompt": f"Question <{n}>", "response": "Yes", "ok": truth(n), **ids} for n in range(12)
    ]
    project.configure()
    assert venire(project, "label", project.log(log), "--map", "label=ok").returncode == 0
    score(project, read_records([project.folder / "log.jsonl"]))
    assert validate(project)["confusion"]["counts"] == [[8, 0], [0, 4]]


@pytest.mark.parametrize(
    ("labels", "metric"),
    [("pass fail", JUDGE), ("1 0", JUDGE), ("1 4", "helpful"), ("A", "better")],
)
def test_the_labels_tell_the_metric_where_only_one_fits(project, labels, metric):
    project.configure(settings(judge(), RUBRIC, PAIRS))
    written = [{"id": f"r{n}", "label": it} for n, it in enumerate(labels.split())]
    assert label(project, written)["revisions"] == {metric: len(written)}


def test_a_metric_is_never_guessed(project):
    project.configure(settings(judge(), judge(id="polite", criteria="Polite?")))
    done = venire(project, "label", project.log([{"id": "r0", "label": "pass"}]))
    assert done.returncode == 2
    assert f"--metric: {JUDGE}, polite" in done.stderr
    assert label(project, [0], "--metric", "polite")["revisions"] == {"polite": 1}


@pytest.mark.parametrize("captured", [True, False])
def test_a_sheet_shows_the_text_but_no_verdict_and_survives_a_spreadsheet(
    project, location, captured
):
    ids = ["=1+1", "'=2", "007", "-5", "plain"]
    log = [
        row | {"id": id, "response": "@SUM(A1)\n«é»"} for id, row in zip(ids, rows(5), strict=True)
    ]
    score(project, log, config=settings() | (CAPTURE if captured else {}))
    text = venire(project, "label", "--export", 9, *([] if captured else [project.log(log)])).stdout
    filled = sheet(text)
    assert list(filled[0]) == [
        "id",
        "label",
        "annotator",
        "note",
        "prompt",
        "response",
        "metric",
        "content_hash",
    ]
    assert sorted(row["id"] for row in filled) == ["'-5", "'=1+1", "'=2", "007", "plain"]
    assert {(row["label"], row["response"]) for row in filled} == {("", "'@SUM(A1)\n«é»")}
    saved = [row | {"id": row["id"].lstrip("0"), "label": "pass"} for row in filled]
    assert counts(fill_in(project, saved)) == {"added": 5}
    assert validate(project)["n"] == 5
    assert "no unlabelled row" in venire(project, "label", "--export", 9).stderr


def test_an_escaped_id_is_read_without_its_hash_too(project):
    score(project, [rows(1)[0] | {"id": "-5"}])
    assert counts(fill_in(project, [{"id": "'-5", "label": "pass"}])) == {"added": 1}


def test_a_sheet_without_text_says_how_to_get_it(project):
    score(project, 20)
    done = venire(project, "label", "--export", 5, "--out", "sheet.csv")
    assert "no text to read" in done.stderr
    assert len(sheet((project.folder / "sheet.csv").read_text())) == 5
    assert venire(project, "label", "--export", 5, "--out", "sheet.csv").returncode == 2


def test_a_sheet_made_before_judging_holds_only_rows_that_will_be_judged(project):
    config = settings(judge(rate=0.2))
    project.configure(config)
    filled = sheet(venire(project, "label", "--export", 15, project.log(rows(200))).stdout)
    fill_in(project, [row | {"label": "pass"} for row in filled])
    score(project, 200, config=config)
    assert validate(project)["n"] == 15
