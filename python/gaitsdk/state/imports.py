"""Planning the import of another gallery's record."""

import numpy as np
from numpy.typing import NDArray

from gaitsdk import validation
from gaitsdk.errors import Conflict
from gaitsdk.state.attachments import AttachmentKind
from gaitsdk.state.gallery_state import GalleryState
from gaitsdk.state.mutations import append_attachment
from gaitsdk.state.records import (
    UNASSIGNED_ID,
    ChangeSet,
    GalleryRecord,
    Identity,
    NextIds,
    SampleBatch,
    to_sequence,
)


def plan_import(state: GalleryState, record: GalleryRecord, *, merge: bool) -> ChangeSet:
    """An unused gallery keeps the record's sample and identity ids. Any other assigns new ones."""
    batch = record.samples or SampleBatch.create_empty()
    if record.samples:
        validation.validate_matrix(batch.vectors, state.dimension)
    if state.next_ids[:2] == NextIds()[:2]:
        change = ChangeSet(record.identities, record.samples, reserved_ids=record.next_ids)
        sample_id_map = {i: i for i in to_sequence(batch.ids)} if record.attachments else {}
        identity_id_map = {identity.id: identity.id for identity in record.identities}
    else:
        change, sample_id_map, identity_id_map = _plan_renumbering(state, record, batch, merge=merge)
    _append_attachments(state, record, change, sample_id_map, identity_id_map)
    return change


def _plan_renumbering(
    state: GalleryState, record: GalleryRecord, batch: SampleBatch, *, merge: bool
) -> tuple[ChangeSet, dict[int, int], dict[int, int]]:
    """Return the change, and the maps from the record's sample and identity ids to this gallery's."""
    duplicates = _find_duplicate_samples(state, batch)
    shared_names = [
        identity.name
        for identity in record.identities
        if identity.named_by_user and state.find_identity_id(identity.name) is not None
    ]
    if not merge and (shared_names or duplicates):
        overlap = (
            f"{len(shared_names)} of the names, such as {shared_names[0]!r}"
            if shared_names
            else f"{len(duplicates)} of the samples"
        )
        raise Conflict(
            f"The gallery already has {overlap}.",
            parameter="merge",
            value=True,
            remedy="Pass {} to join identities of one name and skip existing samples, or rename them first.",
        )
    rows = np.setdiff1d(np.arange(len(batch.ids)), list(duplicates))
    owner_ids = {row: identity_id for row, (_, identity_id) in duplicates.items()}
    identity_id_map, created = _map_identities(state, record, batch, owner_ids, rows)
    new_ids = np.arange(state.next_ids.sample, state.next_ids.sample + len(rows))
    old_ids, identity_ids, by_user, times = (np.asarray(column)[rows] for column in batch[:4])
    sample_id_map = dict(zip(old_ids.tolist(), new_ids.tolist(), strict=True))
    details = {
        new_id: fields._replace(
            excluded=tuple(identity_id_map[i] for i in fields.excluded if i in identity_id_map)
        )
        for old_id, new_id in sample_id_map.items()
        if (fields := batch.details.get(old_id))
    }
    sample_id_map |= {int(batch.ids[row]): sample_id for row, (sample_id, _) in duplicates.items()}
    mapped_ids = [identity_id_map[identity_id] for identity_id in identity_ids.tolist()]
    added = SampleBatch(new_ids, mapped_ids, by_user, times, batch.vectors[rows], details)
    return ChangeSet(created, added if record.samples else None), sample_id_map, identity_id_map


def _find_duplicate_samples(state: GalleryState, batch: SampleBatch) -> dict[int, tuple[int, int]]:
    """For each row whose time and vector the gallery already has, return its sample and identity id there."""
    if not state.dimension:
        return {}
    columns = state.get_columns(state.get_sample_ids())
    existing = state.get_samples(columns.ids[np.isin(columns.times, batch.times)])
    ids_by_key = {
        (time, vector.tobytes()): (sample_id, identity_id)
        for sample_id, identity_id, _, time, vector in zip(
            *map(to_sequence, existing[:4]), existing.vectors, strict=True
        )
    }
    if not ids_by_key:
        return {}
    keys = zip(to_sequence(batch.times), (vector.tobytes() for vector in batch.vectors), strict=True)
    return {row: ids_by_key[key] for row, key in enumerate(keys) if key in ids_by_key}


def _map_identities(
    state: GalleryState,
    record: GalleryRecord,
    batch: SampleBatch,
    owner_ids: dict[int, int],
    rows: NDArray[np.int64],
) -> tuple[dict[int, int], list[Identity]]:
    """Return this gallery's id for each imported identity, and those to create for the samples in `rows`."""
    identity_ids = np.asarray(batch.identity_ids)
    id_map = {int(identity_ids[row]): i for row, i in owner_ids.items() if i != UNASSIGNED_ID}
    id_map[UNASSIGNED_ID] = UNASSIGNED_ID
    # The "person-1" of two galleries are different people, so only names from the user match.
    named = [identity for identity in record.identities if identity.named_by_user]
    for identity in sorted(named, key=lambda identity: identity.merged_into is None):
        if (existing_id := state.find_identity_id(identity.name)) is not None:
            id_map[identity.canonical_id] = existing_id

    reserved_names, required_ids = {identity.name for identity in named}, set(identity_ids[rows].tolist())
    created: list[Identity] = []
    for identity in sorted(record.identities, key=lambda identity: identity.merged_into is not None):
        next_id = created[-1].id + 1 if created else state.next_ids.identity
        if (existing_id := id_map.get(identity.canonical_id)) is not None:
            # Any further name from the user becomes an alias here.
            id_map[identity.id] = existing_id
            if identity.named_by_user and state.find_identity_id(identity.name) is None:
                created.append(Identity(next_id, identity.name, True, existing_id))
        elif identity.id in required_ids:
            created.append(
                identity._replace(id=next_id)
                if identity.named_by_user
                else state.create_automatic_identity(next_id, reserved_names)
            )
            id_map[identity.id] = created[-1].id
    return id_map, created


def _append_attachments(
    state: GalleryState,
    record: GalleryRecord,
    change: ChangeSet,
    sample_id_map: dict[int, int],
    identity_id_map: dict[int, int],
) -> None:
    """Append those that the gallery lacks, with their references mapped to its ids."""
    existing_ids = {attachment[1:]: attachment.id for attachment in state.attachments.by_id.values()}
    # A request's result holds the ids of its own gallery, and a gallery has at most one background.
    skipped_kinds = {AttachmentKind.REQUEST}
    if state.attachments.count(AttachmentKind.BACKGROUND):
        skipped_kinds.add(AttachmentKind.BACKGROUND)
    attachment_id_map: dict[int, int] = {}
    id_maps = {"sample_id": sample_id_map, "identity_id": identity_id_map, "parent_id": attachment_id_map}
    for attachment in record.attachments:
        references = {name: getattr(attachment, name) for name in id_maps if getattr(attachment, name)}
        if attachment.kind in skipped_kinds or any(i not in id_maps[name] for name, i in references.items()):
            continue
        mapped = attachment._replace(**{name: id_maps[name][i] for name, i in references.items()})  # type: ignore[arg-type]
        attachment_id_map[attachment.id] = existing_ids.get(mapped[1:]) or append_attachment(
            state,
            change,
            mapped.kind,
            mapped.time,
            sample_id=mapped.sample_id,
            identity_id=mapped.identity_id,
            parent_id=mapped.parent_id,
            header=mapped.header,
            payload=record.payloads.get(attachment.id),
        )
