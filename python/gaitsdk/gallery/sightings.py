"""The `Gallery` methods for sightings: who was seen, where and when."""

import heapq
import json
import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from gaitsdk import validation
from gaitsdk.errors import InvalidArgument, NotFound
from gaitsdk.gallery.base import GalleryBase
from gaitsdk.gallery.transactions import TransactionManager
from gaitsdk.results import Candidate, Decision, Status, json_result
from gaitsdk.state import mutations, sightings
from gaitsdk.state.attachments import AttachmentKind
from gaitsdk.state.records import UNASSIGNED_ID, Attachment, ChangeSet
from gaitsdk.validation import Metadata, Name, Time

if TYPE_CHECKING:
    from gaitsdk.poses import Walk

MAX_THUMBNAIL_BYTES = 1 << 20
_MAX_STORED_CANDIDATES = 3
_JPEG_SIGNATURE = b"\xff\xd8\xff"
_STORED_FLOAT = np.dtype("<f4")


@json_result
@dataclass(frozen=True)
class Sighting:
    """One track that was seen.

    Attributes:
        start: When the track began, in the footage's time, in seconds since 1970. `end` is when it ended.
        status: The decision that was made then, and `probability` its probability.
        identity: Its current identity, after any renaming, merging or assignment of its sample; or None.
        candidates: The three most likely identities then, without those that have since been removed.
        sample_id: The sample that the track left in the gallery, if it is still there.
    """

    id: int
    source: str | None
    start: float
    end: float
    status: Status
    identity: str | None
    probability: float
    candidates: tuple[Candidate, ...]
    sample_id: int | None
    metadata: dict[str, Any] | None
    has_poses: bool
    has_thumbnail: bool


def find_plausible_sighting_ids(manager: TransactionManager, name: str) -> set[int]:
    """Return the unattributed sightings whose embedding now resembles the identity `name`.

    It reads payloads, so it must be called before a write and not in its plan.
    """
    state = manager.state

    def find_unattributed() -> list[Attachment]:
        attachments = state.attachments.find("kind", AttachmentKind.SIGHTING)
        return [a for a in attachments if sightings.get_subject_ids(state, a.id)[0] == UNASSIGNED_ID]

    def compare_embeddings(all_payloads: dict[int, bytes]) -> set[int]:
        # A sighting stored before the first sample may have another dimension.
        vector_size = (state.dimension or 0) * _STORED_FLOAT.itemsize
        payloads = {i: payload for i, payload in all_payloads.items() if len(payload) == vector_size}
        if not payloads or (identity_id := state.find_identity_id(name)) is None:
            return set()
        vectors = np.frombuffer(b"".join(payloads.values()), _STORED_FLOAT).astype(np.float32)
        decisions = manager.engine.decide_many(vectors.reshape(len(payloads), -1))
        return {
            sighting_id
            for sighting_id, decision in zip(payloads, decisions, strict=True)
            for candidate in decision.candidates
            if candidate.identity == state.names[identity_id]
            and candidate.probability >= sightings.MIN_ERASURE_PROBABILITY
        }

    if not manager.read_latest(lambda: state.attachments.count(AttachmentKind.SIGHTING)):
        return set()
    return manager.read(compare_embeddings, manager.read_payloads(manager.read(find_unattributed)))


