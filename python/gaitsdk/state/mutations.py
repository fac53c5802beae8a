"""Planning each kind of write as a `ChangeSet`. Nothing here modifies the gallery."""

import zlib
from collections import Counter
from collections.abc import Sequence

import numpy as np

from gaitsdk.errors import Conflict
from gaitsdk.state.gallery_state import GalleryState
from gaitsdk.state.names import compute_name_key
from gaitsdk.state.records import (
    UNASSIGNED_ID,
    Assignments,
    Attachment,
    ChangeSet,
    Identity,
    SampleBatch,
    SampleDetails,
    to_sequence,
)
from gaitsdk.state.sightings import cascade_to_sightings
from gaitsdk.validation import FloatArray


def resolve_names(state: GalleryState, names: Sequence[str]) -> tuple[list[int], list[Identity]]:
    """Return the identity id for each name, and the identities that must be created for that."""
    ids_by_name: dict[str, int] = {}
    created: dict[str, Identity] = {}
    for name in dict.fromkeys(names):
        if (identity_id := state.find_identity_id(name)) is None:
            identity = Identity(state.next_ids.identity + len(created), name, named_by_user=True)
            identity_id = created.setdefault(compute_name_key(name), identity).id
        ids_by_name[name] = identity_id
    return [ids_by_name[name] for name in names], list(created.values())


def build_sample_batch(
    state: GalleryState,
    vectors: FloatArray,
    identity_ids: Sequence[int],
    times: Sequence[float],
    details: Sequence[SampleDetails],
    *,
    by_user: bool,
) -> SampleBatch:
    """Return new samples with the next unused ids."""
    ids = list(range(state.next_ids.sample, state.next_ids.sample + len(identity_ids)))
    details_by_id = {i: fields for i, fields in zip(ids, details, strict=True) if any(fields)}
    return SampleBatch(ids, identity_ids, [by_user] * len(ids), times, vectors, details_by_id)


def append_attachment(
    state: GalleryState,
    change: ChangeSet,
    kind: str,
    time: float,
    *,
    sample_id: int | None = None,
    identity_id: int | None = None,
    parent_id: int | None = None,
    header: bytes = b"",
    payload: bytes | None = None,
) -> int:
    """Extend `change` with a new attachment, and return its id."""
    if not isinstance(change.attachments, list):
        change.attachments = list(change.attachments)
    attachment_id = change.attachments[-1].id + 1 if change.attachments else state.next_ids.attachment
    checksum = None if payload is None else zlib.crc32(payload)
    change.attachments.append(
        Attachment(attachment_id, str(kind), time, sample_id, identity_id, parent_id, header, checksum)
    )
    if payload is not None:
        change.payloads[attachment_id] = payload
    return attachment_id


def cascade_removals(state: GalleryState, change: ChangeSet) -> None:
    """Extend `change` to the attachments of the records that it removes."""
    removes_records = len(change.removed_samples) or change.removed_identities or change.removed_attachments
    if removes_records and state.attachments.by_id:
        cascade_to_sightings(state, change)
        change.removed_attachments = state.attachments.find_dependent_ids(
            to_sequence(change.removed_samples), change.removed_identities, change.removed_attachments
        )


def plan_assignment(
    state: GalleryState,
    sample_ids: Sequence[int],
    identity_id: int,
    created: Sequence[Identity] = (),
    *,
    by_user: bool,
) -> ChangeSet:
    moved = Assignments(sample_ids, [identity_id] * len(sample_ids), [by_user] * len(sample_ids))
    emptied_ids = _find_emptied_identity_ids(state, sample_ids, target_id=identity_id)
    return ChangeSet(identities=created, moved=moved, removed_identities=emptied_ids)


def plan_removal(state: GalleryState, sample_ids: Sequence[int]) -> ChangeSet:
    emptied_ids = _find_emptied_identity_ids(state, sample_ids)
    return ChangeSet(removed_samples=sample_ids, removed_identities=emptied_ids, erases=True)


def plan_merge(state: GalleryState, source_id: int, target_id: int, *, by_user: bool) -> ChangeSet:
    sample_ids, _, was_labelled = state.get_assignments(state.get_sample_ids(source_id))
    merged = [state.get_identity(source_id), *state.get_aliases(source_id)]
    return ChangeSet(
        identities=[identity._replace(merged_into=target_id) for identity in merged],
        moved=Assignments(
            sample_ids, np.full(len(sample_ids), target_id), np.asarray(was_labelled) | by_user
        ),
    )


def plan_rename(state: GalleryState, identity_id: int, name: str) -> ChangeSet:
    existing = state.find_by_name(name)
    if existing and existing.canonical_id != identity_id:
        raise Conflict(
            f"The name {name!r} belongs to another identity.",
            parameter="merge",
            value=True,
            remedy="Pass {} if they are one person.",
        )
    identities = [Identity(identity_id, name, named_by_user=True)]
    if existing and existing.id != identity_id:
        # The name belongs to an alias of this identity, so the two records swap names.
        previous = state.get_identity(identity_id)
        identities.append(existing._replace(name=previous.name, named_by_user=previous.named_by_user))
    return ChangeSet(identities=identities)


def _find_emptied_identity_ids(
    state: GalleryState, sample_ids: Sequence[int], target_id: int = UNASSIGNED_ID
) -> list[int]:
    """Return the identities that have no samples other than these, and their aliases."""
    departures = Counter(state.get_columns(sample_ids).identity_ids.tolist())
    sample_counts = state.count_samples_by_identity(list(departures))
    emptied_ids = [
        identity_id
        for identity_id, sample_count in zip(departures, sample_counts, strict=True)
        if departures[identity_id] == sample_count and identity_id not in (UNASSIGNED_ID, target_id)
    ]
    return [*(alias.id for i in emptied_ids for alias in state.get_aliases(i)), *emptied_ids]
