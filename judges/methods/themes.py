"""Failure modes: naming them from a judge's reasons, and sorting reasons into them."""

import re
from collections.abc import Mapping

import msgspec

from venire.judges import replies
from venire.judges.methods.base import Method, closed_object, framed
from venire.judges.methods.classify import classify
from venire.judges.protocol import Ballot, Verdict, Vote
from venire.judges.scales import WINNERS

MOST_THEMES = 6
OTHER, NO_FAILURE = "other", "no-failure"
OTHER_MEANS = "It fails in some other way."

_PROPOSE = (
    "The `response` section lists a reviewer's reasons for failing some replies of an AI "
    f"assistant, one on each line. Name the failure modes that recur, at most {MOST_THEMES}, the "
    "commonest first. Each must be specific enough to say what to fix, and no two may overlap. "
    "Describe each as what the reply does wrong, and quote nothing. If there are fewer, leave the "
    "other names empty."
)
_SORT = (
    "The `response` section is a reviewer's reason for failing a reply of an AI assistant. Choose "
    f"the one failure mode that the reason describes best, or `{OTHER}` if none fits."
)
# Fixed places bound the reply: not every provider's schemas can limit a list's length.
_PLACES = [f"mode_{number}" for number in range(1, MOST_THEMES + 1)]
_THEME = closed_object({"name": {"type": "string"}, "description": {"type": "string"}})
_THEME_SHAPE = '{"name": "<two to four words>", "description": "<one sentence>"}'
_NAME_CHARS = 40
_NO_BRACES = str.maketrans("{}", "()")  # in a saved category, they would begin a variable


class ProposeThemes(Method):
    """The themes are the verdict's reason, as JSON, so that they expire as reasons do."""

    key = ""
    nests_verdicts = True

    def __init__(self) -> None:
        shape = "{" + ", ".join(f'"{place}": {_THEME_SHAPE}' for place in _PLACES) + "}"
        instructions = framed(_PROPOSE, shape, dict.fromkeys(_PLACES, _THEME), answers=MOST_THEMES)
        super().__init__({"method": "themes"}, instructions, ("response",))

    def vote(self, fields: replies.Fields) -> Vote:
        themes: dict[str, str] = {}
        for theme in (replies.as_object(fields.get(place)) for place in _PLACES):
            name, description = _slug(theme.get("name")), replies.short(theme.get("description"))
            if description and name not in ("", OTHER, NO_FAILURE, *WINNERS):
                themes.setdefault(name, " ".join(description.translate(_NO_BRACES).split()))
        if not themes:
            raise replies.UnreadableReply("names no failure mode")
        return Vote(True, msgspec.json.encode(themes).decode())

    def decide(self, ballots: tuple[Ballot, ...]) -> Verdict:
        return Verdict("scored", passed=True, reason=ballots[0].reason, votes=ballots)


def sort_into(themes: Mapping[str, str]) -> Method:
    return classify(themes, prompt=_SORT)


def _slug(name: object) -> str:
    words = re.findall("[a-z0-9]+", name.lower()) if isinstance(name, str) else []
    return "-".join(words)[:_NAME_CHARS].rstrip("-")
