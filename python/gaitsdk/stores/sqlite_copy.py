"""Writing a whole gallery to a new SQLite file, which appears complete or not at all."""

import os
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from gaitsdk.errors import StoreError
from gaitsdk.io.atomic import write_atomically
from gaitsdk.state.records import GalleryRecord
from gaitsdk.state.settings import Settings
from gaitsdk.stores import StoreOptions
from gaitsdk.stores.sqlite import SqliteStore

_COPY_BLOCK_BYTES = 1 << 22


class _TemporaryStore(SqliteStore):
    """SQLite opens files only by name, so the name is removed once it has, before anything is written."""

    _connection_pragmas = ("journal_mode = OFF", "synchronous = OFF", "secure_delete = ON")

    def copy_to(self, output: BinaryIO) -> None:
        for offset in range(0, self._file.get_size(), _COPY_BLOCK_BYTES):
            output.write(self._file.read_bytes(offset, _COPY_BLOCK_BYTES))

    def _prepare_file(self) -> None:
        self._connection = self._connect(time.monotonic())
        # Windows cannot remove an open file.
        with suppress(PermissionError):
            self._path.unlink()
        self._create_tables(time.monotonic())

    def _was_removed(self) -> bool:
        return False


def write_gallery_file(
    path: Path,
    settings: Settings,
    record: GalleryRecord,
    statistics_cache: bytes | None = None,
    index_cache: bytes | None = None,
) -> None:
    """Write a private file at `path`, replacing any that is there. `record` must hold all its payloads."""
    try:
        descriptor, temporary_path = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
        try:
            os.close(descriptor)
            with _TemporaryStore(temporary_path, StoreOptions(), name=repr(str(path))) as store:
                store.lock(time.monotonic())
                store.write_settings(settings)
                store.write_change(record.to_change_set())
                store.write_caches(statistics_cache, index_cache)
                store.commit()
                with write_atomically(path, create_parents=False) as output:
                    store.copy_to(output)
                    # The journal of an earlier file of this name would be replayed into the new one.
                    Path(f"{path}-journal").unlink(missing_ok=True)
        finally:
            Path(temporary_path).unlink(missing_ok=True)
    except OSError as error:
        raise StoreError(
            f"Cannot write {str(path)!r}: {error.strerror}. Check its directory and disk."
        ) from None
