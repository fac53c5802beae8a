"""Reading zip archives, `.npz` among them, in memory that is bounded by the size of the file."""

import sys
import zipfile
from collections.abc import Sequence
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from gaitsdk.io import npy

# An archive may unpack to BASE_UNPACKED_BYTES plus MAX_EXPANSION_RATIO times its own size. Real-valued
# data deflates little; the ratio also admits binary codes that are stored as float64.
BASE_UNPACKED_BYTES = 64 << 20
MAX_EXPANSION_RATIO = 50
# Labels are names of up to 1,024 characters, or file paths.
_MAX_LABEL_BYTES = 4 * 4096
_POINTER_BYTES = 8


class ArchiveTooLarge(Exception):
    """An archive unpacks to more than its limit. The message has no subject: callers prefix the file name."""


class BoundedArchive(zipfile.ZipFile):
    """A zip archive open for reading. Its methods raise `ArchiveTooLarge` before they exceed the limit."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file_size = file.seek(0, 2)
        self._max_unpacked_bytes = BASE_UNPACKED_BYTES + MAX_EXPANSION_RATIO * self._file_size
        super().__init__(file)
        # zipfile bounds the output of each read only for these two methods.
        if {member.compress_type for member in self.filelist} - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
            raise zipfile.BadZipFile("it uses a compression method other than deflate")
        self.array_members = {member.filename.removesuffix(".npy"): member for member in self.filelist}

    def check_total_size(self) -> None:
        """Check the limit for a caller that reads every member."""
        self._check_size(sum(member.file_size for member in self.filelist))

    def read_arrays(self, names: Sequence[str]) -> dict[str, NDArray[Any]]:
        """Read the named `.npy` members; raises `ValueError` or a zipfile error if one is corrupt.

        NumPy pads every string to the longest. If only that padding exceeds the limit, label arrays are
        returned unpadded, as object arrays of `str`.
        """
        headers = {name: self.read_header(name) for name in names}
        byte_count = sum(header.byte_count for header in headers.values())
        label_names = _find_label_arrays(headers) if byte_count > self._max_unpacked_bytes else []
        for name in label_names:
            byte_count += headers[name].element_count * _POINTER_BYTES - headers[name].byte_count
        self._check_size(byte_count)
        arrays = {}
        for name, header in headers.items():
            with self.open(self.array_members[name]) as stream:
                if name in label_names:
                    arrays[name], byte_count = self._read_labels(stream, header, byte_count)
                else:
                    arrays[name] = npy.read_values(stream, header)
        return arrays

    def read_header(self, name: str) -> npy.ArrayHeader:
        """Return the header of a member; raises `ValueError` if it is corrupt or needs pickle."""
        member = self.array_members[name]
        with self.open(member) as stream:
            header = npy.read_header(stream, member.file_size)
        # zipfile verifies the CRC only when a member is read to its end.
        if header.data_offset + header.byte_count != member.file_size:
            raise ValueError(f"{name!r} has more values than its header declares")
        return header

    def _read_labels(
        self, stream: IO[bytes], header: npy.ArrayHeader, byte_count: int
    ) -> tuple[NDArray[np.object_], int]:
        """Return the strings, and `byte_count` increased by the memory that the distinct ones take."""
        stream.read(header.data_offset)
        labels = np.empty(header.element_count, object)
        distinct_labels: dict[str | bytes, str] = {}
        chunk_length = npy.CHUNK_BYTES // header.dtype.itemsize
        for start in range(0, len(labels), chunk_length):
            chunk = npy.read_elements(stream, header.dtype, min(chunk_length, len(labels) - start)).tolist()
            for label in set(chunk).difference(distinct_labels):
                text = label if isinstance(label, str) else label.decode("utf-8", "backslashreplace")
                distinct_labels[label] = text
                byte_count += sys.getsizeof(text)
            self._check_size(byte_count)
            labels[start : start + len(chunk)] = [distinct_labels[label] for label in chunk]
        return npy.reshape_elements(labels, header), byte_count

    def _check_size(self, byte_count: int) -> None:
        if byte_count > self._max_unpacked_bytes:
            raise ArchiveTooLarge(
                f"unpacks from {self._file_size / 2**20:,.1f} MiB to at least {byte_count / 2**20:,.0f} MiB, "
                f"and the limit is {BASE_UNPACKED_BYTES >> 20} MiB plus {MAX_EXPANSION_RATIO} times the file "
                "size. If you trust the file, save it again without compression."
            )


def _find_label_arrays(headers: dict[str, npy.ArrayHeader]) -> list[str]:
    """Return the names of the string arrays that have at most one value for each row of a numeric array."""
    row_count = max(
        (h.shape[0] for h in headers.values() if h.shape and h.byte_count and h.dtype.kind in "fiu"),
        default=0,
    )
    return [
        name
        for name, header in headers.items()
        if header.dtype.kind in "SU"
        and 0 < header.dtype.itemsize <= _MAX_LABEL_BYTES
        and header.element_count <= row_count
    ]
