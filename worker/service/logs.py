"""Logs, as one JSON object a line."""

import logging
import traceback
from datetime import UTC, datetime
from pathlib import PurePath

import msgspec

from venire.core import other_errors, ungrouped

_STANDARD = {*vars(logging.makeLogRecord({})), "message", "color_message"}


class JsonFormatter(logging.Formatter):
    """A record's `extra` becomes fields. Every record has an `action`, which is stable."""

    def format(self, record: logging.LogRecord) -> str:
        message = record.getMessage().strip().encode(errors="replace").decode()
        is_ours = record.name.startswith("venire")  # after a first line, asyncio quotes values
        line: dict[str, object] = {
            "ts": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "action": record.name,
            "message": message if is_ours else message.partition("\n")[0],
        }
        line |= {name: value for name, value in vars(record).items() if name not in _STANDARD}
        if record.exc_info and (error := record.exc_info[1]):
            error = ungrouped(error)
            # The text of an error that nobody foresaw may hold a key, a URL or a body.
            line["error"] = type(error).__name__
            if others := other_errors(error):
                line["other_errors"] = others
            for frame in traceback.extract_tb(error.__traceback__, -1):
                line["at"] = f"{PurePath(frame.filename).name}:{frame.lineno}"
        return msgspec.json.encode(line, enc_hook=str).decode()


def log_to_stderr() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter())
    # Below warnings, other libraries log URLs.
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    logging.getLogger("venire").setLevel(logging.INFO)
