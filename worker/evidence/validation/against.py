"""The paired test of two judge versions on the same labels."""

from dataclasses import replace
from typing import Literal

import msgspec

from venire.core import SetupError
from venire.evidence.judge_version import JudgeVersion
from venire.evidence.labels.gold import GoldRow, GoldSet, one_per_label
from venire.evidence.stats.differences import conclude, paired_accuracy
from venire.evidence.stats.estimates import Estimate, Interval
from venire.evidence.validation.measures import agrees, value_and_interval
from venire.store import Database
from venire.store.evidence.labels import stored_labels, versions_judging

NO_WORSE = 0.01  # the accuracy that a judge may lose and still count as no worse


class VersionComparison(msgspec.Struct, frozen=True):
    """This version's accuracy minus another's, on the test labels that both judged."""

    evaluator: str  # the other one
    eval_ver: str
    n: int
    difference: float | None
    interval: Interval | None  # each end is a 90% bound
    conclusion: Literal["better", "not_worse", "worse", "cannot_tell"]
    fixed: list[str]  # ids of the development rows that only this version gets right
    broken: list[str]
    unjudged: int  # test labels that are left out, since only this version has judged them


def find_version(db: Database, judge: JudgeVersion, name: str) -> JudgeVersion:
    """Another version with verdicts on these labels, by `eval_ver` or by its evaluator's id."""
    labelled = sorted({label.req_id for label in stored_labels(db, judge.metric)})
    rows = sorted(versions_judging(db, judge.metric, labelled), key=lambda row: -row[2])
    others = list(dict.fromkeys(row[:2] for row in rows if row[:2] != judge.key))
    for evaluator, version in others:
        if name and (name == evaluator or version.startswith(name)):
            return replace(judge, evaluator=evaluator, version=version)
    known = ", ".join(f"{version} ({evaluator})" for evaluator, version in others)
    raise SetupError(
        f"No other version called {name[:80]!r} has verdicts on the labels of {judge.metric}. "
        + (f"There are: {known}." if known else "Score the labelled rows with it first.")
    )


def compare_versions(gold: GoldSet, other: JudgeVersion, their_gold: GoldSet) -> VersionComparison:
    """An abstention counts as wrong, or a judge could win by leaving out the hard rows."""
    theirs = {_key(row): row for row in one_per_label(their_gold.rows)}
    own = one_per_label(gold.rows)
    rows = [row for row in own if _key(row) in theirs]
    test = [row for row in rows if not row.development]
    difference = paired_accuracy(
        [_is_right(theirs[_key(row)]) for row in test],
        [_is_right(row) for row in test],
        [row.weight for row in test],
    )
    is_better = isinstance(difference, Estimate) and difference.low > 0
    changed = [it for it in rows if it.development and _is_right(it) != _is_right(theirs[_key(it)])]
    return VersionComparison(
        *other.key,
        len(test),
        *value_and_interval(difference),
        "better" if is_better else conclude(difference, NO_WORSE),
        fixed=[row.outcome.req_id for row in changed if _is_right(row)],
        broken=[row.outcome.req_id for row in changed if not _is_right(row)],
        unjudged=sum(not row.development for row in own) - len(test),
    )


def _key(row: GoldRow) -> tuple[str, str]:
    return row.outcome.req_id, row.outcome.content_hash


def _is_right(row: GoldRow) -> bool:
    return row.outcome.status == "scored" and agrees(row, row.outcome)
