"""The names of the people who label."""

import unicodedata

LONGEST_NAME = 120  # characters, which fit a key of the store in any script


def tidy_name(typed: str) -> str:
    """One spelling of a name, however a keyboard composed its accents and spaces."""
    return unicodedata.normalize("NFC", " ".join(typed.split()))


def is_persons_name(name: str) -> bool:
    """Any one line of text with something to see in it."""
    kinds = {unicodedata.category(character) for character in name}
    is_one_line = kinds.isdisjoint(("Cc", "Cs", "Zl", "Zp"))
    return is_one_line and len(name) <= LONGEST_NAME and bool(kinds - {"Cf", "Zs"})
