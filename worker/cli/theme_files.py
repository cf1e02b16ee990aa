"""Saves themes as a `classify` evaluator, and reads them back after editing."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml
from pydantic import TypeAdapter

from venire.cli.exporting import Kind, OutputFile
from venire.cli.output import warn
from venire.config.schema.evaluators import EvaluatorBlock, ModelBlock
from venire.config.schema.settings import Settings
from venire.config.schema.values import Categories
from venire.core import SetupError
from venire.judges.methods.themes import NO_FAILURE
from venire.plan import Evaluator
from venire.transports import Seat

THEMES = Kind("may hold your edits", lambda _: False)

_HEAD = (
    "# Edit the categories, then add this entry to `evals.evaluators`. It has a cap of its own.\n"
)
_TRAFFIC = {"sample_rate", "max_usd_per_day", "where", "idle"}


def write_themes(
    out: OutputFile, settings: Settings, evaluator: Evaluator, seat: Seat, themes: Mapping[str, str]
) -> None:
    """The new evaluator asks the same model about the same traffic."""
    entry = next(it for it in settings.evals.evaluators if it.id == evaluator.account)
    categories = {**themes, NO_FAILURE: "The response has no such fault, nor any other."}
    question = {"method": "classify", "categories": categories, "passes": [NO_FAILURE]}
    new = {
        "id": f"{evaluator.id.replace('/', '-')}-themes",
        **_as_written(entry, _TRAFFIC),
        **({} if evaluator.unit == "call" else {"unit": evaluator.unit}),
        "judge": _seat_of(entry, seat) | question,
    }
    with out.open_text() as stream:
        stream.write(_HEAD + yaml.safe_dump([new], sort_keys=False, allow_unicode=True, width=100))
    warn(f"Saved the themes in {out.path}.")


def read_themes(path: Path) -> dict[str, str]:
    """From a saved evaluator, or from a plain mapping of names to descriptions."""
    try:
        found = yaml.safe_load(path.read_bytes())
        given = found[0]["judge"]["categories"] if isinstance(found, list) else found
        themes: dict[str, str] = TypeAdapter(Categories).validate_python(given)
    except OSError as error:
        raise SetupError(f"{path} cannot be read: {error.strerror}.") from None
    except (yaml.YAMLError, ValueError, LookupError, TypeError):
        raise SetupError(
            f"{path} must be a file that --save wrote, or from 2 to 50 lines of `NAME: "
            "description`. A name is made of letters, digits and hyphens."
        ) from None
    return {name: text for name, text in themes.items() if name != NO_FAILURE}


def _seat_of(entry: EvaluatorBlock, seat: Seat) -> dict[str, Any]:
    keys = {*ModelBlock.model_fields, "external", "truncation"}
    blocks = [
        _as_written(it.judge, keys) | _as_written(member, keys)
        for it in entry.graders
        if it.judge
        for member in (it.judge.panel.members if it.judge.panel else [it.judge])
        if member.model
    ]
    return next((it for it in blocks[::-1] if it["model"].endswith(seat.model)), blocks[-1])


def _as_written(block: EvaluatorBlock | ModelBlock, keys: set[str]) -> dict[str, Any]:
    given = block.model_dump(mode="json", include=keys, exclude_unset=True, exclude_none=True)
    return given | {key: f"{given[key]:g}s" for key in ("idle", "timeout") if key in given}
