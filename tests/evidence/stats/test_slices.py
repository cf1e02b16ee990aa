"""Slices: the exact test against SciPy's, and power and false alarms in seeded simulations."""

import json
import os
import random

import pytest
from msgspec.structs import replace
from scipy.stats import fisher_exact

from venire.evidence.reports.slices import moved_between, worse_slices
from venire.evidence.stats.slices import Rows, p_higher
from venire.store.reporting.verdict_rows import VerdictRow

RUNS = 20 * int(os.environ.get("VENIRE_SIMULATION_SCALE", "1"))
PLANTED = ("metadata.region", "0")


def traffic(rng, base, factor=1, tries=1, paced=False, planted_share=0.05, count=5000):
    """About 90 slices. The tries of a case agree in everything; a paced day's rows weigh 10."""
    rows = []
    for case in range(count // tries):
        region = 0 if rng.random() < planted_share else rng.randrange(1, 20)
        facets = {
            "metadata.region": [str(region)],
            "metadata.team": [str(rng.randrange(30))],
            "tool": [str(rng.randrange(10))],
        }
        day, passed = rng.randrange(14), rng.random() >= base * (1 if region else factor)
        labels = f"m{rng.randrange(3)}", f'["t{rng.randrange(8)}"]', json.dumps(facets)
        weight, cluster = 10.0 if paced and day < 4 else 1.0, str(case) if tries > 1 else None
        row = passed, weight, day * 86400.0, cluster, *labels, rng.randrange(1, 2000)
        rows += [VerdictRow(case, "", "", *row)] * tries
    return rows


def share_of_runs(name, trial):
    share = sum(bool(trial(random.Random(seed))) for seed in range(RUNS)) / RUNS
    print(f"{name}: {share:.1%} of {RUNS}")
    return share


def names(slices):
    return [(it.kind, it.value) for it in slices]


@pytest.mark.parametrize("table", [(15, 235, 95, 4655), (3, 2, 1, 40), (5, 0, 0, 5)])
def test_equal_independent_rows_get_fishers_p_value(table):
    a, b = (
        Rows([True] * fails + [False] * rest, [2.5] * (fails + rest), [None] * (fails + rest)).all
        for fails, rest in (table[:2], table[2:])
    )
    expected = fisher_exact([table[:2], table[2:]], alternative="greater").pvalue
    assert p_higher(a, b) == pytest.approx(expected)


@pytest.mark.parametrize("base", [0.05, 0.1])
def test_a_planted_slice_is_found(base):
    def trial(rng):
        return PLANTED in names(worse_slices(traffic(rng, base, factor=3))[0])

    assert share_of_runs(f"found at {base}", trial) >= 0.9


@pytest.mark.parametrize("design", [{}, {"tries": 5}, {"paced": True}], ids=str)
def test_no_slice_is_named_where_none_is_worse(design):
    def trial(rng):
        return worse_slices(traffic(rng, 0.1, **design))[0]

    assert share_of_runs(f"false alarms with {design}", trial) <= 0.05


def test_a_move_is_put_down_to_a_slice_only_if_the_rest_did_not_share_it():
    rng = random.Random(0)
    usual, with_a_bad_slice = traffic(rng, 0.1), traffic(rng, 0.1, factor=5)
    assert moved_between(usual, traffic(rng, 0.2)) == []
    (worse,) = moved_between(usual, with_a_bad_slice)
    assert (names([worse]), worse.change) == ([PLANTED], "worse")
    (grew,) = moved_between(with_a_bad_slice, traffic(rng, 0.1, factor=5, planted_share=0.3))
    assert (names([grew]), grew.change) == ([PLANTED], "grew")


def test_a_slice_that_only_overlaps_the_cause_says_so():
    rng = random.Random(0)
    rows = [
        replace(row, model="beta") if '"metadata.region": ["0"]' in row.facets or n < 250 else row
        for n, row in enumerate(traffic(rng, 0.1, factor=8))
    ]
    found = [(it.name, it.explained_by) for it in worse_slices(rows)[0]]
    assert found == [("metadata.region: 0", None), ("model: beta", "metadata.region: 0")]


def test_rows_whose_facets_have_expired_are_not_the_rest():
    rng = random.Random(0)
    old = [replace(row, facets=None) for row in traffic(rng, 0.02, count=15_000)]
    new = traffic(rng, 0.3, factor=2)
    (found,) = worse_slices(old + new)[0]
    assert names([found]) == [PLANTED]
    assert (found.rest_fail_rate, found.share_of_traffic) == pytest.approx((0.3, 0.05), abs=0.015)
    assert moved_between(old, new) == []
