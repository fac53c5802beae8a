"""`LiveTracks`: from a tracker's output to one decision for each person in view."""

import json
import math
import time as clock
from collections.abc import Callable, Hashable, Iterable, Sequence
from numbers import Real
from typing import Any, Self

from numpy.typing import ArrayLike

from gaitsdk import validation
from gaitsdk.errors import InvalidArgument, PoseFileError
from gaitsdk.gallery import Gallery
from gaitsdk.live.identifier import Storing, TrackIdentifier
from gaitsdk.live.summary import TrackSummary, record_sighting
from gaitsdk.live.track import HOP_SECONDS, Observation, Track, downgrade_to_unsure
from gaitsdk.poses.geometry import apply_aspect_ratio, validate_aspect_ratio
from gaitsdk.poses.skeletons import convert_keypoints, validate_skeleton
from gaitsdk.poses.tracking import MAX_ABSENCE_SECONDS
from gaitsdk.results import Decision
from gaitsdk.validation import FloatArray, Metadata, Time

# Outliers that persist for this long indicate an id switch.
_MAX_OUTLIER_SECONDS = 0.25
_MAX_OUTLIER_COUNT = 30
_HISTORY_SECONDS = 20.0
# September 2001. No monotonic clock has run for so long, so later times are seconds since 1970.
_MIN_EPOCH_SECONDS = 1e9


