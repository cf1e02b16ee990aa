"""Prints what `tune` found."""

from shlex import quote

from venire.budget import format_usd
from venire.cli.output import print_table, say, warn
from venire.evidence.validation.wording import EXPLAINED
from venire.tuning.candidates import Candidate, judge_blocks
from venire.tuning.tuning import MIN_LABELS, Outlook, Tested, Tuned

_ON_TEST = {
    "better": "the winner is better than the current judge",
    "not_worse": "the winner is no worse than the current judge",
    "cannot_tell": "it is not settled whether the winner is within a point of the current judge",
    "worse": "the winner is WORSE than the current judge",
}
_WORTH_A_HINT = 0.05  # of kappa


def print_outlook(it: Outlook) -> None:
    say(f"{it.evaluator}: {it.labelled_rows:,} labelled rows, and {it.candidates} judges to try.")
    say(f"About {it.calls:,} calls and {format_usd(it.likely_usd)}, if none is dropped early.")
    say("Checks, thresholds, panels and cascades are replayed from those votes. Nothing was sent.")
    if it.labelled_rows < 2 * MIN_LABELS:
        say(f"The labels are too few: it takes {2 * MIN_LABELS}.")
    else:
        say("Once `tune` has run, `validate` and corrected rates use only the test labels.")


def remark(result: Tuned) -> str:
    if result.against is None:
        return f"Nothing beat the judge of {result.evaluator}, so it is unchanged."
    return f"{result.evaluator}: on the test labels, {_ON_TEST[result.against.conclusion]}."


def print_tuned(result: Tuned, out: str, *, best: bool) -> None:
    if result.needed:
        say(f"The labels are too few to tune {result.evaluator}: {result.needed}.")
        say("Import more with `venire label`, and name the logs that hold their rows.")
        return
    say(
        f"{result.evaluator}: {result.tried:,} candidates on {result.development_labels:,} "
        f"development labels, {len(result.dropped)} dropped early. "
        f"Spent {format_usd(result.spent_usd)}.\n"
    )
    print_table(
        ("", "judge", "kappa", "accuracy", "per 1,000 rows"),
        (
            (
                "" if it.role == "other" else it.role,
                *(it.name, f"{it.kappa:.2f}", f"{it.accuracy:.1%}", format_usd(it.usd_per_1000)),
            )
            for it in result.front_runners
        ),
    )
    say(f"\nkappa: {EXPLAINED['kappa']}")
    say("These were picked on the same labels, so their figures flatter them.")
    if any(" > " in it.name for it in result.front_runners):
        say("`A > B` is a cascade: B judges the rows that A does not settle.")
    for name, why in result.failed.items():
        say(f"Could not try {name}: {why}")
    kappas = {it.role: it.kappa for it in result.front_runners}
    top = max(it.kappa for it in result.front_runners if it.role != "check")
    if not best and top > kappas.get("winner", kappas["current"]) + _WORTH_A_HINT:
        say("--best would pick one that agrees with people more, and costs more.")
    say()
    if result.against:
        _print_test(result, quote(out))
    else:
        how = "is more accurate" if best else "is shown to be cheaper and no worse"
        say(f"Nothing beats the current judge: no candidate {how}. {out} keeps it unchanged.")


def _print_test(result: Tuned, out: str) -> None:
    old, new, against = result.current_on_test, result.winner_on_test, result.against
    assert old and new and against
    say(f"On {against.n:,} test labels, {_ON_TEST[against.conclusion]}.")
    say(f"  current   {_figures(old)}")
    say(f"  winner    {_figures(new)}")
    if against.interval:
        low, high = (f"{100 * it:+.1f}" for it in against.interval)
        gain = 100 * (against.difference or 0)
        say(f"  accuracy  {gain:+.1f} points ({low} to {high}; each end is a 90% bound)")
    if (lost := result.test_labels - against.n) > 0:
        say(f"  left out  {lost:,} test labels, on which the winner failed to give a verdict")
    if against.conclusion == "worse":
        say(f"\nKeep the current judge. The winner is in {out} only for you to look at.")
        return
    if against.conclusion == "cannot_tell" and against.interval:
        loss = -100 * against.interval[0]
        say(f"It could be {loss:.1f} points less accurate. More labels would narrow that.")
    say(f"\nWrote {out}. Versions tested on these labels, with the winner: {new.attempt}.")
    if new.validation == "promoted":
        say(f"`venire validate {result.evaluator} -c {out}` will promote it.")
    else:
        say(f"`validate` would not promote it yet: {'; '.join(new.reasons)}.")
        if old.validation == "promoted":
            say("The current judge earns `measured`. The winner's outcomes would be `reported`.")
    say(f"For a corrected rate, score the labelled logs with -c {out}. Labelled rows are free.")


def _figures(it: Tested) -> str:
    if it.kappa is None or it.kappa_interval is None:
        return f"kappa unmeasured on {it.n:,} verdicts"
    low, high = it.kappa_interval
    cost = format_usd(it.usd_per_1000 or 0)
    return f"kappa {it.kappa:.2f} ({low:.2f} to {high:.2f}), {cost} per 1,000 rows"


def warn_of_changes(current: Candidate, winner: Candidate, out: str) -> None:
    """What the user would not expect to find in the file."""
    old, new = list(judge_blocks(current.grader)), list(judge_blocks(winner.grader))

    def is_new(key: str) -> bool:
        return any(key in it and all(it[key] != was.get(key) for was in old) for it in new)

    if is_new("examples") or is_new("criteria"):
        state = "redacted as configured" if winner.evaluator.redaction else "not redacted"
        warn(
            f"{out} may hold your users' text ({state}), in its examples or criteria. "
            "Each call sends those. Read the file before you commit or share it."
        )
    if is_new("reason"):
        warn("The winner leaves out some or all reasons. To keep them, pass --skip reasons.")
