"""The `.npz` of labelled embeddings that commands pass to one another."""

import os
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gaitsdk.errors import EmbeddingFileError, InvalidArgument, InvalidEmbedding
from gaitsdk.io.arrays import is_string_object_array, read_arrays, write_arrays
from gaitsdk.validation import FloatArray

_LABEL_NAMES = ("identity", "recording", "view", "condition")


@dataclass(frozen=True, eq=False)
class EmbeddingSet:
    """Embeddings and their labels. Each label array has shape (N,) and holds integers or strings.

    Attributes:
        embeddings: Real numbers of shape (N, D), converted to float32.
        identity: The identity of each row.
        recording: Rows of one identity with the same value come from one walk, from any camera, so they are
            not independent evidence.
        view: The camera or viewing angle of each row, if known.
        condition: The walking condition of each row, if known.
        embedder: The name of the weights that produced the embeddings.

    Raises:
        InvalidEmbedding: `embeddings` has another shape, or a row is zero or not finite.
        InvalidArgument: A label array has another length or dtype.
    """

    embeddings: FloatArray
    identity: NDArray[Any]
    recording: NDArray[Any]
    view: NDArray[Any] | None = None
    condition: NDArray[Any] | None = None
    embedder: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "embeddings", _validate_embeddings(self.embeddings))
        for name, labels in self.get_labels().items():
            object.__setattr__(self, name, validate_labels(name, labels, len(self)))

    def __len__(self) -> int:
        return len(self.embeddings)

    def get_labels(self) -> dict[str, NDArray[Any]]:
        """Return the label arrays that are not None, by name."""
        return {name: getattr(self, name) for name in _LABEL_NAMES if getattr(self, name) is not None}

    def select(self, rows: NDArray[Any] | slice) -> Self:
        """Return the subset given by `rows`: a boolean mask, indices or a slice."""
        labels: dict[str, Any] = {name: values[rows] for name, values in self.get_labels().items()}
        return replace(self, embeddings=self.embeddings[rows], **labels)


def read_embeddings(path: str | os.PathLike[str]) -> EmbeddingSet:
    """Read and validate an `.npz` with the arrays `embeddings`, `identity` and `recording`.

    Raises:
        EmbeddingFileError: The file is missing, corrupt or inconsistent.
    """
    arrays = read_arrays(
        path, ("embeddings", "identity", "recording"), ("view", "condition", "embedder"), EmbeddingFileError
    )
    embedder = arrays.pop("embedder", None)
    try:
        if embedder is not None and not (embedder.size == 1 and isinstance(embedder.item(), str)):
            raise InvalidArgument("'embedder' must be one string.")
        return EmbeddingSet(**arrays, embedder=None if embedder is None else embedder.item())
    except InvalidArgument as error:
        raise error.with_prefix(f"{str(path)!r}: ", EmbeddingFileError) from None


def write_embeddings(path: str | os.PathLike[str], embeddings: EmbeddingSet) -> None:
    """Write `embeddings` to `path` atomically, with mode 0600 because embeddings are biometric data.

    Raises:
        OSError: The file cannot be written.
    """
    arrays: dict[str, Any] = {"embeddings": embeddings.embeddings, **embeddings.get_labels()}
    if embeddings.embedder is not None:
        arrays["embedder"] = np.array(embeddings.embedder)
    write_arrays(path, arrays)


def validate_labels(name: str, values: ArrayLike, row_count: int) -> NDArray[Any]:
    """Return `values` as integers or strings of shape (`row_count`,). `name` appears in messages.

    Raises:
        InvalidArgument: `values` has another shape or dtype.
    """
    labels = np.asarray(values)
    if labels.shape != (row_count,):
        raise InvalidArgument(f"{name!r} has shape {labels.shape}, but there are {row_count} embeddings.")
    if labels.dtype.kind == "S":
        return np.char.decode(labels, "utf-8", "backslashreplace")
    # Data frames and MATLAB store integers as floats.
    if labels.dtype.kind == "f" and (np.abs(labels) < 2.0**53).all() and (labels == labels.round()).all():
        return labels.astype(np.int64)
    if labels.dtype.kind not in "iuU" and not is_string_object_array(labels):
        raise InvalidArgument(f"{name!r} must hold integers or strings, not {labels.dtype}.")
    return labels


def _validate_embeddings(values: ArrayLike) -> FloatArray:
    array = np.asarray(values)
    if array.ndim != 2 or array.size == 0 or array.dtype.kind not in "fiu":
        raise InvalidEmbedding(
            f"'embeddings' must be numbers of shape (N, D), not {array.dtype} of shape {array.shape}."
        )
    with np.errstate(over="ignore", invalid="ignore"):
        embeddings = np.ascontiguousarray(array, dtype=np.float32)
    invalid_rows = np.flatnonzero(~np.isfinite(embeddings).all(axis=1) | ~embeddings.any(axis=1))
    if len(invalid_rows):
        raise InvalidEmbedding(
            f"Row {invalid_rows[0]} of 'embeddings' is zero or not finite ({len(invalid_rows)} in total). "
            "Omit such rows."
        )
    return embeddings
