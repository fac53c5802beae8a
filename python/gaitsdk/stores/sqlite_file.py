"""Direct reads of an SQLite file, which reveal another process's commit within a microsecond."""

import os
import threading
import weakref
from pathlib import Path

_MAGIC, _HEADER_SIZE = b"SQLite format 3\0", 100


class SharedFile:
    """Closing any descriptor of a file drops all the locks that the process has on it, SQLite's included.

    So the galleries of a process share one descriptor for each file, and the last reference closes it.
    """

    def __init__(self, descriptor: int) -> None:
        self._descriptor, self._file_id = descriptor, _get_file_id(os.fstat(descriptor))
        weakref.finalize(self, os.close, descriptor).atexit = False

    def read_bytes(self, offset: int, size: int) -> bytes:
        return _read_at(self._descriptor, size, offset)

    def read_version(self, state_offset: int) -> tuple[bytes, bytes]:
        """Return the journal mode with the change counter, and the start of the state row with its stamp.

        The counter alone can repeat after a backup has been copied over the file.
        """
        return _read_at(self._descriptor, 10, 18), _read_at(self._descriptor, 64, state_offset)

    def was_replaced_at(self, path: Path) -> bool:
        """Return whether `path` now leads to another file."""
        try:
            return _get_file_id(path.stat()) != self._file_id
        except OSError:
            return False

    def get_size(self) -> int:
        return os.fstat(self._descriptor).st_size

    def read_application_id(self) -> int | None:
        """Return None if nothing is written yet, and 0 for a file that is not SQLite's."""
        header = self.read_bytes(0, _HEADER_SIZE)
        if not any(header):
            return None
        return int.from_bytes(header[68:72]) if header.startswith(_MAGIC) else 0

    def find_first_cell(self, page_number: int) -> int:
        """Return the file offset of the first row on a table's leaf page."""
        page_size = int.from_bytes(self.read_bytes(16, 2))
        page_offset = (page_number - 1) * (1 << 16 if page_size == 1 else page_size)
        return page_offset + int.from_bytes(self.read_bytes(page_offset + 8, 2))


_shared_files: "weakref.WeakValueDictionary[tuple[int, int], SharedFile]" = weakref.WeakValueDictionary()
_lock = threading.RLock()


def get_lock() -> "threading.RLock":
    """Hold it while dropping a reference, so that no other thread locks the file as it closes."""
    return _lock


def open_shared_file(path: Path, *, create: bool) -> SharedFile:
    """A new file can be read by its owner alone."""
    with _lock:
        if path.exists() and (file := _shared_files.get(_get_file_id(path.stat()))):
            return file
        flags = os.O_RDONLY | getattr(os, "O_BINARY", 0) | (os.O_CREAT if create and not path.exists() else 0)
        descriptor = os.open(path, flags, 0o600)
        return _shared_files.setdefault(_get_file_id(os.fstat(descriptor)), SharedFile(descriptor))


def _get_file_id(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


def _seek_and_read(descriptor: int, size: int, offset: int, /) -> bytes:
    with _lock:
        os.lseek(descriptor, offset, os.SEEK_SET)
        return os.read(descriptor, size)


def _reset_lock() -> None:
    global _lock
    _lock = threading.RLock()


# Windows has neither function.
_read_at = os.pread if hasattr(os, "pread") else _seek_and_read
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_lock)
