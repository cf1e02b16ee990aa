"""Prints a report."""

from collections.abc import Iterator, Mapping, Sequence

from venire.cli.output import print_table, say, shown_bounds, shown_model, shown_rate, why_wider
from venire.evidence.reports.coverage import Stream
from venire.evidence.reports.figures import Figures, Mean, Rate
from venire.evidence.reports.report import MOST_TAGS, Report
from venire.evidence.reports.runs import RunRows, rows_by_fate, titles
from venire.evidence.reports.tries import PassAtK
from venire.evidence.stats.estimates import Interval
from venire.evidence.validation.wording import LEFT_OUT, counted

_TERMS = {
    "corrected": "the judge's rate, adjusted for the mistakes that people's labels show.",
    "measured": "by a code check, or by a judge that agrees with people's labels.",
    "reported": "a judge's opinion, given before any `venire validate` found it good enough.",
}


def print_report(reports: Mapping[str, Report]) -> None:
    if not reports:
        say("No stored outcome matches.")
    for place, (name, report) in enumerate(reports.items()):
        origin = ", from outside" if report.outside else ""
        say("\n" * bool(place) + f"{name} (version {report.eval_ver}{origin})")
        for label, text in _lines(report):
            say(f"  {label:<11} {text}")
        for kind, groups in report.by.items():
            if groups and list(groups) != [""]:
                say()
                _print_breakdown(kind, groups)
            elif groups and kind in report.values_left_out:
                say(f"No outcome has a stored `{kind}`. They are kept as long as reasons are.")
            if more := report.values_left_out.get(kind):
                say(f"These are the {MOST_TAGS} commonest values; {more:,} are left out.")
        if report.tags_left_out:
            say(f"These are the {MOST_TAGS} commonest tags; {report.tags_left_out:,} are left out.")
    if not any(it.outcomes for it in reports.values()):
        say("\n`venire runs` lists what was scored. A --trial run counts only with --run RUN.")
    rated = [it for it in reports.values() if it.n]
    used = {it.basis for it in rated} | {"corrected" for it in rated if it.corrected}
    if used:
        say("\nIn brackets: where the true rate is likely to be (a 95% interval).")
        say("\n".join(f"{term}: {meaning}" for term, meaning in _TERMS.items() if term in used))


def _lines(report: Report) -> Iterator[tuple[str, str]]:
    if corrected := report.corrected:
        rate = shown_rate(corrected.rate, corrected.interval)
        yield "pass rate", f"{rate} corrected with {corrected.labels:,} labels"
    if report.n:
        rate = shown_rate(report.pass_rate, report.interval)
        basis: str = report.basis
        if basis == "reported" and report.measured:
            basis += f" ({report.measured:,} of them measured)"
        basis += _bounds(report.bounds) if corrected else ""
        yield "uncorrected" if corrected else "pass rate", f"{rate} of {report.n:,}, {basis}"
    elif report.scored and not (report.mean or report.categories):
        yield "pass rate", f"none: {report.scored:,} scores, on a scale that was not stated"
    elif not report.scored:
        yield "pass rate", "none: no verdict" if report.outcomes else "none: no outcome matches"
    if (headline := report.headline) and headline.bounds:
        yield "bounds", shown_bounds(headline.bounds)
    if report.why_uncorrected:
        yield "corrected", f"not yet: {report.why_uncorrected}"
    if report.labels_on_another_scale:
        yield "left out", f"{report.labels_on_another_scale:,} {LEFT_OUT['other_kind']}"
    if report.labels_in_doubt:
        yield "left out", f"{report.labels_in_doubt:,} labels {LEFT_OUT['other_run']}"
    if report.pairs:
        names = {"a": "a wins", "b": "b wins"}
        yield from ((names.get(key, key), _rate(share)) for key, share in report.pairs.items())
    elif report.mean:
        yield "mean", f"{_mean(report.mean)} of {report.mean.n:,}"
    for name, it in (report.categories or {}).items():
        yield name, f"{shown_rate(it.share, it.interval)}{_bounds(it.bounds)}, {it.n:,} rows"
    if report.tries:
        yield from _pass_at_k(report.tries)
    verdicts = report.n or report.scored  # categories may have no pass or fail
    if why := why_wider(verdicts, verdicts / report.design_effect):
        yield "cases", why
    if report.abstained:
        yield "abstained", f"{report.abstained:,}"
    if report.causes:
        causes = ", ".join(f"{count:,} {cause}" for cause, count in report.causes.items())
        yield "no verdict", causes
    if report.not_covered:
        yield "not covered", f"{report.not_covered:,} requests that pacing left out; see --by hour"
    if report.stream:
        yield "daemon", _stream(report.stream)
    yield from _runs(report.runs)
    if report.other_versions:
        others = [f"{name} ({count:,})" for name, count in report.other_versions.items()][-5:]
        yield "left out", f"outcomes of other versions, for --eval-ver: {', '.join(others)}"


