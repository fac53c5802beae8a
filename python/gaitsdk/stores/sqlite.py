"""A gallery in one SQLite file.

Erasure depends on how rows with personal data are written. SQLite may leave stale copies of rows when it
rebalances a table, whatever `secure_delete` says, and it rebalances when a row is deleted or grows. So these
rows are only appended or turned into tombstones, and a table of mostly tombstones is copied and dropped.
"""

import ctypes
import sqlite3
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from gaitsdk.errors import GalleryNotFound, ReadOnlyGallery, StoreError, StoreUnavailable
from gaitsdk.stores import StoreOptions, schema, sqlite_file
from gaitsdk.stores.schema import FORMAT_VERSION, ColumnType, Row, StateRow, Table
from gaitsdk.stores.store import Store

APPLICATION_ID = int.from_bytes(b"gait")
# These two take effect only in a new file. With auto_vacuum, no free page is left to hold erased data.
CREATION_PRAGMAS = ("page_size = 8192", "auto_vacuum = FULL")
CONNECTION_PRAGMAS = (
    "synchronous = EXTRA",
    "fullfsync = ON",
    "secure_delete = ON",
    "temp_store = MEMORY",
    "trusted_schema = OFF",
)

_TYPE_NAMES = dict(zip(ColumnType, ("INTEGER", "BOOLEAN", "REAL", "TEXT", "BLOB"), strict=True))
_MIN_TOMBSTONES_TO_COMPACT = 256
# SQLite's own waits grow to 100 ms, which lets a busy writer starve the others. So repeat short ones.
_BUSY_TIMEOUT_SECONDS = 0.003
_WAL_MODE = 2
_UNKNOWN_VERSION = (b"", b"")


