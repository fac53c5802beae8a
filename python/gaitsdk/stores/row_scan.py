"""Finding the rows of a possibly corrupt gallery, in a file or a database, without verifying them."""

import sqlite3
import struct
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from gaitsdk.errors import GalleryNotFound, StoreError, StoreUnavailable
from gaitsdk.stores import schema, sqlite_file
from gaitsdk.stores.schema import Row, Table
from gaitsdk.stores.sqlite import APPLICATION_ID
from gaitsdk.stores.sqlite_pages import Cell, Origin, PageScanner, StoredRow
from gaitsdk.stores.store import Store

_READ_BLOCK_BYTES = 1 << 30
_MAX_PAGE_SIZE = 1 << 16
_MAX_INTEGRITY_ERRORS = 10
_MAX_FLIPPED_VALUE_BYTES = 8192
_NULL = type(None)
# With a corrupt type name, SQLite would convert the values that are written later.
_FIND_INVALID_COLUMN_TYPES = """
    SELECT 'a column of ' || tables.name || ' has an invalid type'
    FROM sqlite_master AS tables, pragma_table_info(tables.name) AS columns
    WHERE tables.name LIKE 'gaitsdk%'
        AND upper(columns.type) NOT IN ('INTEGER', 'BOOLEAN', 'REAL', 'TEXT', 'BLOB')
"""

# Stands for `sqlite_master`.
SQLITE_SCHEMA = Table("sqlite_master", {})
# In a file, a row's table and format follow from its width, or from that and the types of two columns.
_TABLES_BY_WIDTH = {
    17: (schema.STATE, 2),
    12: (schema.STATE, 1),
    10: (schema.SAMPLES, 2),
    8: (schema.SAMPLES, 1),
    9: (schema.ATTACHMENTS, 2),
    6: (schema.IDENTITIES, 2),
    4: (schema.MOVES, 2),
}
_TABLES_BY_SHAPE: dict[tuple[int, type, type], tuple[Table, int]] = {
    (5, _NULL, bytes): (schema.EDITS, 2),
    (5, _NULL, int): (schema.IDENTITIES, 1),
    (5, _NULL, _NULL): (schema.IDENTITIES, 1),
    (3, _NULL, bytes): (schema.EDITS, 1),
    (3, _NULL, int): (schema.MOVES, 1),
    (2, _NULL, bytes): (schema.PAYLOADS, 2),
    (2, _NULL, _NULL): (schema.PAYLOADS, 2),
    (2, _NULL, int): (schema.COMMITS, 2),
    # The two caches have the same shape.
    (2, int, bytes): (schema.INDEX_CACHE, 2),
    (5, str, str): (SQLITE_SCHEMA, 2),
}


class TableRow(NamedTuple):
    """`values` follow `table.columns`, with None for the columns that `format_version` lacks."""

    table: Table
    format_version: int
    values: Row


class ScannedRow(NamedTuple):
    """`row` is None if it cannot be decoded. `generate_flips` yields the result of each single-bit flip."""

    row: TableRow | None
    origin: Origin
    location: str
    generate_flips: Callable[[], Iterator[TableRow | None]]


class Scan(NamedTuple):
    """`declared_format` is the SQLite header's `user_version`, or None if the header is not a gallery's."""

    name: str
    rows: list[ScannedRow]
    declared_format: int | None
    problems: list[str]


def scan_file(path: str, timeout: float) -> Scan:
    """Scan the pages of an SQLite file, after SQLite has rolled back any hot journal."""
    name = repr(path)
    try:
        image, problems = _read_image(Path(path).expanduser().absolute(), name, timeout)
    except FileNotFoundError:
        raise GalleryNotFound(f"There is no gallery at {name}. Check the path.") from None
    except OSError as error:
        raise StoreError(f"Cannot read {name}: {error.strerror}.") from None
    scanner = PageScanner(image)

    def generate_flips(cell: Cell) -> Iterator[TableRow | None]:
        return map(_classify_row, scanner.generate_flipped_rows(cell))

    rows = [
        ScannedRow(_classify_row(row), cell.origin, f"page {cell.page_number}", partial(generate_flips, cell))
        for cell, row in scanner.scan_cells()
    ]
    is_gallery_header = int.from_bytes(image[68:72]) == APPLICATION_ID
    return Scan(name, rows, int.from_bytes(image[60:64]) if is_gallery_header else None, problems)


def scan_database(store: Store) -> Scan:
    """Read every row by SQL."""
    rows_by_table = store.read_unverified_rows()
    is_format_1 = any(len(row) == schema.STATE.format_1_width for row in rows_by_table[schema.STATE.name])
    format_version = 1 if is_format_1 else schema.FORMAT_VERSION
    rows = [
        ScannedRow(row, Origin.LISTED, table.name, partial(_generate_value_flips, row))
        for table in schema.TABLES
        for values in rows_by_table.get(table.name, ())
        for row in [TableRow(table, format_version, _pad_values(table, values))]
    ]
    return Scan(store.name, rows, format_version, [])


