"""Reading and writing `.npy` and `.npz` files, without pickle."""

import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gaitsdk.errors import GaitError
from gaitsdk.io import npy
from gaitsdk.io.archives import ArchiveTooLarge, BoundedArchive
from gaitsdk.io.atomic import write_atomically

# What the readers raise on a corrupt file. zipfile raises RuntimeError for unsupported features.
CORRUPTION_ERRORS = (
    ValueError,
    TypeError,
    OverflowError,
    EOFError,
    RuntimeError,
    zipfile.BadZipFile,
    zlib.error,
)
_MAX_LISTED_NAMES = 20


def read_arrays(
    path: str | os.PathLike[str],
    required: Sequence[str],
    optional: Sequence[str],
    error_type: type[GaitError],
) -> dict[str, NDArray[Any]]:
    """Read the named arrays of an `.npz`, and no others.

    Args:
        path: The file to read.
        required: The names of the arrays that must be present.
        optional: The names of the arrays to read if they are present.
        error_type: The exception to raise. Its message names the file and the cause.

    Returns:
        The arrays by name. Strings whose padding alone would exceed the limit of `BoundedArchive` are
        returned as an object array of `str`.
    """
    with (
        _translate_errors(path, error_type, ".npz", "numpy.savez"),
        Path(path).open("rb") as file,
        BoundedArchive(file) as archive,
    ):
        for name in required:
            if name not in archive.array_members:
                listed_names = list(archive.array_members)[:_MAX_LISTED_NAMES]
                raise error_type(f"{str(path)!r} has no array named {name!r}. It holds {listed_names}.")
        return archive.read_arrays([name for name in (*required, *optional) if name in archive.array_members])


def read_array(path: str | os.PathLike[str], error_type: type[GaitError]) -> NDArray[Any]:
    """Read an `.npy`, raising `error_type` with the file and the cause."""
    with _translate_errors(path, error_type, ".npy", "numpy.save"), Path(path).open("rb") as file:
        return npy.read_values(file, npy.read_header(file, os.fstat(file.fileno()).st_size))


@contextmanager
def _translate_errors(
    path: str | os.PathLike[str], error_type: type[GaitError], suffix: str, writer_name: str
) -> Iterator[None]:
    name, content = repr(str(path)), "arrays" if suffix == ".npz" else "values"
    try:
        yield
    except GaitError:
        raise
    except OSError as error:
        raise error_type(f"Cannot read {name}: {error.strerror or error}.") from None
    except ArchiveTooLarge as error:
        raise error_type(f"{name} {error}") from None
    except MemoryError:
        raise error_type(
            f"Cannot read {name}: out of memory. Split the file, or allow the process more memory."
        ) from None
    except CORRUPTION_ERRORS as error:
        raise error_type(
            f"{name} is damaged or is not an {suffix} of plain {content} ({str(error)[:200]}). "
            f"Write it with {writer_name}, from numbers or strings."
        ) from None


@dataclass(frozen=True)
class IndexedStrings:
    """The string array `values[indices]`, which `write_arrays` writes without building it in memory.

    NumPy pads every string to the longest, so one long value would multiply the array's size.
    """

    values: Sequence[str]
    indices: ArrayLike


def write_arrays(
    path: str | os.PathLike[str], arrays: Mapping[str, ArrayLike | IndexedStrings], *, compress: bool = False
) -> None:
    """Write an `.npz` atomically, with mode 0600.

    Args:
        path: The file to write.
        arrays: Arrays of numbers or strings, by name. An object array of `str` is written as strings.
        compress: Whether to deflate arrays of numbers. Strings are always deflated.

    Raises:
        OSError: The write failed, and `path` is unchanged.
    """
    with write_atomically(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, values in arrays.items():
            array = _convert_array(values)
            is_text = isinstance(array, IndexedStrings) or array.dtype.kind in "SU"
            entry = zipfile.ZipInfo(f"{name}.npy")
            entry.compress_type = zipfile.ZIP_DEFLATED if compress or is_text else zipfile.ZIP_STORED
            with archive.open(entry, "w", force_zip64=True) as member:
                if isinstance(array, IndexedStrings):
                    _write_indexed_strings(member, array)
                else:
                    np.lib.format.write_array(member, array, allow_pickle=False)


def is_string_object_array(array: NDArray[Any]) -> bool:
    """Return whether `array` has dtype object and holds only `str`."""
    return array.dtype == object and all(isinstance(value, str) for value in array.flat)


def _convert_array(values: ArrayLike | IndexedStrings) -> NDArray[Any] | IndexedStrings:
    if isinstance(values, IndexedStrings):
        return values
    array = np.asarray(values)
    if is_string_object_array(array):
        return IndexedStrings(array.reshape(-1).tolist(), np.arange(array.size).reshape(array.shape))
    return array


def _write_indexed_strings(file: IO[bytes], strings: IndexedStrings) -> None:
    values = np.array(strings.values, object)
    indices = np.asarray(strings.indices, np.intp)
    lengths = np.fromiter(map(len, values), np.intp, len(values))
    dtype = np.dtype(f"<U{lengths[indices].max(initial=1)}")
    np.lib.format.write_array_header_1_0(
        file, {"descr": dtype.str, "fortran_order": False, "shape": indices.shape}
    )
    indices = indices.reshape(-1)
    chunk_length = max(1, npy.CHUNK_BYTES // dtype.itemsize)
    for start in range(0, len(indices), chunk_length):
        file.write(values[indices[start : start + chunk_length]].astype(dtype).tobytes())
