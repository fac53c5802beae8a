"""A gallery in memory: names, details and attachments here, and everything numeric in the core."""

import hashlib
from collections.abc import Container, Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gaitsdk._core import Core, UnusableVector
from gaitsdk.errors import NotFound
from gaitsdk.results import Neighbours
from gaitsdk.state.attachments import AttachmentIndex, AttachmentKind
from gaitsdk.state.names import compute_name_key
from gaitsdk.state.records import (
    NO_DETAILS,
    UNASSIGNED_ID,
    Assignments,
    ChangeSet,
    Column,
    GalleryRecord,
    Identity,
    NextIds,
    SampleBatch,
    SampleDetails,
    to_sequence,
)
from gaitsdk.validation import FloatArray, IndexArray, check_vectors


class SampleColumns(NamedTuple):
    """The core's fields of each sample. A key is a hash of the name, or 0 for none."""

    ids: IndexArray
    identity_ids: IndexArray
    by_user: NDArray[np.bool_]
    times: NDArray[np.float64]
    recording_keys: IndexArray
    source_keys: IndexArray

    @classmethod
    def from_identity_ids(
        cls,
        identity_ids: IndexArray,
        recording_keys: ArrayLike = 0,
        by_user: ArrayLike = True,
        source_keys: ArrayLike = 0,
    ) -> Self:
        """Return columns for a core outside any gallery, with sample ids from 1 and no times."""
        count = len(identity_ids)
        by_user, recording_keys = np.broadcast_to(by_user, count), np.broadcast_to(recording_keys, count)
        return cls(
            np.arange(1, count + 1),
            identity_ids,
            by_user,
            np.zeros(count),
            recording_keys,
            np.broadcast_to(source_keys, count),
        )

    def select_rows(self, rows: IndexArray | slice) -> Self:
        columns: list[Any] = [np.asarray(column)[rows] for column in self]
        return type(self)(*columns)


class Counts(NamedTuple):
    identities: int = 0
    assigned_samples: int = 0
    unsure_samples: int = 0

    @property
    def samples(self) -> int:
        return self.assigned_samples + self.unsure_samples


