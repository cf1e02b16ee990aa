"""`eval_ver` covers all that can change a verdict, and nothing else."""

import os
import subprocess
import sys
from functools import partial

import pytest

from judges.bench import calls, seat, seats
from venire import judges
from venire.judges import (
    Record,
    Rubric,
    Stage,
    cascade,
    check,
    eval_ver,
    function_check,
    judge,
    panel,
)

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


def at_most(limit, record, slack=0, cache=None):
    return len(record.response) <= limit + slack


class Remembering:
    def __init__(self):
        self.seen = []

    def __call__(self, record):
        self.seen.append(record.id)
        return True


def stated(function, **attributes):
    vars(function).update(attributes)
    return function


def test_a_functions_version_follows_its_bound_constants_and_params_unless_stated():
    built = [function_check(partial(at_most, n, cache={at: 1})) for at, n in enumerate((5, 5, 6))]
    built += [function_check(partial(at_most, 5), {"slack": 1})]
    built += [function_check(stated(partial(at_most, limit), version="1")) for limit in (5, 6)]
    versions = list(map(eval_ver, built))
    assert [versions.index(version) for version in versions] == [0, 0, 2, 3, 4, 4]


@pytest.mark.parametrize("make", [Remembering, lambda: eval("lambda record: True")])
def test_an_object_or_a_function_with_no_source_has_a_stable_version(make):
    used = make()
    assert function_check(used).step(Record("1", response="hi"), {}).passed
    assert eval_ver(function_check(used)) == eval_ver(function_check(make()))


def test_a_stated_version_is_what_the_first_release_gave():
    params = {"slack": 1, "cache": {"b": [1.5, None], "a": "x"}}
    assert (
        eval_ver(function_check(stated(partial(at_most, 5), version="2"), params)) == "e240661982fc"
    )


PROJECT = {
    "mine.py": "import re, util\nfrom util import tidy\nWORDS = {'a', 'b', 'c'}\n"
    "def test(record):\n    return util.LIMIT > len(WORDS & set(re.split(' ', tidy(record))))\n",
    "util.py": "LIMIT = 1\ndef tidy(record):\n    return record.response.lower()\n",
}


def test_a_functions_version_follows_its_source_and_is_the_same_in_every_process(tmp_path):
    seeds = iter(range(1, 99))

    def version(old="", new=""):
        for name, text in PROJECT.items():
            (tmp_path / name).write_text(text.replace(old, new))
        program = "import mine, venire.judges as j; print(j.eval_ver(j.function_check(mine.test)))"
        env = os.environ | {"PYTHONHASHSEED": str(next(seeds))}
        return subprocess.check_output([sys.executable, "-Bc", program], cwd=tmp_path, env=env)

    first = version()
    assert version("'c'", "'d'") == first
    assert version("LIMIT >", "LIMIT <") != first