def _stream(it: Stream) -> str:
    buckets = {
        "unreadable": it.unreadable,
        **{f"skipped ({cause})": count for cause, count in it.skipped.items()},
        "not sampled": it.not_sampled,
        "not sampled, whatever `where` says": it.unread,
        "thinned by pacing": it.thinned,
        "repeated": it.repeated,
        "waiting": it.waiting,
        "done": it.done,
    }
    return f"read {it.read:,}: {', '.join(f'{n:,} {name}' for name, n in buckets.items() if n)}"


def _runs(runs: Sequence[RunRows]) -> Iterator[tuple[str, str]]:
    if not runs:
        return
    fates = rows_by_fate(runs)
    yield "runs", titles(runs)
    parts = ", ".join(f"{n:,} {it}" for it, n in fates.items())
    once = ". Above, a request that is in several runs counts once." if len(runs) > 1 else ""
    yield "input", f"{counted(sum(fates.values()), 'row')}{': ' * bool(parts)}{parts}{once}"
    if unfinished := [run for run in runs if run.state == "unfinished"]:
        yield "unfinished", titles(unfinished)
    if cut_off := [run for run in runs if run.cut_off]:
        yield "cut off", f"{titles(cut_off)}; an unknown number of rows is missing"


def _pass_at_k(tries: PassAtK) -> Iterator[tuple[str, str]]:
    if not (tries.pass_at_k and tries.pass_all_k):
        yield f"pass@{tries.k}", f"none: {tries.why_not}. Tries of one task share a `case`."
        return
    left_out = f"; {tries.left_out:,} with too few tries are left out" if tries.left_out else ""
    yield f"pass@{tries.k}", f"{_rate(tries.pass_at_k)} over {tries.cases:,} cases{left_out}"
    yield f"pass^{tries.k}", _rate(tries.pass_all_k)


def _print_breakdown(kind: str, groups: Mapping[str, Figures]) -> None:
    unnamed = shown_model("") if kind == "model" else "(none)"
    rows = [{kind: name or unnamed, **_cells(figures)} for name, figures in groups.items()]
    header = [column for column in rows[0] if any(row[column] != "-" for row in rows)]
    print_table(header, [[row[column] for column in header] for row in rows])


def _cells(figures: Figures) -> dict[str, str]:
    unscored = figures.abstained + figures.failed + figures.refused
    pairs, categories = figures.pairs or {}, figures.categories or {}
    return {
        "verdicts": f"{figures.n:,}",
        "corrected": _rate(figures.corrected),
        "pass rate": shown_rate(figures.pass_rate, figures.interval) + _bounds(figures.bounds),
        "basis": figures.basis,
        "mean": _mean(figures.mean) if figures.mean and not pairs else "-",
        "flipped": _rate(pairs.get("flipped")),
        "commonest": next((f"{name} {it.share:.1%}" for name, it in categories.items()), "-"),
        "no verdict": f"{unscored:,}" if unscored else "-",
        "not covered": f"{figures.not_covered:,}" if figures.not_covered else "-",
    }


def _rate(rate: Rate | None) -> str:
    return shown_rate(rate.rate, rate.interval) + _bounds(rate.bounds) if rate else "-"


def _bounds(bounds: Interval | None, form: str = ".1%") -> str:
    return f", bounds {bounds[0]:{form}}-{bounds[1]:{form}}" if bounds else ""


def _mean(mean: Mean) -> str:
    value = f"{mean.value:.3f} ({mean.interval[0]:.3f}-{mean.interval[1]:.3f})"
    value += _bounds(mean.bounds, ".3f")
    return value if mean.score is None else f"score {mean.score:.2f}, value {value}"
