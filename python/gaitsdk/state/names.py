"""Recognizing the spellings of a name that look the same."""

import unicodedata
from collections import Counter
from collections.abc import Iterable

# Soft hyphen, zero-width space, direction marks, word joiner and byte order mark; then two hyphens.
# Joiners stay, since they change how Persian and Indic text is rendered.
_REPLACEMENTS = dict.fromkeys([0xAD, 0x200B, 0x200E, 0x200F, *range(0x202A, 0x202F), 0x2060, 0xFEFF], "") | {
    0x2010: "-",
    0x2011: "-",
}


def compute_name_key(name: str) -> str:
    """Return the same text for names that differ only in normal form, spaces or invisible characters."""
    if not name.isascii():
        name = unicodedata.normalize("NFC", name.translate(_REPLACEMENTS))
    return " ".join(name.split())


def count_names(names: Iterable[str]) -> dict[str, int]:
    """Return how often each name occurs, under its first spelling."""
    spellings: dict[str, str] = {}
    counts = Counter[str]()
    for name, count in Counter(names).items():
        counts[spellings.setdefault(compute_name_key(name), name)] += count
    return dict(counts)
