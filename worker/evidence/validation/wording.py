"""The words for a validation's findings, in a terminal and on a page alike."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from venire.evidence.validation.measures import Selective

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
    "demo": "of demo data",
    "other_kind": "labelled on another scale",
    "source_not_gold": "from a source that is not gold",
    "earlier_judge_model": "judged by an earlier model",
}
EFFECTS = {
    "position": "share of pairs that flip",
    "length": "odds ratio for twice the length",
    "self_preference": "odds ratio for its own family",
}


def figure(value: float | None) -> str:
    return "-" if value is None else "over 1,000" if value > 1000 else f"{value:.3f}"


def margin_advice(it: "Selective") -> str:
    if it.unmeasured:
        return f"unmeasured ({it.unmeasured})"
    missed = f"no margin keeps errors within {it.risk * 100:g}%"
    if it.best_risk is None:
        return missed
    keeps = f"`min_margin: {it.min_margin:g}` keeps {it.coverage:.0%} of rows"
    if not it.min_margin:
        keeps = f"no `min_margin` is needed and {it.coverage:.0%} of rows are kept"
    if it.certified:
        return f"{keeps}, with errors within {it.risk * 100:g}%"
    return f"{missed}; the best in reach is {it.best_risk:.0%}, where {keeps}"
