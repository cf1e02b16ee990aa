"""The wording of validation results, shared by the terminal and the dashboard."""

NO_MODEL = "(no model)"
STATUS = {
    "promoted": "promoted",
    "more_labels": "needs more labels",
    "not_good_enough": "not good enough",
    "blocked": "blocked",
    "withdrawn": "promotion withdrawn",
    "same_family": "same family",
}
LEFT_OUT = {
    "not_judged": "not judged by this version",
    "no_verdict": "failed or refused",
    "ambiguous": "whose id has several contents",
    "other_run": "that may be for another run (import them again with --run)",
    "example": "given to the judge as examples",
    "demo": "of demo data",
    "other_kind": "labelled on another scale",
    "source_not_gold": "from a source that is not gold",
    "earlier_judge_model": "judged by an earlier model",
}
TUNED = {
    "tuning": "the development labels have been tuned on",
    "relabelling": "disputed development labels were changed",
    "new_version": "an earlier version was tested on these labels",
}
EFFECTS = {
    "position": "share of pairs that flip",
    "length": "odds ratio for twice the length",
    "self_preference": "odds ratio for its own family",
}


def figure(value: float | None) -> str:
    return "-" if value is None else "over 1,000" if value > 1000 else f"{value:.3f}"
