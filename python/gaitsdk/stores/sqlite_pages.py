"""A reader of SQLite table rows that does not depend on the schema or on intact b-trees.

The layout is that of https://www.sqlite.org/fileformat.html, for files without reserved bytes.
"""

import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum, auto
from functools import lru_cache
from typing import Any, NamedTuple

_MAGIC = b"SQLite format 3\0"
_FILE_HEADER_SIZE = 100
_DEFAULT_PAGE_SIZE = 8192
_PAGE_SIZES = {1: 65536} | {1 << exponent: 1 << exponent for exponent in range(9, 16)}
_TABLE_INTERIOR, _TABLE_LEAF = 5, 13
_PAGE_HEADER = struct.Struct(">BHHHB")
_MIN_CELL_SIZE = 4
# Upper bound on a cell's two varints and its record header, for the tables of a gallery.
_MAX_CELL_HEADER_SIZE = 48
# Sizes of serial types 0 to 9: NULL, six integer widths, float64, and the constants 0 and 1.
_FIXED_SIZES = (0, 1, 2, 3, 4, 6, 8, 8, 0, 0)
# Payload size, rowid, record header size, and the serial type of a NULL or numeric first column.
_CELL_START = re.compile(
    rb"(?=(?:[\x81-\xff][\x80-\xff]{0,3}[\x00-\x7f]|[\x03-\x7f])[\x80-\xff]{0,8}[\x00-\x7f][\x03-\x28][\x00-\x09])"
)


class Origin(Enum):
    """The evidence that a cell is live. Cells that are not `LISTED` may be stale copies of deleted rows."""

    LISTED = auto()  # In the page's cell pointer array and in its content area.
    UNLISTED = auto()  # In the content area, but without a cell pointer.
    OUTSIDE_CONTENT = auto()  # With a cell pointer, but before the start of the content area.


class Cell(NamedTuple):
    """The location of a table leaf cell. `offset` is relative to the start of its page."""

    page_number: int
    offset: int
    origin: Origin


class StoredRow(NamedTuple):
    """A decoded cell. A column that aliases the rowid is None in `values`."""

    rowid: int
    values: tuple[Any, ...]


