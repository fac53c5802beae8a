"""The `Gallery` methods that add labelled samples and correct identities."""

import logging
import time as clock
from collections.abc import Iterable

from gaitsdk import _core, validation
from gaitsdk.gallery.base import (
    GalleryBase,
    MetadataValues,
    Names,
    OptionalNames,
    Poses,
    Probes,
    SampleIds,
    Times,
    broadcast_sample_fields,
    select_walks,
    validate_sample_ids,
)
from gaitsdk.results import Resolution
from gaitsdk.state import mutations
from gaitsdk.state.attachments import AttachmentKind
from gaitsdk.state.records import UNASSIGNED_ID, Attachment, ChangeSet
from gaitsdk.validation import Name

_logger = logging.getLogger(__name__)

# Adding this many samples leaves megabytes of freed memory with the allocator.
_BULK_SAMPLE_COUNT = 50_000


class CorrectionMethods(GalleryBase):
    def add(
        self,
        embeddings: Probes,
        identities: Names,
        *,
        time: Times = None,
        metadata: MetadataValues = None,
        recording: OptionalNames = None,
        source: OptionalNames = None,
        poses: Poses = None,
    ) -> list[int]:
        """Store labelled samples, all or none. Each argument but the first is one value, or N values.

        Args:
            embeddings: Real numbers of shape (D,) or (N, D), or walks if the gallery has an embedder.
            identities: The name of each sample's identity, which is created if necessary.
            time: A datetime, or seconds since 1970. The default is now.
            metadata: A dict of plain JSON.
            recording: A name shared by samples that are not independent, such as clips of one walk.
            source: The name of the camera or sensor.
            poses: The walk that an embedding was computed from, for a gallery with `keep_poses`.

        Returns:
            The N sample ids.

        Raises:
            InvalidArgument: An embedding, a name or another argument is invalid.
            StoreError: The samples could not be stored.
        """
        vectors = self._to_matrix(embeddings)
        validation.check_vectors(vectors)
        names = validation.broadcast_argument(
            identities, len(vectors), validation.validate_name, "identities"
        )
        times, details = broadcast_sample_fields(len(vectors), time, metadata, recording, source)
        walks = select_walks(embeddings, poses, len(vectors))

        def plan() -> tuple[ChangeSet, list[int]]:
            self._check_dimension(vectors)
            identity_ids, created = mutations.resolve_names(self._state, names)
            return self._plan_addition(vectors, identity_ids, created, times, details, walks, by_user=True)

        sample_ids = self._manager.write(plan, vectors) if names else []
        if len(sample_ids) >= _BULK_SAMPLE_COUNT:
            _core.release_free_memory()
        return sample_ids

    def assign(self, sample_ids: SampleIds, identity: Name) -> None:
        """Move samples, unsure ones too, to an identity. An identity that is left with none is removed.

        Args:
            sample_ids: One id or several.
            identity: The name of the identity, which is created if necessary.

        Raises:
            NotFound: The gallery has no such sample.
        """
        ids, name = validate_sample_ids(sample_ids), validation.validate_name(identity)

        def plan() -> tuple[ChangeSet, None]:
            self._state.require_samples(ids)
            (identity_id,), created = mutations.resolve_names(self._state, [name])
            change = mutations.plan_assignment(self._state, ids, identity_id, created, by_user=True)
            change.removed_attachments = [record.id for record in self._find_rejections(ids, identity_id)]
            return change, None

        if ids:
            self._manager.write(plan)

    def reject(self, sample_ids: SampleIds, identity: Name) -> None:
        """Record that samples do not belong to an identity. Those that it holds become unsure.

        The review queue no longer suggests the identity for them, `resolve` never joins them to it, and
        `remove` does not erase them with it. `assign` to that identity cancels the rejection.

        Args:
            sample_ids: One id or several.
            identity: The name of the identity. If it is left with no sample, it is removed.

        Raises:
            NotFound: The gallery has no such sample or identity.
        """
        ids, name, state = validate_sample_ids(sample_ids), validation.validate_name(identity), self._state

        def plan() -> tuple[ChangeSet, None]:
            state.require_samples(ids)
            identity_id, columns = state.require_identity_id(name), state.get_columns(ids)
            member_ids, change = columns.ids[columns.identity_ids == identity_id].tolist(), ChangeSet()
            if member_ids:
                change = mutations.plan_assignment(state, member_ids, UNASSIGNED_ID, by_user=False)
            if identity_id not in change.removed_identities:
                rejected_ids = {record.sample_id for record in self._find_rejections(ids, identity_id)}
                kind, now = AttachmentKind.REJECTION, clock.time()
                for sample_id in (i for i in ids if i not in rejected_ids):
                    mutations.append_attachment(
                        state, change, kind, now, sample_id=sample_id, identity_id=identity_id
                    )
            return change, None

        if ids:
            self._manager.write(plan)

    def merge(self, source: Name, into: Name) -> None:
        """Join two identities.

        Args:
            source: The name that becomes an alias.
            into: The name of the identity that remains.

        Raises:
            NotFound: The gallery lacks one of the identities.
        """
        names = validation.validate_name(source), validation.validate_name(into)

        def plan() -> tuple[ChangeSet, None]:
            source_id, target_id = map(self._state.require_identity_id, names)
            if source_id == target_id:
                return ChangeSet(), None
            return mutations.plan_merge(self._state, source_id, target_id, by_user=True), None

        self._manager.write(plan)

    def rename(self, old: Name, new: Name, *, merge: bool = False) -> None:
        """Rename an identity. The old name is forgotten.

        Args:
            old: Its current name.
            new: Its new name.
            merge: If another identity has the new name, join the two.

        Raises:
            NotFound: The gallery has no identity named `old`.
            Conflict: Another identity is named `new`, and `merge` is false.
        """
        old_name, new_name = validation.validate_name(old), validation.validate_name(new)

        def plan() -> tuple[ChangeSet, None]:
            identity_id = self._state.require_identity_id(old_name)
            existing_id = self._state.find_identity_id(new_name)
            if merge and existing_id is not None and existing_id != identity_id:
                return mutations.plan_merge(self._state, identity_id, existing_id, by_user=True), None
            return mutations.plan_rename(self._state, identity_id, new_name), None

        self._manager.write(plan)

    def resolve(self) -> Resolution:
        """Decide again on the unsure samples, and join automatic identities that are one person.

        Returns:
            What changed.
        """
        from gaitsdk.decisions.resolution import resolve_gallery

        with self.transaction():
            resolution = resolve_gallery(
                self._engine, lambda change: self._manager.write(lambda: (change, None))
            )
        _logger.info(
            "resolve assigned %d samples and merged %d identities.",
            len(resolution.assigned),
            len(resolution.merged),
        )
        return resolution

    def _find_rejections(self, sample_ids: Iterable[int], identity_id: int) -> list[Attachment]:
        state = self._state
        return [
            record
            for sample_id in sample_ids
            for record in state.attachments.find("sample_id", sample_id)
            if record.kind == AttachmentKind.REJECTION
            and state.get_canonical_id(record.identity_id or UNASSIGNED_ID) == identity_id
        ]
