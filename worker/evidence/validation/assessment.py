"""Validates a judge against its gold set. `assess` only reads; `record` stores the result."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import msgspec

from venire.config.schema.settings import Validation
from venire.evidence.judge_version import JudgeVersion
from venire.evidence.labels.gold import (
    GoldRow,
    GoldSet,
    TunedBy,
    blind,
    gold_set,
    one_per_label,
    open_development,
)
from venire.evidence.stats.estimates import MIN_LABELS, Interval
from venire.evidence.validation.against import VersionComparison
from venire.evidence.validation.components import Component, components
from venire.evidence.validation.measures import (
    Agreement,
    BiasTest,
    Classes,
    SelectiveResult,
    agrees,
    annotator_agreement,
    biases,
    decided,
    flip_rate,
    flipped,
    kappa_by_order,
    label_text,
    measure_agreement,
    selective,
    value_and_interval,
)
from venire.evidence.validation.segments import (
    Segment,
    SegmentStatus,
    SegmentValidator,
    by_judge_models,
    by_model,
)
from venire.evidence.validation.wording import NO_MODEL
from venire.store import Database, Store
from venire.store.evidence.labels import recent_segments
from venire.store.evidence.promotions import (
    StoredPromotion,
    Version,
    external_key,
    replace_promotions,
    save_attempts,
    save_validation,
    stored_promotions,
    validations,
)

_BY_PRIORITY = ("promoted", "withdrawn", "blocked", "not_good_enough", "more_labels", "same_family")


class Dispute(msgspec.Struct, frozen=True):
    """A row on which the judge and the human label disagree."""

    req_id: str
    content_hash: str
    model: str | None
    label: str
    verdict: str
    reason: str | None  # the judge's


class ValidationResult(Agreement, frozen=True, kw_only=True):
    """The result of `validate`. Figures cover the latest judge models that have labelled rows."""

    eval_ver: str
    metric: str
    status: SegmentStatus
    promoted: bool  # in at least one segment
    reasons: list[str]  # why no segment is promoted
    more_labels: int | None  # for the segment nearest to promotion
    kappa_bound: float | None  # if only one segment has labels; else see each
    kappa_floor: float
    weighted: bool  # kappa is quadratic, over a rubric's levels
    kappa_by_order: dict[str, float | None]  # of a pairwise judge
    flipped: int  # of `abstained`: pairs on which its answer changed with their order
    too_many_flips: bool
    abstained_by_label: list[int]  # for each of the confusion matrix's classes
    iaa: float | None
    iaa_interval: Interval | None
    segments: list[Segment]
    earlier_segments: list[Segment]  # judged by earlier judge models
    unlabelled_judge_model: str | None  # named in the latest reply, and in no labelled one
    bias: dict[str, BiasTest]
    selective: SelectiveResult
    costs: list[Component]
    disputes: int  # for a rubric, rows with any other level
    disputed: list[Dispute]  # all of those on development rows
    development_labels: int
    test_labels: int
    tuned: TunedBy | None  # why the figures cover only the test labels
    attempt: int
    gold_revision: int
    gold_sources: dict[str, str]  # each source, and the metric that it is read as
    left_out: dict[str, int]
    against: VersionComparison | None = None  # with `--against`

    @property
    def labelled(self) -> int:
        """Unlike `n`, it counts development labels, and rows on which the judge abstained."""
        return self.development_labels + self.test_labels

    @property
    def undecided_title(self) -> str:
        return "flipped" if self.flipped == self.abstained else "no verdict"


@dataclass(frozen=True, slots=True)
class Assessment:
    """A validation that is not yet recorded: its result, and what `record` would store."""

    result: ValidationResult
    promotes: list[str | None]  # the judged models for which recording it would do that
    withdraws: list[str | None]
    version: Version
    settings: str
    attempts: dict[Version, int]
    promotions: list[StoredPromotion]
    gold: GoldSet
    previous_seqs: list[int]  # the latest stored validation, if any, to detect a concurrent one

    @property
    def pending(self) -> bool:
        return bool(self.promotes or self.withdraws)


def validate(store: Store, judge: JudgeVersion, settings: Validation) -> ValidationResult:
    return recorded(store, judge, settings).result


def recorded(
    store: Store, judge: JudgeVersion, settings: Validation, assessment: Assessment | None = None
) -> Assessment:
    """Assess, if that is not done, and record. The store is locked only for the recording."""
    while True:
        if assessment is None:
            with store.reading() as db:
                assessment = assess(db, judge, settings)
        with store.writing() as db:
            if record(db, assessment):
                return replace(assessment, promotes=[], withdraws=[])
        assessment = None


def record(db: Database, assessment: Assessment) -> bool:
    """Promote and withdraw. Does nothing if another validation has been recorded meanwhile."""
    version, result = assessment.version, assessment.result
    if [last.seq for last in validations(db, version)] != assessment.previous_seqs:
        return False
    save_attempts(db, result.metric, assessment.attempts)
    if result.tuned == "relabelling":
        open_development(db, result.metric, assessment.gold)
    replace_promotions(db, version, assessment.promotions)
    stored = msgspec.json.encode(msgspec.structs.replace(result, disputed=[])).decode()
    save_validation(db, version, result.gold_revision, assessment.settings, stored)
    return True


def assess(
    db: Database, judge: JudgeVersion, settings: Validation, gold: GoldSet | None = None
) -> Assessment:
    version = judge.key
    key = version if judge.definition else external_key(*version, judge.metric)
    latest = validations(db, key)
    gold = gold or gold_set(db, judge, settings)
    classes = Classes(judge, gold.rows)
    fitting = list(filter(classes.fits, gold.rows))
    rows, *earlier = list(by_judge_models(fitting)) or [[]]
    groups, earlier_groups = by_model(rows), [g for it in earlier for g in by_model(it).items()]
    rows, fitting = one_per_label(rows), one_per_label(fitting)
    attempts, tuned = gold.attempts, gold.tuned
    sources = dict.fromkeys(gold.sources, judge.metric)
    sizes = [len(group) for _, group in [*groups.items(), *earlier_groups]]
    validator = SegmentValidator(
        judge=judge,
        classes=classes,
        rules=settings,
        revision=gold.revision,
        attempt=attempts[version],
        segments=max(1, sum(size >= settings.min_labels for size in sizes)),
        tuned=tuned,
        iaa=annotator_agreement(judge, gold.annotations),
        promotions=stored_promotions(db, key),
        same_gold=all(json.loads(it.result)["gold_sources"] == sources for it in latest),
    )
    recent = recent_segments(db, *version)
    unlabelled: dict[str | None, list[GoldRow]] = {m: [] for _, m in recent if m not in groups}
    current = [validator.segment(*it) for it in ((groups | unlabelled) or {None: []}).items()]
    former = [validator.segment(*it) for it in earlier_groups]
    after = list({it[:2]: it for _, some in reversed(current + former) for it in some}.values())
    segments = [segment for segment, _ in current]
    status = min((segment.status for segment in segments), key=_BY_PRIORITY.index)
    forecasts = [it.more_labels for it in segments if it.status == "more_labels" and it.more_labels]
    named = {name for it in segments for name in it.judge_models}
    latest_judge_model = recent[-1][0] if recent and rows else None
    wrong = [row for row, _ in decided(rows) if classes.differ(row)]
    wrong.sort(key=lambda row: agrees(row, row.outcome))  # a level that fails a pass comes first
    counted, development = blind(rows, tuned), sum(row.development for row in rows)
    risk = settings.selective_risk
    left_out = Counter(gold.left_out) + Counter(
        other_kind=len(one_per_label(gold.rows)) - len(fitting),
        earlier_judge_model=len(fitting) - len(rows),
    )
    undecided = Counter(map(classes.label, counted))
    undecided.subtract(classes.label(row) for row, _ in decided(counted))
    flips = map(flip_rate, groups.values()) if classes.scale.is_pair else ()
    bounds = [it.kappa_bound for it in segments if it.n]
    was, will_be = _active(validator.promotions), _active(after)
    iaa, iaa_interval = value_and_interval(validator.iaa)
    result = ValidationResult(
        **msgspec.structs.asdict(measure_agreement(classes, counted)),
        eval_ver=judge.version,
        metric=judge.metric,
        status=status,
        promoted=status == "promoted",
        reasons=[] if status == "promoted" else _reasons(segments),
        more_labels=None if status == "promoted" else min(forecasts, default=None),
        kappa_bound=bounds[0] if len(bounds) == 1 else None,
        kappa_floor=settings.min_kappa,
        weighted=classes.graded,
        kappa_by_order=kappa_by_order(counted) if classes.scale.is_pair else {},
        flipped=sum(flipped(row.outcome) for row in counted),
        too_many_flips=any(it and it.value > settings.max_flip_rate for it in flips),
        abstained_by_label=[undecided[value] for value in classes.values],
        iaa=iaa,
        iaa_interval=iaa_interval,
        segments=segments,
        earlier_segments=[segment for segment, _ in former],
        unlabelled_judge_model=latest_judge_model
        if latest_judge_model and set(latest_judge_model.split(",")) - named
        else None,
        bias=biases(classes, counted),
        selective=selective([(row, row.outcome) for row in counted], risk),
        costs=components(judge, classes, counted, risk),
        disputes=len(wrong),
        disputed=[_dispute(classes, row) for row in wrong if row.development],
        development_labels=development,
        test_labels=len(rows) - development,
        tuned=tuned,
        attempt=validator.attempt,
        gold_revision=gold.revision,
        gold_sources=sources,
        left_out=dict(left_out),
    )
    return Assessment(
        result=result,
        promotes=_judged_models(will_be - was),
        withdraws=_judged_models(was - will_be),
        version=key,
        settings=judge.fingerprint(settings),
        attempts=attempts if len(fitting) >= MIN_LABELS else {},
        promotions=after,
        gold=gold,
        previous_seqs=[it.seq for it in latest],
    )


def _active(promotions: Sequence[StoredPromotion]) -> set[tuple[str | None, str | None]]:
    return {(it.judge_model, it.model) for it in promotions if not it.withdrawn}


def _judged_models(promotions: set[tuple[str | None, str | None]]) -> list[str | None]:
    return sorted({model for _, model in promotions}, key=lambda model: model or "")


def _reasons(segments: Sequence[Segment]) -> list[str]:
    """The segments' reasons, each prefixed with its model unless all segments share it."""
    reasons = []
    for segment in segments:
        for reason in segment.reasons:
            shared = all(reason in other.reasons for other in segments)
            reasons.append(reason if shared else f"{segment.model or NO_MODEL}: {reason}")
    return list(dict.fromkeys(reasons))


def _dispute(classes: Classes, row: GoldRow) -> Dispute:
    it = row.outcome
    label, verdict = label_text(classes.label(row)), label_text(classes.verdict(it))
    return Dispute(it.req_id, it.content_hash, it.model, label, verdict, it.reason)
