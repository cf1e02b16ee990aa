"""Prints a run's summary, or a dry run's estimate."""

from collections.abc import Iterator, Mapping, Sequence

from venire.budget import format_usd
from venire.cli.output import print_table, say, shown_bounds, shown_rate, warn, why_wider
from venire.evidence.gate import floor_of
from venire.evidence.stats.rates import rows_behind
from venire.evidence.stats.stopping import Precision
from venire.evidence.validation.wording import counted
from venire.pipeline.scoring.estimate import CostEstimate, Forecast
from venire.pipeline.scoring.summary import Summary, Verdicts
from venire.plan import Evaluator
from venire.sources.values import listing

_CURES = {
    "timeout": "A rerun tries these again.",
    "unreadable_reply": "--retry-failed asks again.",
}
_SAVINGS = {
    "batch": "batches",
    "early_stop": "stopping early",
    "cascade": "the cascade",
    "reuse": "reusing answers already paid for",
    "cache": "prompt caching",
}
_BASES = {
    "measured": "measured: by a code check, or by a judge that agrees with people's labels.",
    "reported": "reported: a judge's opinion, given with no proof that it agrees with people. "
    "See venire label --help.",
}
_UNCERTAIN = ("early_stop", "cascade")


def print_summary(summary: Summary) -> None:
    say(_what_was_read(summary))
    say()
    header = ["evaluator", "sampled", "pass", "fail", "no verdict", "pass rate (95% CI)", "USD"]
    print_table(header, [_row(name, result) for name, result in summary.evaluators.items()])
    if bases := sorted({it.basis for it in summary.evaluators.values() if it.interval}):
        say("\n" + "\n".join(_BASES[basis] for basis in bases))
    for name, result in summary.evaluators.items():
        if notes := list(_notes(result)):
            say(f"\n{name}")
            for note in notes:
                say(f"  {note}")
    say(
        f"\nSaved as run {summary.run.id}"
        + (f" ({summary.run.name})." if summary.run.name else ".")
    )


def print_precision(summary: Summary, evaluators: Sequence[Evaluator], wanted: Precision) -> None:
    """Why each paid evaluator stopped where it did."""
    for evaluator in evaluators:
        it = summary.evaluators.get(evaluator.id)
        if not (it and evaluator.judge.seats) or it.left or it.stopped or "budget" in it.causes:
            continue
        reach = max((abs(end - (it.pass_rate or 0)) for end in it.interval or ()), default=0)
        is_short = reach > wanted.within
        if it.covers < evaluator.sample_rate:
            has_floor = floor_of(summary.fail_under, evaluator.id)
            goal = "settle --fail-under" if is_short and has_floor else "reach --precision"
            say(
                f"{evaluator.id}: {it.sampled:,} of {it.eligible:,} rows were enough to {goal}. "
                "The rest count as not sampled."
            )
        elif is_short:
            say(
                f"{evaluator.id}: the sampled rows ran out short of --precision. "
                f"The rate is known to within {100 * reach:.1f} points."
            )


def print_estimate(estimate: CostEstimate) -> None:
    say(f"{_what_was_read(estimate)} This is a dry run: nothing was sent.\n")
    header = [
        "evaluator",
        "sampled",
        "calls",
        "tokens in/out",
        "likely cost",
        "at most",
        "cap left",
    ]
    rows = [
        (
            name,
            f"{f.sampled:,}",
            f"{f.calls:,}" + (f" to {f.most_calls:,}" if f.most_calls > f.calls else ""),
            f"{f.input_tokens:,}/{f.output_tokens:,}",
            format_usd(f.likely_usd),
            format_usd(f.worst_usd),
            "no cap" if f.cap_left_usd is None else format_usd(f.cap_left_usd),
        )
        for name, f in estimate.evaluators.items()
    ]
    print_table(header, rows)
    if any(f.worst_usd for f in estimate.evaluators.values()):
        say("\nat most: if every call ran to its token limits. A run still stops at the cap.")
    for name, forecast in estimate.evaluators.items():
        for note in _forecast_notes(forecast, batch=estimate.batch):
            say(f"{name}: {note}")


def announce_waves(estimate: CostEstimate) -> None:
    for name, f in estimate.evaluators.items():
        if f.calls:
            notes = [f"{f.calls:,} calls, likely {format_usd(f.likely_usd)}.", *_batch_notes(f)]
            warn(f"{name}: {' '.join([*notes, *_cap_coverage(f)])}")
    if any(f.calls or f.in_batches for f in estimate.evaluators.values()):
        warn("A batch can take hours. Ctrl-C is safe: the same command collects it later.")


