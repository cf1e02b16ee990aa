"""Reads the logs that people already have: file formats, then log schemas, then records."""

from venire.sources.files import read_records, read_rows
from venire.sources.items import BadInput, CutOff, Item, Skipped, TooLarge, Unreadable
from venire.sources.locations import permitted
from venire.sources.parsing import MAX_DEPTH, MAX_RECORD_BYTES, parse_json
from venire.sources.reader import Reader
from venire.sources.values import as_id

__all__ = [
    "MAX_DEPTH",
    "MAX_RECORD_BYTES",
    "BadInput",
    "CutOff",
    "Item",
    "Reader",
    "Skipped",
    "TooLarge",
    "Unreadable",
    "as_id",
    "parse_json",
    "permitted",
    "read_records",
    "read_rows",
]
