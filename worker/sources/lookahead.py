"""A look at the top of each file, so that a wrong guess stops a run before it spends."""

from collections.abc import Iterable
from contextlib import suppress

from venire.core import SetupError
from venire.sources.columns import FieldMap
from venire.sources.dates import AmbiguousDate, Dates
from venire.sources.fragments import Span
from venire.sources.items import BadInput, Parsed, UnknownShape, Unreadable
from venire.sources.recognition import Recogniser
from venire.sources.values import listing


class Lookahead:
    def __init__(self, field_map: FieldMap) -> None:
        self._map = field_map
        self._recogniser = Recogniser(field_map, needs_answer=True)
        self._keys: dict[str, None] = {}

    def check_file(self, name: str, rows: Iterable[Parsed]) -> Dates:
        """Reads only as far as it must. Returns what it has learned of the file's dates."""
        dates = Dates(self._map.day_first)
        unknown: UnknownShape | None = None
        ambiguous: str | None = None
        recognised = False
        for row in rows:
            if isinstance(row, Unreadable):
                continue
            for place, piece in self._recogniser.find(row[1], row[0]):
                if isinstance(piece, BadInput):
                    unknown = unknown or (piece if isinstance(piece, UnknownShape) else None)
                    continue
                recognised = True
                self._note_keys(piece.source if isinstance(piece, Span) else None)
                if isinstance(piece, dict):
                    ambiguous = _doubt(place, piece.get("ts"), dates) or ambiguous
            dates_known = not ambiguous or dates.day_first is not None
            if recognised and dates_known and not self._recogniser.unmatched:
                return dates
        if unknown and not recognised:
            raise SetupError(f"{name}: {unknown}.")
        if ambiguous and dates.day_first is None:
            raise SetupError(ambiguous)
        return dates

    def check_mapping(self) -> None:
        if self._keys and (fields := sorted(self._recogniser.unmatched)):
            options = " ".join(f"--map {field}={self._map.paths[field]}" for field in fields)
            raise SetupError(
                f"{options} matches nothing in the first records. Keys found: "
                f"{listing(self._keys)}. Correct the path (a nested key is written a.b.0.c)."
            )

    def _note_keys(self, keys: Iterable[str] | None) -> None:
        if len(self._keys) < 100:
            self._keys.update(dict.fromkeys(self._recogniser.last_keys if keys is None else keys))


def _doubt(place: str, ts: object, dates: Dates) -> str | None:
    with suppress(BadInput):  # any other fault is that row's alone
        try:
            dates.read(ts) if ts else None
        except AmbiguousDate as doubt:
            return f"{place}: {doubt}."
    return None