def announce_new_readings(estimate: CostEstimate) -> None:
    for name, f in estimate.evaluators.items():
        if f.read_differently:
            warn(
                f"{name}: {_new_readings(f)} The run is likely to cost {format_usd(f.likely_usd)}."
            )


def _new_readings(f: Forecast) -> str:
    note = (
        f"{f.read_differently:,} rows are read differently than in 0.1.0. They are judged again,"
        " replace their old outcomes and keep their labels."
    )
    return note + f.drawn_anew * (
        " Such rows have new ids, so this sample misses others, whose old outcomes still count"
        " beside it. Score the file once at a `sample_rate` of 1, or read `report --run`."
    )


def _forecast_notes(f: Forecast, *, batch: bool) -> Iterator[str]:
    if f.read_differently:
        yield _new_readings(f)
    if f.judged_earlier:
        yield f"{f.judged_earlier:,} rows have a verdict already and cost nothing."
    if f.in_batches:
        yield f"{f.in_batches:,} rows are in open batches, and are not counted here."
    if f.refused:
        yield f"{f.refused:,} rows would be refused. --preview shows why."
    if f.saves_usd:
        yield f"Would save {_savings(f.saves_usd, 'up to', (*_UNCERTAIN, 'cache'))}."
    if amount := f.could_save_usd.get("early_stop"):
        yield f"`panel.early_stop: true` would save up to {format_usd(amount)}."
    if (amount := f.could_save_usd.get("batch")) and f.waves:
        waves = f" for each of {_waves(f.waves)}" * (f.waves > 1)
        yield f"--batch would save {format_usd(amount)}, but can take hours{waves}."
    if batch and f.calls:
        yield from _batch_notes(f)
    yield from _cap_coverage(f)


def _batch_notes(f: Forecast) -> Iterator[str]:
    if f.waves:
        why = ", since each reserves its worst case from the cap" if f.waves > 1 else ""
        more = " Judgments that their first votes leave open take more." * (f.most_calls > f.calls)
        yield f"The batches go in {_waves(f.waves)}{why}.{more}"
    yield from _live_seats(f.live_seats)
    if f.full_price_seats:
        models = ", ".join(f.full_price_seats)
        yield f"Booked at the full price, as the price table has no batch rate: {models}."


def _live_seats(models: Sequence[str]) -> Iterator[str]:
    if models:
        yield f"Asked live, at full price, for lack of a batch API: {', '.join(models)}."


def _cap_coverage(f: Forecast) -> Iterator[str]:
    if f.cap_left_usd is not None and f.likely_usd > f.cap_left_usd:
        share = f.cap_left_usd / f.likely_usd
        yield f"The cap would cover a uniform sample of about {share:.0%} of the rest."


def _waves(count: int) -> str:
    return "1 wave" if count == 1 else f"about {count:,} waves"


def _savings(amounts: Mapping[str, float], hedge: str, uncertain: Sequence[str]) -> str:
    return ", ".join(
        f"{f'{hedge} ' * (name in uncertain)}{format_usd(amounts[name])} by {words}"
        for name, words in _SAVINGS.items()
        if name in amounts
    )


def warn_of_unreadable(result: Summary | CostEstimate) -> None:
    for line in result.unreadable_lines:
        warn(f"{line.place}: {line.why}")
    if more := result.unreadable - len(result.unreadable_lines):
        warn(f"... and {more:,} more unreadable rows.")


def warn_of_unused(columns: list[str]) -> None:
    warn(f"Columns not used: {listing(columns)}. To use one, name it with --map FIELD=COLUMN.")


def warn_of_trouble(summary: Summary, flags: str = "") -> None:
    """`flags` lead the suggested commands to the same store."""
    warn_of_unreadable(summary)
    for name, result in summary.evaluators.items():
        if result.stopped:
            warn(f"{name} stopped. {result.stopped}")
        if result.overlap:
            warn(
                f"{name}: this input may overlap what an earlier run or the daemon took in:"
                f" {result.overlap:,} or more of its texts are there too. Rows with no id or time"
                " count in both. If they are the same requests, take one run out with"
                f" `venire runs remove{flags}`."
            )
        if count := result.labelled_with_other_text:
            warn(
                f"warning: {name}: {count:,} labelled ids have come back with other text. If those "
                f"labels are for this input, run: venire label FILE --run {summary.run.id}{flags}"
            )
        if not result.sampled:
            why = "no row was eligible" if not result.eligible else "no row fell in the sample"
            warn(f"{name} judged NOTHING: {why}.")
    stops = {result.stopped for result in summary.evaluators.values()}
    for batch in summary.open_batches:
        if batch.trouble and batch.trouble not in stops:
            warn(batch.trouble)
    if waiting := [batch for batch in summary.open_batches if batch.held_usd]:
        calls = sum(batch.calls for batch in waiting)
        held = format_usd(sum(batch.held_usd for batch in waiting))
        warn(
            f"{calls:,} calls are in batches that go on at the provider, holding {held} of the cap."
            f" Run the same command later to collect them; `venire batches{flags}` lists them."
        )


