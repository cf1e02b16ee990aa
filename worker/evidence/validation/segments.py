"""Promotion, segment by segment: for one judged model, and the models named in the replies."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import msgspec

from venire.evidence.judge_version import JudgeVersion
from venire.evidence.labels.gold import TUNING_SHARE, GoldRow, for_tuning, one_per_label
from venire.evidence.stats import promotion
from venire.evidence.stats.estimates import Estimate, TooFew
from venire.evidence.stats.promotion import Promotion, PromotionRules, decide
from venire.evidence.validation.measures import (
    Agreement,
    Classes,
    decided,
    flip_rate,
    measure_agreement,
)
from venire.store.evidence.promotions import StoredPromotion

_LATEST = (100, 400)  # besides all the labels since a promotion, these may contradict it
_SAME_FAMILY = "the judge is of this model's family; `same_family: allow` lets labels promote it"

Status = promotion.Status | Literal["same_family"]


class Segment(Agreement, frozen=True, kw_only=True):
    model: str | None
    judge_models: list[str]  # as the replies name them
    same_family: bool  # the judge is of this model's family
    status: Status
    promoted: bool
    reasons: list[str]
    kappa_bound: float | None  # while a promotion is being earned
    more_labels: int | None


def by_judge_models(rows: Sequence[GoldRow]) -> Iterator[list[GoldRow]]:
    """The rows, apart by the models that answered for the seats. The latest come first."""
    rows = sorted(rows, key=lambda row: -row.seq)
    while rows:
        answered: dict[tuple[str | None, str], str | None] = {}
        changed: set[tuple[str | None, str]] = set()
        same: list[GoldRow] = []
        others: list[GoldRow] = []
        for row in rows:
            named = {(b.stage, b.model): b.answered_by for b in row.outcome.votes if not b.cause}
            differ = {seat for seat, name in named.items() if answered.get(seat, name) != name}
            changed |= differ
            # From before a change, the rows that never reached that seat are only the easy ones.
            if differ or not changed <= named.keys():
                others.append(row)
            else:
                same.append(row)
                answered |= named
        yield same
        rows = others


def _models(judge_models: set[str | None]) -> set[str]:
    return {model for names in judge_models if names for model in names.split(",")}


def by_model(rows: Sequence[GoldRow]) -> dict[str | None, list[GoldRow]]:
    groups = defaultdict(list)
    for row in rows:
        groups[row.outcome.model].append(row)
    labelled = {model: one_per_label(some) for model, some in groups.items()}
    return dict(sorted(labelled.items(), key=lambda item: (-len(item[1]), item[0] or "")))


@dataclass(frozen=True, slots=True)
class SegmentValidator:
    """What the segments of one validation share."""

    judge: JudgeVersion
    classes: Classes
    rules: PromotionRules
    revision: int
    attempt: int
    segments: int
    tuning_counts: bool
    iaa: Estimate | TooFew
    standings: Sequence[StoredPromotion]
    same_gold: bool  # they rest on the same metric and sources

    def segment(
        self, model: str | None, rows: list[GoldRow]
    ) -> tuple[Segment, list[StoredPromotion]]:
        """Its result, and the standings that recording the result would leave it with."""
        replies = {row.outcome.judge_model for row in rows}
        held = [it for it in self.standings if it.model == model and it.judge_model in replies]
        before = min(held, key=lambda it: (it.withdrawn, it.revision), default=None)
        in_force = before is not None and not before.withdrawn
        kept = before if in_force and self._still_covers(held, rows) else None
        result = self._decide(rows, before, promoted=kept is not None)
        status: Status = result.status
        same_family = any("same_family" in row.outcome.flags for row in rows)
        if same_family and not self.judge.same_family_allowed:
            status, result = "same_family", Promotion("blocked", (_SAME_FAMILY,))
        after = [it._replace(withdrawn=1) for it in held]
        if result.promoted:
            latest = max(row.seq for row in rows)
            earned = kept or StoredPromotion(
                None, model, self.rules.min_kappa, self.revision, latest, 0
            )
            after = [earned._replace(judge_model=name) for name in replies]
        elif in_force:
            status = "withdrawn"
        segment = Segment(
            **msgspec.structs.asdict(measure_agreement(self.classes, rows)),
            model=model,
            judge_models=sorted(_models(replies)),
            same_family=same_family,
            status=status,
            promoted=result.promoted,
            reasons=list(result.reasons),
            kappa_bound=result.bound,
            more_labels=result.more_labels,
        )
        return segment, after

    def _still_covers(self, held: list[StoredPromotion], rows: list[GoldRow]) -> bool:
        """If not, the promotion has to be earned again."""
        in_force = [it for it in held if not it.withdrawn]
        named = _models({row.outcome.judge_model for row in rows})
        return (
            self.same_gold
            and len(rows) >= self.rules.min_labels
            and all(it.kappa_floor >= self.rules.min_kappa for it in in_force)
            and _models({it.judge_model for it in in_force}) >= named
        )

    def _decide(
        self, rows: list[GoldRow], before: StoredPromotion | None, promoted: bool
    ) -> Promotion:
        counted = decided(
            [row for row in rows if self.tuning_counts or not for_tuning(row.outcome.req_id)]
        )
        since = [
            (row, verdict)
            for row, verdict in sorted(counted, key=lambda it: -it[0].revision)
            if before and (row.revision > before.revision or row.seq > before.outcome_seq)
        ]
        sizes = [size for size in _LATEST if size < len(since)] + [len(since)]
        passing = sum(row.passed for row, _ in counted)
        return decide(
            self.classes.table(counted),
            self.rules,
            attempt=self.attempt,
            segments=self.segments,
            minority=min(passing, len(counted) - passing),
            promoted=promoted,
            since=[self.classes.table(since[:size]) for size in sizes if size],
            iaa=self.iaa,
            flip_rate=flip_rate(rows) if self.classes.pairs else None,
            counted_share=1 if self.tuning_counts else 1 - TUNING_SHARE,
        )
