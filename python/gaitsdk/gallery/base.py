"""What the groups of `Gallery` methods share: its parts, and the conversion of arguments."""

import time as clock
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from gaitsdk import _core, validation
from gaitsdk.decisions.engine import DecisionEngine
from gaitsdk.errors import InvalidArgument, InvalidEmbedding
from gaitsdk.gallery.transactions import TransactionManager
from gaitsdk.state import mutations
from gaitsdk.state.attachments import AttachmentKind
from gaitsdk.state.gallery_state import GalleryState
from gaitsdk.state.records import NO_DETAILS, ChangeSet, Identity, SampleDetails
from gaitsdk.validation import FloatArray, Metadata, Name, Time

if TYPE_CHECKING:
    from gaitsdk.decisions.models import DecisionModel
    from gaitsdk.embedder import Embedder
    from gaitsdk.poses import Walk

Probe: TypeAlias = "ArrayLike | Walk"
Probes: TypeAlias = "ArrayLike | Walk | Sequence[Walk]"
Names = Name | Iterable[Name]
OptionalNames = Name | Iterable[Name | None] | None
Times = Time | Iterable[Time] | None
MetadataValues = Metadata | Iterable[Metadata | None] | None
Poses: TypeAlias = "Walk | Iterable[Walk | None] | None"
SampleIds = int | Iterable[int]

_FLOAT32 = np.dtype(np.float32)


class GalleryBase:
    _manager: TransactionManager
    _engine: DecisionEngine
    _state: GalleryState
    _embedder: "Embedder | None"
    _model: "DecisionModel | None"
    _parts: int | None

    @property
    def embedder_name(self) -> str | None:
        """The name of the embedder that fills the gallery, if it has been told one."""
        return self._manager.settings.embedder

    @property
    def embedder(self) -> "Embedder | None":
        """The `Embedder` that was passed, or else the bundled one that the gallery remembers."""
        if self._embedder is None and self.embedder_name:
            from gaitsdk.embedder import SHIPPED, Embedder  # Loads ONNX Runtime.

            if self.embedder_name in SHIPPED:
                self._embedder = Embedder(self.embedder_name)
        return self._embedder

    @property
    def dimension(self) -> int | None:
        """The length of each embedding, or None until the first is stored."""
        return self._manager.read(lambda: self._state.dimension)

    def transaction(self) -> AbstractContextManager[None]:
        """Group the calls in a `with` block. Transactions nest.

        Other threads and processes see all of the calls or none, and an exception undoes them.

        Raises:
            StoreUnavailable: Another writer held the lock for longer than `timeout`.
        """
        return self._manager.transaction()

    def _to_vector(self, embedding: Any) -> FloatArray:
        is_float32 = type(embedding) is np.ndarray and embedding.dtype is _FLOAT32
        if is_float32 and embedding.shape == (self._state.dimension,) and embedding.flags.carray:
            return embedding  # type: ignore[no-any-return]
        rows = self._to_matrix(embedding)
        if len(rows) != 1:
            raise InvalidEmbedding(
                f"embedding has {len(rows)} rows, but one is expected. Use identify_many or enroll_many."
            )
        return rows.reshape(-1)

    def _to_matrix(self, embeddings: Any) -> FloatArray:
        dimension = self._get_expected_dimension()
        items = embeddings if isinstance(embeddings, list | tuple) else [embeddings]
        if not items:
            return np.empty((0, dimension or _core.MIN_DIMENSION), np.float32)
        if hasattr(items[0], "keypoints"):
            embedder = self._require_embedder()
            embeddings = embedder.embed_many(items) if items is embeddings else embedder.embed(*items)
        return validation.validate_matrix(embeddings, dimension, self._parts)

    def _require_embedder(self) -> "Embedder":
        if (embedder := self.embedder) is None:
            raise InvalidArgument(
                f"To pass walks, open the gallery with the Embedder of {self.embedder_name!r}."
                if self.embedder_name
                else "To pass walks, open the gallery with embedder=Embedder()."
            )
        return embedder

    def _get_expected_dimension(self, *, use_background: bool = True) -> int | None:
        """Return the stored dimension, or else that of the embedder, the decision model or the background."""
        if dimension := self._manager.get_dimension() or self.dimension:
            return dimension
        background = self._manager.read(lambda: self._engine.background) if use_background else None
        required = (part.dimension for part in (self._embedder, self._model, background) if part)
        return next(filter(None, required), None)

    def _find_identity_ids(self, names: Sequence[str]) -> list[int]:
        """Skip unknown names: an identity that has been removed meanwhile needs no excluding."""
        return [i for i in map(self._state.find_identity_id, names) if i is not None]

    def _plan_addition(
        self,
        vectors: FloatArray,
        identity_ids: Sequence[int],
        created: Sequence[Identity],
        times: Sequence[float],
        details: Sequence[SampleDetails],
        walks: "Sequence[Walk | None]" = (),
        *,
        by_user: bool,
    ) -> tuple[ChangeSet, list[int]]:
        """Return the change that stores new samples, and their ids. `walks` are from `select_walks`."""
        if retention := self._manager.retention:
            retention.check_times(times, by_user=by_user)
        added = mutations.build_sample_batch(
            self._state, vectors, identity_ids, times, details, by_user=by_user
        )
        change = ChangeSet(created, added)
        if walks and self._manager.settings.keep_poses:
            from gaitsdk.poses.serialization import serialize_walk

            for sample_id, time, walk in zip(added.ids, times, walks, strict=True):
                if walk is not None:
                    mutations.append_attachment(
                        self._state,
                        change,
                        AttachmentKind.POSES,
                        time,
                        sample_id=sample_id,
                        payload=serialize_walk(walk),
                    )
        return change, list(added.ids)

    def _check_dimension(self, vectors: FloatArray) -> None:
        """Another writer may have fixed the dimension since the argument was validated."""
        if vectors.shape[-1] != self._state.dimension:
            validation.validate_matrix(vectors, self._state.dimension)


def validate_sample_ids(sample_ids: SampleIds) -> list[int]:
    return sorted(set(validation.validate_list(sample_ids, validation.validate_sample_id)))


def select_walks(embeddings: Any, poses: Poses, row_count: int) -> "Sequence[Walk | None]":
    """Return the walk behind each row, from `poses` or else from `embeddings`; or nothing."""
    if poses is not None:
        return validation.broadcast_argument(poses, row_count, _validate_walk, "poses")
    items = embeddings if isinstance(embeddings, list | tuple) else [embeddings]
    return items if items and hasattr(items[0], "keypoints") else ()


def _validate_walk(value: object) -> "Walk | None":
    from gaitsdk.poses import Walk

    if value is None or isinstance(value, Walk):
        return value
    raise InvalidArgument(f"poses must be a Walk, not {type(value).__name__}.")


def broadcast_sample_fields(
    row_count: int, time: object, metadata: object, recording: object, source: object
) -> tuple[list[float], list[SampleDetails]]:
    """Return a time and details for each row, from arguments that hold one value or one for each row."""
    times = (
        [clock.time()] * row_count
        if time is None
        else validation.broadcast_argument(time, row_count, validation.validate_time, "time")
    )
    if metadata is None and recording is None and source is None:
        return times, [NO_DETAILS] * row_count
    columns = (
        validation.broadcast_argument(metadata, row_count, validation.validate_metadata, "metadata"),
        validation.broadcast_argument(recording, row_count, validation.validate_recording, "recording"),
        [()] * row_count,
        validation.broadcast_argument(source, row_count, validation.validate_source, "source"),
    )
    return times, list(map(SampleDetails, *columns))
