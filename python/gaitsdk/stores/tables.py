"""Reading and writing a gallery's rows, in the SQL that SQLite and PostgreSQL share."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec
import numpy as np

from gaitsdk._core import MAX_DIMENSION
from gaitsdk.state.records import Attachment, ChangeSet, GalleryRecord, SampleBatch, to_sequence
from gaitsdk.stores import rows as codec
from gaitsdk.stores.schema import (
    ATTACHMENTS,
    COMMITS,
    EDITS,
    FORMAT_VERSION,
    IDENTITIES,
    MOVES,
    PAYLOADS,
    SAMPLES,
    STATE,
    TABLES,
    Row,
    StateRow,
    Table,
    append_checksums,
    compute_checksum,
    verify_checksums,
)

_IDS_PER_STATEMENT = 500
# A reader that is further behind than the retained edits or commits reloads the gallery.
_MIN_EDITS_RETAINED = 1000
_COMMITS_PER_PRUNING = 1024
_STATE_ASSIGNMENTS = ", ".join(f"{name} = ?" for name in STATE.columns)


class Tables(ABC):
    """Every method runs inside a transaction. Inconsistent rows raise ValueError or TypeError."""

    _min_commits_retained = 1000
    # Samples are read in pages of this size.
    _page_bytes = 1 << 20

    @abstractmethod
    def _execute(self, sql: str, values: Sequence[Any] = ()) -> list[Row]:
        """Run `sql`, which marks each value with `?`, and return its rows."""

    @abstractmethod
    def _insert(self, table: Table, rows: Iterable[Row], row_count: int) -> None:
        """Insert rows that have a value for each of the table's columns."""

    @abstractmethod
    def _check_format(self, format_version: int) -> None:
        """Raise StoreError unless this version reads that format."""

    def _qualify(self, table_name: str) -> str:
        """Return the table's name as SQL."""
        return table_name

    def _erase(self, table: Table, ids: Sequence[int]) -> None:
        self._execute_for_ids(f"DELETE FROM {self._qualify(table.name)}", ids)

    def _execute_for_ids(self, sql: str, ids: Sequence[int]) -> list[Row]:
        parts = (ids[start : start + _IDS_PER_STATEMENT] for start in range(0, len(ids), _IDS_PER_STATEMENT))
        return [
            row
            for part in parts
            for row in self._execute(f"{sql} WHERE id IN ({', '.join('?' * len(part))})", part)
        ]

    def _insert_initial_rows(self) -> None:
        self._insert_checksummed(STATE, [StateRow()], 1)
        self._insert(COMMITS, [StateRow()[:2]], 1)

    # Reading

    def _read_state(self) -> StateRow:
        # The number of columns tells the format, which a migration or a restore may change at any time.
        (row,) = self._execute(f"SELECT * FROM {self._qualify(STATE.name)}")
        if len(row) == STATE.format_1_width:
            state = msgspec.convert((*row, 1), StateRow)
        else:
            verify_checksums(STATE, [row])
            self._check_format(row[STATE.format_1_width])
            state = msgspec.convert(row[:-1], StateRow)
        if not 0 <= state.sample_count < state.next_sample_id or (state.dimension or 0) > MAX_DIMENSION:
            raise ValueError("its counts are out of range")
        return state

    def _read_record(self, state: StateRow) -> GalleryRecord:
        """Return everything but the payloads."""
        digests: list[int] = []
        samples = self._read_samples(state, 1, state.sample_count, digests)
        moves = codec.decode_assignments(self._select(state, MOVES, digests=digests))
        if samples:
            if len(samples.ids) != state.sample_count:
                raise ValueError(f"it has {len(samples.ids)} of its {state.sample_count} samples")
            if not np.isin(moves.ids, samples.ids).all():
                raise ValueError("a moved sample is missing")
            indices = np.searchsorted(samples.ids, moves.ids)
            np.put(np.asarray(samples.identity_ids), indices, moves.identity_ids)
            np.put(np.asarray(samples.by_user), indices, moves.by_user)
        identities = codec.decode_identities(self._select(state, IDENTITIES, digests=digests))
        attachments = codec.decode_attachments(self._select(state, ATTACHMENTS, digests=digests))
        if sum(digests) != state.digest:
            raise ValueError("a row is missing, repeated or outdated")
        record = GalleryRecord(identities, samples, attachments, {}, state.next_ids)
        record.check_invariants()
        return record

    def _read_change(self, known: StateRow, state: StateRow) -> ChangeSet | None:
        """Return the change from `known` to a later state, or None if the edits in between were pruned."""
        edits = []
        if state.edit_count != known.edit_count:
            edits = self._select(state, EDITS, min_id=known.edit_count + 1)
            if len(edits) != state.edit_count - known.edit_count:
                return None
        # New rows are not listed in the edits, since ids only grow.
        identity_ids = codec.decode_ids((edit[1] for edit in edits), known.next_identity_id)
        sample_ids = codec.decode_ids((edit[2] for edit in edits), state.next_sample_id)
        identity_rows = self._select_by_ids(state, IDENTITIES, identity_ids)
        removed_identity_ids = sorted(set(identity_ids).difference(row[0] for row in identity_rows))
        if state.next_identity_id > known.next_identity_id:
            identity_rows += self._select(state, IDENTITIES, min_id=known.next_identity_id)
        attachment_rows = []
        if state.next_attachment_id > known.next_attachment_id:
            attachment_rows = self._select(state, ATTACHMENTS, min_id=known.next_attachment_id)
        moves = codec.decode_assignments(self._select_by_ids(state, MOVES, sample_ids))
        removed_ids = set(sample_ids).difference(to_sequence(moves.ids))
        max_added_count = min(state.next_sample_id - known.next_sample_id, state.sample_count)
        return ChangeSet(
            identities=codec.decode_identities(identity_rows),
            added=self._read_samples(state, known.next_sample_id, max_added_count, []),
            moved=moves if len(moves.ids) else None,
            removed_samples=sorted(i for i in removed_ids if i < known.next_sample_id),
            removed_identities=removed_identity_ids,
            attachments=codec.decode_attachments(attachment_rows),
            removed_attachments=codec.decode_ids((edit[3] for edit in edits), known.next_attachment_id),
            reserved_ids=state.next_ids,
        )

    def _read_payloads(self, state: StateRow, attachments: Iterable[Attachment]) -> dict[int, bytes]:
        """Return the payloads by id, omitting those of attachments that are no longer stored."""
        expected = {a.id: a for a in attachments if a.payload_checksum is not None}
        if not expected or state.format_version == 1:
            return {}
        sql = f"SELECT id, content FROM {self._qualify(PAYLOADS.name)}"
        payloads = {
            i: content
            for i, content in self._execute_for_ids(sql, list(expected))
            if isinstance(content, bytes) and i in expected
            if zlib.crc32(content) == expected[i].payload_checksum
        }
        missing_rows = self._select_by_ids(state, ATTACHMENTS, sorted(expected.keys() - payloads.keys()))
        for attachment in codec.decode_attachments(missing_rows):
            if attachment == expected[attachment.id]:
                raise ValueError(f"row {attachment.id} of {PAYLOADS.name} is missing or fails its checksum")
        return payloads

    def _read_unverified_rows(self) -> dict[str, list[Row]]:
        rows = {STATE.name: self._execute(f"SELECT * FROM {self._qualify(STATE.name)}")}
        is_format_1 = any(len(row) == STATE.format_1_width for row in rows[STATE.name])
        state = StateRow(format_version=1 if is_format_1 else FORMAT_VERSION)
        for table in TABLES[1:]:
            if table.format_1_width or not is_format_1:
                rows[table.name] = self._execute(self._build_select(state, table))
        return rows

    def _read_cache(self, table: Table) -> bytes:
        """Return the content, or nothing if it is missing or corrupt."""
        match self._execute(f"SELECT checksum, content FROM {self._qualify(table.name)}"):
            case [(checksum, bytes(content))] if checksum == zlib.crc32(content):
                return content
        return b""

    def _has_commit(self, state: StateRow) -> bool:
        sql = f"SELECT 1 FROM {self._qualify(COMMITS.name)} WHERE revision = ? AND stamp = ?"
        return bool(self._execute(sql, state[:2]))

    def _read_samples(
        self, state: StateRow, min_id: int, max_count: int, digests: list[int]
    ) -> SampleBatch | None:
        if state.dimension is None:
            return None
        page_size = max(self._page_bytes // (4 * state.dimension + 64), 1)

        def read_pages(start_id: int) -> Iterator[list[Row]]:
            suffix = f"ORDER BY id LIMIT {page_size}"
            while rows := self._select(state, SAMPLES, min_id=start_id, suffix=suffix, digests=digests):
                yield rows
                if len(rows) < page_size:
                    return
                start_id = rows[-1][0] + 1

        return codec.decode_samples(read_pages(min_id) if max_count else (), max_count, state.dimension)

    def _select(
        self,
        state: StateRow,
        table: Table,
        *,
        min_id: int | None = None,
        suffix: str = "",
        digests: list[int] | None = None,
    ) -> list[Row]:
        """Return verified rows without tombstones, and append the sum of their checksums to `digests`."""
        if state.format_version == 1 and not table.format_1_width:
            return []
        condition = f"{table.required_column or 'id'} IS NOT NULL{'' if min_id is None else ' AND id >= ?'}"
        sql = f"{self._build_select(state, table)} WHERE {condition} {suffix}"
        rows = self._execute(sql, [] if min_id is None else [min_id])
        digest = verify_checksums(table, rows) if state.format_version > 1 else 0
        if digests is not None:
            digests.append(digest)
        return rows

    def _select_by_ids(self, state: StateRow, table: Table, ids: Sequence[int]) -> list[Row]:
        rows = [r for r in self._execute_for_ids(self._build_select(state, table), ids) if r[1] is not None]
        if state.format_version > 1:
            verify_checksums(table, rows)
        return rows

    def _build_select(self, state: StateRow, table: Table) -> str:
        return f"SELECT {table.build_select_list(state.format_version)} FROM {self._qualify(table.name)}"

    # Writing

    def _write_state(self, state: StateRow) -> None:
        """Write the state, and record its stamp."""
        assert state.format_version == FORMAT_VERSION
        sql = f"UPDATE {self._qualify(STATE.name)} SET {_STATE_ASSIGNMENTS}"
        self._execute(sql, (*state, compute_checksum(state)))
        self._insert(COMMITS, [state[:2]], 1)
        if state.revision % _COMMITS_PER_PRUNING == 0:
            min_revision = state.revision - max(self._min_commits_retained, state.sample_count)
            self._execute(f"DELETE FROM {self._qualify(COMMITS.name)} WHERE revision < ?", [min_revision])

    def _write_change(self, state: StateRow, change: ChangeSet) -> StateRow:
        """Write the change, and return the state that results."""
        state = self._write_edit(state, change)
        identities, batch, attachments = change.identities, change.added, change.attachments
        added_count, dimension = batch.vectors.shape if batch else (0, state.dimension)
        digest = self._insert_checksummed(IDENTITIES, codec.encode_identities(identities), len(identities))
        if batch:
            digest += self._insert_checksummed(SAMPLES, codec.encode_samples(batch), added_count)
        if attachments:
            rows = codec.encode_attachments(attachments)
            digest += self._insert_checksummed(ATTACHMENTS, rows, len(attachments))
            self._insert(PAYLOADS, sorted(change.payloads.items()), len(change.payloads))
        next_ids = change.advance_ids(state.next_ids)
        return state._replace(
            dimension=dimension,
            next_identity_id=next_ids.identity,
            next_sample_id=next_ids.sample,
            next_attachment_id=next_ids.attachment,
            sample_count=state.sample_count + added_count - len(change.removed_samples),
            attachment_count=state.attachment_count + len(attachments) - len(change.removed_attachments),
            change_count=state.change_count + change.count_samples(),
            digest=state.digest + digest,
        )

    def _write_edit(self, state: StateRow, change: ChangeSet) -> StateRow:
        """Erase or override the stored rows that `change` affects, and list their ids for other processes."""
        identity_ids = [*(identity.id for identity in change.identities), *change.removed_identities]
        identity_ids = [i for i in identity_ids if i < state.next_identity_id]
        removed_ids, attachment_ids = to_sequence(change.removed_samples), change.removed_attachments
        sample_ids = [*(to_sequence(change.moved.ids) if change.moved else ()), *removed_ids]
        if not (identity_ids or sample_ids or attachment_ids):
            return state
        digest = state.digest
        for table, ids in (
            (IDENTITIES, identity_ids),
            (SAMPLES, removed_ids),
            (MOVES, sample_ids),
            (ATTACHMENTS, attachment_ids),
        ):
            checksums = self._execute_for_ids(f"SELECT checksum FROM {self._qualify(table.name)}", ids)
            digest -= sum(checksum or 0 for (checksum,) in checksums)
            self._erase(table, ids)
        self._erase(PAYLOADS, attachment_ids)
        if moved := change.moved:
            digest += self._insert_checksummed(MOVES, codec.encode_assignments(moved), len(moved.ids))
        edit = (state.edit_count + 1, *map(codec.encode_ids, (identity_ids, sample_ids, attachment_ids)))
        self._insert_checksummed(EDITS, [edit], 1)
        max_pruned_id = state.edit_count - max(_MIN_EDITS_RETAINED, state.sample_count)
        self._execute(f"DELETE FROM {self._qualify(EDITS.name)} WHERE id <= ?", [max_pruned_id])
        erased_count = len(identity_ids) + len(removed_ids) + len(attachment_ids)
        return state._replace(
            edit_count=state.edit_count + 1,
            tombstone_count=state.tombstone_count + erased_count,
            digest=digest,
        )

    def _write_cache(self, table: Table, content: bytes) -> None:
        self._execute(f"DELETE FROM {self._qualify(table.name)}")
        self._insert(table, [(zlib.crc32(content), content)], 1)

    def _insert_checksummed(self, table: Table, rows: Iterable[Row], row_count: int) -> int:
        """Return the sum of the rows' checksums."""
        checksums: list[int] = []
        if row_count:
            self._insert(table, append_checksums(rows, checksums), row_count)
        return sum(checksums)