class GalleryState:
    """Only `load`, `apply` and `revert` modify it. `revert` also undoes an `apply` that was interrupted."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        # The first embedding fixes the dimension, and so creates the core.
        self.core: Core | None = None
        self.dimension: int | None = None
        self.next_ids = NextIds()
        self.details: dict[int, SampleDetails] = {}
        self.attachments = AttachmentIndex()
        self._identities: dict[int, Identity] = {}
        self.rebuild_identity_indexes()

    # Identities

    def get_identity(self, identity_id: int) -> Identity:
        return self._identities[identity_id]

    def find_by_name(self, name: str) -> Identity | None:
        """Return the identity with this name or else a look-alike, even if it has been merged."""
        if (identity_id := self._ids_by_name.get(name)) is None:
            key = compute_name_key(name)
            identity_id = self._ids_by_name.get(key)
            if identity_id is None and key in self._irregular_ids:
                identity_id = min(self._irregular_ids[key])
        return None if identity_id is None else self._identities[identity_id]

    def get_canonical_id(self, identity_id: int) -> int:
        return self._canonical_ids.get(identity_id, identity_id)

    def get_aliases(self, identity_id: int) -> list[Identity]:
        """Return the identities that were merged into this one."""
        return [self._identities[alias_id] for alias_id in sorted(self._alias_ids.get(identity_id, ()))]

    def find_identity_id(self, name: str) -> int | None:
        """Return the canonical id that `name` resolves to."""
        identity = self.find_by_name(name)
        return None if identity is None else identity.merged_into or identity.id

    def require_identity_id(self, name: str) -> int:
        if (identity_id := self.find_identity_id(name)) is None:
            raise NotFound(f"The gallery has no identity named {name!r}.")
        return identity_id

    def get_identity_ids(self) -> list[int]:
        """Return the canonical ids in ascending order."""
        return sorted(self.names.keys() - self._canonical_ids.keys())

    def count_identities(self) -> int:
        return len(self.names) - len(self._canonical_ids)

    def create_automatic_identity(self, min_id: int = 0, reserved_names: Container[str] = ()) -> Identity:
        """Return an identity with an unused id and a generated name. It is not added."""
        identity_id = max(self.next_ids.identity, min_id)
        while (name := f"person-{identity_id}") in self._ids_by_name or name in reserved_names:
            identity_id += 1
        return Identity(identity_id, name, named_by_user=False)

    # Samples

    def get_counts(self) -> Counts:
        return Counts(*self.core.get_counts()) if self.core else Counts()

    def has_sample(self, sample_id: int) -> bool:
        return bool(self.core and 0 < sample_id < self.next_ids.sample and self.core.contains(sample_id))

    def require_samples(self, sample_ids: Iterable[int]) -> None:
        for sample_id in sample_ids:
            if not self.has_sample(sample_id):
                raise NotFound(f"The gallery has no sample {sample_id}. It was removed, or never stored.")

    def get_sample_ids(self, identity_id: int | None = None) -> IndexArray:
        """Return those of one identity, or all, in ascending order."""
        return self.core.get_sample_ids(identity_id) if self.core else np.empty(0, np.int64)

    def count_samples_by_identity(self, identity_ids: Sequence[int]) -> list[int]:
        return self._require_core().count_samples(identity_ids)

    def get_columns(self, sample_ids: Column) -> SampleColumns:
        return SampleColumns(*self._require_core().get_columns(sample_ids))

    def get_vectors(self, sample_ids: Column) -> FloatArray:
        return self._require_core().get_vectors(sample_ids)

    def get_assignments(self, sample_ids: Column) -> Assignments:
        return Assignments(*self.get_columns(sample_ids)[:3])

    def get_samples(self, sample_ids: Column) -> SampleBatch:
        ids, identity_ids, by_user, times, *_ = self.get_columns(sample_ids)
        details = {i: self.details[i] for i in ids.tolist() if i in self.details}
        return SampleBatch(ids, identity_ids, by_user, times, self.get_vectors(ids), details)

    def search(self, probe: FloatArray, k: int) -> Neighbours:
        if core := self.core:
            try:
                return tuple.__new__(Neighbours, core.search(probe, k))
            except UnusableVector:
                pass
        check_vectors(probe)
        return Neighbours(np.empty(0, np.int64), np.empty(0, np.float32))

    def get_excluded_ids(self, sample_ids: Iterable[int]) -> set[int]:
        """Return the identities that at least one of these samples cannot belong to."""
        excluded_ids: set[int] = set()
        has_rejections = self.attachments.count(AttachmentKind.REJECTION) > 0
        for sample_id in sample_ids:
            excluded_ids.update(self.details.get(sample_id, NO_DETAILS).excluded)
            for attachment in self.attachments.find("sample_id", sample_id) if has_rejections else ():
                if attachment.kind == AttachmentKind.REJECTION and attachment.identity_id:
                    excluded_ids.add(attachment.identity_id)
        return set(map(self.get_canonical_id, excluded_ids))

    def find_samples_with_exclusions(self) -> set[int]:
        rejections = self.attachments.find("kind", AttachmentKind.REJECTION)
        rejected_ids = {rejection.sample_id for rejection in rejections if rejection.sample_id}
        return rejected_ids | {sample_id for sample_id, fields in self.details.items() if fields.excluded}

    # The whole gallery

    def to_record(self) -> GalleryRecord:
        return GalleryRecord(
            sorted(self._identities.values()),
            self.get_samples(self.get_sample_ids()) if self.core else None,
            sorted(self.attachments.by_id.values()),
            dict(self.attachments.payloads),
            self.next_ids,
        )

    def create_scratch_copy(self, columns: SampleColumns) -> "GalleryState":
        """Return a state for experiments: these samples in a new core, under the identities in `columns`."""
        vectors, scratch = self.get_vectors(columns.ids), GalleryState()
        scratch.core, scratch.dimension, scratch.names = Core(vectors.shape[1]), self.dimension, self.names
        scratch.core.load(vectors, columns, self.serialize_index())
        return scratch

    def serialize_index(self) -> bytes:
        return self.core.serialize_index() if self.core else b""

    def load(self, record: GalleryRecord, serialized_index: bytes) -> bool:
        """Replace everything, and return False if the index had to be rebuilt."""
        self.clear()
        self._identities = {identity.id: identity for identity in record.identities}
        self.rebuild_identity_indexes()
        self.next_ids = record.next_ids
        self.attachments.add(record.attachments, record.payloads)
        if not (batch := record.samples):
            return True
        self.details = batch.details
        return self._ensure_core(batch).load(batch.vectors, _build_core_columns(batch), serialized_index)

    def check_invariants(self) -> None:
        """Raise ValueError unless as many identities have names as have samples. It takes constant time."""
        if (self.core.get_counts()[0] if self.core else 0) != self.count_identities():
            raise ValueError("a sample's identity is missing, or an identity has no samples")

    def reset_lock(self) -> None:
        """For a forked child, which may have inherited the core's lock from a thread that it lacks."""
        if self.core:
            self.core.reset_lock()

    # Changes

    def check_change(self, change: ChangeSet) -> None:
        """Raise ValueError if `change` would give a sample to an identity that does not exist after it."""
        identities = {identity.id: identity for identity in change.identities}
        identity_ids = {i for part in (change.added, change.moved) if part for i in to_sequence(part[1])}
        for identity_id in identity_ids - {UNASSIGNED_ID}:
            identity = identities.get(identity_id) or self._identities.get(identity_id)
            if not identity or identity.merged_into or identity_id in change.removed_identities:
                raise ValueError("a sample's identity is missing")

    def apply(self, change: ChangeSet) -> None:
        self.next_ids = change.advance_ids(self.next_ids)
        for identity in change.identities:
            self._remove_identity(identity.id)
            self._identities[identity.id] = identity
            self._index_identity(identity)
        self._apply_to_samples(change.added, change.moved, change.removed_samples)
        for identity_id in change.removed_identities:
            self._remove_identity(identity_id)
        self.attachments.add(change.attachments, change.payloads)
        self.attachments.remove(change.removed_attachments)

    def compute_inverse(self, change: ChangeSet) -> ChangeSet:
        """Return the change that will undo this one. Ids stay used."""
        if change.added and not (
            change.identities
            or change.moved
            or len(change.removed_samples)
            or change.removed_identities
            or change.attachments
            or change.removed_attachments
        ):
            return ChangeSet(removed_samples=change.added.ids)
        identity_ids = [*(identity.id for identity in change.identities), *change.removed_identities]
        payloads = self.attachments.payloads
        return ChangeSet(
            identities=[self._identities[i] for i in identity_ids if i in self._identities],
            added=self.get_samples(change.removed_samples) if len(change.removed_samples) else None,
            moved=self.get_assignments(change.moved.ids) if change.moved else None,
            removed_samples=change.added.ids if change.added else (),
            removed_identities=[i for i in identity_ids if i not in self._identities],
            attachments=[self.attachments.by_id[i] for i in change.removed_attachments],
            payloads={i: payloads[i] for i in change.removed_attachments if i in payloads},
            removed_attachments=[attachment.id for attachment in change.attachments],
        )

    def revert(self, inverse: ChangeSet) -> None:
        """Apply a result of `compute_inverse`. Call `rebuild_identity_indexes` after the last one.

        It is idempotent, and correct however much of the original change was applied: each call to the core
        is atomic, and every other step sets or deletes a key.
        """
        self._identities.update((identity.id, identity) for identity in inverse.identities)
        for identity_id in inverse.removed_identities:
            self._identities.pop(identity_id, None)
        added, removed_ids = inverse.added, inverse.removed_samples
        if added and self.has_sample(added.ids[0]):
            self.details.update(added.details)
            added = None
        for sample_id in to_sequence(removed_ids):
            self.details.pop(sample_id, None)
        is_present = len(removed_ids) and self.has_sample(removed_ids[0])
        self._apply_to_samples(added, inverse.moved, removed_ids if is_present else ())
        self.attachments.add(inverse.attachments, inverse.payloads)
        self.attachments.remove(inverse.removed_attachments)

    def compute_net_change(self, inverses: Sequence[ChangeSet]) -> ChangeSet:
        """Return the one change that equals those which have been applied with these inverses."""
        added_ids = {i for inverse in inverses for i in to_sequence(inverse.removed_samples)}
        removed_ids = {i for inverse in inverses if inverse.added for i in to_sequence(inverse.added.ids)}
        moved_ids = {i for inverse in inverses if inverse.moved for i in to_sequence(inverse.moved.ids)}
        moved_ids -= added_ids | removed_ids
        identity_ids = {i for inverse in inverses for i in inverse.removed_identities}
        identity_ids |= {identity.id for inverse in inverses for identity in inverse.identities}
        attached_ids = {i for inverse in inverses for i in inverse.removed_attachments}
        detached_ids = {attachment.id for inverse in inverses for attachment in inverse.attachments}
        payloads = self.attachments.payloads
        return ChangeSet(
            identities=[self._identities[i] for i in sorted(identity_ids) if i in self._identities],
            added=self.get_samples(sorted(added_ids - removed_ids)) if added_ids else None,
            moved=self.get_assignments(sorted(moved_ids)) if moved_ids else None,
            removed_samples=sorted(removed_ids - added_ids),
            removed_identities=sorted(i for i in identity_ids if i not in self._identities),
            attachments=[self.attachments.by_id[i] for i in sorted(attached_ids - detached_ids)],
            payloads={i: payloads[i] for i in sorted(attached_ids) if i in payloads},
            removed_attachments=sorted(detached_ids - attached_ids),
            reserved_ids=self.next_ids,
        )

    def discard_core(self) -> None:
        """Free the dimension, after the first samples have been reverted."""
        self.core = self.dimension = None

    def rebuild_identity_indexes(self) -> None:
        self.names: dict[int, str] = {}
        self.automatic_ids: set[int] = set()
        self._ids_by_name: dict[str, int] = {}
        # The identities whose name differs from its key. Several look-alikes may have been stored.
        self._irregular_ids: dict[str, set[int]] = {}
        self._canonical_ids: dict[int, int] = {}
        self._alias_ids: dict[int, set[int]] = {}
        for identity in self._identities.values():
            self._index_identity(identity)

    def _apply_to_samples(
        self, added: SampleBatch | None, moved: Assignments | None, removed_ids: Column
    ) -> None:
        if added:
            self.details.update(added.details)
            self._ensure_core(added).add(added.vectors, _build_core_columns(added))
        if moved:
            self._require_core().move(*moved)
        if len(removed_ids):
            self._require_core().remove(removed_ids)
            for sample_id in to_sequence(removed_ids) if self.details else ():
                self.details.pop(sample_id, None)

    def _ensure_core(self, batch: SampleBatch) -> Core:
        if self.core is None:
            self.dimension = dimension = batch.vectors.shape[-1]
            self.core = Core(dimension)
        return self.core

    def _require_core(self) -> Core:
        assert self.core
        return self.core

    def _index_identity(self, identity: Identity) -> None:
        self.names[identity.id] = identity.name
        self._ids_by_name[identity.name] = identity.id
        if (key := compute_name_key(identity.name)) != identity.name:
            self._irregular_ids.setdefault(key, set()).add(identity.id)
        if identity.merged_into is not None:
            self._canonical_ids[identity.id] = identity.merged_into
            self._alias_ids.setdefault(identity.merged_into, set()).add(identity.id)
        elif not identity.named_by_user:
            self.automatic_ids.add(identity.id)

    def _remove_identity(self, identity_id: int) -> None:
        if self._identities.pop(identity_id, None) is None:
            return
        name = self.names.pop(identity_id)
        # The same change may have given the name to another identity.
        if self._ids_by_name.get(name) == identity_id:
            del self._ids_by_name[name]
        if identity_id in self._irregular_ids.get(key := compute_name_key(name), ()):
            self._irregular_ids[key].remove(identity_id)
            if not self._irregular_ids[key]:
                del self._irregular_ids[key]
        self.automatic_ids.discard(identity_id)
        if (canonical_id := self._canonical_ids.pop(identity_id, None)) is not None:
            self._alias_ids[canonical_id].discard(identity_id)
            if not self._alias_ids[canonical_id]:
                del self._alias_ids[canonical_id]


def _build_core_columns(batch: SampleBatch) -> tuple[Column, Column, Column, Column, Column, Column]:
    """Return the fields of `SampleColumns`, as the core takes them."""
    recording_keys = source_keys = [0] * len(batch.ids)
    if batch.details:
        details = [batch.details.get(sample_id, NO_DETAILS) for sample_id in to_sequence(batch.ids)]
        recording_keys = compute_name_keys([fields.recording for fields in details])
        source_keys = compute_name_keys([fields.source for fields in details])
    return batch.ids, batch.identity_ids, batch.by_user, batch.times, recording_keys, source_keys


def compute_name_keys(names: Sequence[str | None]) -> list[int]:
    """Return a hash of each recording's or source's name, which is the same in every process; 0 for None."""
    keys = {
        name: int.from_bytes(hashlib.blake2b(name.encode(), digest_size=7).digest()) + 1 if name else 0
        for name in set(names)
    }
    return [keys[name] for name in names]