class LiveTracks:
    """Identifies the people in view of one camera. Use it from one thread; several may share a gallery.

    A track ends when its id is absent for two seconds, switches to another person, or is evicted.

    Args:
        gallery: A gallery that has an embedder.
        store: "nothing", "known" or "everyone": which tracks store a sample.
        source: The name of the camera.
        target_fpir: The fraction of non-mated tracks that may ever be called known, however long they
            last. The default is the gallery's.
        most_tracks: The maximum number of tracks. Beyond it, the least recently seen is evicted.
        on_end: Called with the id and the final decision of each track that ends. It may call
            `get_summary` for the track's times and poses.
        metadata: A dict of plain JSON for each stored sample and sighting, or a function from the track's
            id to one.
        time_origin: When the footage's `time` was 0, as a datetime or seconds since 1970. By default a
            `time` is seconds since 1970 if it can be, and otherwise the system clock dates each track.
        sightings: Whether to store a sighting for each track, with its poses under `keep_poses`.
        skeleton: The joint order, as in `read_walks`. The default depends on the number of joints.
        aspect_ratio: The image's width over its height, for normalized coordinates.

    Raises:
        InvalidArgument: An argument is invalid, or the gallery has no embedder.
    """

    _always_keeps_history = False

    def __init__(
        self,
        gallery: Gallery,
        *,
        store: Storing | str = Storing.NOTHING,
        source: str | None = None,
        target_fpir: float | None = None,
        most_tracks: int = 1000,
        on_end: Callable[[Any, Decision], object] | None = None,
        metadata: Metadata | Callable[[Any], Metadata | None] | None = None,
        time_origin: Time | None = None,
        sightings: bool = False,
        skeleton: str | Sequence[str] | None = None,
        aspect_ratio: float | None = None,
    ) -> None:
        if store not in tuple(Storing):
            raise InvalidArgument(f"store must be 'nothing', 'known' or 'everyone', not {store!r}.")
        if gallery.embedder is None:
            raise InvalidArgument("gallery has no embedder. Open it with embedder=Embedder(...).")
        self._gallery, self._on_end = gallery, on_end
        self._source, self._stores_sightings = validation.validate_source(source), sightings
        self._identifier = TrackIdentifier(
            gallery, gallery.embedder, Storing(store), self._source, self._get_sample_fields
        )
        # A copy, since the caller's dict may change or become invalid before a track ends.
        self._metadata = (
            metadata if callable(metadata) else json.loads(validation.validate_metadata(metadata) or "null")
        )
        self.time_origin = None if time_origin is None else validation.validate_time(time_origin)
        self._skeleton, self._aspect_ratio = validate_skeleton(skeleton), validate_aspect_ratio(aspect_ratio)
        keeps_history = self._always_keeps_history or on_end or sightings or gallery.keep_poses
        self._history_seconds = _HISTORY_SECONDS if keeps_history else 0
        self._ending_tracks: dict[Hashable, Track] = {}
        self._target_fpir = (
            gallery.target_fpir if target_fpir is None else validation.validate_fpir(target_fpir)
        )
        self._max_track_count = validation.validate_count(most_tracks, "most_tracks")
        self._tracks: dict[Hashable, Track] = {}
        self._last_expiry_time = -math.inf

    def update(self, track_id: Hashable, keypoints: ArrayLike, time: float) -> Decision | None:
        """Add one pose to a track.

        Args:
            track_id: The tracker's id.
            keypoints: Shape (joints, channels), in any skeleton that `read_walks` accepts.
            time: Seconds on any monotonic clock.

        Returns:
            The track's current decision, which is None for about its first two seconds of walking.

        Raises:
            InvalidArgument: An argument has the wrong shape or type.
        """
        (decision,) = self.update_many([track_id], [keypoints], time).values()
        return decision

    def update_many(
        self, track_ids: Iterable[Any], keypoints: Any, time: float
    ) -> dict[Any, Decision | None]:
        """Run `update` for every person in one frame.

        Args:
            track_ids: N distinct ids.
            keypoints: Shape (N, joints, channels).
            time: Seconds on any monotonic clock.

        Returns:
            The current decision of each track, by id.

        Raises:
            InvalidArgument: An argument has the wrong shape or type, or an id repeats.
        """
        # Tensors hash by address, and the elements of an array are NumPy's own numbers.
        ids = [track_id.item() if hasattr(track_id, "item") else track_id for track_id in track_ids]
        poses = self._convert_poses(keypoints) if ids else ()
        if not isinstance(time, Real) or not abs(time := float(time)) < 1e15:
            raise InvalidArgument(
                f"time must be a number of seconds, such as time.monotonic(), not {time!r}."
            )
        if (
            len(poses) != len(ids)
            or not all(isinstance(i, Hashable) and i is not None for i in ids)
            or len(set(ids)) != len(ids)
        ):
            raise InvalidArgument(
                f"track_ids is {str(ids)[:80]}, but each of the {len(poses)} poses needs its own track id."
            )
        if abs(time - self._last_expiry_time) > MAX_ABSENCE_SECONDS / 4:
            self._last_expiry_time = time
            for track_id in [i for i, track in self._tracks.items() if track.has_expired(time)]:
                self.end(track_id)
        for track_id, pose in zip(ids, poses, strict=True):
            # A view would keep the whole frame's array alive.
            if observation := Observation.from_pose(pose.copy(), time):
                self._process_observation(track_id, observation)
        return {track_id: self.decision(track_id) for track_id in ids}

    def decision(self, track_id: Hashable) -> Decision | None:
        """Return the track's current decision, or None if it has none or the id is unknown."""
        track = self._tracks.get(track_id)
        if track is None or track.decision is None:
            return None
        return downgrade_to_unsure(track.decision) if track.outliers else track.decision

    def refusal(self, track_id: Hashable) -> str | None:
        """Return why the embedder refused the track's latest window, or None if it did not."""
        return self._tracks[track_id].refusal if track_id in self._tracks else None

    def end(self, track_id: Hashable) -> Decision | None:
        """Evaluate a track once more and discard it. Return its final decision, if it has one."""
        track = self._tracks.pop(track_id, None)
        if track is None:
            return None
        self._ending_tracks[track_id] = track
        try:
            self._identifier.finalize(track, self._tracks.values())
            self._report_end(track_id, track.decision)
        finally:
            self._ending_tracks.pop(track_id, None)
        return track.decision

    def get_summary(self, track_id: Hashable) -> TrackSummary | None:
        """Return the times and poses of a track that is open, or for which `on_end` is running; else None."""
        track = self._ending_tracks.get(track_id) or self._tracks.get(track_id)
        if track is None:
            return None
        decision, walk = self.decision(track_id) or track.decision, track.build_history()
        start, end = track.start + track.time_origin, track.latest.time + track.time_origin
        walk.start_time = track.start + track.time_origin + walk.first_frame / walk.fps
        return TrackSummary(track_id, start, end, track.start, decision, track.refusal, walk, track.embedding)

    def close(self) -> None:
        """End every track."""
        for track_id in list(self._tracks):
            self.end(track_id)

    def __len__(self) -> int:
        return len(self._tracks)

    def __contains__(self, track_id: Hashable) -> bool:
        return track_id in self._tracks

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _convert_poses(self, keypoints: Any) -> FloatArray:
        poses = convert_keypoints(keypoints, self._skeleton)
        try:
            apply_aspect_ratio(poses, self._aspect_ratio)
        except PoseFileError as error:
            raise error.with_prefix("keypoints: ", InvalidArgument) from None
        return poses

    def _report_end(self, track_id: Hashable, decision: Decision | None) -> None:
        if decision is None:
            return
        if self._stores_sightings and (summary := self.get_summary(track_id)):
            gallery, metadata = self._gallery, self._get_metadata(track_id)
            record_sighting(gallery, summary, self._source, metadata, gallery.keep_poses)
        if self._on_end is not None:
            self._on_end(track_id, decision)

    def _get_metadata(self, track_id: Hashable) -> Metadata | None:
        metadata: Metadata | None = self._metadata(track_id) if callable(self._metadata) else self._metadata
        return metadata

    def _get_sample_fields(self, track: Track) -> dict[str, Any]:
        track_id = next(
            i for i, other in (*self._ending_tracks.items(), *self._tracks.items()) if other is track
        )
        return {
            "time": track.start + track.time_origin,
            "metadata": self._get_metadata(track_id),
            "poses": track.build_history() if self._gallery.keep_poses else None,
        }

    def _process_observation(self, track_id: Hashable, observation: Observation) -> None:
        track = self._tracks.get(track_id)
        if track is None or track.has_expired(observation.time):
            self._start_track(track_id, [observation])
        elif observation.time <= (track.outliers[-1] if track.outliers else track.latest).time:
            return
        elif track.continues_outliers(observation):
            track.outliers.append(observation)
            if (
                observation.time - track.outliers[0].time >= _MAX_OUTLIER_SECONDS
                or len(track.outliers) >= _MAX_OUTLIER_COUNT
            ):
                self._start_track(track_id, track.outliers)
        elif not observation.can_follow(track.latest):
            track.outliers = [observation]
        else:
            track.outliers = []
            track.add_observation(observation)
            if observation.time >= track.next_evaluation_time:
                track.next_evaluation_time = observation.time + HOP_SECONDS
                self._identifier.evaluate(track, self._tracks.values())

    def _start_track(self, track_id: Hashable, observations: list[Observation]) -> None:
        self.end(track_id)
        if len(self._tracks) >= self._max_track_count:
            self.end(min(self._tracks, key=lambda i: self._tracks[i].latest.time))
        self._tracks[track_id] = track = Track(observations[0], self._target_fpir, self._history_seconds)
        if self.time_origin is not None:
            track.time_origin = self.time_origin
        elif not _MIN_EPOCH_SECONDS < track.start < 100 * _MIN_EPOCH_SECONDS:
            track.time_origin = clock.time() - observations[-1].time
        for observation in observations[1:]:
            track.add_observation(observation)
