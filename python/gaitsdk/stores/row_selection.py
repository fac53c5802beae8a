"""Deciding which scanned rows are intact and current: by checksum and digest, or in format 1 by type."""

import zlib
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import islice
from typing import Annotated

import msgspec

from gaitsdk.errors import StoreError
from gaitsdk.stores import schema
from gaitsdk.stores.row_scan import SQLITE_SCHEMA, Scan, ScannedRow, TableRow
from gaitsdk.stores.schema import FORMAT_VERSION, Row, StateRow
from gaitsdk.stores.sqlite_pages import Origin

# Bounds the time spent on correction, however many rows are corrupt.
_MAX_FLIP_TRIALS = 1_000_000
_MAX_ROWS_REPORTED = 20
MAX_ID = 1 << 62

_Id = Annotated[int, msgspec.Meta(gt=0, lt=MAX_ID)]
_IdOrZero = Annotated[int, msgspec.Meta(ge=0, lt=MAX_ID)]
_Flag = Annotated[int, msgspec.Meta(ge=0, le=1)]
_FORMAT_1_TYPES = {
    schema.STATE.name: tuple[int, int, int | None, _Id, _Id, _IdOrZero, int, int, int, int, int, str],
    schema.IDENTITIES.name: tuple[_Id, str, _Flag, _Id | None],
    schema.SAMPLES.name: tuple[_Id, _IdOrZero, _Flag, float, bytes, object, object, object],
    schema.MOVES.name: tuple[_Id, _IdOrZero, _Flag],
    schema.EDITS.name: tuple[int, bytes, bytes],
}
_CACHE_TABLES = (schema.STATISTICS_CACHE, schema.INDEX_CACHE)
_ORIGIN_COMBINATIONS = (
    {Origin.LISTED},
    {Origin.LISTED, Origin.UNLISTED},
    {Origin.LISTED, Origin.OUTSIDE_CONTENT},
    set(Origin),
)


@dataclass
class Selection:
    """The accepted rows by table name, without tombstones.

    `matches_digest` proves that no identity, sample, move or attachment is missing or outdated.
    `unconfirmed_move_ids` are the samples whose only move may be a stale copy.
    """

    format_version: int
    state: StateRow | None = None
    rows: defaultdict[str, list[Row]] = field(default_factory=lambda: defaultdict(list))
    tombstone_ids: defaultdict[str, set[int]] = field(default_factory=lambda: defaultdict(set))
    unconfirmed_move_ids: set[int] = field(default_factory=set)
    matches_digest: bool = False
    problems: list[str] = field(default_factory=list)


def select_rows(scan: Scan) -> Selection:
    """Return the rows to trust. Raise StoreError for a newer format, or for what is not a gallery."""
    validity = [bool(scanned.row and _is_valid(scanned.row)) for scanned in scan.rows]
    valid_rows = [s.row for s, is_valid in zip(scan.rows, validity, strict=True) if s.row and is_valid]
    has_checksums = any(row.format_version > 1 and _is_checksummed(row) for row in valid_rows)
    has_format_1_rows = any(row.format_version == 1 for row in valid_rows)
    selection = Selection(1 if has_format_1_rows and not has_checksums else FORMAT_VERSION)
    accepted: list[tuple[TableRow, Origin]] = []
    corrupt: list[ScannedRow] = []
    for scanned, is_valid in zip(scan.rows, validity, strict=True):
        row = scanned.row
        if row and is_valid and (row.format_version == selection.format_version or not _is_checksummed(row)):
            accepted.append((row, scanned.origin))
        elif scanned.origin is Origin.LISTED:
            corrupt.append(scanned)
    accepted += _correct_rows(corrupt, selection)
    origins: defaultdict[str, dict[Row, Origin]] = defaultdict(dict)
    for row, origin in accepted:
        if _is_tombstone(row):
            selection.tombstone_ids[row.table.name].add(row.values[0])
        elif origins[row.table.name].get(row.values) is not Origin.LISTED:
            origins[row.table.name][row.values] = origin
    if states := origins[schema.STATE.name]:
        values = max(states, key=lambda state: int(state[0]))
        is_format_1 = selection.format_version == 1
        fields: Row = (*values[: schema.STATE.format_1_width], 1) if is_format_1 else values[:-1]
        selection.state = StateRow(*fields)
    _check_format(scan, selection, has_checksums or bool(origins[schema.SAMPLES.name]))
    _discard_stale_rows(origins, selection)
    selection.problems[:0] = scan.problems
    return selection


