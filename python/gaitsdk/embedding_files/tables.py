"""Embeddings as delimited text, with a row for each."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import numpy as np

from gaitsdk.errors import EmbeddingFileError
from gaitsdk.io.delimited import MAX_PROBE_LINES, Row, normalize_column_name, open_delimited, parse_number
from gaitsdk.validation import FloatArray

# In order of preference. In a table that has both "id" and "name", "id" is a row number.
_IDENTITY_COLUMN_NAMES = ("identity", "name", "person", "subject", "label", "person_id", "subject_id", "id")
_ROLE_NAMES = ("recording", "source", "time")
# A group of numbered columns is the whole embedding if it is this large or has one of these prefixes.
_MIN_SUFFICIENT_GROUP_SIZE = 16
_EMBEDDING_PREFIXES = ("", "e", "emb", "embedding", "d", "dim", "f", "feat", "feature", "v", "vec", "x", "z")
# "[1, 2]", "{1,2}", "(1, 2)", "tensor([1., 2.])" or "array([1., 2.], dtype=float32)".
_VECTOR_FIELD = re.compile(r"(?:array|tensor)?[\[({]")
_VECTOR_SYNTAX = re.compile(
    r"(?:np\.float\d+|array|tensor)\(|\b(?:dtype|device|grad_fn)=.*|[][(){},;]", re.DOTALL
)
_NUMBERED_NAME = re.compile(r"(.*?)(\d+)\W?")

_Layout = tuple[list[int], dict[str, int]]
"""The indices of the embedding's columns, and the indices of the other columns by name."""


@dataclass(frozen=True)
class Table:
    """The content of a table.

    Attributes:
        embeddings: Shape (N, D).
        columns: The N fields of each other column, by column name. The identity column is "identity".
    """

    embeddings: FloatArray
    columns: dict[str, list[str]]


def read_table(path: Path) -> Table:
    """Read a table of embeddings, with or without a header.

    Raises:
        EmbeddingFileError: The file is unreadable, inconsistent or ambiguous.
    """
    try:
        # check_vectors reports a value that overflows float32.
        with open_delimited(path) as text, np.errstate(over="ignore"):
            return _parse_table(text.rows)
    except OSError as error:
        raise EmbeddingFileError(f"Cannot read {str(path)!r}: {error.strerror}.") from None
    except ValueError as error:
        raise EmbeddingFileError(f"{str(path)!r}: {error}") from None


def _parse_table(rows: Iterator[Row]) -> Table:
    first_rows = list(islice(rows, MAX_PROBE_LINES))
    if not first_rows:
        raise ValueError("it is empty.")
    # A title has far fewer non-empty fields than a data row.
    max_field_count = max(sum(map(bool, fields)) for _, fields in first_rows)
    while sum(map(bool, first_rows[0][1])) <= max_field_count / 2 and not _has_leading_value(first_rows):
        first_rows.pop(0)
    header = first_rows.pop(0)[1] if _is_header(first_rows[0][1]) else None
    if not first_rows:
        raise ValueError("it has a header and no rows.")
    sample_rows = [fields for _, fields in first_rows]
    vector_index = _find_vector_column(header, sample_rows)
    if header:
        value_indices, label_indices = _infer_layout_from_header(header, sample_rows, vector_index)
    else:
        value_indices, label_indices = _infer_layout(sample_rows, vector_index)
    column_count = max([*value_indices, *label_indices.values(), len(header or ()) - 1]) + 1
    last_value_index = max(value_indices)
    embeddings, columns = list[FloatArray](), {name: list[str]() for name in label_indices}
    for line_number, fields in chain(first_rows, rows):
        if len(fields) <= last_value_index or any(fields[column_count:]):
            raise ValueError(
                f"line {line_number} has {len(fields)} fields, not {column_count}. "
                "Give all rows the same columns."
            )
        if vector_index is None:
            embeddings.append(_parse_embedding([fields[index] for index in value_indices], line_number))
        else:
            embeddings.append(_parse_vector(fields[vector_index], line_number))
            if len(embeddings[-1]) != len(embeddings[0]):
                raise ValueError(
                    f"line {line_number} has {len(embeddings[-1])} values, not {len(embeddings[0])}."
                )
        for name, index in label_indices.items():
            columns[name].append(fields[index] if index < len(fields) else "")
    table = Table(np.array(embeddings), columns)
    if _ends_with_summary(table):
        raise ValueError(f"line {line_number} is a summary of the rows above it, not a person. Remove it.")
    return table


