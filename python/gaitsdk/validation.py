"""Validating arguments before anything changes, and the array types that they become."""

import json
import reprlib
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime, timedelta
from numbers import Integral, Real
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from gaitsdk import _core
from gaitsdk.errors import InvalidArgument, InvalidEmbedding, InvalidName

MAX_NAME_LENGTH = 1024
MAX_METADATA_LENGTH = 1 << 20
MIN_FPIR, MAX_FPIR = 1e-6, 0.5
# 1973 and 5138. Other numbers are monotonic clocks, spreadsheet days, offsets into a video or milliseconds.
_MIN_TIME_SECONDS, _MAX_TIME_SECONDS = 1e8, 1e11

FloatArray = NDArray[np.float32]
IndexArray = NDArray[np.int64]
Name = str | int
Time = float | datetime
Metadata = Mapping[str, Any]
T = TypeVar("T")


def validate_matrix(values: Any, expected_dimension: int | None, parts: int | None = None) -> FloatArray:
    """Return one embedding or several as contiguous float32 rows. `check_vectors` checks the values.

    Args:
        values: Shape (D,) or (N, D); or, for part-based embeddings, (N, channels, parts). One part-based
            embedding has shape (channels, parts), and is recognized by either of the other arguments.
        expected_dimension: The dimension after flattening, if it is known.
        parts: The number of parts in each embedding, if it is known.
    """
    try:
        # A PyTorch tensor may require a gradient or have a dtype that NumPy lacks.
        is_tensor = hasattr(values, "detach") and values.is_floating_point()
        array = np.asarray(values.detach().float() if is_tensor else values)
        if array.dtype == object and array.ndim:  # A pandas column of arrays.
            array = np.asarray(array.tolist())
    except (TypeError, ValueError) as error:
        raise InvalidEmbedding(f"Embeddings must be rows of numbers, all of one length ({error}).") from None
    if array.dtype.kind not in "fiu" or np.ma.is_masked(values):
        raise InvalidEmbedding(f"Embeddings must be real numbers, not {reprlib.repr(values)}.")
    if array.ndim > 1 and (array.ndim > 2 or parts or array.shape[1] != expected_dimension):
        array = _flatten_parts(array, expected_dimension, parts)
    if array.ndim not in (1, 2):
        raise InvalidEmbedding(
            f"The embeddings have shape {array.shape}. Pass (D,) for one embedding, or (N, D)."
        )
    dimension = array.shape[-1]
    if expected_dimension is not None and dimension != expected_dimension:
        raise InvalidEmbedding(
            f"The embedding has dimension {dimension}, but this gallery holds {expected_dimension}. "
            "Use the backbone that filled the gallery."
        )
    if not _core.MIN_DIMENSION <= dimension <= _core.MAX_DIMENSION:
        raise InvalidEmbedding(
            f"The embedding has dimension {dimension}. "
            f"It must be from {_core.MIN_DIMENSION} to {_core.MAX_DIMENSION}."
        )
    if array.dtype != np.float32:
        with np.errstate(over="ignore", invalid="ignore"):
            array = array.astype(np.float32)
    matrix = np.ascontiguousarray(array).reshape(-1, dimension)
    return matrix if matrix.flags.aligned else matrix.copy()


def _flatten_parts(array: NDArray[Any], expected_dimension: int | None, parts: int | None) -> NDArray[Any]:
    if array.ndim == 2:
        is_one_embedding = array.size == expected_dimension or (
            parts in array.shape and array.shape[1] != expected_dimension
        )
        if not is_one_embedding:
            return array
        if array.shape[0] == parts != array.shape[1] and array.size != expected_dimension:
            raise InvalidEmbedding(
                f"The shape {array.shape} could be {parts} embeddings or the {parts} parts of one. "
                "Give it a third axis, as (N, parts, channels) or (N, channels, parts)."
            )
        array = array[None]
    if array.ndim != 3:
        return array
    if parts and parts not in array.shape[1:]:
        raise InvalidEmbedding(f"Each embedding has shape {array.shape[1:]}, but parts is {parts}.")
    if array.shape[2] in (2, 3) and not parts:
        raise InvalidEmbedding(
            f"The shape {array.shape} is that of keypoints, not of embeddings. Pass read_walks(keypoints)[0]."
        )
    if 1 < array.shape[1] <= array.shape[2] and not parts and expected_dimension is None:
        raise InvalidEmbedding(
            f"The shape {array.shape} could be (N, parts, channels) or several embeddings of each person.",
            parameter="parts",
            value=array.shape[1],
            remedy="Pass {} for the first, or reshape the array to (N, D).",
        )
    return array.reshape(len(array), array.shape[1] * array.shape[2])


def check_vectors(vectors: FloatArray) -> None:
    """Raise InvalidEmbedding for the first row that is zero, not finite, or of an extreme norm."""
    row = _core.find_unusable_row(vectors, vectors.shape[-1])
    if row is None:
        return
    rows = np.atleast_2d(vectors)
    subject = "The embedding" if len(rows) == 1 else f"Row {row} of the embeddings"
    if len(columns := np.flatnonzero(~np.isfinite(rows[row]))):
        fault = f"holds {rows[row, columns[0]]} at position {columns[0]}, as float32"
    elif not rows[row].any():
        fault = "is all zeros, so it has no direction"
    else:
        fault = f"has length {np.linalg.norm(rows[row].astype(float)):.3g}, outside 1e-18 to 1e18"
    raise InvalidEmbedding(f"{subject} {fault}. Omit it, and check the backbone that produced it.")