def _check_format(scan: Scan, selection: Selection, has_gallery_rows: bool) -> None:
    # The state row takes precedence, because the header has no checksum.
    format_version = selection.state.format_version if selection.state else scan.declared_format
    if format_version and format_version > FORMAT_VERSION:
        raise StoreError(
            f"{scan.name} has gallery format {format_version}, and this version reads formats 1 to "
            f"{FORMAT_VERSION}. Upgrade gaitsdk."
        )
    if not (selection.state or has_gallery_rows):
        raise StoreError(f"{scan.name} is not a gaitsdk gallery, or none of its rows is intact.")
    if scan.declared_format != format_version:
        selection.problems.append(f"The file header does not declare a gallery of format {format_version}.")


def _is_tombstone(row: TableRow) -> bool:
    return bool(row.table.required_column) and row.values[1:].count(None) == len(row.values) - 1


def _is_checksummed(row: TableRow) -> bool:
    """Return whether format 2 stores a row checksum for it."""
    has_checksum_column = "checksum" in row.table.columns and row.table.key != "checksum"
    return has_checksum_column and not _is_tombstone(row)


def _is_valid(row: TableRow) -> bool:
    table, format_version, values = row
    if table in _CACHE_TABLES:
        return isinstance(values[1], bytes) and values[0] == zlib.crc32(values[1])
    if table is SQLITE_SCHEMA or not _is_checksummed(row):
        return True
    try:
        if format_version > 1:
            return bool(schema.compute_checksum(values[:-1]) == values[-1])
        msgspec.convert(values[: table.format_1_width], _FORMAT_1_TYPES[table.name], builtin_types=[bytes])
    except (msgspec.ValidationError, UnicodeEncodeError):
        return False
    return True


def _correct_rows(corrupt: list[ScannedRow], selection: Selection) -> list[tuple[TableRow, Origin]]:
    """Return the rows that match their checksum after one bit is flipped, and report every corrupt row."""
    corrected_rows, messages = [], []
    remaining_trials = _MAX_FLIP_TRIALS if selection.format_version > 1 else 0
    # Samples are last: they take the most trials, and other rows affect many samples each.
    for scanned in sorted(corrupt, key=lambda s: bool(s.row and s.row.table is schema.SAMPLES)):
        if scanned.row and scanned.row.table in _CACHE_TABLES:
            messages.append(f"A cache in {scanned.location} fails its checksum. It can be rebuilt.")
            continue
        for row in islice(scanned.generate_flips(), remaining_trials):
            remaining_trials -= 1
            if row and row.format_version > 1 and _is_checksummed(row) and _is_valid(row):
                corrected_rows.append((row, scanned.origin))
                messages.append(f"{_describe_row(row, scanned)} has one flipped bit, which is correctable.")
                break
        else:
            messages.append(f"{_describe_row(scanned.row, scanned)} is corrupt.")
    selection.problems += messages[:_MAX_ROWS_REPORTED]
    if len(messages) > _MAX_ROWS_REPORTED:
        selection.problems.append(f"{len(messages) - _MAX_ROWS_REPORTED:,} more rows are corrupt.")
    return corrected_rows


def _describe_row(row: TableRow | None, scanned: ScannedRow) -> str:
    if row is None:
        return f"A row in {scanned.location}"
    has_id = row.table.key == "id" and type(row.values[0]) is int
    return f"{f'Row {row.values[0]}' if has_id else 'A row'} of {row.table.name}"


def _discard_stale_rows(origins: defaultdict[str, dict[Row, Origin]], selection: Selection) -> None:
    """Fill `selection.rows`. A row that is not `LISTED` needs evidence that it is current."""
    for table in (schema.PAYLOADS, schema.EDITS):
        selection.rows[table.name] = list(origins[table.name])
    if selection.state and selection.format_version > 1:
        for combination in _ORIGIN_COMBINATIONS:
            rows = {
                table.name: [row for row, origin in origins[table.name].items() if origin in combination]
                for table in schema.DIGEST_TABLES
            }
            if sum(row[-1] for part in rows.values() for row in part) == selection.state.digest:
                selection.rows.update(rows)
                selection.matches_digest = True
                return
    for table in schema.DIGEST_TABLES:
        listed = [row for row, origin in origins[table.name].items() if origin is Origin.LISTED]
        known_ids = {row[0] for row in listed} | selection.tombstone_ids[table.name]
        others = [row for row in origins[table.name] if row[0] not in known_ids]
        # SQLite leaves stale copies only in tables whose rows are deleted. The others have tombstones.
        if table.required_column:
            listed += others
        else:
            selection.unconfirmed_move_ids = {row[0] for row in others}
        selection.rows[table.name] = listed