def _ends_with_summary(table: Table) -> bool:
    last_name = table.columns.get("identity", [""])[-1].lower()
    if last_name not in ("total", "sum", "mean", "average") or len(table.embeddings) < 3:
        return False
    with np.errstate(all="ignore"):
        summaries = table.embeddings[:-1].sum(axis=0), table.embeddings[:-1].mean(axis=0)
        return any(np.allclose(table.embeddings[-1], summary, rtol=0.01, atol=0.01) for summary in summaries)


def _has_leading_value(rows: list[Row]) -> bool:
    """Return whether the first row is data, or the header of a data frame with an index and one column."""
    fields = rows[0][1]
    return _is_number(fields[0]) or (len(fields) == 2 and not fields[0]) or any(map(_is_vector, fields))


def _is_vector(field: str) -> bool:
    if (
        not _VECTOR_FIELD.match(field)
        and field.count(" ") + field.count(",") < _MIN_SUFFICIENT_GROUP_SIZE - 1
    ):
        return False
    values = _VECTOR_SYNTAX.sub(" ", field).split()
    return len(values) > 1 and all(map(_is_number, values[:3]))


def _find_vector_column(header: list[str] | None, rows: list[list[str]]) -> int | None:
    """Return the column that holds a whole embedding in each field, as pgvector and pandas write one."""
    lengths = {
        i: len(_VECTOR_SYNTAX.sub(" ", field).split()) for i, field in enumerate(rows[0]) if _is_vector(field)
    }
    # A short vector, such as a bounding box, may be metadata beside a column for each value.
    if not lengths or max(lengths.values()) < sum(map(_is_number, rows[0])):
        return None
    longest, *others = sorted(lengths, key=lengths.__getitem__, reverse=True)
    if others and lengths[others[0]] >= min(lengths[longest], _MIN_SUFFICIENT_GROUP_SIZE):
        names = [header[i] if header and i < len(header) else i + 1 for i in (longest, others[0])]
        raise ValueError(f"the columns {names[0]!r} and {names[1]!r} both hold vectors. Remove one.")
    return longest


def _parse_vector(field: str, line_number: int) -> FloatArray:
    if "..." in field:
        raise ValueError(
            f"line {line_number} has a vector that was abbreviated with '...' when it was written. "
            "Write the file again from lists, as with column.map(list)."
        )
    return _parse_embedding(_VECTOR_SYNTAX.sub(" ", field).split(), line_number)


def _is_number(field: str) -> bool:
    try:
        parse_number(field)
    except ValueError:
        return False
    return True


def _is_header(fields: list[str]) -> bool:
    numbers = [field for field in fields if _is_number(field)]
    # pandas names unnamed columns 0, 1, 2 and so on.
    sequences = ([str(number) for number in range(start, start + len(numbers))] for start in (0, 1))
    return (len(numbers) < 2 or numbers in sequences) and not any(map(_is_vector, fields))


