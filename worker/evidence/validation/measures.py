"""A judge's measurements on gold rows: agreement, bias tests and selective judging."""

from collections.abc import Hashable, Sequence
from math import floor
from statistics import multimode

import msgspec

from venire.evidence.judge_version import JudgeVersion
from venire.evidence.labels.gold import GoldRow
from venire.evidence.stats import agreement, bias
from venire.evidence.stats.agreement import Confusion, confusion, krippendorff_alpha, recall
from venire.evidence.stats.estimates import MIN_LABELS, Estimate, Interval, TooFew, sign_test
from venire.evidence.stats.rates import WeightedSums, weighted_rate
from venire.evidence.stats.selective import certify
from venire.evidence.validation.wording import EFFECTS, FAVOURS, figure, odds_ratio
from venire.judges import Verdict
from venire.judges.scales import Value
from venire.outcome import Outcome
from venire.store.evidence.copies import held_out

Judged = tuple[GoldRow, Verdict | Outcome]  # a row, with the verdict of a judge, seat or stage


class ConfusionCounts(msgspec.Struct, frozen=True):
    """A confusion matrix as it is reported."""

    classes: list[str]
    counts: tuple[tuple[int, ...], ...]  # people's labels (rows) by the judge's verdicts


class Agreement(msgspec.Struct, frozen=True, kw_only=True):
    """A judge's agreement with human labels. A figure with too few labels is None."""

    n: int  # rows with both a label and a verdict
    abstained: int
    kappa: float | None
    kappa_interval: Interval | None
    tpr: float | None
    tpr_interval: Interval | None
    tnr: float | None
    tnr_interval: Interval | None
    accuracy: float | None
    pass_accuracy: float | None  # on pass or fail alone, where the classes are finer
    confusion: ConfusionCounts


class BiasTest(msgspec.Struct, frozen=True):
    """A bias test as it is reported."""

    flagged: bool = False
    effect: float | None = None  # the flip rate for position; else an odds ratio, 1 being none
    interval: Interval | None = None
    p_value: float | None = None  # after Holm's correction
    n: int = 0
    unmeasured: str | None = None  # why the test could not run

    def finding(self, name: str) -> str:
        """Which way a flagged judge leans, in words."""
        if name not in FAVOURS:
            return "the order of a pair sways it"
        return f"it favours {FAVOURS[name][(self.effect or 0) > 1]}"

    def figures(self, name: str) -> str:
        """The effect with its interval, and the p-value, of a test that ran."""
        shown = odds_ratio if name in FAVOURS else figure
        effect, ends = shown(self.effect or 0), [shown(end) for end in self.interval or ()]
        bounds = f" ({' to '.join(ends)})" * (len(set(ends)) > 1)
        return f"{EFFECTS[name]}: {effect}{bounds}, p = {self.p_value:.2g}"


class SelectiveResult(msgspec.Struct, frozen=True):
    """The selective-judging result. Unless `certified`, the figures are for `best_risk`."""

    risk: float
    certified: bool = False
    best_risk: float | None = None
    min_margin: float | None = None
    coverage: float | None = None
    error_bound: float | None = None  # on the holdout
    unmeasured: str | None = None

    def advice(self) -> str:
        """The result as a sentence for the user."""
        if self.unmeasured:
            return f"unmeasured ({self.unmeasured})"
        goal = f"{self.risk * 100:g}%"
        if self.best_risk is None:
            return f"may be over {goal}, even where it is surest"
        most = goal if self.certified else f"{self.best_risk:.0%}"
        missed = f" (the goal is {goal})" * (not self.certified)
        if self.min_margin:
            keeps = f"`min_margin: {self.min_margin:g}` keeps {self.coverage:.0%} of rows"
            return f"{keeps}, of which at most {most} are wrong{missed}"
        aside = (
            "none need be set aside" if self.certified else "no surer part is shown to do better"
        )
        return f"at most {most} of its verdicts are wrong{missed}, and {aside}"