def validate_name(value: object) -> str:
    if not isinstance(value, str):
        if isinstance(value, (int, Integral)) and not isinstance(value, bool):
            return str(int(value))
        raise InvalidName(f"A name must be a string or an integer, not {reprlib.repr(value)}.")
    if not value.strip():
        raise InvalidName(f"The name {reprlib.repr(value)} is empty. Give at least one visible character.")
    if len(value) > MAX_NAME_LENGTH:
        raise InvalidName(f"The name {reprlib.repr(value)} is over {MAX_NAME_LENGTH} characters long.")
    if not value.isprintable() and any(c == "\0" or "\ud800" <= c <= "\udfff" for c in value):
        raise InvalidName(f"The name {value!r} holds a NUL or a lone surrogate, which cannot be stored.")
    return str.__str__(value)


def validate_time(value: object) -> float:
    """Return seconds since 1970."""
    if isinstance(value, datetime):
        return value.timestamp()
    if not isinstance(value, Real):
        raise InvalidArgument(f"time must be a datetime or seconds since 1970, not {reprlib.repr(value)}.")
    if not _MIN_TIME_SECONDS <= value <= _MAX_TIME_SECONDS:  # type: ignore[operator]
        raise InvalidArgument(
            f"time is {value}, which is before 1973 or after 5138. Pass a datetime or seconds since 1970, "
            "such as time.time(): not milliseconds, a monotonic clock or an offset into a video."
        )
    return float(value)


def validate_metadata(value: object) -> str | None:
    """Return JSON text."""
    if value is None:
        return None
    if not isinstance(value, Mapping):
        raise InvalidArgument(f"metadata must be a dict, not {reprlib.repr(value)}.")
    try:
        text = json.dumps(dict(value), allow_nan=False, default=_convert_numpy_value)
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidArgument(f"metadata must be plain JSON ({error}).") from None
    if len(text) > MAX_METADATA_LENGTH:
        raise InvalidArgument(f"metadata is {len(text):,} characters of JSON. The limit is 1 MiB.")
    return text


def validate_recording(value: object) -> str | None:
    return _validate_optional_name(value, "recording")


def validate_source(value: object) -> str | None:
    return _validate_optional_name(value, "source")


def validate_duration(value: object, parameter: str) -> float:
    """Return seconds."""
    seconds = value.total_seconds() if isinstance(value, timedelta) else value
    if not isinstance(seconds, Real) or not float(seconds) >= 0:
        raise InvalidArgument(
            f"{parameter} must be a timedelta or seconds from 0, not {reprlib.repr(value)}."
        )
    return float(seconds)


def validate_sample_id(value: object) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool):
        raise InvalidArgument(f"A sample id must be an integer, not {reprlib.repr(value)}.")
    return int(value)


def validate_count(value: object, parameter: str) -> int:
    if not isinstance(value, Integral) or int(value) < 1:
        raise InvalidArgument(f"{parameter} must be a positive integer, not {reprlib.repr(value)}.")
    return int(value)


def validate_fpir(value: object) -> float:
    if not isinstance(value, Real) or not MIN_FPIR <= float(value) <= MAX_FPIR:
        raise InvalidArgument(
            f"target_fpir must be from {MIN_FPIR} to {MAX_FPIR}, not {value!r}. "
            "0.01 means 1% of non-mated probes."
        )
    return float(value)


def validate_list(values: Any, validate: Callable[[object], T]) -> list[T]:
    """Return one value or several as a list."""
    values = _convert_array(values)
    return [validate(value) for value in values] if _is_collection(values) else [validate(values)]


def broadcast_argument(
    values: Any, row_count: int, validate: Callable[[object], T], parameter: str
) -> list[T]:
    """Return a value for each row, from a single value or a sequence of length `row_count`."""
    values = _convert_array(values)
    if not _is_collection(values):
        return [validate(values)] * row_count
    if isinstance(values, set | frozenset):
        raise InvalidArgument(f"{parameter} is a set, which has no order. Pass a list.")
    validated: list[T] = []
    try:
        validated.extend(map(validate, values))
    except InvalidArgument as error:
        raise error.with_prefix(f"Row {len(validated)} of {parameter}: ") from None
    if len(validated) != row_count:
        raise InvalidArgument(
            f"{parameter} has length {len(validated)}, but embeddings has {row_count} rows. "
            f"Pass a single value or a sequence of length {row_count}."
        )
    return validated


def _validate_optional_name(value: object, parameter: str) -> str | None:
    try:
        return None if value is None else validate_name(value)
    except InvalidName as error:
        raise error.with_prefix(f"{parameter} must be a valid name. ", InvalidArgument) from None


def _convert_array(values: Any) -> Any:
    return values.tolist() if hasattr(values, "tolist") else values


def _is_collection(values: object) -> bool:
    return isinstance(values, Iterable) and not isinstance(values, str | bytes | Mapping)


def _convert_numpy_value(value: object) -> object:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise TypeError(f"{type(value).__name__} is not JSON")
