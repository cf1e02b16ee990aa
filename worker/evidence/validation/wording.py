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
FAVOURS = {  # with an odds ratio under 1, and over 1
    "length": ("shorter answers", "longer answers"),
    "self_preference": ("other model families", "its own model family"),
}
EXPLAINED = {
    "kappa": "Agreement beyond chance: 0 is guessing, and 1 is perfect.",
    "weighted": "A near miss counts against the judge less than a far one.",
    "bound": "The least that kappa could well be. Promotion needs it to reach the floor.",
    "kept": "Once promoted, a judge stays so while kappa itself is over the floor.",
    "orders": "Kappa with each pair shown in one order only, so that flipped pairs count too.",
    "tpr": "Of the rows that people passed, the share that the judge passed.",
    "tnr": "Of the rows that people failed, the share that the judge failed.",
    "pair_tpr": "Of the pairs in which people chose A, the share in which the judge did.",
    "pair_tnr": "Of the other pairs, the share in which the judge did not choose A either.",
    "iaa": "How far people agree with each other, on the scale of kappa (Krippendorff's alpha).",
    "bias": "Whether something other than quality sways the judge.",
    "selective": "How often it may be wrong, and whether that falls where it is surest.",
}


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def figure(value: float | None) -> str:
    return "-" if value is None else "over 1,000" if value > 1000 else f"{value:.3f}"


def odds_ratio(value: float) -> str:
    return "under 0.001" if value < 0.001 else figure(value)