class Classes:
    """The classes in which verdicts and labels are compared: pass or fail, levels, or names."""

    def __init__(self, judge: JudgeVersion, rows: Sequence[GoldRow]) -> None:
        self.scale = scale = judge.scale
        # A cascade's code check gives no level, and a label may be only pass or fail.
        self.graded = (
            bool(scale.levels)
            and all(row.outcome.score is not None for row, _ in decided(rows))
            and 2 * sum(type(row.label) is int for row in rows) >= len(rows)
        )
        ungraded: tuple[Value, ...] = scale.choices or (True, False)
        self.values = scale.levels if self.graded else ungraded

    def fits(self, row: GoldRow) -> bool:
        return not self.graded or type(row.label) is int

    def label(self, row: GoldRow) -> Value:
        return row.label if self.graded or self.scale.choices else row.passed

    def verdict(self, verdict: Verdict | Outcome) -> Value | None:
        return self.scale.value_of(verdict) if self.graded or self.scale.choices else verdict.passed

    def differ(self, row: GoldRow) -> bool:
        """Whether the row lies off the diagonal of the confusion matrix."""
        return self.label(row) != self.verdict(row.outcome)

    def table(self, judged: Sequence[Judged]) -> Confusion:
        return confusion(
            [self.label(row) for row, _ in judged],
            [self.verdict(verdict) for _, verdict in judged],
            self.values,
            weights=[row.weight for row, _ in judged],
            weighting="quadratic" if self.graded else "nominal",
        )


def decided(rows: Sequence[GoldRow]) -> list[Judged]:
    """The rows with a verdict. An external outcome may have a value but no verdict."""
    scored = (row for row in rows if row.outcome.status == "scored")
    return [
        (row, row.outcome) for row in scored if row.outcome.passed is not None or row.outcome.choice
    ]


def agrees(row: GoldRow, verdict: Verdict | Outcome) -> bool:
    is_named = isinstance(row.label, str)
    return verdict.choice == row.label if is_named else verdict.passed == row.passed


def label_text(value: Value | None) -> str:
    return ("pass" if value else "fail") if isinstance(value, bool) else str(value)


def value_and_interval(found: Estimate | TooFew) -> tuple[float | None, Interval | None]:
    return (None, None) if isinstance(found, TooFew) else (found.value, (found.low, found.high))


def measure_agreement(classes: Classes, rows: Sequence[GoldRow]) -> Agreement:
    judged = decided(rows)
    table = classes.table(judged)
    rated = [(row, verdict) for row, verdict in judged if verdict.passed is not None]
    passing = confusion(
        [row.passed for row, _ in rated],
        [verdict.passed for _, verdict in rated],
        weights=[row.weight for row, _ in rated],
    )
    kappa, kappa_interval = value_and_interval(agreement.kappa(table))
    tpr, tnr, accuracy = (
        value_and_interval(found) if table.n >= MIN_LABELS else (None, None)
        for found in (recall(passing, True), recall(passing, False), agreement.accuracy(table))
    )
    return Agreement(
        n=table.n,
        abstained=len(rows) - table.n,
        kappa=kappa,
        kappa_interval=kappa_interval,
        tpr=tpr[0],
        tpr_interval=tpr[1],
        tnr=tnr[0],
        tnr_interval=tnr[1],
        accuracy=accuracy[0],
        pass_accuracy=value_and_interval(agreement.accuracy(passing))[0]
        if classes.graded
        else None,
        confusion=ConfusionCounts(list(map(label_text, classes.values)), table.counts),
    )


def annotator_agreement(judge: JudgeVersion, annotations: list[list[Value]]) -> Estimate | TooFew:
    shared = [values for values in annotations if len(values) > 1]
    if judge.scale.choices:
        return krippendorff_alpha([list(map(str, values)) for values in shared])
    if all(type(it) is int for values in shared for it in values):
        return krippendorff_alpha([list(map(float, values)) for values in shared], "ordinal")
    return krippendorff_alpha(
        [[float(bool(judge.scale.passes(it))) for it in values] for values in shared]
    )


def flip_rate(rows: Sequence[GoldRow]) -> Estimate | None:
    """The share of pairs left undecided because their order swayed the judge."""
    sums = WeightedSums.of([flipped(row.outcome) for row in rows], [row.weight for row in rows])
    found = weighted_rate(sums)
    return found if isinstance(found, Estimate) and len(rows) >= bias.MIN_ROWS else None


