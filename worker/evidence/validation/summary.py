"""A validation in plain words: a status, and two sentences. The terminal and pages both use it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

from venire.evidence.validation.wording import NO_MODEL, STATUS, counted

if TYPE_CHECKING:  # these load numpy, which a daemon needs only once a page is opened
    from venire.evidence.validation.assessment import Assessment, ValidationResult
    from venire.evidence.validation.segments import Segment

_MOST_NAMED = 3


class Standing(NamedTuple):
    """A status as it is shown. It says promoted or withdrawn only once that is recorded."""

    words: str
    tone: str


def standing(assessment: Assessment, segment: Segment | None = None) -> Standing:
    """Of the whole judge, or of one judged model."""
    result = assessment.result
    withdraws, promotes = (
        [model for model in models if segment is None or model == segment.model]
        for models in (assessment.withdraws, assessment.promotes)
    )
    if withdraws:
        return Standing(f"due for withdrawal{_part(withdraws, result, segment)}", "warn")
    if promotes:
        return Standing(f"ready to promote{_part(promotes, result, segment)}", "info")
    status = (segment or result).status
    if status == "promoted":
        promoted = [it.model for it in result.segments if it.promoted]
        return Standing(f"promoted{_part(promoted, result, segment)}", "good")
    return Standing(STATUS[status], "info" if status == "more_labels" else "bad")


def _part(models: list[str | None], result: ValidationResult, segment: Segment | None) -> str:
    is_part = segment is None and len(models) < len(result.segments)
    return f" for {len(models)} of {len(result.segments)} models" * is_part


def _change(assessment: Assessment) -> str:
    """What recording would do, as the predicate of a sentence. Empty if nothing."""
    changes = (
        ("withdraws the judge's promotion", assessment.withdraws),
        ("promotes the judge", assessment.promotes),
    )
    alone = [it.model for it in assessment.result.segments] == [None]
    return " and ".join(
        verb if alone and models == [None] else f"{verb} for {_names(models)}"
        for verb, models in changes
        if models
    )


def sentences(assessment: Assessment) -> tuple[str, str]:
    """How often the judge agrees with people and whether that is enough; and the next step."""
    return _finding(assessment.result), _next_step(assessment)


def _finding(it: ValidationResult) -> str:
    if it.accuracy is None:
        if it.promoted:
            return "The judge has earned trust, but has too few test labels now to be measured."
        labels = "test label" if it.tuned else "labelled row"
        if not it.n and not it.abstained:
            return f"No {labels} has tested this judge yet, so nobody knows how far to trust it."
        return (
            f"The judge has a verdict on {counted(it.n, labels)}{_undecided(it)}, which is too "
            "few to tell how often it agrees with people."
        )
    rows = counted(it.n, "test label" if it.tuned else "labelled row")
    agrees = f"The judge agrees with people on {_percent(it.accuracy)} of {rows}"
    if it.weighted and it.pass_accuracy is not None:
        agrees = (
            f"The judge gives the same level as people on {_percent(it.accuracy)} of {rows} (and "
            f"the same pass or fail on {_percent(it.pass_accuracy)})"
        )
    return f"{agrees}{_undecided(it)}, {_enough(it)}."


def _undecided(it: ValidationResult) -> str:
    if it.flipped:
        return f" (on {it.flipped:,} more, its answer changes with the order of the pair)"
    return f" (it gives no verdict on {it.abstained:,} more)" * bool(it.abstained)


def _enough(it: ValidationResult) -> str:
    match it.status:
        case "promoted":
            if all(segment.promoted for segment in it.segments):
                return "which is enough to rely on it"
            good = _listed([_with_accuracy(s) for s in it.segments if s.promoted])
            rest = [s for s in it.segments if not s.promoted]
            others = _listed(list(map(_with_accuracy, rest)))
            but = "needs more labels" if all(s.status == "more_labels" for s in rest) else "not"
            return f"and can be relied on for {good}, but {but} for {others}"
        case "more_labels" if it.kappa is not None and it.kappa > it.kappa_floor:
            return "which looks good enough, but the labels are too few to be sure"
        case "more_labels":
            return "but the labels are too few to tell whether that is enough"
        case "same_family":
            return "but it grades models of its own family, and may favour them"
        case "blocked":
            return f"but {_blocker(it)[0]}"
        case "withdrawn":
            return "but it no longer passes the test that it needs to be relied on"
    if it.weighted or it.accuracy is None or it.kappa is None or it.kappa > it.kappa_floor:
        return "which is not enough to rely on it"
    chance = (it.accuracy - it.kappa) / (1 - it.kappa or 1)
    return f"which is not enough, since guessing would get {_percent(chance)}"


def _blocker(it: ValidationResult) -> tuple[str, str]:
    """Why a judge is blocked, and the cure."""
    if it.iaa is not None and it.iaa < it.kappa_floor:
        return (
            "people agree too little with each other for their labels to test it",
            "Agree on what the criteria mean, and correct the labels on which people differ.",
        )
    if it.too_many_flips:
        return (
            "that is not enough while the order of the two answers sways it so often",
            "Do not rely on its rates yet: try a stronger model as the judge.",
        )
    return (
        "nobody has checked that people agree with each other, as `require_iaa` demands",
        "Have a second person give an opinion on 20 or more of the labelled rows.",
    )


def _next_step(assessment: Assessment) -> str:
    it = assessment.result
    if assessment.pending:
        return f"Record this result, which {_change(assessment)}."
    if it.status == "blocked":
        return _blocker(it)[1]
    if it.status == "same_family":
        return "Choose a judge from another family, or accept the risk with `same_family: allow`."
    poor = [s.model for s in it.segments if s.status in ("not_good_enough", "withdrawn")]
    if poor or it.status == "withdrawn":
        some = f" for {_names(poor)}" * (0 < len(poor) < len(it.segments))
        return (
            f"Do not rely on its rates{some}: read the disputed rows, then reword its criteria "
            "or try another model."
        )
    if awaits_scoring(it):
        rows = counted(it.left_out["not_judged"], "labelled row")
        return f"Score the log with the {rows} that this version has not judged."
    if more := labels_needed(it):
        short = [s.model for s in it.segments if s.status == "more_labels"]
        rows = counted(more, "more row" if it.labelled else "row")
        some = f" from {_names(short)}" * (len(short) < len(it.segments))
        return f"Label about {rows}{some} to find out."
    return "Use its rates, and label a few new rows now and then to check that it stays good."


def awaits_scoring(it: ValidationResult) -> bool:
    """Whether there are labels, and this version has judged none of their rows."""
    return "not_judged" in it.left_out and not it.labelled


def labels_needed(result: ValidationResult) -> int:
    """Over every judged model that more labels could promote."""
    return sum(it.more_labels or 0 for it in result.segments if it.status == "more_labels")


def _names(models: Iterable[str | None]) -> str:
    return _listed([model or NO_MODEL for model in models])


def _with_accuracy(segment: Segment) -> str:
    name = segment.model or NO_MODEL
    return name if segment.accuracy is None else f"{name} ({_percent(segment.accuracy)})"


def _listed(names: list[str]) -> str:
    if len(names) > _MOST_NAMED:
        names[_MOST_NAMED - 1 :] = [f"{len(names) - _MOST_NAMED + 1} other models"]
    return " and ".join(filter(None, (", ".join(names[:-1]), *names[-1:])))


def _percent(share: float) -> str:
    """Only a judge that never errs gets 100%."""
    return f"{min(share, 0.99) if share < 1 - 1e-9 else 1:.0%}"