def _what_was_read(result: Summary | CostEstimate) -> str:
    text = f"Read {counted(result.read, 'record')}"
    if result.skipped:
        text += f"; skipped {_counts(result.skipped)}"
    return f"{text}; {result.unreadable:,} unreadable." if result.unreadable else f"{text}."


def _row(name: str, result: Verdicts) -> list[str]:
    rate = "-"
    if result.pass_rate is not None and result.interval:
        rate = f"{shown_rate(result.pass_rate, result.interval)} {result.basis}"
    failed = result.scored - result.passed - result.winners.get("tie", 0)
    counts = (result.sampled, result.passed, failed, result.sampled - result.scored)
    cells = [f"{count:,}" for count in counts]
    if result.categories and result.pass_rate is None:  # none is said to pass
        cells[1:3] = "-", "-"
    return [name, *cells, rate, format_usd(result.spent_usd)]


def _notes(result: Verdicts) -> Iterator[str]:
    if result.unit != "call":
        count = result.eligible + sum(result.skipped.values())
        yield f"The records make {counted(count, result.unit)}."
    for cause, count in result.causes.items():
        cure = _budget_advice(result) if cause == "budget" else _CURES.get(cause)
        parts = (result.examples.get(cause), cure)
        yield f"{count:,} {cause}. {' '.join(filter(None, parts))}"
    if result.abstained:
        yield f"{result.abstained:,} abstained: the judge's answers did not agree."
    if result.in_batches:
        yield f"{result.in_batches:,} are in open batches. With --batch, `score` waits for them."
    if (unreached := result.left - result.in_batches) > 0:
        yield f"{unreached:,} not reached. Run the same command again to go on."
    if result.rate_n and (too_dear := result.flags.get("too_dear")):
        yield (
            f"The pass rate is that of {result.rate_n:,} rows. It leaves out {too_dear:,} that "
            "were too dear, so it leans toward short rows."
        )
    elif result.rate_n and (result.left or "budget" in result.causes):
        yield (
            f"The pass rate is that of a uniform sample of {result.rate_n:,} rows, "
            f"{result.rate_n / result.eligible:.1%} of the {result.eligible:,} eligible."
        )
    if result.pass_rate is not None and result.interval:
        independent = rows_behind(result.pass_rate, result.interval)
        if why := why_wider(result.rate_n, independent):
            yield why
    if result.bounds:
        yield f"The pass rate would be {shown_bounds(result.bounds)}."
    if result.winners and result.flip_rate is not None:
        yield f"Winners: {_counts(result.winners)}. {result.flip_rate:.1%} flipped with the order."
    for label, counts in (
        ("Categories", result.categories),
        ("Decided by", result.stages),
        ("Marked", result.flags),
        ("Skipped", result.skipped),
    ):
        if counts:
            yield f"{label}: {_counts(counts)}."
    if result.skipped.get("where.step"):
        yield "`where.step` skips calls that only ask for tools. They are steps, not answers."
    if result.judged_earlier:
        yield f"{result.judged_earlier:,} had a verdict already and cost nothing."
    if result.saved_usd:
        yield f"Saved {_savings(result.saved_usd, 'about', _UNCERTAIN)}."
    yield from _live_seats(result.live_seats)
    if result.forfeited_usd:
        yield (
            f"{format_usd(result.forfeited_usd)} of the spend is the worst case of calls "
            "whose real cost is unknown."
        )


def _budget_advice(result: Verdicts) -> str:
    if result.flags.get("too_dear") == result.causes["budget"]:
        return "Raise the cap, or set `truncation` to judge a part of each."
    if not (result.spent_usd or result.scored):
        return "Unless earlier runs have used it up, it is too small for one judgment: raise it."
    if "--max-usd" in result.examples.get("budget", ""):
        return "Run the same command again to go on."
    return "Run the same command after 00:00 UTC, or with a higher cap, to go on."


def _counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items())
