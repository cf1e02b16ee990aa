"""Reads the times that bound a period."""

from datetime import UTC, datetime

from pydantic import TypeAdapter, ValidationError

from venire.config.schema.values import Seconds
from venire.core import SetupError


def moment(text: str, now: float, option: str) -> float:
    """A duration before now, or a date or time, which is UTC unless it says otherwise."""
    try:
        return now - TypeAdapter[float](Seconds).validate_python(text)
    except ValidationError:
        pass
    try:
        when = datetime.fromisoformat(text.strip())
    except ValueError:
        raise SetupError(
            f"{option} takes a duration such as 24h or 7d, or a UTC time such as 2027-01-31 "
            "or 2027-01-31T09:00."
        ) from None
    return (when if when.tzinfo else when.replace(tzinfo=UTC)).timestamp()