class PageScanner:
    """Finds and decodes the table leaf cells in `image`, the bytes of a possibly corrupt SQLite file."""

    def __init__(self, image: bytes) -> None:
        self._image = image
        self._page_size = _PAGE_SIZES.get(int.from_bytes(image[16:18]), _DEFAULT_PAGE_SIZE)
        self._page_count = -(-len(image) // self._page_size)
        self._overflow_pages: set[int] = set()

    def scan_cells(self) -> Iterator[tuple[Cell, StoredRow | None]]:
        """Yield each cell with its row, or with None if the cell cannot be decoded."""
        inconsistent_pages = []
        for page_number in self._list_live_pages():
            if page_number in self._overflow_pages:
                continue
            page = self._get_page(page_number)
            if (offsets := self._list_consistent_cells(page_number, page)) is None:
                inconsistent_pages.append(page_number)
                continue
            for offset in offsets:
                yield Cell(page_number, offset, Origin.LISTED), self._decode_cell(page, offset)
        # Last, when the overflow pages are known: they hold users' bytes, which may resemble cells.
        for page_number in inconsistent_pages:
            if page_number not in self._overflow_pages:
                yield from self._carve_cells(page_number)

    def generate_flipped_rows(self, cell: Cell) -> Iterator[StoredRow | None]:
        """Yield the row that results from each single-bit flip of `cell`, or None if it is undecodable.

        Only the header is tried if the cell is undecodable or has overflow pages.
        """
        page = bytearray(self._get_page(cell.page_number))
        end = cell.offset + _MAX_CELL_HEADER_SIZE
        if self._decode_cell(page, cell.offset):
            payload_size, _, start, local_size = self._read_cell_header(page, cell.offset)
            end = start + local_size if local_size == payload_size else end
        for position in range(cell.offset, min(end, len(page))):
            for bit in range(8):
                page[position] ^= 1 << bit
                yield self._decode_cell(page, cell.offset)
                page[position] ^= 1 << bit

    # Pages

    def _get_page(self, page_number: int) -> bytes:
        """Return fewer bytes than the page size if the file is truncated."""
        return self._image[(page_number - 1) * self._page_size : page_number * self._page_size]

    def _list_live_pages(self) -> list[int]:
        """Exclude unreferenced pages past the declared page count.

        A crash between a commit and its truncation leaves such pages, and they may hold erased rows.
        """
        declared_count = int.from_bytes(self._image[28:32])
        if not self._image.startswith(_MAGIC) or not 0 < declared_count < self._page_count:
            return list(range(1, self._page_count + 1))
        pages = list(range(1, declared_count + 1))
        remaining = set(range(declared_count + 1, self._page_count + 1))
        for page_number in pages:
            referenced = remaining.intersection(self._list_referenced_pages(page_number))
            remaining -= referenced
            pages.extend(sorted(referenced))
        return pages

    def _list_referenced_pages(self, page_number: int) -> list[int]:
        """Return the children of an interior page, or the root pages that a schema page names."""
        page, start = self._get_page(page_number), _get_header_offset(page_number)
        if page[start : start + 1] == bytes([_TABLE_INTERIOR]):
            offsets = [start + 8, *_read_cell_pointers(page, start, header_size=12)]
            return [int.from_bytes(page[offset : offset + 4]) for offset in offsets]
        if page_number == 1:
            rows = (self._decode_cell(page, offset) for offset in _read_cell_pointers(page, start))
            return [row.values[3] for row in rows if row and len(row.values) == 5]
        return []

    def _list_consistent_cells(self, page_number: int, page: bytes) -> list[int] | None:
        """Return a leaf page's cell offsets if cells and free space exactly fill its content area."""
        start = _get_header_offset(page_number)
        if len(page) < self._page_size or page[start] != _TABLE_LEAF:
            return None
        _, freeblock, _, content_start, fragment_size = _PAGE_HEADER.unpack_from(page, start)
        offsets, extents = _read_cell_pointers(page, start), []
        try:
            for offset in offsets:
                payload_size, _, payload_start, local_size = self._read_cell_header(page, offset)
                end = payload_start + local_size + (4 if local_size < payload_size else 0)
                extents.append((offset, max(end, offset + _MIN_CELL_SIZE)))
            while freeblock:
                next_freeblock, size = struct.unpack_from(">HH", page, freeblock)
                if 0 < next_freeblock <= freeblock:
                    return None
                extents.append((freeblock, freeblock + size))
                freeblock = next_freeblock
        except (IndexError, struct.error):
            return None
        position = content_start or 65536
        for extent_start, extent_end in [*sorted(extents), (len(page), len(page))]:
            if extent_start < position:
                return None
            fragment_size -= extent_start - position
            position = extent_end
        return None if fragment_size else offsets

    def _carve_cells(self, page_number: int) -> Iterator[tuple[Cell, StoredRow | None]]:
        """Search a page that is not a consistent leaf, by its cell pointers and by byte pattern."""
        page, start = self._get_page(page_number), _get_header_offset(page_number)
        if len(page) < start + _PAGE_HEADER.size:
            return
        is_leaf = page[start] == _TABLE_LEAF
        has_leaf_header = (page[start] ^ _TABLE_LEAF).bit_count() <= 1
        pointers = set(_read_cell_pointers(page, start) if has_leaf_header else ())
        content_start = int.from_bytes(page[start + 5 : start + 7])
        if not has_leaf_header or content_start > self._page_size:
            content_start = 0
        matches = {match.start() for match in _CELL_START.finditer(page, content_start)}
        decoded_end = 0
        for offset in sorted(pointers | matches):
            if offset not in pointers:
                origin = Origin.UNLISTED
            else:
                origin = Origin.LISTED if offset >= content_start else Origin.OUTSIDE_CONTENT
            # A match inside another cell is part of its values.
            if origin is Origin.UNLISTED and offset < decoded_end:
                continue
            if row := self._decode_cell(page, offset):
                decoded_end = max(decoded_end, sum(self._read_cell_header(page, offset)[2:]))
            if row or (is_leaf and origin is Origin.LISTED and decoded_end <= offset < len(page)):
                yield Cell(page_number, offset, origin), row

    # Cells

    def _read_cell_header(self, page: bytes | bytearray, offset: int) -> tuple[int, int, int, int]:
        """Return the payload's size, the rowid, the payload's offset, and its size within the page."""
        payload_size, offset = _read_varint(page, offset)
        rowid, offset = _read_varint(page, offset)
        local_size, max_local_size = payload_size, self._page_size - 35
        if payload_size > max_local_size:
            min_local_size = (self._page_size - 12) * 32 // 255 - 23
            local_size = min_local_size + (payload_size - min_local_size) % (self._page_size - 4)
            local_size = local_size if local_size <= max_local_size else min_local_size
        return payload_size, rowid, offset, local_size

    def _decode_cell(self, page: bytes | bytearray, offset: int) -> StoredRow | None:
        with suppress(IndexError, ValueError):
            payload_size, rowid, start, local_size = self._read_cell_header(page, offset)
            end = start + local_size
            payload = bytes(page[start:end])
            header_size, _ = _read_varint(payload, 0)
            columns, record_size = _parse_record_header(payload[: min(header_size, _MAX_CELL_HEADER_SIZE)])
            if record_size != payload_size or payload_size > len(self._image):
                return None
            if local_size < payload_size:
                first_page = int.from_bytes(page[end : end + 4])
                payload += self._read_overflow(first_page, payload_size - local_size)
            if len(payload) == payload_size:
                return StoredRow(rowid, tuple([_decode_value(kind, payload[part]) for kind, part in columns]))
        return None

    def _read_overflow(self, page_number: int, size: int) -> bytes:
        """Return nothing unless the chain ends, with a next page of 0, exactly after `size` bytes."""
        chunks: dict[int, bytes] = {}
        while size > 0 and 1 < page_number <= self._page_count and page_number not in chunks:
            page = self._get_page(page_number)
            chunks[page_number] = page[4 : 4 + size]
            size -= self._page_size - 4
            page_number = int.from_bytes(page[:4])
        if size > 0 or page_number:
            return b""
        self._overflow_pages.update(chunks)
        return b"".join(chunks.values())


def _get_header_offset(page_number: int) -> int:
    return _FILE_HEADER_SIZE if page_number == 1 else 0


def _read_cell_pointers(page: bytes, start: int, header_size: int = 8) -> list[int]:
    first = start + header_size
    count = min(int.from_bytes(page[start + 3 : start + 5]), (len(page) - first) // 2)
    return list(struct.unpack_from(f">{count}H", page, first)) if count > 0 else []


def _read_varint(data: bytes | bytearray, offset: int) -> tuple[int, int]:
    """Return the value and the offset after it."""
    value = 0
    for position in range(offset, offset + 8):
        byte = data[position]
        value = value << 7 | byte & 0x7F
        if byte < 0x80:
            return value, position + 1
    return value << 8 | data[offset + 8], offset + 9


@lru_cache(maxsize=1024)
def _parse_record_header(header: bytes) -> tuple[list[tuple[int, slice]], int]:
    """Return each column's serial type and byte range, and the size of the record."""
    end, offset = _read_varint(header, 0)
    columns = []
    while offset < len(header):
        serial_type, offset = _read_varint(header, offset)
        size = (serial_type - 12) // 2 if serial_type >= 12 else _FIXED_SIZES[serial_type]
        columns.append((serial_type, slice(end, end := end + size)))
    return columns, end


def _decode_value(serial_type: int, data: bytes) -> Any:
    if serial_type >= 12:
        return data.decode(errors="surrogateescape") if serial_type & 1 else data
    if serial_type == 7:
        return struct.unpack(">d", data)[0]
    if serial_type >= 8:
        return serial_type - 8
    return int.from_bytes(data, signed=True) if serial_type else None
