"""Prints what `validate` found."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from venire.budget import format_usd
from venire.cli.output import print_json, print_table, say, warn
from venire.evidence.stats.estimates import Interval
from venire.evidence.validation.against import VersionComparison
from venire.evidence.validation.assessment import Assessment, ValidationResult
from venire.evidence.validation.components import Component
from venire.evidence.validation.measures import BiasTest
from venire.evidence.validation.summary import awaits_scoring, sentences, standing
from venire.evidence.validation.wording import EXPLAINED, LEFT_OUT, NO_MODEL, TUNED, figure

_MOST_DISPUTES = 20
_CONCLUSIONS = {
    "better": "more accurate",
    "not_worse": "no worse, to within a point",
    "worse": "less accurate",
    "cannot_tell": "too few test labels to tell which is better",
}


def print_as_json(found: Mapping[str, Assessment], against: VersionComparison | None) -> None:
    print_json({name: replace(it.result, against=against) for name, it in found.items()})


def print_results(found: Mapping[str, Assessment], against: VersionComparison | None) -> None:
    unexplained = dict(EXPLAINED)
    for at, (name, assessment) in enumerate(found.items()):
        if at:
            say()
        _print_result(name, assessment, unexplained)
    if against:
        print_against(against)
    results = {name: it.result for name, it in found.items()}
    for metric in dict.fromkeys(result.metric for result in results.values()):
        components = [c for it in results.values() if it.metric == metric for c in it.costs]
        if len(components) > 1:
            _print_costs(metric, components)


def warn_of_opening(before: ValidationResult, dry_run: bool) -> None:
    warn(
        f"{before.test_labels:,} test labels of {before.metric} {'would ' * dry_run}become "
        "development labels, for good. Promotions stand, but kappa, corrected rates and any new "
        "promotion will need labels on new questions, of which half are test labels."
    )


def _print_result(name: str, assessment: Assessment, unexplained: dict[str, str]) -> None:
    def line(title: str, text: str, *terms: str) -> None:
        """A term is explained the first time that it comes up."""
        say(f"  {title:<11} {text}")
        for term in terms:
            if term in unexplained:
                say(f"{'':16}{unexplained.pop(term)}")

    it = assessment.result
    say(f"{name} (version {it.eval_ver}): {standing(assessment).words}")
    for sentence in sentences(assessment):
        say(f"  {sentence}")
    say()
    undecided = {
        "on pairs that flipped": it.flipped,
        "on which it abstained": it.abstained - it.flipped,
    }
    among = "".join(f", {count:,} {why}" for why, count in undecided.items() if count)
    line("labels", f"{it.labelled:,}{among}")
    if it.tuned and it.development_labels:
        line("test only", f"{it.development_labels:,} labels are left out: {TUNED[it.tuned]}")
    if left_out := [f"{count:,} {LEFT_OUT[why]}" for why, count in it.left_out.items()]:
        line("left out", ", ".join(left_out))
    for reason in it.reasons if len(it.segments) == 1 else ():
        line("why not", reason)
    if not (it.n or it.abstained):
        if not awaits_scoring(it):
            say(f"  For a sheet to fill in: venire label --export 200 --metric {it.metric} LOG")
        _print_disputes(it)
        return
    if it.kappa is not None:
        kind = ("kappa", "weighted") if it.weighted else ("kappa",)
        line("kappa", f"{figure(it.kappa)}{', weighted' * it.weighted}", *kind)
        bound = "by judged model, below" if len(it.segments) > 1 else "needs more labels"
        bound = bound if it.kappa_bound is None else figure(it.kappa_bound)
        terms = ("bound", "kept") if it.promoted else ("bound",)
        line("lower bound", f"{bound}; the floor is {it.kappa_floor:g}", *terms)
    if orders := [f"{figure(k)} with {order[0]} first" for order, k in it.kappa_by_order.items()]:
        line("one order", ", ".join(orders), "orders")
    if it.tpr is not None or it.tnr is not None:
        of = "pair_" if it.kappa_by_order else ""
        line("TPR", _figure(it.tpr, it.tpr_interval), f"{of}tpr")
        line("TNR", _figure(it.tnr, it.tnr_interval), f"{of}tnr")
    too_few = "unmeasured (need 10 rows of both classes that two people labelled)"
    iaa = too_few if it.iaa is None else f"alpha {_figure(it.iaa, it.iaa_interval)}"
    line("annotators", iaa, "iaa")
    for test_name, test in it.bias.items():
        line("bias", f"{test_name.replace('_', '-')}: {_bias(test_name, test)}", "bias")
    line("errors", it.selective.advice(), "selective")
    related = ", ".join(s.model or NO_MODEL for s in it.segments if s.same_family and s.promoted)
    if related:
        say(f"  The judge is of the same family as {related}, as `same_family` allows.")
    if it.unlabelled_judge_model:
        say(f"  Replies now name {it.unlabelled_judge_model}, which no label has tested.")
    say()
    _print_confusion(it)
    if len(it.segments) > 1:
        _print_segments(assessment)
    for segment in it.earlier_segments:
        judge, words = ", ".join(segment.judge_models), standing(assessment, segment).words
        say(f"As judged earlier by {judge}, {segment.model or NO_MODEL}: {words}")
    _print_disputes(it)


def print_against(it: VersionComparison) -> None:
    say(f"\nAgainst {it.evaluator} (version {it.eval_ver}): {_CONCLUSIONS[it.conclusion]}")
    if it.difference is not None and it.interval:
        low, high = (f"{end * 100:+.1f}" for end in it.interval)
        points = f"{it.difference * 100:+.1f} points (90% bounds {low} and {high})"
        say(f"  accuracy    {points} on {it.n:,} test labels")
    if it.unjudged:
        cure = "Score their rows with it."
        say(f"  left out    {it.unjudged:,} test labels that it has not judged. {cure}")
    for title, ids in (("fixed", it.fixed), ("broken", it.broken)):
        shown = ", ".join(ids[:_MOST_DISPUTES]) + ", ..." * (len(ids) > _MOST_DISPUTES)
        say(f"  {title:<11} {len(ids):,} development rows{': ' * bool(ids)}{shown}")


def _print_confusion(it: ValidationResult) -> None:
    last = [it.undecided_title] * bool(it.abstained)
    rows = zip(it.confusion.classes, it.confusion.counts, it.abstained_by_label, strict=True)
    print_table(
        ["people \\ judge", *it.confusion.classes, *last],
        ([label, *counts, *[undecided] * len(last)] for label, counts, undecided in rows),
    )


def _print_segments(assessment: Assessment) -> None:
    say()
    segments = assessment.result.segments
    rows = (
        [
            *(it.model or NO_MODEL, f"{it.n + it.abstained:,}"),
            *map(figure, (it.kappa, it.kappa_bound, it.tpr, it.tnr)),
            standing(assessment, it).words,
        ]
        for it in segments
    )
    print_table(["judged model", "labels", "kappa", "lower bound", "TPR", "TNR", ""], rows)
    for it in segments:
        if it.reasons:
            say(f"{it.model or NO_MODEL}: {'; '.join(it.reasons)}")


def _print_disputes(it: ValidationResult) -> None:
    if not it.disputes:
        return
    say(f"\nDisputed rows: {it.disputes:,}. Among the development labels: {len(it.disputed):,}.")
    if len(it.disputed) < it.disputes:
        say("The rest are test labels, kept unseen so that they can test a changed judge fairly.")
    for row in it.disputed[:_MOST_DISPUTES]:
        line = f"{row.req_id}: people {row.label}, judge {row.verdict}. {row.reason or ''}"
        say(f"  {' '.join(line.split())}")
    if len(it.disputed) > _MOST_DISPUTES:
        say("  --json lists the rest.")


def _print_costs(metric: str, components: Sequence[Component]) -> None:
    say(f"\nKappa against cost for {metric}, on the labelled rows:")
    rows = (
        [
            it.name if it.kind == "whole" else f"  {it.kind} {it.name}",
            *(f"{it.asked:.0%}", f"{it.n:,}", figure(it.kappa)),
            format_usd(it.usd_per_1000),
        ]
        for it in components
    )
    print_table(["judge", "asked", "verdicts", "kappa", "per 1,000 asked"], rows)
    if any(it.asked < 0.9995 for it in components):
        say("A part that was not asked on every row got the hard ones, which lowers its kappa.")
    for it in components:
        if it.selective:
            say(f"Stage {it.name}: {it.selective.advice()}")


def _figure(value: float | None, interval: Interval | None = None) -> str:
    bounds = f" ({figure(interval[0])} to {figure(interval[1])})" if interval else ""
    return figure(value) + bounds


def _bias(name: str, test: BiasTest) -> str:
    if test.unmeasured:
        return f"unmeasured ({test.unmeasured})"
    found = f"FLAGGED, {test.finding(name)}" if test.flagged else "none found"
    # An odds ratio says little to most readers. The dashboard and --json have it.
    return found + f"; {test.figures(name)}" * (name == "position")