def _read_image(path: Path, name: str, timeout: float) -> tuple[bytes, list[str]]:
    """Return the file's committed bytes, and the errors of SQLite's integrity check."""
    if path.exists() and not path.is_file():
        raise StoreError(f"{name} is not a file. Give a file's path, such as people.gallery.")
    files = [sqlite_file.open_shared_file(path, create=False)]

    def read_file() -> bytes:
        offsets = range(0, files[0].get_size(), _READ_BLOCK_BYTES)
        return b"".join(files[0].read_bytes(i, min(_READ_BLOCK_BYTES, offsets.stop - i)) for i in offsets)

    try:
        has_gallery_id = files[0].read_application_id() in (None, APPLICATION_ID)
        if not has_gallery_id and b"gaitsdk_" not in files[0].read_bytes(0, _MAX_PAGE_SIZE):
            # SQLite must not recover or checkpoint what may be another program's file.
            return read_file(), ["The file does not start with a gallery's header."]
        # A writable connection would checkpoint a WAL into the file, but only it can roll back a journal.
        has_wal = Path(f"{path}-wal").exists()
        uri = f"{path.as_uri()}?mode={'ro' if has_wal else 'rw'}"
        with closing(sqlite3.connect(uri, timeout=timeout, isolation_level=None, uri=True)) as connection:
            problems = _lock_and_check(connection, name)
            return connection.serialize() if has_wal else read_file(), problems
    except sqlite3.Error as error:
        raise StoreError(f"Cannot read {name} ({error}).") from None
    finally:
        with sqlite_file.get_lock():
            files.clear()


def _lock_and_check(connection: sqlite3.Connection, name: str) -> list[str]:
    """Start a read transaction if the file allows one, and return the integrity errors."""
    connection.text_factory = partial(bytes.decode, errors="replace")
    try:
        for sql in ("BEGIN", "PRAGMA schema_version", "PRAGMA trusted_schema = OFF"):
            connection.execute(sql).fetchall()
        results = connection.execute(f"PRAGMA integrity_check({_MAX_INTEGRITY_ERRORS})").fetchall()
        results += connection.execute(_FIND_INVALID_COLUMN_TYPES).fetchall()
    except (sqlite3.Error, UnicodeDecodeError) as error:
        code = getattr(error, "sqlite_errorcode", None)
        if code == sqlite3.SQLITE_BUSY:
            raise StoreUnavailable(f"{name} is locked by another writer. Try again.") from None
        if code == sqlite3.SQLITE_READONLY_ROLLBACK:
            raise StoreError(
                f"A write to {name} was interrupted, and rolling it back needs write permission. "
                "Copy the file and its -journal file to a writable directory, and use the copy."
            ) from None
        return [f"SQLite cannot read the file: {error if code else 'its schema holds invalid text'}."]
    lines = [line for (text,) in results for line in text.splitlines() if not line.startswith("***")]
    return [f"SQLite's integrity check: {line}." for line in lines if line != "ok"]


def _classify_row(stored: StoredRow | None) -> TableRow | None:
    """Return the row as SQL would, or None if no table has its shape."""
    if stored is None or len(stored.values) < 2:
        return None
    rowid, values = stored
    shape = (len(values), type(values[0]), type(values[1]))
    if not (match := _TABLES_BY_WIDTH.get(len(values)) or _TABLES_BY_SHAPE.get(shape)):
        return None
    table, format_version = match
    if table is schema.IDENTITIES:
        values = values[1:]
    elif table.key in ("id", "revision"):
        values = (rowid, *values[1:])
    # SQLite stores a REAL that has no fractional part as an integer.
    time_index = 3 if table is schema.SAMPLES else 2 if table is schema.ATTACHMENTS else None
    if time_index and type(values[time_index]) is int:
        values = (*values[:time_index], float(values[time_index]), *values[time_index + 1 :])
    return TableRow(table, format_version, _pad_values(table, values))


def _pad_values(table: Table, values: Row) -> Row:
    return values + (None,) * (len(table.columns) - len(values))


def _generate_value_flips(row: TableRow) -> Iterator[TableRow]:
    for index, value in enumerate(row.values):
        for flipped in _flip_value(value):
            yield row._replace(values=(*row.values[:index], flipped, *row.values[index + 1 :]))


def _flip_value(value: Any) -> Iterator[Any]:
    match value:
        case bytes() if len(value) <= _MAX_FLIPPED_VALUE_BYTES:
            number = int.from_bytes(value)
            yield from ((number ^ 1 << bit).to_bytes(len(value)) for bit in range(8 * len(value)))
        case str():
            yield from (data.decode(errors="surrogateescape") for data in _flip_value(value.encode()))
        case int() | float():
            layout = struct.Struct("q" if isinstance(value, int) else "d")
            yield from (layout.unpack(data)[0] for data in _flip_value(layout.pack(value)))