def kappa_by_order(rows: Sequence[GoldRow]) -> dict[str, float | None]:
    """A pairwise judge's kappa in each order alone, so that flipped pairs count too."""
    kappas = {}
    for order in ("ab", "ba"):
        choices = [(row, _choices(row.outcome, order)) for row in rows]
        single = [(row, choice[0]) for row, choice in choices if len(choice) == 1]
        table = confusion(
            [row.label for row, _ in single],
            [choice for _, choice in single],
            ("a", "b", "tie"),
            weights=[row.weight for row, _ in single],
        )
        kappas[order] = value_and_interval(agreement.kappa(table))[0]
    return kappas


def _choices(outcome: Outcome, order: str) -> list[Hashable]:
    votes = outcome.votes
    return multimode(it.verdict for it in votes if (it.stage, it.order) == (outcome.stage, order))


def biases(classes: Classes, rows: Sequence[GoldRow]) -> dict[str, BiasTest]:
    if not classes.scale.has_pass:
        return {}
    sized = [row for row, _ in decided(rows) if row.outcome.length is not None]
    passed = [bool(row.outcome.passed) for row in sized]
    is_category = classes.scale.choices and not classes.scale.is_pair
    human = [row.passed if is_category else classes.label(row) for row in sized]
    lengths = [row.outcome.length or 0 for row in sized]
    if classes.scale.is_pair:
        length = bias.pair_length_bias(passed, human, lengths)
        tests = {"position": _position(rows), "length": length}
    else:
        own = ["same_family" in row.outcome.flags for row in sized]
        tests = {
            "length": bias.length_bias(passed, human, lengths),
            "self_preference": bias.self_preference(passed, human, own, lengths),
        }
    holm = bias.holm({name: t.p_value for name, t in tests.items() if not isinstance(t, TooFew)})
    return {
        name: BiasTest(unmeasured=str(test))
        if isinstance(test, TooFew)
        else BiasTest(holm[name] <= 0.05, *value_and_interval(test.effect), holm[name], test.n)
        for name, test in tests.items()
    }


def selective(
    judged: Sequence[tuple[GoldRow, Verdict | Outcome | None]], risk: float, delta: float = 0.05
) -> SelectiveResult:
    """Certify a margin. Only uniformly picked labels count, or the bound would not be exact."""
    uniform = [(row, v if v and v.status == "scored" else None) for row, v in judged if row.uniform]
    found = certify(
        [(verdict.margin or 0.0) if verdict else None for _, verdict in uniform],
        [verdict is not None and agrees(row, verdict) for row, verdict in uniform],
        [held_out(row.outcome.req_id, "selective") for row, _ in uniform],
        risk,
        delta,
    )
    if isinstance(found, TooFew):
        return SelectiveResult(risk, unmeasured=str(found))
    if found is None:
        return SelectiveResult(risk)
    margin = floor(found.threshold * 10_000) / 10_000  # rounding up would lose a margin of 2/3
    return SelectiveResult(
        risk, found.risk == risk, found.risk, margin, found.coverage, found.bound
    )


def flipped(outcome: Outcome) -> bool:
    return outcome.status == "abstained" and "flipped" in outcome.flags


def _position(rows: Sequence[GoldRow]) -> bias.BiasEffect | TooFew:
    """Noise flips pairs too, so the test is of the flips' direction: a sign test."""
    if (flips := flip_rate(rows)) is None:
        return TooFew("pairs judged in both orders", bias.MIN_ROWS, len(rows))
    leads = [_first_position_lead(row.outcome) for row in rows if flipped(row.outcome)]
    first, second = sum(lead > 0 for lead in leads), sum(lead < 0 for lead in leads)
    return bias.BiasEffect(flips, sign_test(first, second), len(rows))


def _first_position_lead(outcome: Outcome) -> int:
    """The votes for the response shown first, minus those for the one shown second."""
    return sum(
        1 if (ballot.order or "")[:1] == ballot.verdict else -1
        for ballot in outcome.votes
        if ballot.stage == outcome.stage and ballot.verdict in ("a", "b")
    )
