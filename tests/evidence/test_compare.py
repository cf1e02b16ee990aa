import json
from itertools import product

import pytest
from reporting import venire
from statsmodels.stats.proportion import confint_proportions_2indep
from support import JUDGE, environment, judge, settings

from venire.evidence.stats.differences import PairedCounts, mcnemar, paired_difference
from venire.mock import Answer, MockProvider

CHECK = {"id": JUDGE, "use": "code-regex", "params": {"pattern": "good"}, "sample_rate": 1}


@pytest.fixture
def provider(monkeypatch):
    provider = MockProvider()
    provider.script(False, containing="wrong!")
    with provider.serve() as url:
        for name, value in environment(url).items():
            monkeypatch.setenv(name, value)
        yield provider


def answers(passes, side="", **keys):
    """`keys` give each row's id, case or prompt as a pattern of its number."""
    keys = {"prompt": "Question {n}"} | keys
    return [
        {key: form.format(n=n, third=n // 3) for key, form in keys.items()}
        | {"response": f"{side} {n} " + ("good" if passed else "wrong!")}
        for n, passed in enumerate(passes)
    ]


def compare(project, a, b, *arguments, evaluator=CHECK):
    project.configure(settings(evaluator))
    files = project.log(a, "a.jsonl"), project.log(b, "b.jsonl")
    ran = venire(project, "compare", *files, "--json", *arguments)
    return ran, ran.json["evaluators"][JUDGE]


A = [True] * 22 + [False] * 28
B = [True] * 20 + [False] * 2 + [True] * 12 + [False] * 16


@pytest.mark.parametrize(
    ("keys_a", "keys_b", "on"),
    [
        ({"case": "c{n}", "id": "a{n}"}, {"case": "c{n}", "id": "b{n}", "prompt": "?"}, "case"),
        ({"id": "r{n}"}, {"id": "r{n}"}, "id"),
        ({"id": "a{n}"}, {"id": "b{n}"}, "prompt"),
        ({"prompt": "O\u00f9 {n}\n?"}, {"prompt": "Ou\u0300\u00a0{n}\r\n?"}, "prompt"),
        ({}, {}, "prompt"),  # the derived ids match only where the answer is the same
    ],
)
def test_rows_are_paired_whatever_their_order(project, keys_a, keys_b, on):
    ran, found = compare(project, answers(A, **keys_a), answers(B, **keys_b)[::-1])
    assert (ran.returncode, ran.json["paired_on"], found["pairs"]) == (0, on, 50)
    figures = found["difference"], *found["interval"], found["p_value"]
    assert figures == pytest.approx((0.2, 0.0562, 0.3292, 0.01294), abs=1e-4)
    assert (found["better"], found["worse"], len(found["regressions"])) == (12, 2, 2)


@pytest.mark.parametrize("prompts", [("A {n}", "B {n}"), ("Summarise.", "Summarise.")])
def test_other_cases_get_the_two_proportion_interval(project, prompts):
    a = answers([n < 48 for n in range(80)], "a", prompt=prompts[0])
    ran, found = compare(project, a, answers([n < 56 for n in range(70)], prompt=prompts[1]))
    assert ran.json["paired_on"] is None
    expected = confint_proportions_2indep(56, 70, 48, 80, method="newcomb")
    assert found["interval"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("a", "b", "arguments", "status"),
    [
        (B, A, [], 4),
        (B, A, ["--max-drop", 0.05], 4),
        (B, A, ["--max-drop", 0.1], 5),
        (B, A, ["--max-drop", 0.4], 0),
        (A, A, [], 0),
        (A[:3], A[:3], ["--max-drop", 0.05], 0),
        (A, A, ["--max-drop", 0], 0),
        (A, A[:1], [], 1),
        (A, [], [], 1),
    ],
)
def test_the_exit_status(project, a, b, arguments, status):
    assert compare(project, answers(a), answers(b), *arguments)[0].returncode == status


def test_tries_of_a_case_are_compared_as_one(project):
    a, b = answers([True] * 30, case="c{third}"), answers([True, True, False] * 10, case="c{third}")
    _, found = compare(project, a, b)
    assert (found["pairs"], found["difference"]) == (10, pytest.approx(-1 / 3))


def test_both_files_are_sampled_alike_and_nothing_is_paid_for_twice(project, provider):
    a, b = answers(A * 4, id="a{n}"), answers(B * 4, "b", id="b{n}")
    ran, found = compare(project, a, b, evaluator=judge(rate=0.25))
    assert 30 < found["pairs"] == found["a"]["sampled"] == found["b"]["sampled"] < 70
    assert ran.json["spent_usd"] == pytest.approx(project.used_usd())
    again, _ = compare(project, a, b, evaluator=judge(rate=0.25))
    assert again.json == ran.json | {"spent_usd": 0}


def test_a_cap_stops_both_files_at_the_same_case(project, provider):
    a, b = answers(A * 4), answers(B * 4, "b")
    ran, found = compare(project, a, b, "--max-usd", 0.03, evaluator=judge())
    assert (ran.returncode, project.used_usd() <= 0.03) == (3, True)
    assert found["pairs"] > 10 > found["a"]["unpaired"] + found["b"]["unpaired"]


def test_rows_that_one_side_loses_are_shown_and_fail_the_run(project, provider):
    provider.script(Answer(text="No idea."), containing="candidate 7 ")
    a, b = answers([True] * 60), answers([True] * 60, "candidate")
    ran, found = compare(project, a, b, "--max-drop", 0.2, evaluator=judge())
    assert (ran.returncode, found["b"]["causes"]) == (1, {"unreadable_reply": 1})
    assert (found["a"]["unpaired"], "of B's rows" in ran.stderr) == (1, True)


def test_as_a_command_with_one_side_piped(project):
    project.configure(settings(CHECK))
    piped = "".join(json.dumps(row) + "\n" for row in answers(A, id="r{n}"))
    run = project.run("compare", project.log(answers(B, id="r{n}")), "-", input=piped)
    assert run.returncode == 4, run.stderr
    assert "B minus A: -20.0 points (-32.9 to -5.6)" in run.stdout
    assert "Worse in B: r22, r23" in run.stdout


def test_ids_that_are_only_row_numbers_do_not_pair_different_prompts(project):
    def numbered(records):
        return [record | {"id": n} for n, record in enumerate(records)]

    a, b = answers([True] * 30 + [False] * 70, "a"), answers([True] * 20 + [False] * 80, "b")
    ran, _ = compare(project, numbered(a), numbered(b[::-1]))
    assert (ran.json["paired_on"], ran.returncode) == ("prompt", 4)


def test_row_numbers_do_not_pair_files_that_share_no_prompt(project):
    a, b = answers(A, id="{n}"), answers(B[:30], id="{n}", prompt="Another {n}")
    ran, found = compare(project, a, b)
    assert (ran.json["paired_on"], found["regressions"], found["b"]["missing"]) == (None, [], 0)
    assert "--map case=id" in ran.stderr
    assert compare(project, a, b, "--map", "case=id")[1]["pairs"] == 30


def test_ids_that_are_no_row_numbers_pair_a_reworded_prompt(project):
    a, b = answers(A, id="{n}-login"), answers(B, id="{n}-login", prompt="Please: {n}")
    assert compare(project, a, b)[0].json["paired_on"] == "id"


@pytest.mark.parametrize("redact", [False, True])
@pytest.mark.parametrize(
    ("system", "prompt", "order", "on"),
    [
        ("Be kind.", "Question {n}", 1, "id"),
        (None, "Question {n}", 1, "id"),
        ("Be kind.", "Question {n}", -1, "prompt"),
        ("Be brief.", "Another {n}", 1, None),
    ],
)
def test_runs_are_paired_as_their_files_are(location, project, redact, system, prompt, order, on):
    project.configure(settings(CHECK, redact=redact))
    a = answers(A, prompt="Question {n} ann@example.com", system_prompt="Be brief.")
    b = answers(
        B, prompt=f"{prompt} ann@example.com", **{"system_prompt": system} if system else {}
    )
    for name, records in ("a", a), ("b", b[::order]):
        log = project.log([it | {"id": n} for n, it in enumerate(records)], f"{name}.jsonl")
        venire(project, "score", log, "--run", name)
    files = venire(project, "compare", "a.jsonl", "b.jsonl", "--json").json
    for side in "b", "b.jsonl":
        ran = venire(project, "compare", "a", side, "--json")
        assert (ran.json, "row numbers" in ran.stderr) == (files, not on)
    venire(project, "store", "export", "export.jsonl")
    venire(project, "store", "import", "export.jsonl", "--store", "copy.db")
    assert venire(project, "compare", "a", "b", "--json", "--store", "copy.db").json == files
    assert (files["paired_on"], files["evaluators"][JUDGE]["worse"]) == (on, on and 2)


def test_a_file_is_no_worse_than_itself_but_new_answers_need_rows_to_show_it(location, project):
    tries = answers(A[18:24], case="c{third}")
    ran, found = compare(project, tries, tries, "--max-drop", 0.01)
    assert (ran.returncode, found["conclusion"], found["interval"]) == (0, "not_worse", [0, 0])
    assert "their answers are the same" in venire(project, "compare", "a.jsonl", "a.jsonl").stdout
    assert compare(project, answers(A), answers(A, "new"), "--max-drop", 0.01)[0].returncode == 5


def test_cases_that_b_lacks_are_its_unscored_rows(location, project):
    a, b = answers([True] * 100, id="r{n}"), answers([True] * 100, "b", id="r{n}")
    ran, found = compare(project, a, b[:1])
    assert (ran.returncode, found["b"]["missing"], found["b"]["bounds"]) == (1, 99, [0.01, 1])
    assert (found["bounds"], "99.0% of B's rows" in ran.stderr) == ([-0.99, 0], True)
    assert compare(project, a, b[:99])[0].returncode == 0
    assert compare(project, a, b[:90], "--max-unscored", 0.1)[0].returncode == 0
    assert compare(project, a[:50], b)[0].returncode == 0  # B may have more


def test_the_interval_leaves_out_zero_exactly_when_the_test_does():
    for both, neither, worse, better in product(
        (0, 9, 100, 5000), (0, 100), range(16), range(1, 16)
    ):
        for pairs in (
            PairedCounts(both, worse, better, neither),
            PairedCounts(both, 6, 0, neither),
        ):
            found = paired_difference(pairs)
            assert (found.high < 0 or found.low > 0) == (mcnemar(pairs) < 0.05), pairs


@pytest.mark.parametrize(
    ("worse", "better", "arguments", "p", "words", "status"),
    [
        (5, 0, [], "0.0625", "The data cannot tell whether B is worse than A.", 0),
        (6, 0, [], "0.0312", "B is WORSE than A.", 4),
        (6, 0, ["--max-drop", 0.2], "0.0312", "B is worse than A, but by less than 20 points.", 0),
        (6, 0, ["--max-drop", 0.05], "0.0312", "B is worse than A. The data cannot tell", 5),
        (0, 6, [], "0.0312", "B is not worse than A: it is better.", 0),
    ],
)
def test_the_words_agree_with_the_test(project, worse, better, arguments, p, words, status):
    same = [True] * 60 + [False] * 34
    a, b = ([first] * worse + [not first] * better + same for first in (True, False))
    compare(project, answers(a), answers(b))
    ran = venire(project, "compare", "a.jsonl", "b.jsonl", *arguments)
    assert (f"p = {p})" in ran.stdout, words in ran.stdout, ran.returncode) == (True, True, status)
