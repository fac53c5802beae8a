"""The `.npy` format, read so that the declared size can be checked before anything is allocated."""

import io
import math
import sys
from tokenize import TokenError
from typing import IO, Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

CHUNK_BYTES = 1 << 20
# NumPy's own limit is 10,000 bytes, but it applies that only after reading the declared length.
_MAX_HEADER_BYTES = 1 << 14
_MAX_EMPTY_ARRAY_EXTENT = 1 << 24


class ArrayHeader(NamedTuple):
    """What an `.npy` header declares, and the offset in bytes at which the values start."""

    shape: tuple[int, ...]
    is_fortran_order: bool
    dtype: np.dtype[Any]
    data_offset: int

    @property
    def element_count(self) -> int:
        return math.prod(self.shape)

    @property
    def byte_count(self) -> int:
        return self.element_count * self.dtype.itemsize


def read_header(stream: IO[bytes], stream_size: int) -> ArrayHeader:
    """Parse the header at the start of `stream`, which holds `stream_size` bytes.

    Raises `ValueError` if it is malformed, needs pickle, or declares more values than the stream holds.
    """
    prefix = io.BytesIO(stream.read(_MAX_HEADER_BYTES))
    is_version_1 = np.lib.format.read_magic(prefix) == (1, 0)
    parse = np.lib.format.read_array_header_1_0 if is_version_1 else np.lib.format.read_array_header_2_0
    try:
        header = ArrayHeader(*parse(prefix), data_offset=prefix.tell())
    except (TokenError, SyntaxError, TypeError, LookupError, RecursionError):
        raise ValueError("the array header is malformed") from None
    if header.dtype.hasobject:
        raise ValueError("it holds Python objects, which would need pickle")
    # An empty array takes no bytes, but code that iterates over its other axes takes time.
    extent = math.prod(max(length, 1) for length in header.shape)
    if min(header.shape, default=0) < 0 or (not header.byte_count and extent > _MAX_EMPTY_ARRAY_EXTENT):
        raise ValueError(f"the shape {header.shape} is invalid")
    if header.data_offset + header.byte_count > stream_size:
        raise ValueError(
            f"the header declares {header.byte_count:,} bytes of values, "
            f"but {stream_size - header.data_offset:,} follow"
        )
    return header


def read_values(stream: IO[bytes], header: ArrayHeader) -> NDArray[Any]:
    """Read the whole array that `header` declares."""
    stream.seek(0)
    # From Python 3.12, a forward seek in a zip member turns off its CRC check.
    stream.read(header.data_offset)
    elements = read_elements(stream, header.dtype, header.element_count)
    return reshape_elements(elements, header)


def read_elements(stream: IO[bytes], dtype: np.dtype[Any], element_count: int) -> NDArray[Any]:
    """Read `element_count` values from the current position; raises `ValueError` if the data is corrupt."""
    buffer = np.empty(element_count * dtype.itemsize, np.uint8)
    for start in range(0, len(buffer), CHUNK_BYTES):
        chunk = buffer[start : start + CHUNK_BYTES].data
        if cast(io.BufferedIOBase, stream).readinto(chunk) != len(chunk):
            raise ValueError("the values are truncated")
    if dtype.kind == "U" and buffer.view(f"{dtype.byteorder}u4").max(initial=0) > sys.maxunicode:
        raise ValueError("a string is not valid Unicode")
    return np.ndarray(element_count, dtype, buffer)


def reshape_elements(elements: NDArray[Any], header: ArrayHeader) -> NDArray[Any]:
    """Give `elements`, which are in file order, the shape that `header` declares."""
    return elements.reshape(header.shape, order="F" if header.is_fortran_order else "C")
