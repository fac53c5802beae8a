"""The atomic file writer: readers see the old content or the new, and a failed write leaves no file."""

import os
import re
import secrets
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

if sys.platform != "win32":
    import fcntl

_FILE_MODE = 0o600
_DESCRIPTOR_DIRECTORY = Path("/proc/self/fd")
# Keeps a temporary name within the 255 bytes that file systems allow.
_MAX_STEM_BYTES = 240


@contextmanager
def write_atomically(
    path: str | os.PathLike[str], *, create_parents: bool = True, overwrite: bool = True
) -> Iterator[BinaryIO]:
    """Yield a binary file that becomes `path`, durably and with mode 0600, if the block succeeds.

    On Linux the file has no name until it is complete, so a killed process leaves nothing behind.
    Elsewhere, and between the link and the rename that replace an existing file, it has a hidden
    temporary name. The next write to `path` removes such files if their writer has died.

    Args:
        path: The file to write.
        create_parents: Whether to create missing parent directories.
        overwrite: Whether to replace an existing file. If False, the file system must support hard links.

    Raises:
        FileExistsError: `overwrite` is False and `path` exists.
        OSError: The write failed. Its `filename` is `path`.
    """
    target = Path(path)
    try:
        if create_parents:
            target.parent.mkdir(parents=True, exist_ok=True)
        remove_stale_temporary_files(target)
        with ExitStack() as cleanup:
            temporary_path = target.parent / f"{_get_temporary_prefix(target)}{secrets.token_hex(4)}.part"
            cleanup.callback(temporary_path.unlink, missing_ok=True)
            unnamed_file = _open_unnamed_file(target.parent)
            file = cleanup.enter_context(unnamed_file or _open_named_file(temporary_path))
            yield file
            file.flush()
            os.fsync(file.fileno())
            if unnamed_file is None:
                _publish_named_file(file, temporary_path, target, overwrite)
            else:
                _publish_unnamed_file(file, temporary_path, target, overwrite)
        sync_directory(target.parent)
    except OSError as error:
        # The temporary name would mean nothing to the user.
        raise OSError(
            error.errno, f"Cannot write the file ({error.strerror or error})", str(target)
        ) from None


def remove_stale_temporary_files(target: Path) -> None:
    """Remove the temporary files of writes to `target` whose process has died."""
    pattern = re.compile(re.escape(_get_temporary_prefix(target)) + r"[a-z0-9_]{8}\.part")
    with suppress(OSError), os.scandir(target.parent) as entries:
        for entry in entries:
            if pattern.fullmatch(entry.name) and entry.is_file(follow_symlinks=False):
                with suppress(OSError):
                    _remove_unless_locked(Path(entry.path))


def sync_directory(directory: Path) -> None:
    """Make the entries of `directory` durable, where the system and its permissions allow that."""
    with suppress(OSError):
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _get_temporary_prefix(target: Path) -> str:
    return f".{os.fsencode(target.name)[:_MAX_STEM_BYTES].decode(errors='ignore')}."


def _open_unnamed_file(directory: Path) -> BinaryIO | None:
    """Return None where the system or the file system lacks `O_TMPFILE`."""
    if not hasattr(os, "O_TMPFILE") or not _DESCRIPTOR_DIRECTORY.is_dir():
        return None
    try:
        file = os.fdopen(os.open(directory, os.O_TMPFILE | os.O_RDWR, _FILE_MODE), "w+b")
    except OSError:
        return None
    _lock_file(file)
    return file


def _open_named_file(path: Path) -> BinaryIO:
    flags = os.O_CREAT | os.O_EXCL | os.O_RDWR | getattr(os, "O_BINARY", 0)
    while True:
        file = os.fdopen(os.open(path, flags, _FILE_MODE), "w+b")
        _lock_file(file)
        # Another writer may have removed it as stale before it was locked.
        if path.exists():
            return file
        file.close()


def _publish_unnamed_file(file: BinaryIO, temporary_path: Path, target: Path, overwrite: bool) -> None:
    def link_file(destination: Path) -> None:
        # Python calls linkat, which can follow this symlink, only if it gets a descriptor. An absolute
        # source makes the kernel ignore the descriptor's value.
        os.link(_DESCRIPTOR_DIRECTORY / str(file.fileno()), destination, src_dir_fd=file.fileno())

    try:
        link_file(target)
    except FileExistsError:
        if not overwrite:
            raise
        link_file(temporary_path)
        temporary_path.replace(target)


def _publish_named_file(file: BinaryIO, temporary_path: Path, target: Path, overwrite: bool) -> None:
    if sys.platform == "win32":
        file.close()  # Windows cannot rename an open file.
    if overwrite:
        temporary_path.replace(target)
    else:
        os.link(temporary_path, target)


def _lock_file(file: BinaryIO) -> None:
    """Mark a temporary file as in use until it is closed or the process dies."""
    if sys.platform != "win32":
        # Where locks are unsupported, `_remove_unless_locked` fails too and removes nothing.
        with suppress(OSError):
            fcntl.flock(file, fcntl.LOCK_EX)


def _remove_unless_locked(path: Path) -> None:
    if sys.platform == "win32":
        path.unlink()  # Fails while the writer has the file open.
    else:
        with path.open("r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            path.unlink()
