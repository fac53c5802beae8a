"""Any supported file of embeddings (`.npy`, `.npz` or delimited text) as validated columns."""

import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np

from gaitsdk import validation
from gaitsdk.embedding_files import validate_labels
from gaitsdk.embedding_files.tables import read_table
from gaitsdk.errors import EmbeddingFileError, InvalidArgument
from gaitsdk.io.arrays import read_array, read_arrays
from gaitsdk.validation import FloatArray

_OPTIONAL_ARRAYS = ("identity", "recording", "source", "time", "view", "condition", "embedder")


@dataclass(frozen=True, eq=False)
class SampleColumns:
    """The arguments of `Gallery.add` that a file provides. Each list has one entry for each embedding.

    Attributes:
        embeddings: Shape (N, D), with N at least 1.
        identities: None for an unlabelled row.
        recordings: None where the file names none.
        sources: The camera or sensor, or None where the file names none.
        times: Seconds since 1970. The time of reading if the file has none.
        metadata: The file's other columns, by name.
        embedder: The name of the embedder that produced the embeddings, if the file records it.
    """

    embeddings: FloatArray
    identities: list[str | None]
    recordings: list[str | None]
    sources: list[str | None]
    times: list[float]
    metadata: list[dict[str, Any] | None]
    embedder: str | None


def read_columns(
    path: Path, expected_dimension: int | None = None, parts: int | None = None
) -> SampleColumns:
    """Read and validate an `.npy`, an `.npz` or, with any other suffix, delimited text.

    Args:
        path: The file.
        expected_dimension: The dimension that the embeddings must have, if known.
        parts: The number of parts in a part-based embedding, if known.

    Raises:
        EmbeddingFileError: The file is unreadable, empty, inconsistent or of another dimension.
    """
    columns = _read_raw_columns(path)
    # In a table, "embedder" is a metadata column.
    embedder_names = columns.pop("embedder") if isinstance(columns.get("embedder"), np.ndarray) else None
    embedder = str(embedder_names.flat[0]) if embedder_names is not None and embedder_names.size else None
    try:
        embeddings = validation.validate_matrix(columns.pop("embeddings"), expected_dimension, parts)
        validation.check_vectors(embeddings)
        row_count = len(embeddings)
        if not row_count:
            raise InvalidArgument("it holds no embeddings.")
        times = validation.broadcast_argument(
            columns.pop("time", time.time()), row_count, _parse_time, "time"
        )
        labels = {name: _convert_labels(name, values, row_count) for name, values in columns.items()}
        identities, recordings, sources = (
            validation.broadcast_argument(labels.pop(name, ""), row_count, _validate_optional_name, name)
            for name in ("identity", "recording", "source")
        )
    except InvalidArgument as error:
        raise error.with_prefix(f"{str(path)!r}: ", EmbeddingFileError) from None
    metadata: list[dict[str, Any] | None] = [None] * row_count
    if labels:
        metadata = [dict(zip(labels, row, strict=True)) for row in zip(*labels.values(), strict=True)]
    return SampleColumns(embeddings, identities, recordings, sources, times, metadata, embedder)


def read_labels(path: Path) -> list[str]:
    """Read identity names from an `.npy`, or from text with one name on each line.

    Raises:
        EmbeddingFileError: The `.npy` is corrupt, or the text is not UTF-8.
    """
    if path.suffix.lower() == ".npy":
        labels = read_array(path, EmbeddingFileError).reshape(-1)
        return _convert_labels("labels", labels, len(labels))
    try:
        return [line.strip() for line in path.read_text("utf-8-sig").splitlines() if line.strip()]
    except UnicodeDecodeError:
        raise EmbeddingFileError(f"{str(path)!r} is not UTF-8 text. Save it as UTF-8.") from None


def _read_raw_columns(path: Path) -> dict[str, Any]:
    if path.suffix.lower() == ".npy":
        return {"embeddings": read_array(path, EmbeddingFileError)}
    if path.suffix.lower() == ".npz":
        return read_arrays(path, ["embeddings"], _OPTIONAL_ARRAYS, EmbeddingFileError)
    table = read_table(path)
    return {**table.columns, "embeddings": table.embeddings}


def _convert_labels(name: str, values: Any, row_count: int) -> list[str]:
    if isinstance(values, list):
        return values
    return list(map(str, validate_labels(name, values, row_count).tolist()))


def _validate_optional_name(value: object) -> str | None:
    return validation.validate_name(value) if value else None


def _parse_time(value: object) -> float:
    for parse in (float, datetime.fromisoformat):
        with suppress(ValueError):
            return validation.validate_time(parse(str(value)))
    raise InvalidArgument(
        f"{value!r} is not a time. Write it as 2024-05-31T14:00:00Z, or as seconds since 1970."
    )
