"""Templates to text. Everything that a template is given is escaped."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime
from hashlib import sha256
from pathlib import Path
from urllib.parse import urlencode

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from venire.budget import format_usd
from venire.evidence.validation import wording
from venire.judges import Record
from venire.judges.sections import Section, answer, conversation, references
from venire.outcome import Outcome
from venire.service.dashboard import charts

_HERE = Path(__file__).parent
_TYPES = {"style.css": "text/css", "script.js": "text/javascript", "icon.svg": "image/svg+xml"}
ASSETS = {name: ((_HERE / "static" / name).read_bytes(), kind) for name, kind in _TYPES.items()}
_ASSETS_VERSION = sha256(b"".join(content for content, _ in ASSETS.values())).hexdigest()[:10]


def render(template: str, **values: object) -> bytes:
    return _templates.get_template(f"{template}.html").render(values).encode(errors="replace")


def compile_templates() -> None:
    for name in _templates.list_templates():
        _templates.get_template(name)


def link(page: str, **parameters: object) -> str:
    """A relative URL, so that a proxy may serve the pages under any path."""
    given = {name: value for name, value in parameters.items() if value not in (None, "")}
    query = urlencode(given, errors="replace")
    return f"./{page}?{query}" if query else f"./{page}"


def _percent(share: float | None, digits: int = 1) -> str:
    return "–" if share is None else f"{share:.{digits}%}"


def _usd(usd: float) -> str:
    return re.sub(r"(\.\d\d+?)0+$", r"\1", format_usd(usd))


def _when(moment: datetime) -> str:
    return moment.astimezone(UTC).strftime("%Y-%m-%d %H:%M")


def _verdict(outcome: Outcome) -> tuple[str, str]:
    """A verdict badge's text and colour class."""
    if outcome.status == "failed":
        return "no verdict", "warn"  # "failed" would read as a fail
    if outcome.status != "scored":
        return outcome.status, "plain" if outcome.status == "abstained" else "warn"
    if outcome.winner:
        return "tie" if outcome.winner == "tie" else f"{outcome.winner} wins", "info"
    if outcome.passed is None:
        return wording.figure(outcome.value), "info"
    words, tone = ("pass", "good") if outcome.passed else ("fail", "bad")
    return words if outcome.score is None else f"{words} · {outcome.score}", tone


def _asked(record: Record) -> Sequence[Section]:
    return [*conversation(record), *(("reference", text) for text in references(record))]


def _answered(record: Record) -> Sequence[Section]:
    captured = record.response is not None or record.tool_calls or record.state is not None
    return answer(record) if captured else []


def _gist(record: Record) -> str:
    """The start of what the user last said."""
    prompt = next((turn.text for turn in reversed(record.turns) if turn.role == "user"), None)
    return (prompt or record.response or "")[:200]


_templates = Environment(
    loader=FileSystemLoader(_HERE / "templates"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.globals.update(link=link, charts=charts, wording=wording, assets=_ASSETS_VERSION)
_templates.filters.update(
    percent=_percent,
    figure=wording.figure,
    number="{:,}".format,
    usd=_usd,
    when=_when,
    verdict=_verdict,
    asked=_asked,
    answered=_answered,
    gist=_gist,
)
