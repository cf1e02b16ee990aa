"""`eval_ver` covers all that can change a verdict, and nothing else."""

import os
import subprocess
import sys

import pytest

from judges.bench import calls, seat, seats
from venire import judges
from venire.judges import Rubric, Stage, cascade, check, eval_ver, function_check, judge, panel

BOOL = judges.pointwise()


def graded(criteria="Warm?", top="Warm", threshold=2):
    return judge(judges.rubric(Rubric(criteria, {1: "Cold", 2: "Mild", 3: top}, threshold)), seat())


def staged(**rule):
    return cascade([Stage("a", check("code-exact-match"), **rule), Stage("b", judge(BOOL, seat()))])


def test_all_that_can_change_a_verdict_changes_the_version():
    methods = [
        BOOL,
        judges.pointwise("Kind?"),
        judges.pointwise("Kind!"),
        judges.reference("Kind?"),
    ]
    different = [
        *(judge(method, seat()) for method in [*methods, judges.pairwise("Kind?")]),
        *(graded(), graded("Cold?"), graded(top="Hot"), graded(threshold=3)),
        judge(BOOL, seat("other")),
        judge(BOOL, seat(endpoint_env="OTHER_URL")),
        judge(BOOL, seat(options={"temperature": 0})),
        judge(BOOL, seat(), k=3),
        judge(BOOL, seat(), max_chars=1000),
        *(panel(BOOL, seats(3)), panel(BOOL, seats(4)), panel(BOOL, seats(3), early_stop=True)),
        *(judges.sidecar(seat(provider="sidecar"), threshold=at) for at in (0.5, 0.6)),
        *(staged(), staged(settles=["pass"]), staged(min_margin=0.5)),
        *(check("code-regex", {"pattern": pattern}) for pattern in "ab"),
        *(check("code-exact-match"), check("code-normalised-match")),
    ]
    assert len(set(map(eval_ver, different))) == len(different)


@pytest.mark.parametrize(
    "limit",
    [
        {"max_output_tokens": 9000},
        {"timeout": 1},
        {"rpm": 5, "tpm": 5},
        {"context_tokens": 4096},
        {"api_key_env": "OTHER_KEY"},
        {"families": frozenset({"x"})},
    ],
)
def test_limits_and_keys_change_neither_the_version_nor_the_vote(limit):
    one, other = judge(BOOL, seat()), judge(BOOL, seat(**limit))
    assert (eval_ver(one), calls(one)[0].key()) == (eval_ver(other), calls(other)[0].key())


def test_spelling_does_not_change_the_version():
    one = judge(judges.pointwise("Kind?"), seat(options={"a": 1, "b": 2}))
    other = judge(judges.pointwise("Kind?\n"), seat(options={"b": 2, "a": 1}))
    assert eval_ver(one) == eval_ver(other)
    stated = check("code-regex", {"must_match": True, "pattern": "a"})
    assert eval_ver(stated) == eval_ver(check("code-regex", {"pattern": "a"}))


def test_a_new_threshold_reuses_the_votes():
    assert calls(graded())[0].key() == calls(graded(threshold=3))[0].key()


def test_a_functions_version_follows_its_closure_and_params_unless_stated():
    def at_most(limit):
        return lambda record, slack=0: len(record.response) <= limit + slack

    built = [function_check(at_most(5)), function_check(at_most(5)), function_check(at_most(6))]
    built += [function_check(at_most(5), {"slack": 1})]
    built += [function_check(at_most(limit), version="1") for limit in (5, 6)]
    versions = list(map(eval_ver, built))
    assert [versions.index(version) for version in versions] == [0, 0, 2, 3, 4, 4]


PROJECT = {
    "mine.py": "import re, util\nfrom util import tidy\nWORDS = {'a', 'b', 'c'}\n"
    "def test(record):\n    return util.LIMIT > len(WORDS & set(re.split(' ', tidy(record))))\n",
    "util.py": "LIMIT = 1\nUNUSED = 1\ndef tidy(record):\n    return record.response.lower()\n",
}


def test_a_functions_version_follows_the_users_code_and_is_the_same_in_every_process(tmp_path):
    seeds = iter(range(1, 99))

    def version(old="", new=""):
        for name, text in PROJECT.items():
            (tmp_path / name).write_text(text.replace(old, new))
        program = "import mine, venire.judges as j; print(j.eval_ver(j.function_check(mine.test)))"
        env = os.environ | {"PYTHONHASHSEED": str(next(seeds))}
        return subprocess.check_output([sys.executable, "-Bc", program], cwd=tmp_path, env=env)

    first = version()
    assert version("UNUSED = 1", "# a remark\nUNUSED = 2") == first
    for edit in (("'c'", "'d'"), ("lower", "upper"), ("LIMIT = 1", "LIMIT = 2")):
        assert version(*edit) != first
