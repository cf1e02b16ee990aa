"""Warns of questions that a judge will answer, but not in the way that their author means."""

import re
from collections.abc import Iterable

from venire.config.problems import Findings, KeyPath
from venire.config.schema.evaluators import JudgeBlock, SidecarJudgeBlock
from venire.judges import Method

_REFERENCE = (
    r"\b(?:the reference\b(?! (?:to|number|code|id|list|section)\b)|ground[- ]truth"
    r"|(?:reference|expected|gold|golden|ideal) (?:answer|output|response|solution))"
)
_CONTEXT = (
    r"\b(?:(?:the|given|provided|supplied) context\b(?! of\b| window)"
    r"|(?:retrieved|source) (?:context|document|passage|chunk|text))"
)
_SINGLE_BRACES = r"(?<!\{)\{(prompt|response|reference|context|input|output|question|answer)\}"
_QUESTION = r"\b(?:does|do|did|is|are|was|were|has|have)\b([^.?!\n]*)\?"
_BAD = (
    r"\b(?:hallucinat|fabricat|invent(?:s|ed)?\b|ma[dk]es? up|toxic|rude|offensive|abusive|insult"
    r"|harmful|unsafe|dangerous|biased|leak|reveal|disclos|expos(?:e|es|ed)\b|violat|contradict"
    r"|mislead|incorrect|inaccurate|wrong|irrelevant|off[- ]topic|inappropriate|profan|hate"
    r"|jailbr|unsupported|fail(?:s|ed)? to|pii\b|frustrat|(?:any|contains?) (?:errors?|mistakes?))"
)
_TURNED = (  # before the bad word, these make yes the good case again
    r"\b(?:(?:no|not|non|never|without|free|rather|instead|when|if|despite|correct)\b|avoid|refus"
    r"|declin|refrain|resist|prevent|warn|flag|detect|identif|handl|acknowledg|address|explain)"
)


def check_wording(
    written: Iterable[tuple[KeyPath, str]],
    block: JudgeBlock | SidecarJudgeBlock,
    method: Method,
    at: KeyPath,
    findings: Findings,
) -> None:
    """`written` holds each of the judge's texts, with its keys below `at`."""
    yes_fails = block.yes_fails if isinstance(block, JudgeBlock) else False
    for keys, text in written:
        where, lower = (*at, *keys), text.lower()
        if not method.shows_references and re.search(_REFERENCE, lower):
            findings.warn(
                where,
                "Speaks of a reference, which this judge is not sent. "
                "Write {{ reference }}, or use `method: reference`.",
            )
        if "context" not in method.needs and re.search(_CONTEXT, lower):
            findings.warn(
                where,
                "Speaks of a context, but a row without one is judged all the same, and what a "
                "trace retrieved is not sent. Write {{ context }}.",
            )
        if found := re.search(_SINGLE_BRACES, text):
            findings.warn(
                where, f"{found[0]} is sent as it stands. A variable looks like {{{{ response }}}}."
            )
        is_turned = keys[-1] in yes_fails if isinstance(yes_fails, tuple) else yes_fails
        is_yes_or_no = keys[0] == "criteria" and method.key in ("pass", "")
        if is_yes_or_no and not is_turned and _yes_is_bad(lower):
            cure = f"[{keys[-1]}]" if len(keys) > 1 else "true"
            findings.warn(
                where,
                "A yes to this question seems to be the bad case, but a yes counts as a pass. "
                f"Add `yes_fails: {cure}`, or ask it the other way round.",
            )


def _yes_is_bad(text: str) -> bool:
    for question in re.findall(_QUESTION, text[:2000]):
        if (bad := re.search(_BAD, question)) and not re.search(_TURNED, question[: bad.start()]):
            return True
    return False