class SqliteStore(Store):
    _connection_pragmas: Sequence[str] = CONNECTION_PRAGMAS
    # A query has no round trip, so a page can be small enough to stay in the CPU's cache while it is decoded.
    _page_bytes = 1 << 17

    def __init__(self, path: str, options: StoreOptions, name: str | None = None) -> None:
        self._path = Path(path).expanduser().absolute()
        super().__init__(name or repr(path), str(self._path), options)
        self._connection: sqlite3.Connection | None = None
        # From the start of the wait for a lock until `rollback`.
        self._is_connection_in_use = False
        self._root_pages: dict[str, Any] = {}
        self._state_offset = 0
        self._next_path_check_time = 0.0
        # The file's version in SQLite's page cache, in the last transaction, and in the caller's memory.
        self._cached_version = self._read_version = self._synchronized_version = _UNKNOWN_VERSION
        self._stale_since: float | None = None
        self._file = self._open_file()
        try:
            self._prepare_file()
        except BaseException:
            self.close()
            raise

    def may_be_stale(self) -> bool:
        try:
            # Resolving the path costs as much as a decision, so it is done once per refresh_interval.
            if time.monotonic() >= self._next_path_check_time:
                if self._file.was_replaced_at(self._path):
                    return True
                self._next_path_check_time = time.monotonic() + self.options.refresh_interval
            return self._file.read_version(self._state_offset) != self._synchronized_version
        except AttributeError:  # Another thread has closed the store.
            return False

    def should_query(self) -> bool:
        self._next_path_check_time = 0.0
        return self.may_be_stale()

    def get_staleness(self) -> float:
        self._stale_since = self._stale_since or time.monotonic()
        return time.monotonic() - self._stale_since

    def mark_current(self) -> None:
        # If another program has switched the file to WAL, commits leave the main file unchanged.
        self._synchronized_version = _UNKNOWN_VERSION if self._is_in_wal_mode() else self._read_version
        self._stale_since = None

    def mark_stale(self) -> None:
        self._synchronized_version = _UNKNOWN_VERSION

    def rollback(self) -> None:
        if self._connection and self._connection.in_transaction:
            try:
                self._connection.rollback()
            except sqlite3.Error:
                # The journal stays, and the next reader completes the rollback.
                self._disconnect()
        self._is_connection_in_use = False

    def reset_after_fork(self) -> None:
        if self._connection and self._is_connection_in_use:
            # Closing it, even at exit, would roll back the parent's transaction, or block on a mutex that
            # another of the parent's threads held.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._connection))
            self._connection = None
        self._disconnect()

    def close(self) -> None:
        self._disconnect()
        with sqlite_file.get_lock():
            vars(self).pop("_file", None)

    # Opening

    def _open_file(self) -> sqlite_file.SharedFile:
        try:
            if self._path.exists() and not self._path.is_file():
                raise StoreError(f"{self.name} is not a file. Give a file's path, such as people.gallery.")
            return sqlite_file.open_shared_file(self._path, create=self.options.create)
        except FileNotFoundError:
            if not self.options.create:
                raise GalleryNotFound(f"There is no gallery at {self.name}. Check the path.") from None
            raise StoreError(f"Cannot create {self.name}: its directory does not exist.") from None
        except OSError as error:
            raise StoreError(
                f"Cannot open {self.name}: {error.strerror}. Check the path and its permissions."
            ) from None

    def _open_replacement_file(self) -> None:
        """Follow a file that was renamed over the path, as by `mv`, `rsync` or `Gallery.save`."""
        file = self._open_file()
        if file.read_application_id() != APPLICATION_ID:
            raise StoreError(f"{self.name} was replaced by a file that is not a gaitsdk gallery.")
        self.mark_stale()
        self._disconnect()
        with sqlite_file.get_lock():
            self._file = file

    def _prepare_file(self) -> None:
        foreign_file_error = StoreError(f"{self.name} is not a gaitsdk gallery, and was not modified.")
        # Checking first keeps SQLite from recovering or checkpointing another program's file.
        if self._file.read_application_id() not in (None, APPLICATION_ID):
            raise foreign_file_error
        deadline = time.monotonic() + self.options.timeout
        self._begin_read(self.options.timeout)
        if not self._file.get_size():
            self.rollback()
            self._create_gallery(deadline)
            self._begin_read(self.options.timeout)
        application_id, format_version, page_count, page_size = (
            self._execute(f"PRAGMA {name}")[0][0]
            for name in ("application_id", "user_version", "page_count", "page_size")
        )
        if application_id != APPLICATION_ID:
            raise foreign_file_error
        self._check_format(format_version)
        # SQLite would read the missing end of a page as zeros.
        if not self._is_in_wal_mode() and (size := self._file.get_size()) < page_count * page_size:
            raise self.build_corruption_error(f"it has {size:,} of its {page_count * page_size:,} bytes")
        self.rollback()
        if self._is_in_wal_mode() and not self.options.read_only:
            self._execute_with_retries("PRAGMA journal_mode = DELETE", deadline)

    def _create_gallery(self, deadline: float) -> None:
        if not self.options.create:
            raise GalleryNotFound(f"{self.name} is empty, so it holds no gallery. Check the path.")
        try:
            self._path.chmod(0o600)
        except PermissionError:
            raise StoreError(f"Cannot make {self.name} private. Let gaitsdk create the file.") from None
        self._create_tables(deadline)

    def _create_tables(self, deadline: float) -> None:
        # The creation pragmas write the first page, which must not be visible without the rest.
        self._execute_with_retries("BEGIN", deadline)
        for pragma in CREATION_PRAGMAS:
            self._execute_with_retries(f"PRAGMA {pragma}", deadline)
        # Another process may have created them meanwhile.
        if not self._execute("SELECT 1 FROM sqlite_master"):
            self._execute(f"PRAGMA application_id = {APPLICATION_ID}")
            self._execute(f"PRAGMA user_version = {FORMAT_VERSION}")
            for table in schema.TABLES:
                self._create_table(table)
            self._insert_initial_rows()
            self._execute_with_retries("COMMIT", deadline)
        self.rollback()

    def _create_table(self, table: Table) -> None:
        columns = [f"{name} {_TYPE_NAMES[kind]}" for name, kind in table.columns.items()]
        if table is schema.IDENTITIES:
            # A modified identity is appended again under the same id, so the id cannot be the rowid.
            columns[0] = "entry INTEGER PRIMARY KEY, id INTEGER UNIQUE"
        elif table.key in ("id", "revision"):
            columns[0] += " PRIMARY KEY"
        # Creating and dropping tables moves root pages, so the next transaction must look them up again.
        self._root_pages = {}
        self._execute(f"CREATE TABLE {table.name} ({', '.join(columns)})")

    def _upgrade_tables(self) -> None:
        state = schema.STATE
        self._execute(f"ALTER TABLE {state.name} RENAME {schema.FORMAT_1_TOMBSTONE_COLUMN} TO tombstones")
        for name in list(state.columns)[state.format_1_width :]:
            self._execute(f"ALTER TABLE {state.name} ADD {name} INTEGER")
        # Adding a checksum to each row in place would rebalance the tables and leave stale copies.
        for table in (*schema.DIGEST_TABLES, schema.PAYLOADS, schema.EDITS, schema.COMMITS):
            self._execute(f"DROP TABLE IF EXISTS {table.name}")
            self._create_table(table)
        self._execute(f"PRAGMA user_version = {FORMAT_VERSION}")

    def _connect(self, deadline: float) -> sqlite3.Connection:
        # Even a reader asks for "rw", to be able to roll back an unfinished write. SQLite falls back to "ro".
        try:
            connection = sqlite3.connect(
                f"{self._path.as_uri()}?mode=rw",
                timeout=_BUSY_TIMEOUT_SECONDS,
                isolation_level=None,
                check_same_thread=False,
                uri=True,
            )
        except sqlite3.Error as error:
            raise self._translate_error(error) from None
        try:
            for pragma in self._connection_pragmas:
                self._retry_while_busy(connection, f"PRAGMA {pragma}", deadline)
        except BaseException:
            connection.close()
            raise
        self._cached_version, self._root_pages = _UNKNOWN_VERSION, {}
        return connection

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.close()

    # Transactions

    def _begin_read(self, timeout: float) -> None:
        # Reading the schema version takes the shared lock.
        self._begin(("BEGIN", "PRAGMA schema_version"), time.monotonic() + timeout)

    def _lock(self, deadline: float) -> None:
        self._begin(("BEGIN IMMEDIATE",), deadline)

    def _begin(self, statements: Sequence[str], deadline: float) -> None:
        self._is_connection_in_use = True
        if self._file.was_replaced_at(self._path):
            self._open_replacement_file()
        for sql in statements:
            self._execute_with_retries(sql, deadline)
        if not self._validate_connection_caches():
            self._disconnect()
            self._begin(statements, deadline)

    def _validate_connection_caches(self) -> bool:
        """Record the file's version, or return False if the connection may have cached another file's data.

        SQLite trusts its page cache while the change counter is the same, and its parsed schema while the
        schema cookie is. Either can repeat after a backup has been copied over the file.
        """
        version = self._read_file_version()
        is_changed = version != self._cached_version
        if is_changed and self._cached_version != _UNKNOWN_VERSION and version[0] == self._cached_version[0]:
            return False
        if is_changed or not self._root_pages:
            root_pages = {row[0]: row[1] for row in self._execute("SELECT name, rootpage FROM sqlite_master")}
            if self._root_pages and root_pages != self._root_pages:
                return False
            self._root_pages = root_pages
            version = self._read_file_version()
        self._cached_version = self._read_version = version
        return True

    def _read_file_version(self) -> tuple[bytes, bytes]:
        page_number = self._root_pages.get(schema.STATE.name)
        if type(page_number) is int and page_number > 0:
            self._state_offset = self._file.find_first_cell(page_number)
        return self._file.read_version(self._state_offset)

    def _is_in_wal_mode(self) -> bool:
        return self._read_version[0][:1] == bytes([_WAL_MODE])

    def _descends_from(self, known: StateRow, state: StateRow) -> bool:
        # Format 1 files have no list of commits, so each change by another process causes a reload.
        return state.format_version > 1 and self._has_commit(known)

    def _commit(self, state: StateRow) -> StateRow:
        live_row_count = state.sample_count + state.attachment_count
        if state.tombstone_count > max(live_row_count, _MIN_TOMBSTONES_TO_COMPACT):
            for table in schema.TABLES:
                if table.required_column:
                    self._compact_table(table)
            state = state._replace(tombstone_count=0)
        self._write_state(state)
        self._execute_with_retries("COMMIT", time.monotonic() + self.options.timeout)
        self._cached_version = self._read_file_version()
        return state

    def _compact_table(self, table: Table) -> None:
        self._execute(f"ALTER TABLE {table.name} RENAME TO uncompacted")
        self._create_table(table)
        self._execute(
            f"INSERT INTO {table.name} SELECT * FROM uncompacted "
            f"WHERE {table.required_column} IS NOT NULL ORDER BY rowid"
        )
        self._execute("DROP TABLE uncompacted")

    # Statements

    def _erase(self, table: Table, ids: Sequence[int]) -> None:
        if not table.required_column:
            super()._erase(table, ids)
        elif ids:
            columns = list(table.columns)[0 if table is schema.IDENTITIES else 1 :]
            assignments = ", ".join(f"{name} = NULL" for name in columns)
            self._execute_for_ids(f"UPDATE {table.name} SET {assignments}", ids)

    def _execute_with_retries(self, sql: str, deadline: float) -> None:
        # The connection is kept only once its pragmas are set, so an interrupt cannot leave one without them.
        self._connection = self._connection or self._connect(deadline)
        self._retry_while_busy(self._connection, sql, deadline)

    def _retry_while_busy(self, connection: sqlite3.Connection, sql: str, deadline: float) -> None:
        while True:
            try:
                connection.execute(sql).fetchall()
                return
            except (sqlite3.Error, UnicodeDecodeError) as error:
                translated = self._translate_error(error)
                if not isinstance(translated, StoreUnavailable) or time.monotonic() >= deadline:
                    raise translated from None

    def _execute(self, sql: str, values: Sequence[Any] = ()) -> list[Row]:
        assert self._connection
        try:
            return self._connection.execute(sql, values).fetchall()
        except (sqlite3.Error, UnicodeDecodeError) as error:
            raise self._translate_error(error) from None

    def _insert(self, table: Table, rows: Iterable[Row], row_count: int) -> None:
        assert self._connection
        placeholders = ", ".join("?" * len(table.columns))
        try:
            sql = f"INSERT INTO {table.name} ({', '.join(table.columns)}) VALUES ({placeholders})"
            self._connection.executemany(sql, rows)
        except sqlite3.Error as error:
            raise self._translate_error(error) from None

    def _was_removed(self) -> bool:
        return not self._path.exists()

    def _translate_error(self, error: Exception) -> StoreError:
        code = getattr(error, "sqlite_errorcode", None)
        if code is None:
            # Python's own message quotes the text that it could not decode, which may be personal data.
            return self.build_corruption_error("it holds invalid text")
        if code == sqlite3.SQLITE_READONLY_DBMOVED or self._was_removed():
            return StoreError(f"{self.name} was moved, replaced or deleted while it was open. Open it again.")
        if code == sqlite3.SQLITE_READONLY_ROLLBACK:
            return StoreError(
                f"A write to {self.name} was interrupted. To roll it back, open the gallery once with write "
                "permission and with its -journal file beside it."
            )
        match code & 0xFF:
            case sqlite3.SQLITE_BUSY:
                return StoreUnavailable(
                    f"{self.name} is locked by another writer. Try again.",
                    parameter="timeout",
                    remedy="To wait longer, increase {}.",
                )
            case sqlite3.SQLITE_READONLY | sqlite3.SQLITE_CANTOPEN | sqlite3.SQLITE_PERM:
                return ReadOnlyGallery(
                    f"Cannot write to {self.name}: the file, its directory or its disk is read-only. Nothing "
                    "was changed. Get write permission for both the file and the directory, or use a copy."
                )
            case sqlite3.SQLITE_FULL:
                return StoreError(f"The disk of {self.name} is full. Nothing was changed. Free some space.")
            case sqlite3.SQLITE_IOERR:
                return StoreError(
                    f"Cannot read or write {self.name} ({error}). "
                    "Check that its disk works, and is neither full nor over a quota."
                )
        return self.build_corruption_error(error)
