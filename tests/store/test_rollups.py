import random
from collections import Counter
from dataclasses import replace

import msgspec
import pytest
from outcome_rows import DAY, START, outcome

from venire.store.judging import rollups
from venire.store.judging.outcomes import page_outcomes
from venire.store.judging.rollups import HOUR, delete_outcomes, recounted, roll_up
from venire.store.judging.saving import save_outcomes
from venire.store.reporting.counts import (
    Scope,
    count_hours,
    count_outcomes,
    latest_hour,
    stored_versions,
)

ALL = Scope("tone", "v1")


@pytest.fixture
def db(store, monkeypatch):
    monkeypatch.setattr(rollups, "STEP", 32)
    with store.writing() as db:
        yield db


def any_outcome(chance, tags):
    return outcome(
        chance.choice([True, False, None, None]),
        START + chance.randrange(72) * HOUR + chance.choice([0, 0.4, 1800, 3599.6]),
        req_id=f"r{chance.randrange(250)}",
        eval_ver=chance.choice(["v1", "v1", "v2"]),
        model=chance.choice([None, "m"]),
        inclusion_p=chance.choice([1, 0.3, 0.07]),
        tags=chance.choice(tags),
    )


def by_reading_every_outcome(db, scope, period):
    sums = Counter()
    for _, o in page_outcomes(db, 0, 10**6, eval_ver=scope.eval_ver):
        ts = o.ts.timestamp()
        if not scope.since <= ts < scope.until or scope.tag not in (None, *o.tags):
            continue
        if scope.model in (None, o.model or ""):
            key = ts // period * period if period else 0, -1 if o.passed is None else o.passed
            sums.update({(*key, "n"): 1, (*key, "w"): 1 / o.inclusion_p})
    return dict(sums)


def by_the_rollups(db, scope, period):
    sums = Counter()
    for c in count_outcomes(db, scope, period=period):
        sums.update({(c.start, c.passed, "n"): c.n, (c.start, c.passed, "w"): c.w})
    return dict(sums)


@pytest.mark.parametrize("rare", [("A", 'x"a'), ("a", "long" * 900)], ids=["short", "long"])
def test_counts_stay_exact_as_outcomes_are_replaced_changed_and_deleted(db, rare):
    chance, tags = random.Random(1), [(), ("a",), ("b", "a"), rare]
    for _ in range(40):
        save_outcomes(db, [any_outcome(chance, tags) for _ in range(chance.randrange(1, 40))])
        delete_outcomes(db, "req_id = ?", [f"r{chance.randrange(250)}"])
        seq = chance.choice(db.query("SELECT seq FROM outcomes ORDER BY seq"))[0]
        with recounted(db, [seq]):
            db.execute("UPDATE outcomes SET inclusion_p = 0.5 WHERE seq = ?", [seq])
        since = START + chance.randrange(-4, 90) * 1800 + chance.choice([0, 0.2])
        window = replace(ALL, since=since, until=since + chance.randrange(1, 200) * 1200)
        for scope in (ALL, window, replace(window, tag="a"), replace(window, model="")):
            for period in (None, HOUR, DAY):
                expected = by_reading_every_outcome(db, scope, period)
                assert by_the_rollups(db, scope, period) == pytest.approx(expected)
    assert rollups.last_seq(db) - 32 < rollups.rollup_watermark(db)


def test_deleting_leaves_no_trace_of_a_tag(db):
    save_outcomes(db, [outcome(tags=("user:7",), inclusion_p=0.3) for _ in range(40)])
    assert db.query("SELECT 1 FROM tallies WHERE tags != ''")
    assert delete_outcomes(db, "ts < ?", [START + 1]) == 40
    assert db.query("SELECT * FROM tallies") == []


@pytest.mark.parametrize("rolled_up", [False, True])
def test_versions_hours_and_external_producers_are_kept_apart(db, rolled_up):
    theirs = outcome(source="ragas", metric="recall", ts=START + 5 * HOUR)
    rows = [outcome(eval_ver="v2"), theirs, outcome(ts=-0.5), outcome(ts=START + HOUR, tags=("é",))]
    save_outcomes(db, rows)
    if rolled_up:
        roll_up(db)
    assert [tuple(version) for version in stored_versions(db)] == [
        ("tone", "v2", "tone", False, 1),
        ("tone", "v1", "recall", True, 1),
        ("tone", "v1", "tone", False, 2),
    ]
    assert latest_hour(db, ALL) == START + HOUR
    assert latest_hour(db, replace(ALL, until=START)) == -HOUR
    assert latest_hour(db, replace(ALL, external_metric="recall")) == START + 5 * HOUR
    assert [c.start for c in count_hours(db, ALL, [START, START + HOUR])] == [START + HOUR]
    tagged = [c.tags for c in count_outcomes(db, ALL, by_tags=True) if c.tags]
    assert list(map(msgspec.json.decode, tagged)) == [["é"]]


def test_the_longest_names_fit_in_every_index(db):
    chance = random.Random(0)

    def name(length):
        return "".join(chr(chance.randrange(0x20000, 0x2A000)) for _ in range(length))

    for length in (115, 150, 256):
        keys = ("evaluator", "eval_ver", "metric", "model", "case")
        names = {key: name(length) for key in keys}
        save_outcomes(db, [outcome(None, cause=name(256), tags=(name(length),), **names)])
    roll_up(db)
    assert [version.outcomes for version in stored_versions(db)] == [1, 1, 1]
