"""How sightings are stored as attachments, and what removals and retention do to them.

A sighting is a parent attachment without references. Its children refer to identities and samples, so that
imports can renumber them: at most one subject, and one for each candidate.
"""

from collections.abc import Iterable, Iterator

import msgspec

from gaitsdk.results import Status
from gaitsdk.state.attachments import AttachmentKind
from gaitsdk.state.gallery_state import GalleryState
from gaitsdk.state.records import UNASSIGNED_ID, Attachment, ChangeSet, to_sequence

# Erasing another person's unattributed sighting costs little, so a low probability is enough.
MIN_ERASURE_PROBABILITY = 0.1


class SightingHeader(msgspec.Struct, omit_defaults=True):
    """The stored header of a sighting. The attachment's `time` is its start. `metadata` is JSON."""

    end: float
    status: Status
    probability: float
    source: str | None = None
    metadata: str | None = None


decode_sighting_header = msgspec.json.Decoder(SightingHeader).decode
decode_candidate_header = msgspec.json.Decoder(tuple[float, float]).decode


def find_children(state: GalleryState, sighting_id: int, kind: str) -> list[Attachment]:
    return [child for child in state.attachments.find("parent_id", sighting_id) if child.kind == kind]


def get_subject_ids(state: GalleryState, sighting_id: int) -> tuple[int, int | None]:
    """Return the sighting's current identity id, which may be `UNASSIGNED_ID`, and its sample id."""
    for subject in find_children(state, sighting_id, AttachmentKind.SIGHTING_SUBJECT):
        if subject.sample_id:
            return int(state.get_columns([subject.sample_id]).identity_ids[0]), subject.sample_id
        return state.get_canonical_id(subject.identity_id or UNASSIGNED_ID), None
    return UNASSIGNED_ID, None


def find_sighting_ids(state: GalleryState, identity_id: int) -> set[int]:
    """Return the sightings that are attributed to a canonical identity, directly or through a sample."""
    identity_ids = [identity_id, *(alias.id for alias in state.get_aliases(identity_id))]
    sample_ids = state.get_sample_ids(identity_id).tolist()
    subjects = [
        *_find_subjects(state, "identity_id", identity_ids),
        *_find_subjects(state, "sample_id", sample_ids),
    ]
    return {subject.parent_id for subject in subjects if subject.parent_id}


def cascade_to_sightings(state: GalleryState, change: ChangeSet) -> None:
    """Extend `change` to the sightings of the samples and identities that it removes. It is idempotent.

    An identity that is removed because its samples moved passes its sightings on to their new identity.
    """
    if not state.attachments.count(AttachmentKind.SIGHTING):
        return
    already_removed = set(change.removed_attachments)
    subjects = list(_find_subjects(state, "sample_id", to_sequence(change.removed_samples)))
    successor_ids = _find_successor_ids(state, change)
    removed_ids: set[int | None] = set()
    for identity_id in change.removed_identities:
        successor_id = successor_ids.get(state.get_canonical_id(identity_id))
        for child in state.attachments.find("identity_id", identity_id):
            if child.id in already_removed:
                continue
            if child.kind == AttachmentKind.SIGHTING_SUBJECT:
                if successor_id is None:
                    subjects.append(child)
                else:
                    _replace_subject(state, change, child, successor_id)
            elif child.kind == AttachmentKind.SIGHTING_CANDIDATE and successor_id is None:
                is_likely = decode_candidate_header(child.header)[0] >= MIN_ERASURE_PROBABILITY
                if is_likely and get_subject_ids(state, child.parent_id or 0)[0] == UNASSIGNED_ID:
                    removed_ids.add(child.parent_id)
    removed_ids.update(subject.parent_id for subject in subjects if subject.id not in already_removed)
    change.removed_attachments = sorted({*change.removed_attachments, *filter(None, removed_ids)})


def detach_sightings(state: GalleryState, change: ChangeSet, expired_ids: set[int]) -> None:
    """Keep the sightings of samples that retention evicts, unless their identity is removed as well."""
    removed_identity_ids = set(change.removed_identities)
    for subject in list(_find_subjects(state, "sample_id", to_sequence(change.removed_samples))):
        identity_id, _ = get_subject_ids(state, subject.parent_id or 0)
        if identity_id not in removed_identity_ids and subject.parent_id not in expired_ids:
            _replace_subject(state, change, subject, identity_id)


def _find_subjects(state: GalleryState, field_name: str, ids: Iterable[int]) -> Iterator[Attachment]:
    if state.attachments.count(AttachmentKind.SIGHTING_SUBJECT):
        for record_id in ids:
            children = state.attachments.find(field_name, record_id)
            yield from (child for child in children if child.kind == AttachmentKind.SIGHTING_SUBJECT)


def _find_successor_ids(state: GalleryState, change: ChangeSet) -> dict[int, int]:
    """Map each identity from which `change` moves samples to the identity that receives them."""
    if not (change.moved and change.removed_identities):
        return {}
    previous_ids = state.get_columns(change.moved.ids).identity_ids.tolist()
    return dict(zip(previous_ids, to_sequence(change.moved.identity_ids), strict=True))


def _replace_subject(state: GalleryState, change: ChangeSet, subject: Attachment, identity_id: int) -> None:
    if not isinstance(change.removed_attachments, list):
        change.removed_attachments = list(change.removed_attachments)
    change.removed_attachments.append(subject.id)
    if identity_id != UNASSIGNED_ID:
        attachment_id = change.attachments[-1].id + 1 if change.attachments else state.next_ids.attachment
        if not isinstance(change.attachments, list):
            change.attachments = list(change.attachments)
        change.attachments.append(subject._replace(id=attachment_id, sample_id=None, identity_id=identity_id))
