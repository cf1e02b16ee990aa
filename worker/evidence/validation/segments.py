"""Validates each segment: the rows of one judged model, judged by the same judge models."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import msgspec

from venire.config.schema.settings import Validation
from venire.evidence.judge_version import JudgeVersion
from venire.evidence.labels.gold import GoldRow, TunedBy, blind, one_per_label
from venire.evidence.stats import promotion
from venire.evidence.stats.estimates import Estimate, TooFew
from venire.evidence.stats.promotion import PromotionDecision, decide
from venire.evidence.validation.measures import (
    Agreement,
    Classes,
    decided,
    flip_rate,
    measure_agreement,
)
from venire.store.evidence.promotions import StoredPromotion

_RECENT_WINDOWS = (100, 400)  # this many of the latest labels are also tested on their own
_SAME_FAMILY = "the judge is of this model's family; `same_family: allow` lets labels promote it"

SegmentStatus = promotion.PromotionStatus | Literal["same_family"]


class Segment(Agreement, frozen=True, kw_only=True):
    """The validation result for one judged model."""

    model: str | None
    judge_models: list[str]  # as the replies name them
    same_family: bool  # the judge is of this model's family
    status: SegmentStatus
    promoted: bool
    reasons: list[str]
    kappa_bound: float | None  # the lower bound that must clear the floor to earn a promotion
    more_labels: int | None


def by_judge_models(rows: Sequence[GoldRow]) -> Iterator[list[GoldRow]]:
    """Group the rows by the models that the judge's replies named, latest group first."""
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
            # Older rows that never reached the changed seat are only the easy ones: set them aside.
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
    """Decides promotion for each segment of one validation."""

    judge: JudgeVersion
    classes: Classes
    rules: Validation
    revision: int
    attempt: int
    segments: int
    tuned: TunedBy | None
    iaa: Estimate | TooFew
    promotions: Sequence[StoredPromotion]
    same_gold: bool  # the stored promotions used the same metric and gold sources

    def segment(
        self, model: str | None, rows: list[GoldRow]
    ) -> tuple[Segment, list[StoredPromotion]]:
        """A segment's result, and the promotions to store if it is recorded."""
        judge_models = {row.outcome.judge_model for row in rows}
        stored = [
            it for it in self.promotions if it.model == model and it.judge_model in judge_models
        ]
        before = min(stored, key=lambda it: (it.withdrawn, it.revision), default=None)
        active = before is not None and not before.withdrawn
        kept = before if active and self._still_covers(stored, rows) else None
        result = self._decide(rows, before, promoted=kept is not None)
        status: SegmentStatus = result.status
        same_family = any("same_family" in row.outcome.flags for row in rows)
        if same_family and not self.judge.same_family_allowed:
            status, result = "same_family", PromotionDecision("blocked", (_SAME_FAMILY,))
        after = [it._replace(withdrawn=1) for it in stored]
        if result.promoted:
            latest = max(row.seq for row in rows)
            earned = kept or StoredPromotion(
                None, model, self.rules.min_kappa, self.revision, latest, 0
            )
            after = [earned._replace(judge_model=name) for name in judge_models]
        elif active:
            status = "withdrawn"
        counted, bound = blind(rows, self.tuned), result.bound
        if bound is None:
            table = self.classes.table(decided(counted))
            bound = promotion.lower_bound(table, self.rules, self.attempt, self.segments)
        segment = Segment(
            **msgspec.structs.asdict(measure_agreement(self.classes, counted)),
            model=model,
            judge_models=sorted(_models(judge_models)),
            same_family=same_family,
            status=status,
            promoted=result.promoted,
            reasons=list(result.reasons),
            kappa_bound=bound,
            more_labels=result.more_labels,
        )
        return segment, after

    def _still_covers(self, stored: list[StoredPromotion], rows: list[GoldRow]) -> bool:
        """Whether the stored promotion still applies. If not, it has to be earned again."""
        active = [it for it in stored if not it.withdrawn]
        named = _models({row.outcome.judge_model for row in rows})
        return (
            self.same_gold
            and len(rows) >= self.rules.min_labels
            and all(it.kappa_floor >= self.rules.min_kappa for it in active)
            and _models({it.judge_model for it in active}) >= named
        )

    def _decide(
        self, rows: list[GoldRow], before: StoredPromotion | None, promoted: bool
    ) -> PromotionDecision:
        counted = decided(blind(rows, self.tuned))
        since = [
            (row, verdict)
            for row, verdict in sorted(counted, key=lambda it: -it[0].revision)
            if before and (row.revision > before.revision or row.seq > before.outcome_seq)
        ]
        sizes = [size for size in _RECENT_WINDOWS if size < len(since)] + [len(since)]
        if promoted:  # opening the labels that earned a promotion must not withdraw it
            counted = decided(rows)
        passing = sum(row.passed for row, _ in counted)
        return decide(
            self.classes.table(counted),
            self.rules,
            attempt=self.attempt,
            segments=self.segments,
            minority=min(passing, len(counted) - passing) if self.judge.scale.has_pass else None,
            promoted=promoted,
            since=[self.classes.table(since[:size]) for size in sizes if size],
            iaa=self.iaa,
            flip_rate=flip_rate(rows) if self.classes.scale.is_pair else None,
            counted_share=0.5 if self.tuned else 1,
        )
