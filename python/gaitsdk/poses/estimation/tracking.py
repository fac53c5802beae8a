"""The pose file tracker, applied to a video: to all its detections at once, or as they arrive."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count

import numpy as np
from numpy.typing import NDArray

from gaitsdk.poses.estimation.crossings import Centers, Values, assign_crossing_rows, find_crossing_rows
from gaitsdk.poses.estimation.frames import Frame
from gaitsdk.poses.skeleton import HIPS, SHOULDERS
from gaitsdk.poses.tracking import MAX_ABSENCE_SECONDS, track_detections
from gaitsdk.validation import FloatArray, IndexArray

# Shorter tracks are false detections, or people who only touch the border of the frame.
MIN_TRACK_SECONDS = 0.5
# From the torso to the border, in body heights: below the first, the stride is cut off. A person who
# disappears within the second has left the frame, and whoever appears there next starts a new track.
_MIN_BORDER_DISTANCE, _EXIT_BORDER_DISTANCE = 0.12, 0.4
_MIN_EXIT_SECONDS = 0.35
_LOOKAHEAD_SECONDS, _TRACKING_INTERVAL_SECONDS = 0.7, 0.3
_TORSO_JOINTS = np.r_[SHOULDERS, HIPS]
_NO_ID = 0


def track_people(
    times: NDArray[np.float64], poses: FloatArray, fps: float, size: tuple[int, int]
) -> Iterator[IndexArray]:
    """Yield the rows of each track, for poses (N, 17, 3) at sorted `times` in frames of `size`."""
    centers, heights = _measure_bodies(poses, size[1])
    x, y = centers.real, centers.imag
    border_distances = np.minimum.reduce([x, y, size[0] - x, size[1] - y]) / heights
    is_inside = border_distances > _MIN_BORDER_DISTANCE
    is_crossing = find_crossing_rows(times, centers, heights)
    kept_rows = np.flatnonzero(is_inside & ~is_crossing)
    if not len(kept_rows):
        return
    ticks = (times[kept_rows] * fps).round().astype(np.int64)
    tracks = [kept_rows[track] for track in track_detections(ticks, poses[kept_rows], fps)]
    if is_crossing.any():
        tracks = assign_crossing_rows(
            tracks, np.flatnonzero(is_inside & is_crossing), times, centers, heights
        )
    for rows in tracks:
        is_gap = np.diff(times[rows]) > max(_MIN_EXIT_SECONDS, 2.5 / fps)
        is_exit = is_gap & (border_distances[rows[:-1]] < _EXIT_BORDER_DISTANCE)
        for part in np.split(rows, np.flatnonzero(is_exit) + 1):
            if len(part) > 1 and times[part[-1]] - times[part[0]] >= MIN_TRACK_SECONDS:
                yield part


def _measure_bodies(poses: FloatArray, frame_height: int) -> tuple[Centers, Values]:
    """Return each torso's center as a complex number, which is 0 without a torso, and each body's height."""
    x, y, confidence = poses[:, _TORSO_JOINTS].astype(np.float64).transpose(2, 0, 1)
    centers = ((x + 1j * y) * confidence).sum(axis=1) / (confidence.sum(axis=1) + 1e-9)
    tops = poses[..., 1].min(axis=1, where=poses[..., 2] > 0, initial=frame_height)
    return centers, np.maximum(poses[..., 1].max(axis=1) - tops, 1, dtype=np.float64)


@dataclass
class TrackedFrame:
    """A frame with its poses (N, 17, 3) and their track ids. `poses` is None if it was not examined."""

    frame: Frame
    poses: FloatArray | None
    ids: list[int] = field(default_factory=list)


class IncrementalTracker:
    """Runs `track_people` on a sliding window, and releases each frame once the following second is known."""

    def __init__(self, fps: float, track_ids: "count[int]") -> None:
        self._fps, self._track_ids = fps, track_ids
        self._pending: deque[TrackedFrame] = deque()
        # The time, pose and track id of the recently released detections.
        self._history: deque[tuple[float, FloatArray, int]] = deque()

    def update(self, frame: Frame, poses: FloatArray | None) -> list[TrackedFrame]:
        """Add the next frame, and return the earlier ones whose track ids are now final."""
        self._pending.append(TrackedFrame(frame, poses))
        if frame.time - self._pending[0].frame.time < _LOOKAHEAD_SECONDS + _TRACKING_INTERVAL_SECONDS:
            return []
        return self._release_until(frame.time - _LOOKAHEAD_SECONDS)

    def flush(self) -> list[TrackedFrame]:
        """Return all pending frames."""
        return self._release_until(self._pending[-1].frame.time) if self._pending else []

    def _release_until(self, end_time: float) -> list[TrackedFrame]:
        min_time = self._pending[0].frame.time - MAX_ABSENCE_SECONDS - MIN_TRACK_SECONDS
        while self._history and self._history[0][0] < min_time:
            self._history.popleft()
        ids = iter(self._assign_ids(end_time))
        released = []
        while self._pending and self._pending[0].frame.time <= end_time:
            released.append(entry := self._pending.popleft())
            if entry.poses is not None:
                all_ids = [next(ids) for _ in entry.poses]
                self._history += (
                    (entry.frame.time, *pair) for pair in zip(entry.poses, all_ids, strict=True)
                )
                entry.poses = entry.poses[np.flatnonzero(all_ids)]
                entry.ids = list(filter(None, all_ids))
        return released

    def _assign_ids(self, end_time: float) -> list[int]:
        """Return a track id, or `_NO_ID`, for each pending pose."""
        pending = [
            (entry.frame.time, pose, _NO_ID)
            for entry in self._pending
            for pose in (() if entry.poses is None else entry.poses)
        ]
        if not pending:
            return []
        times, poses, ids = map(np.array, zip(*self._history, *pending, strict=True))
        first_pending_row = len(self._history)
        last_row_by_id = {track_id: row for row, track_id in enumerate(ids.tolist())}
        for rows in track_people(times, poses, self._fps, self._pending[-1].frame.size):
            new_rows = rows[(rows >= first_pending_row) & (times[rows] <= end_time)]
            if len(new_rows):
                # An id continues in the track that has its latest pose, so no two tracks share one.
                inherited_ids = [ids[row] for row in rows if ids[row] and last_row_by_id[ids[row]] == row]
                ids[new_rows] = inherited_ids[-1] if inherited_ids else next(self._track_ids)
        return list(ids[first_pending_row:].tolist())
