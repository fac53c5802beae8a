"""Delimited text (CSV, TSV and similar) as spreadsheets, NumPy and pandas write it."""

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice, product
from pathlib import Path
from typing import NamedTuple

# The number of leading lines from which the delimiter and the layout are inferred.
MAX_PROBE_LINES = 50
# In order of preference: a comma may be a decimal mark, and a space part of a name.
_DELIMITERS = "\t;|,"
# One field may hold an embedding of the maximum dimension.
_MAX_FIELD_LENGTH = 1 << 20

Row = tuple[int, list[str]]
"""A line number, from 1, and the fields without surrounding whitespace."""


class DelimitedTextError(ValueError):
    """The file is not valid delimited text. The message completes `"PATH: "`."""


class DelimitedText(NamedTuple):
    """The detected delimiter, and the rows that have at least one non-empty field."""

    delimiter: str
    rows: Iterator[Row]


@contextmanager
def open_delimited(path: Path) -> Iterator[DelimitedText]:
    """Open UTF-8 text, with or without a byte order mark, and stream its rows.

    Raises:
        OSError: The file cannot be read.
        DelimitedTextError: The text is not UTF-8, or its quoting is invalid.
    """
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            first_lines = list(islice(file, MAX_PROBE_LINES))
            delimiter = _detect_delimiter(first_lines)
            yield DelimitedText(delimiter, _parse_rows(chain(first_lines, file), delimiter))
    except UnicodeDecodeError:
        raise DelimitedTextError("it is not UTF-8 text. Save it as CSV UTF-8.") from None
    except csv.Error as error:
        raise DelimitedTextError(f"it is not valid CSV ({error}).") from None


def normalize_column_name(field: str) -> str:
    """Return a header field in lower case, with underscores and without quotes or a comment mark."""
    return re.sub(r"[\s-]+", "_", field.strip(' \t"\ufeff\xa0').lstrip("# ").lower())


def parse_number(field: str, decimal_mark: str = ",", *, allow_grouping: bool = False) -> float:
    """Parse a number in Python's notation or in a spreadsheet's locale.

    Args:
        field: The text of one field.
        decimal_mark: The character that is accepted as a decimal mark, in addition to the point.
        allow_grouping: Accept thousands separators, as in `1 029.5`, `1,029.5` and `1.029,5`.

    Raises:
        ValueError: `field` is not a number.
    """
    text = field.replace("\N{MINUS SIGN}", "-")
    if allow_grouping:
        text = "".join(text.split())
        if "," in text and "." in text:  # The last is the decimal mark, and the other groups thousands.
            decimal_mark = max(",.", key=text.rfind)
            text = text.replace("," if decimal_mark == "." else ".", "")
    return float(text.replace(decimal_mark, "."))


def _detect_delimiter(lines: list[str]) -> str:
    """Return the first delimiter that splits the last data lines, since the first lines may be a title."""
    # A quoted field may span lines, as a NumPy array in a data frame does.
    lines = re.sub(r'"[^"]*"|"[^"]*$', "0", "".join(lines)).splitlines()
    data_lines = [line for line in lines if re.search(r"\d", line) and re.search(r"[\t;|, ]", line)]
    unquoted = (data_lines or lines)[-3:]
    # One name may contain another delimiter, so one that splits every line takes precedence.
    for quantifier, delimiter in product((all, any), _DELIMITERS):
        if quantifier(line.count(delimiter) >= max(1, line.count(",") - 1) for line in unquoted):
            return delimiter
    return " " if any(" " in line.strip() for line in unquoted) else ","


def _parse_rows(lines: Iterable[str], delimiter: str) -> Iterator[Row]:
    # The limit is global, so it is only ever raised.
    csv.field_size_limit(max(csv.field_size_limit(), _MAX_FIELD_LENGTH))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    for raw_fields in reader:
        if any(fields := list(map(str.strip, raw_fields))):
            yield reader.line_num, fields
