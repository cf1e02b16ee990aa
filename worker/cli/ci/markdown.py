"""GitHub's Markdown. Users' text is always code, in which nothing is a tag, link or mention."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, zip_longest

from venire.cli.ci.result import Quote, Result, Section, shortened, verdict, visible

START = "## Venire "

MOST_BYTES = 60_000  # a comment takes 65,536 characters, and a step's summary 1 MiB
_MOST_QUOTES = 20  # of each evaluator
_MOST_FINDINGS = 30
_MOST_INLINE = 400
_RESERVED = 200  # for the closing note
_PLAIN = re.compile(r"(?!.*(?:www\.|gh-\d))(?:[a-z0-9 ,.;%()'+-]|: )*", re.IGNORECASE)


def as_markdown(result: Result) -> str:
    """What does not fit is left out, from the end: quotes first, and the verdict never."""
    lines = list(_fitting(_overview(result), MOST_BYTES - _RESERVED))
    room = MOST_BYTES - _RESERVED - sum(map(_size, lines))
    # The evaluators take turns, so that one with long texts leaves room for the others.
    sections = sorted(result.sections, key=lambda it: not result.gate.about(it.evaluator).status)
    turns = zip_longest(*([(it, q) for q in it.quotes[:_MOST_QUOTES]] for it in sections))
    shown: dict[str, list[str]] = {}
    for section, quote in filter(None, chain.from_iterable(turns)):
        if room < _RESERVED:
            break
        block = _quote(quote)
        size = _size(block) + (section.evaluator not in shown) * _size(_heading(section, result))
        if size <= room:
            shown.setdefault(section.evaluator, []).append(block)
            room -= size
    for section in sections:
        if blocks := shown.get(section.evaluator):
            lines += _heading(section, result), *blocks
    count, total = sum(map(len, shown.values())), sum(it.total for it in sections)
    if count < total:
        lines.append(f"\n{count:,} of {total:,} {result.quoted} are shown.")
    return "\n".join(lines) + "\n"


def _overview(result: Result) -> Iterator[str]:
    gate = result.gate
    status = f" (exit {gate.status})" if gate.status and result.sections else ""
    yield f"{START}{result.command}: {verdict(gate)}{status}"
    if gate.findings:
        yield ""
    for finding in gate.findings[:_MOST_FINDINGS]:
        about = f"{_code(finding.evaluator)}: " if finding.evaluator else ""
        is_plain = len(finding.why) <= _MOST_INLINE and _PLAIN.fullmatch(finding.why)
        yield f"- {about}{finding.why if is_plain else _code(finding.why)}"
    if (more := len(gate.findings) - _MOST_FINDINGS) > 0:
        yield f"- and {more:,} more"
    for note in result.notes:
        yield f"\n{note}"
    if result.sections:
        header = ["evaluator", "gate", *result.sections[0].figures]
        yield f"\n{_row(header)}\n{_row(['---'] * len(header))}"
    for it in result.sections:
        own = gate.about(it.evaluator)
        # A fault of the input leaves every evaluator's figures in doubt.
        said = verdict(own if own.status else gate.about(None))
        yield _row([_code(it.evaluator), said, *it.figures.values()])


def _fitting(lines: Iterable[str], room: int) -> Iterator[str]:
    for line in lines:
        if (room := room - _size(line)) < 0:
            yield "\nThe rest does not fit here."
            return
        yield line


def _heading(section: Section, result: Result) -> str:
    return f"\n### {result.quoted.capitalize()} of {_code(section.evaluator)} ({section.total:,})"


def _quote(quote: Quote) -> str:
    """Indented, since a fence can be closed from inside: GitHub counts its length only to 255."""
    block = "".join(f"\n    {line}" for line in re.split(r"\r\n?|\n", visible(quote.body)))
    return f"\n{_code(quote.id)}\n{block}" if quote.body else f"\n{_code(quote.id)}"


def _code(text: str) -> str:
    line = re.sub(r"[\r\n]", " ", shortened(visible(text), _MOST_INLINE))
    line = re.sub("`{20,}", "`" * 19 + "…", line)  # GitHub knows no very long delimiter
    ticks = "`" * (max(map(len, re.findall("`+", line)), default=0) + 1)
    return f"{ticks} {line} {ticks}"


def _row(cells: Iterable[str]) -> str:
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def _size(line: str) -> int:
    return len(line.encode()) + 1
