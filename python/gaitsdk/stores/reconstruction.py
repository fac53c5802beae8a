"""Building a consistent gallery from the rows that survived, with an account of what did not."""

import json
import math
import zlib
from collections import Counter
from collections.abc import Collection
from contextlib import suppress

import msgspec
import numpy as np

from gaitsdk._core import MAX_DIMENSION, find_unusable_row
from gaitsdk.state.records import UNASSIGNED_ID, Attachment, GalleryRecord, Identity, NextIds
from gaitsdk.state.settings import Settings
from gaitsdk.stores import rows as codec
from gaitsdk.stores.row_selection import MAX_ID, Selection
from gaitsdk.stores.schema import ATTACHMENTS, EDITS, IDENTITIES, MOVES, PAYLOADS, SAMPLES, Row, StateRow

_MAX_IDS_REPORTED = 10


class Reconstruction:
    """`record` satisfies every invariant. `losses` describes how it may differ from the intact gallery."""

    def __init__(self, selection: Selection) -> None:
        self._selection, self._rows = selection, selection.rows
        self._state = selection.state or StateRow()
        self.losses: list[str] = []
        self.generated_names: list[str] = []
        self.unassigned_sample_ids: list[int] = []
        self.settings = self._recover_settings()
        self._next_ids = self._compute_next_ids()
        dimension = self._choose_dimension()
        sample_rows = self._recover_samples(dimension)
        identities, sample_rows = self._recover_identities(sample_rows)
        attachments, payloads = self._recover_attachments(identities, {row[0] for row in sample_rows})
        pages = [sample_rows] if sample_rows else []
        samples = codec.decode_samples(pages, len(sample_rows), dimension) if dimension else None
        self.record = GalleryRecord(identities, samples, attachments, payloads, self._next_ids)
        self.record.check_invariants()
        self.sample_count = len(sample_rows)
        self.lost_sample_count = None
        if selection.state:
            self.lost_sample_count = max(self._state.sample_count - self.sample_count, 0)
        if self.lost_sample_count:
            self.losses.append(f"Samples lost: {self.lost_sample_count:,} of {self._state.sample_count:,}.")
        if selection.format_version > 1 and not selection.matches_digest:
            self.losses.append("The digest does not confirm the rows: some may be missing or outdated.")

    def _report_ids(self, description: str, ids: Collection[int]) -> None:
        if ids:
            listed = ", ".join(map(str, sorted(ids)[:_MAX_IDS_REPORTED]))
            omitted_count = len(ids) - _MAX_IDS_REPORTED
            suffix = f" and {omitted_count:,} more" if omitted_count > 0 else ""
            self.losses.append(f"{description}: {listed}{suffix}.")

    # State

    def _recover_settings(self) -> Settings:
        if self._selection.state:
            with suppress(msgspec.DecodeError, ValueError):
                return msgspec.json.decode(self._state.settings, type=Settings)
        self.losses.append("The settings are lost. Set the embedder, model, target_fpir and retention again.")
        return Settings()

    def _compute_next_ids(self) -> NextIds:
        """Stay above every id that was found, since format 1's state is unverified and any may be lost."""
        rows, tombstone_ids = self._rows, self._selection.tombstone_ids
        identity_ids = [row[1] for row in rows[SAMPLES.name] + rows[MOVES.name]]
        identity_ids += [i for row in rows[IDENTITIES.name] for i in (row[0], row[3] or 0)]
        used_ids = [identity_ids]
        for table in (SAMPLES, ATTACHMENTS):
            erased_ids = () if self._selection.state else tombstone_ids[table.name]
            used_ids.append([*(row[0] for row in rows[table.name]), *(i for i in erased_ids if i < MAX_ID)])
        return self._state.next_ids.advance_to(NextIds(*(max(ids, default=0) + 1 for ids in used_ids)))

    def _choose_dimension(self) -> int | None:
        sizes = Counter(len(row[4]) // 4 for row in self._rows[SAMPLES.name])
        dimension = sizes.most_common(1)[0][0] if sizes else self._state.dimension
        return dimension if dimension and 0 < dimension <= MAX_DIMENSION else None

    # Samples

    def _recover_samples(self, dimension: int | None) -> list[Row]:
        """Return the sample rows in order of id, with their moves applied."""
        rows = self._rows[SAMPLES.name]
        if self._selection.format_version == 1:
            rows = self._validate_format_1_samples(rows, dimension or 0)
        id_counts, move_counts = (Counter(row[0] for row in part) for part in (rows, self._rows[MOVES.name]))
        moves = {row[0]: row[1:3] for row in self._rows[MOVES.name] if move_counts[row[0]] == 1}
        # A sample in the edit log was moved or erased. Without a move, its own row is therefore outdated.
        edit_blobs = (row[2] for row in self._rows[EDITS.name] if len(row[2]) % 8 == 0)
        edited_ids = {*codec.decode_ids(edit_blobs, MAX_ID), *self._selection.unconfirmed_move_ids}
        outdated_ids = edited_ids.union(move_counts).intersection(id_counts).difference(moves)
        if self._selection.matches_digest:
            outdated_ids = set()
        elif self._selection.state and len(rows) - len(outdated_ids) == self._state.sample_count:
            self._report_ids("Stale copies of erased samples are omitted", outdated_ids)
            rows = [row for row in rows if row[0] not in outdated_ids]
        recovered: dict[int, Row] = {}
        for row in rows:
            sample_id, assignment = row[0], moves.get(row[0], row[1:3])
            if sample_id in outdated_ids or id_counts[sample_id] > 1:
                if sample_id in recovered:
                    sample_id = self._next_ids.sample
                    self._next_ids = self._next_ids._replace(sample=sample_id + 1)
                self.unassigned_sample_ids.append(sample_id)
                assignment = (UNASSIGNED_ID, 0)
            recovered[sample_id] = (sample_id, *assignment, *row[3:])
        self.unassigned_sample_ids.sort()
        self._report_ids(
            "Samples whose last assignment or erasure is lost are left unassigned", self.unassigned_sample_ids
        )
        if self._selection.format_version == 1:
            self._check_format_1_edit_log()
        return [recovered[sample_id] for sample_id in sorted(recovered)]

    def _validate_format_1_samples(self, rows: list[Row], dimension: int) -> list[Row]:
        valid_rows, invalid_ids, stripped_ids = [], [], []
        for row in rows:
            vector = np.frombuffer(row[4] if len(row[4]) == 4 * dimension else b"", "<f4").astype(np.float32)
            if not (math.isfinite(row[3]) and len(vector) and find_unusable_row(vector, dimension) is None):
                invalid_ids.append(row[0])
                continue
            details = tuple(map(_validate_detail, row[5:8], (dict, None, list[int])))
            if details != row[5:8]:
                stripped_ids.append(row[0])
            valid_rows.append((*row[:5], *details, *row[8:]))
        self._report_ids("Samples with an invalid vector or time are omitted", invalid_ids)
        self._report_ids("Invalid metadata, recordings or exclusions are omitted from samples", stripped_ids)
        return valid_rows

    def _check_format_1_edit_log(self) -> None:
        """Format 1 has no digest, so only the edit log reveals a lost move."""
        edit_ids = {row[0] for row in self._rows[EDITS.name]}
        if self._selection.problems and len(edit_ids) != self._state.edit_count:
            self.losses.append("The edit log is incomplete: a moved sample may have an earlier identity.")

    # Identities

    def _recover_identities(self, sample_rows: list[Row]) -> tuple[list[Identity], list[Row]]:
        """Return the identities, and the sample rows with canonical identity ids."""
        rows = self._rows[IDENTITIES.name]
        id_counts, name_counts = (Counter(row[index] for row in rows) for index in (0, 1))
        identities = {
            identity.id: identity
            for identity in codec.decode_identities(row for row in rows if id_counts[row[0]] == 1)
            if name_counts[identity.name] == 1 and _is_valid_name(identity.name)
        }
        # A merge moves every sample, so a sample of a merged identity shows that a row is outdated or wrong.
        merged_ids = {identity.id for identity in identities.values() if identity.merged_into}
        if outdated_ids := {row[0] for row in sample_rows if row[1] in merged_ids}:
            self._report_ids("Samples of a merged identity are left unassigned", outdated_ids)
            self.unassigned_sample_ids = sorted(outdated_ids.union(self.unassigned_sample_ids))
            sample_rows = [
                (row[0], UNASSIGNED_ID, 0, *row[3:]) if row[0] in outdated_ids else row for row in sample_rows
            ]
        canonical_ids = {row[1] for row in sample_rows} - {UNASSIGNED_ID}
        labelled_ids = {row[1] for row in sample_rows if row[2]}
        missing_ids = sorted(canonical_ids - identities.keys())
        for identity_id in missing_ids:
            name = f"recovered-identity-{identity_id}"
            while name in name_counts:
                name += "-new"
            identities[identity_id] = Identity(identity_id, name, named_by_user=identity_id in labelled_ids)
            self.generated_names.append(name)
        self._report_ids("Identities whose name is lost are named recovered-identity-ID", missing_ids)
        retained = sorted(i for i in identities.values() if i.canonical_id in canonical_ids)
        omitted_ids = id_counts.keys() - {identity.id for identity in retained}
        self._report_ids("Identities without samples are omitted", omitted_ids)
        return retained, sample_rows

    # Attachments

    def _recover_attachments(
        self, identities: list[Identity], sample_ids: set[int]
    ) -> tuple[list[Attachment], dict[int, bytes]]:
        payloads_by_key: dict[tuple[int | None, int], bytes] = {}
        for payload_id, content in self._rows[PAYLOADS.name]:
            crc = zlib.crc32(content)
            # A payload's id has no checksum, so its content alone may have to identify it.
            payloads_by_key[payload_id, crc] = payloads_by_key[None, crc] = content
        edit_blobs = (row[3] for row in self._rows[EDITS.name])
        erased_ids = set(codec.decode_ids(edit_blobs, MAX_ID))
        identity_ids = {identity.id for identity in identities}
        retained: dict[int, Attachment] = {}
        payloads, omitted_ids = {}, []
        for attachment in codec.decode_attachments(self._rows[ATTACHMENTS.name]):
            payload = None
            if (checksum := attachment.payload_checksum) is not None:
                payload = payloads_by_key.get(
                    (attachment.id, checksum), payloads_by_key.get((None, checksum))
                )
            references = (
                (attachment.sample_id, sample_ids),
                (attachment.identity_id, identity_ids),
                (attachment.parent_id, retained.keys()),
            )
            is_orphan = any(reference is not None and reference not in ids for reference, ids in references)
            if is_orphan or attachment.id in erased_ids or (checksum is not None and payload is None):
                omitted_ids.append(attachment.id)
                continue
            retained[attachment.id] = attachment
            if payload is not None:
                payloads[attachment.id] = payload
        self._report_ids("Attachments with a corrupt payload or a missing owner are omitted", omitted_ids)
        return list(retained.values()), payloads


def _is_valid_name(name: str) -> bool:
    return bool(name.strip()) and _validate_detail(name, None) is not None


def _validate_detail(value: object, json_type: type | None) -> str | None:
    """Return `value` if it is valid text, and also JSON of `json_type` if that is given."""
    if not isinstance(value, str):
        return None
    try:
        encoded = value.encode()
        if json_type:
            msgspec.convert(json.loads(encoded), json_type)
    except (ValueError, msgspec.ValidationError):
        return None
    return value
