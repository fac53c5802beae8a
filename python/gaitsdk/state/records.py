"""The records that a gallery consists of, and the change set that every write amounts to."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from gaitsdk.validation import FloatArray

# The identity id of unsure samples. Real ids start at 1.
UNASSIGNED_ID = 0

Column = Sequence[Any] | NDArray[Any]


class Identity(NamedTuple):
    """A merged identity has no samples. It is kept so that its name and id resolve to `merged_into`."""

    id: int
    name: str
    named_by_user: bool
    merged_into: int | None = None

    @property
    def canonical_id(self) -> int:
        return self.merged_into or self.id


class SampleDetails(NamedTuple):
    """The optional fields of a sample. `metadata` is JSON, and `excluded` holds identity ids."""

    metadata: str | None = None
    recording: str | None = None
    excluded: tuple[int, ...] = ()
    source: str | None = None


NO_DETAILS = SampleDetails()


class SampleBatch(NamedTuple):
    """Samples as columns, in order of id. `details` omits the samples that have none."""

    ids: Column
    identity_ids: Column
    by_user: Column
    times: Column
    vectors: FloatArray
    details: dict[int, SampleDetails]

    @classmethod
    def create_empty(cls) -> Self:
        ids = np.empty(0, np.int64)
        return cls(ids, ids, ids.astype(bool), ids.astype(float), np.empty((0, 0), np.float32), {})


class Assignments(NamedTuple):
    """The identity of each sample in `ids`, and whether the user chose it."""

    ids: Column
    identity_ids: Column
    by_user: Column


class Attachment(NamedTuple):
    """An immutable record beside the samples, such as a background model, a sighting or a sample's poses.

    It is erased together with the sample, the identity or the parent attachment that it refers to. `header`
    is always in memory. The optional payload, whose CRC-32 is `payload_checksum`, is read on demand.
    """

    id: int
    kind: str
    time: float
    sample_id: int | None = None
    identity_id: int | None = None
    parent_id: int | None = None
    header: bytes = b""
    payload_checksum: int | None = None


class NextIds(NamedTuple):
    """The lowest ids that have never been used."""

    identity: int = 1
    sample: int = 1
    attachment: int = 1

    def advance_to(self, other: "NextIds") -> "NextIds":
        return NextIds(*map(max, self, other))


@dataclass(slots=True)
class ChangeSet:
    """`identities` are new or modified. `erases` requires statistics that exclude the removed samples."""

    identities: Sequence[Identity] = ()
    added: SampleBatch | None = None
    moved: Assignments | None = None
    removed_samples: Column = ()
    removed_identities: Sequence[int] = ()
    attachments: Sequence[Attachment] = ()
    payloads: dict[int, bytes] = field(default_factory=dict)
    removed_attachments: Sequence[int] = ()
    reserved_ids: NextIds | None = None
    erases: bool = False

    def count_samples(self) -> int:
        """Return the number of samples that are added, moved or removed."""
        return sum(len(part.ids) for part in (self.added, self.moved) if part) + len(self.removed_samples)

    def is_empty(self) -> bool:
        return not (
            self.added
            or self.identities
            or self.removed_identities
            or self.attachments
            or self.removed_attachments
            or self.count_samples()
        )

    def advance_ids(self, next_ids: NextIds) -> NextIds:
        """Return `next_ids`, moved past every id that this change uses or reserves."""
        identity_id, sample_id, attachment_id = next_ids
        for identity in self.identities:
            identity_id = max(identity_id, identity.id + 1)
        if self.added and len(self.added.ids):
            sample_id = max(sample_id, int(self.added.ids[-1]) + 1)
        if self.attachments:
            attachment_id = max(attachment_id, self.attachments[-1].id + 1)
        advanced = tuple.__new__(NextIds, (identity_id, sample_id, attachment_id))
        return advanced.advance_to(self.reserved_ids) if self.reserved_ids else advanced


class GalleryRecord(NamedTuple):
    """A whole gallery, each part in order of id. `samples` is None until the dimension is fixed.

    `payloads` holds those that have been loaded, by attachment id.
    """

    identities: Sequence[Identity]
    samples: SampleBatch | None
    attachments: Sequence[Attachment]
    payloads: Mapping[int, bytes]
    next_ids: NextIds

    def to_change_set(self) -> ChangeSet:
        """Return the change that fills an unused gallery with this record."""
        return ChangeSet(
            self.identities,
            self.samples,
            attachments=self.attachments,
            payloads=dict(self.payloads),
            reserved_ids=self.next_ids,
        )

    def check_invariants(self) -> None:
        """Raise ValueError unless the parts are consistent with one another."""
        ids = {identity.id for identity in self.identities}
        names = {identity.name for identity in self.identities}
        canonical_ids = {identity.id for identity in self.identities if identity.merged_into is None}
        if not len(ids) == len(names) == len(self.identities) or not set(map(type, names)) <= {str}:
            raise ValueError("two identities have the same id or name")
        if ids and not UNASSIGNED_ID < min(ids) <= max(ids) < self.next_ids.identity:
            raise ValueError("an identity id is out of range")
        if not {identity.merged_into for identity in self.identities} <= {None, *canonical_ids}:
            raise ValueError("an identity was merged into a missing identity")
        samples = self.samples or SampleBatch.create_empty()
        if set(to_sequence(samples.identity_ids)) - {UNASSIGNED_ID} != canonical_ids:
            raise ValueError("a sample's identity is missing, or an identity has no samples")
        if len(set(map(len, samples[:-1]))) != 1:
            raise ValueError("the sample columns differ in length")
        _check_id_order(samples.ids, self.next_ids.sample, "a sample")
        if not np.isfinite(samples.times).all():
            raise ValueError("a sample has no time")
        attachment_ids = [attachment.id for attachment in self.attachments]
        _check_id_order(attachment_ids, self.next_ids.attachment, "an attachment")
        _check_references((attachment.sample_id for attachment in self.attachments), samples.ids)
        _check_references((attachment.identity_id for attachment in self.attachments), list(ids))
        _check_references((attachment.parent_id for attachment in self.attachments), attachment_ids)


def to_sequence(column: Column) -> Sequence[Any]:
    """Return the values as Python numbers."""
    return column.tolist() if isinstance(column, np.ndarray) else column


def _check_id_order(ids: Column, next_id: int, record_type: str) -> None:
    if (np.diff(np.asarray(ids, np.int64), prepend=0, append=next_id) <= 0).any():
        raise ValueError(f"{record_type} id is out of order or range")


def _check_references(references: Iterable[int | None], ids: Column) -> None:
    referenced_ids = [reference for reference in references if reference is not None]
    if referenced_ids and not np.isin(referenced_ids, ids).all():
        raise ValueError("an attachment refers to a missing record")
