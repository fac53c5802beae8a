"""The tables that SQLite and PostgreSQL share, and their row checksums. docs/file-format.md describes them.

The names here are stored, so they stay as they are whatever the code calls the same things.
"""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum, auto
from operator import itemgetter
from typing import Any, NamedTuple

import msgspec

from gaitsdk.state.records import NextIds

FORMAT_VERSION = 2

Row = tuple[Any, ...]

_encode_values = msgspec.msgpack.Encoder().encode
_get_values, _get_checksum = itemgetter(slice(-1)), itemgetter(-1)


class ColumnType(Enum):
    INTEGER = auto()
    BOOLEAN = auto()
    REAL = auto()
    TEXT = auto()
    BINARY = auto()


class Table(NamedTuple):
    """`key` is the primary key. In a row, a boolean is the integer 0 or 1.

    A format 1 gallery has the first `format_1_width` columns. `required_column` is NULL in a tombstone.
    """

    name: str
    columns: dict[str, ColumnType]
    key: str = "id"
    format_1_width: int = 0
    required_column: str | None = None

    def build_select_list(self, format_version: int = FORMAT_VERSION) -> str:
        """Return SQL for every column, with NULL in place of those that `format_version` lacks."""
        width = self.format_1_width if format_version == 1 else len(self.columns)
        return ", ".join(
            "NULL" if index >= width else f"CAST({name} AS INTEGER)" if kind is _BOOLEAN else name
            for index, (name, kind) in enumerate(self.columns.items())
        )


class StateRow(NamedTuple):
    """The row that every commit rewrites, with a new random `stamp`. Its fields follow `STATE.columns`."""

    revision: int = 0
    stamp: int = 0
    dimension: int | None = None
    next_identity_id: int = 1
    next_sample_id: int = 1
    sample_count: int = 0
    # Running totals: samples touched, rows added to `EDITS`, and saves of the statistics.
    change_count: int = 0
    edit_count: int = 0
    fit_count: int = 0
    # `change_count` when the index was saved.
    indexed_change_count: int = 0
    # Rows erased or replaced since the tables were last compacted.
    tombstone_count: int = 0
    settings: str = "{}"
    format_version: int = FORMAT_VERSION
    next_attachment_id: int = 1
    attachment_count: int = 0
    # The sum of the checksums in `DIGEST_TABLES`, which reveals a missing, repeated or outdated row.
    digest: int = 0

    @property
    def next_ids(self) -> NextIds:
        return NextIds(self.next_identity_id, self.next_sample_id, self.next_attachment_id)


_INTEGER, _BOOLEAN, _REAL, _TEXT, _BINARY = ColumnType
_CHECKSUM = {"checksum": _INTEGER}


def _declare_integers(names: str) -> dict[str, ColumnType]:
    return dict.fromkeys(names.split(), _INTEGER)


# Format 1 calls `tombstones` "blanks". The new name makes a running format 1 program fail on a migrated
# gallery, where it would otherwise write rows without checksums.
FORMAT_1_TOMBSTONE_COLUMN = "blanks"
STATE = Table(
    "gaitsdk_state",
    _declare_integers("revision stamp dimension next_person next_sample samples changes edits fits indexed")
    | {"tombstones": _INTEGER, "settings": _TEXT}
    | _declare_integers("format next_attachment attachments digest checksum"),
    key="format",
    format_1_width=12,
)
IDENTITIES = Table(
    "gaitsdk_people",
    {"id": _INTEGER, "name": _TEXT, "named_by_user": _BOOLEAN, "merged_into": _INTEGER} | _CHECKSUM,
    format_1_width=4,
    required_column="name",
)
SAMPLES = Table(
    "gaitsdk_samples",
    {"id": _INTEGER, "person": _INTEGER, "by_user": _BOOLEAN, "time": _REAL, "vector": _BINARY}
    | dict.fromkeys(("metadata", "recording", "excluded", "source"), _TEXT)
    | _CHECKSUM,
    format_1_width=8,
    required_column="vector",
)
MOVES = Table(
    "gaitsdk_moves", {"id": _INTEGER, "person": _INTEGER, "by_user": _BOOLEAN} | _CHECKSUM, format_1_width=3
)
ATTACHMENTS = Table(
    "gaitsdk_attachments",
    {"id": _INTEGER, "kind": _TEXT, "time": _REAL}
    | _declare_integers("sample person parent")
    | {"header": _BINARY, "payload_checksum": _INTEGER}
    | _CHECKSUM,
    required_column="kind",
)
# A payload is verified by its attachment's `payload_checksum`.
PAYLOADS = Table("gaitsdk_payloads", {"id": _INTEGER, "content": _BINARY}, required_column="content")
EDITS = Table(
    "gaitsdk_edits",
    {"id": _INTEGER, "people": _BINARY, "samples": _BINARY, "attachments": _BINARY} | _CHECKSUM,
    format_1_width=3,
)
# The stamp of each recent commit. It shows whether a gallery descends from the one that a process has read.
COMMITS = Table("gaitsdk_commits", _declare_integers("revision stamp"), key="revision")
# In a cache, `checksum` is the CRC-32 of `content`.
STATISTICS_CACHE, INDEX_CACHE = (
    Table(name, _CHECKSUM | {"content": _BINARY}, key="checksum", format_1_width=2)
    for name in ("gaitsdk_statistics", "gaitsdk_index")
)

DIGEST_TABLES = (IDENTITIES, SAMPLES, MOVES, ATTACHMENTS)
TABLES = (STATE, *DIGEST_TABLES, PAYLOADS, EDITS, COMMITS, STATISTICS_CACHE, INDEX_CACHE)


def compute_checksum(values: Sequence[Any]) -> int:
    """Return the CRC-32 of the values as a MessagePack array."""
    return zlib.crc32(_encode_values(values))


def append_checksums(rows: Iterable[Row], checksums: list[int]) -> Iterator[Row]:
    """Yield each row with its checksum as the last value, and also append that to `checksums`."""
    for row in rows:
        checksums.append(checksum := zlib.crc32(_encode_values(row)))
        yield (*row, checksum)


def verify_checksums(table: Table, rows: Sequence[Row]) -> int:
    """Return the sum of the rows' checksums. Raise ValueError if one is wrong."""
    checksums = list(map(zlib.crc32, map(_encode_values, map(_get_values, rows))))
    if checksums != list(map(_get_checksum, rows)):
        row = next(row for row, checksum in zip(rows, checksums, strict=True) if row[-1] != checksum)
        label = f"row {row[0]}" if type(row[0]) is int else "a row"
        raise ValueError(f"{label} of {table.name} fails its checksum")
    return sum(checksums)