class SightingMethods(GalleryBase):
    def add_sighting(
        self,
        decision: Decision,
        *,
        start: Time,
        end: Time,
        source: Name | None = None,
        metadata: Metadata | None = None,
        embedding: ArrayLike | None = None,
        poses: "Walk | None" = None,
        thumbnail: bytes | None = None,
    ) -> int:
        """Record that a track was seen. It has no effect on decisions.

        Args:
            decision: The track's final decision. If it has a `sample_id`, the sighting follows that sample.
            start: A datetime, or seconds since 1970. So is `end`.
            end: When the track ended.
            source: The name of the camera.
            metadata: A dict of plain JSON.
            embedding: Shape (D,). With it, `remove` also finds a sighting from before the enrollment.
            poses: The track's walk.
            thumbnail: A JPEG image of at most 1 MiB.

        Returns:
            The sighting's id.

        Raises:
            InvalidArgument: An argument is invalid, or `start` is already past the retention policy's limit.
            NotFound: The decision's identity has been removed or renamed.
        """
        if not isinstance(decision, Decision):
            raise InvalidArgument(f"decision must be a Decision, not {type(decision).__name__}.")
        start_time, end_time = validation.validate_time(start), validation.validate_time(end)
        if end_time < start_time:
            raise InvalidArgument(f"end is {start_time - end_time:g} seconds before start.")
        header = sightings.SightingHeader(
            *(end_time, Status(decision.status), float(decision.probability)),
            *(validation.validate_source(source), validation.validate_metadata(metadata)),
        )
        vector = None if embedding is None else self._to_vector(embedding)
        if vector is not None:
            validation.check_vectors(vector)
        media, state = _serialize_media(poses, thumbnail), self._state

        def plan() -> tuple[ChangeSet, int]:
            if retention := self._manager.retention:
                retention.check_times([start_time], by_user=False)
            change = ChangeSet()
            append = partial(mutations.append_attachment, state, change, time=start_time)
            payload = None if vector is None else vector.astype(_STORED_FLOAT).tobytes()
            sighting_id = append(AttachmentKind.SIGHTING, header=msgspec.json.encode(header), payload=payload)
            append_child = partial(append, parent_id=sighting_id)
            sample_id = decision.sample_id if state.has_sample(decision.sample_id or 0) else None
            if sample_id:
                append_child(AttachmentKind.SIGHTING_SUBJECT, sample_id=sample_id)
            elif decision.identity is not None:
                identity_id = state.require_identity_id(decision.identity)
                append_child(AttachmentKind.SIGHTING_SUBJECT, identity_id=identity_id)
            for name, probability, distance, *_ in decision.candidates[:_MAX_STORED_CANDIDATES]:
                if candidate_id := state.find_identity_id(name):
                    scores = msgspec.json.encode((float(probability), float(distance)))
                    append_child(AttachmentKind.SIGHTING_CANDIDATE, identity_id=candidate_id, header=scores)
            for kind, content in media.items():
                append_child(kind, sample_id=sample_id, payload=content)
            return change, sighting_id

        return self._manager.write(plan)

    def find_sightings(
        self,
        identity: Name | None = None,
        *,
        source: Name | None = None,
        since: Time | None = None,
        until: Time | None = None,
        limit: int | None = None,
        before_id: int | None = None,
    ) -> list[Sighting]:
        """Return the sightings that match every given filter, latest start first.

        Args:
            identity: A name or an alias.
            source: The name of the camera.
            since: Only those that ended at or after this datetime, or seconds since 1970.
            until: Only those that started before this time.
            limit: The maximum number to return.
            before_id: The last sighting of the previous page.

        Raises:
            NotFound: The gallery has no such identity, or no sighting `before_id`.
        """
        name = None if identity is None else validation.validate_name(identity)
        source_name, state = validation.validate_source(source), self._state
        min_end = -math.inf if since is None else validation.validate_time(since)
        max_start = math.inf if until is None else validation.validate_time(until)
        max_count = None if limit is None else validation.validate_count(limit, "limit")

        def find_matches() -> list[Sighting]:
            if name is None:
                attachments = state.attachments.find("kind", AttachmentKind.SIGHTING)
            else:
                ids = sightings.find_sighting_ids(state, state.require_identity_id(name))
                attachments = [state.attachments.by_id[i] for i in ids]
            bound = (max_start, 0)
            if before_id is not None:
                bound = min(bound, (self._require_sighting(before_id).time, before_id))
            attachments = [a for a in attachments if (a.time, a.id) < bound]
            if source_name is not None or since is not None:
                attachments = [
                    a
                    for a in attachments
                    if (header := sightings.decode_sighting_header(a.header)).end >= min_end
                    and source_name in (None, header.source)
                ]
            # Reversed, the list is nearly in order already, which is the heap's best case.
            latest = heapq.nlargest(
                max_count or len(attachments), attachments[::-1], lambda a: (a.time, a.id)
            )
            return list(map(self._build_sighting, latest))

        return self._manager.read_latest(find_matches)

    def get_sighting(self, sighting_id: int) -> Sighting:
        """Return one sighting. Raises `NotFound` if the gallery has none with this id."""
        return self._manager.read_latest(lambda: self._build_sighting(self._require_sighting(sighting_id)))

    def get_sighting_poses(self, sighting_id: int) -> "Walk | None":
        """Return the walk that was kept with a sighting, or None. Raises `NotFound` for an unknown id."""
        from gaitsdk.poses.serialization import deserialize_walk

        content = self._read_sighting_media(sighting_id, AttachmentKind.POSES)
        return None if content is None else deserialize_walk(content)

    def get_sighting_thumbnail(self, sighting_id: int) -> bytes | None:
        """Return the JPEG that was kept with a sighting, or None. Raises `NotFound` for an unknown id."""
        return self._read_sighting_media(sighting_id, AttachmentKind.THUMBNAIL)

    def get_thumbnail(self, sample_id: int) -> bytes | None:
        """Return the JPEG that was kept with a sample, or None. Raises `NotFound` for an unknown id."""
        validated_id = validation.validate_sample_id(sample_id)

        def find_thumbnails() -> list[Attachment]:
            self._state.require_samples([validated_id])
            attachments = self._state.attachments.find("sample_id", validated_id)
            return [a for a in attachments if a.kind == AttachmentKind.THUMBNAIL][-1:]

        payloads = self._manager.read_payloads(self._manager.read_latest(find_thumbnails))
        return next(iter(payloads.values()), None)

    def attach_media(
        self, sample_id: int, *, poses: "Walk | None" = None, thumbnail: bytes | None = None
    ) -> None:
        """Keep a walk or a JPEG image with a sample. Each replaces any that was attached before.

        Raises:
            NotFound: The gallery has no such sample.
            InvalidArgument: `poses` is not a `Walk`, or `thumbnail` is not a JPEG of at most 1 MiB.
        """
        validated_id, state = validation.validate_sample_id(sample_id), self._state
        media = _serialize_media(poses, thumbnail)

        def plan() -> tuple[ChangeSet, None]:
            state.require_samples([validated_id])
            existing = state.attachments.find("sample_id", validated_id)
            change = ChangeSet(
                removed_attachments=[a.id for a in existing if a.kind in media and not a.parent_id]
            )
            time = float(state.get_columns([validated_id]).times[0])
            for kind, content in media.items():
                mutations.append_attachment(
                    state, change, kind, time, sample_id=validated_id, payload=content
                )
            return change, None

        self._manager.write(plan)

    def remove_sightings(self, sighting_ids: int | Iterable[int]) -> None:
        """Erase sightings with their poses and thumbnails. Their samples stay.

        Raises:
            NotFound: The gallery has no such sighting. None is erased.
        """
        ids = sorted(set(validation.validate_list(sighting_ids, validation.validate_sample_id)))

        def plan() -> tuple[ChangeSet, None]:
            return ChangeSet(removed_attachments=[self._require_sighting(i).id for i in ids]), None

        if ids:
            self._manager.write(plan)

    def _require_sighting(self, sighting_id: int) -> Attachment:
        attachment = self._state.attachments.by_id.get(validation.validate_sample_id(sighting_id))
        if attachment is None or attachment.kind != AttachmentKind.SIGHTING:
            raise NotFound(f"The gallery has no sighting {sighting_id}. It was removed, or never stored.")
        return attachment

    def _read_sighting_media(self, sighting_id: int, kind: AttachmentKind) -> bytes | None:
        children = self._manager.read_latest(
            lambda: sightings.find_children(self._state, self._require_sighting(sighting_id).id, kind)
        )
        return next(iter(self._manager.read_payloads(children).values()), None)

    def _build_sighting(self, attachment: Attachment) -> Sighting:
        state, header = self._state, sightings.decode_sighting_header(attachment.header)
        identity_id, sample_id = sightings.get_subject_ids(state, attachment.id)
        children = state.attachments.find("parent_id", attachment.id)
        candidates: dict[str, Candidate] = {}
        for child in children:
            if child.kind == AttachmentKind.SIGHTING_CANDIDATE and child.identity_id:
                name = state.names[state.get_canonical_id(child.identity_id)]
                candidates.setdefault(name, Candidate(name, *sightings.decode_candidate_header(child.header)))
        kinds = {child.kind for child in children}
        return Sighting(
            id=attachment.id,
            source=header.source,
            start=attachment.time,
            end=header.end,
            status=header.status,
            identity=state.names.get(identity_id),
            probability=header.probability,
            candidates=tuple(candidates.values()),
            sample_id=sample_id,
            metadata=json.loads(header.metadata) if header.metadata else None,
            has_poses=AttachmentKind.POSES in kinds,
            has_thumbnail=AttachmentKind.THUMBNAIL in kinds,
        )


def _serialize_media(poses: "Walk | None", thumbnail: bytes | None) -> dict[str, bytes]:
    """Return the payloads by attachment kind."""
    media: dict[str, bytes] = {}
    if poses is not None:
        from gaitsdk.poses import Walk
        from gaitsdk.poses.serialization import serialize_walk

        if not isinstance(poses, Walk):
            raise InvalidArgument(f"poses must be a Walk, not {type(poses).__name__}.")
        media[AttachmentKind.POSES] = serialize_walk(poses)
    if thumbnail is not None:
        is_jpeg = isinstance(thumbnail, bytes) and thumbnail.startswith(_JPEG_SIGNATURE)
        if not is_jpeg or len(thumbnail) > MAX_THUMBNAIL_BYTES:
            raise InvalidArgument(f"thumbnail must be a JPEG image of at most {MAX_THUMBNAIL_BYTES:,} bytes.")
        media[AttachmentKind.THUMBNAIL] = thumbnail
    return media