def _infer_layout_from_header(header: list[str], rows: list[list[str]], vector_index: int | None) -> _Layout:
    names = list(map(normalize_column_name, header))
    if duplicates := [name for name, count in Counter(names).items() if name and count > 1]:
        raise ValueError(f"two columns are named {duplicates[0]!r}. Remove or rename one.")
    columns = [
        [row[index] for row in rows if index < len(row) and row[index]] for index in range(len(header))
    ]
    # pandas writes its index under no name, or as "Unnamed: 0" after reading such a file.
    index_columns = [
        i for i, name in enumerate(names) if not name or re.fullmatch(r"unnamed:_\d+|index", name)
    ]
    identity_index = next((names.index(name) for name in _IDENTITY_COLUMN_NAMES if name in names), None)
    if identity_index is None:
        identity_index = next((i for i in index_columns if not all(map(_is_number, columns[i]))), None)
    roles = {names.index(name): name for name in _ROLE_NAMES if name in names}
    if identity_index is not None:
        roles[identity_index] = "identity"
    candidates = {
        index: name
        for index, name in enumerate(names)
        if index not in roles and index not in index_columns and name not in _IDENTITY_COLUMN_NAMES
    }
    value_indices = _select_value_columns(candidates, columns) if vector_index is None else [vector_index]
    if not value_indices:
        raise ValueError("no column holds the embedding. Give each of its values a column: e0, e1 and so on.")
    label_indices = sorted(
        {*roles, *(index for index, name in enumerate(names) if name)}.difference(value_indices)
    )
    return value_indices, {roles.get(index, header[index]): index for index in label_indices}


def _select_value_columns(names: dict[int, str], columns: list[list[str]]) -> list[int]:
    """Return a group of numbered columns that is clearly the whole embedding, or else all numeric columns."""
    groups: dict[str, dict[int, int]] = defaultdict(dict)
    for index, name in names.items():
        if match := _NUMBERED_NAME.fullmatch(name):
            groups[match[1]][index] = int(match[2])
    prefix, group = max(groups.items(), key=lambda item: len(item[1]), default=("", {}))
    group = group if len(group) > 1 else {}
    group_indices = sorted(group, key=group.__getitem__)
    # A single text field in a numeric column is a corrupt value, not metadata.
    others = [
        i for i in names if i not in group and 2 * sum(map(_is_number, columns[i])) >= max(len(columns[i]), 1)
    ]
    fractional_count = sum(
        not all(field.lstrip("-").isdigit() for field in columns[index]) for index in others
    )
    is_conventional = len(group) >= _MIN_SUFFICIENT_GROUP_SIZE or prefix.strip("_[(.") in _EMBEDDING_PREFIXES
    is_whole = (
        fractional_count < len(group)
        if is_conventional
        else not fractional_count and len(others) < len(group)
    )
    return group_indices if is_whole else sorted([*group, *others])


def _infer_layout(rows: list[list[str]], vector_index: int | None) -> _Layout:
    """Without a header, the identity can be the first or the last column."""
    if vector_index is not None:
        others = [index for index in range(len(rows[0])) if index != vector_index]
        texts = [index for index in others if not _is_number(rows[0][index])]
        labels = {"identity": texts[0]} if len(texts) == 1 else {}
        return [vector_index], labels | {f"column {i + 1}": i for i in others if i not in labels.values()}
    value_indices = [index for index in range(len(rows[0])) if any(rows[0][index:])]
    for end in (0, -1):
        fields = [row[value_indices[end]] for row in rows if value_indices[end] < len(row)]
        # A single text field in a numeric column is a corrupt value, not a name.
        if len(value_indices) > 1 and any(fields) and 2 * sum(map(_is_number, fields)) < len(fields):
            identity_index = value_indices.pop(end)
            return value_indices, {"identity": identity_index}
    is_integer = [all(row[index].isdigit() for row in rows if index < len(row)) for index in value_indices]
    has_integer_end = (is_integer[0] or is_integer[-1]) and not any(is_integer[1:-1])
    if has_integer_end and len(rows) > 1 and len(value_indices) > 2:
        raise ValueError(
            f"its {'first' if is_integer[0] else 'last'} column holds integers, which may be labels or "
            "values. Add a header, such as identity,e0,e1."
        )
    return value_indices, {}


def _parse_embedding(fields: list[str], line_number: int) -> FloatArray:
    try:
        return np.array(fields, np.float32)
    except ValueError:
        if invalid_fields := [field for field in fields if not _is_number(field)]:
            raise ValueError(
                f"line {line_number} has {invalid_fields[0]!r} in a numeric column. Correct or remove it."
            ) from None
    return np.array(list(map(parse_number, fields)), np.float32)
