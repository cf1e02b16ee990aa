"""Writes the user's configuration with the winner in it, keeping its comments where it can."""

from contextlib import suppress
from pathlib import Path
from textwrap import indent
from typing import Any

import yaml

from venire.config.document import parse_document
from venire.core import SetupError
from venire.tuning.candidates import Candidate, Candidates, Keys, relocated

MARK = "# Written by `venire tune`."


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _text(dumper: yaml.SafeDumper, text: str) -> yaml.Node:
    """Quoted unless it is plainly a word: YAML's versions differ on what is a number."""
    is_word = text[:1].isalpha() and text.isascii() and text.isprintable()
    is_word &= text.lower() not in ("true", "false", "null")
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, None if is_word else '"')


_Dumper.add_representer(str, _text)


def _dump(data: object) -> str:
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=100)


def tuned_text(candidates: Candidates, winner: Candidate, folder: Path, remark: str) -> str:
    """For a file in `folder`, which names the same store and examples as the original does."""
    source = candidates.path.parent
    data = candidates.document
    if winner is not candidates.current:
        data = candidates.document_with(winner.grader)
    if source.resolve() != folder.resolve():
        entries = [relocated(it, source, folder) for it in data["evals"]["evaluators"]]
        state = {"state_dir": str(candidates.config.state_dir)}
        data = data | {"evals": data["evals"] | {"evaluators": entries}}
        data |= {"dashboard": (data.get("dashboard") or {}) | state}
    return f"{MARK} {remark}\n{_edited(candidates, data) or _dump(data)}"


def _edited(candidates: Candidates, data: Keys) -> str | None:
    """The original text with the one entry replaced, if that reads back as `data`."""
    with suppress(OSError, UnicodeError, SetupError, LookupError):
        text = candidates.path.read_text("utf-8-sig")
        if text.startswith(MARK):
            text = text.partition("\n")[2]
        document = parse_document(text.encode(), "")
        if document.data == data:
            return text
        node: Any = document.root
        for key in ("evals", "evaluators"):
            node = {name.value: value for name, value in node.value}[key]
        start, last = node.value[candidates.position].start_mark, node.value[candidates.position]
        while isinstance(last, yaml.CollectionNode) and not last.flow_style:
            last = last.value[-1][1] if isinstance(last, yaml.MappingNode) else last.value[-1]
        entry = indent(_dump(data["evals"]["evaluators"][candidates.position]), " " * start.column)
        end = last.end_mark
        lines = text.split("\n")
        rest = lines[end.line + bool(end.column) :]
        opening = lines[start.line][: start.column]
        text = "\n".join([*lines[: start.line], opening + entry.strip(), *rest])
        if parse_document(text.encode(), "").data == data:
            return text
    return None
