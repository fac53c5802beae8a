"""Grouping detections into tracks, with or without a tracker's ids."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from gaitsdk.poses.skeleton import JOINT_COUNT
from gaitsdk.validation import FloatArray, IndexArray

MAX_ABSENCE_SECONDS = 2.0
# Distances are in body heights. Two closer poses in one frame are duplicate detections.
_MAX_DUPLICATE_DISTANCE = 0.05
# Between consecutive frames: the limit for an unambiguous match, and for any match.
_MAX_TRACKLET_DISTANCE, _MAX_LINK_DISTANCE = 0.12, 0.55
_MAX_SPEED = 2.0
_UNCERTAINTY_PER_SECOND = 0.25
_VELOCITY_WINDOW_SECONDS = 0.5
# Ids that jump more often are per-frame indices, not track ids.
_MAX_JUMP_FRACTION = 0.02
_BATCH_ROW_COUNT = 256
_PAIR_SUMS = np.concatenate(
    [np.eye(JOINT_COUNT)[:1], np.eye(JOINT_COUNT)[1::2] + np.eye(JOINT_COUNT)[2::2]]
).T.astype(np.float32)


class PoseOutlines:
    """Poses reduced to the midpoint of each left/right pair, so that flips do not change them.

    Positions are complex numbers.
    """

    def __init__(self, poses: FloatArray) -> None:
        x, y, confidence = poses.transpose(2, 0, 1)
        self.weights = confidence @ _PAIR_SUMS + np.float32(1e-12)
        self.points = ((x * confidence) @ _PAIR_SUMS + 1j * ((y * confidence) @ _PAIR_SUMS)) / self.weights
        self.confidence = self.weights.sum(axis=1)
        self.centers = (self.points * self.weights).sum(axis=1) / self.confidence
        radii = (np.abs(self.points - self.centers[:, None]) * self.weights).sum(axis=1) / self.confidence
        self.heights = 3.8 * radii + np.float32(1e-12)

    def compute_distances(
        self, first: IndexArray, second: IndexArray, shift: complex | np.ndarray = 0
    ) -> FloatArray:
        """Return the distance in body heights from each pose in `first`, shifted, to that in `second`."""
        weights = np.minimum(self.weights[first], self.weights[second])
        weighted_sums = (np.abs(self.points[second] - self.points[first] - shift) * weights).sum(axis=1)
        distances: FloatArray = (
            weighted_sums / weights.sum(axis=1) / ((self.heights[first] + self.heights[second]) / 2)
        )
        return distances


def _is_reachable(distances: FloatArray, seconds: np.ndarray | float) -> NDArray[np.bool_]:
    """Return whether a person can cover each distance in that time."""
    return distances < _MAX_LINK_DISTANCE + _MAX_SPEED * seconds


def track_detections(
    frames: IndexArray, poses: FloatArray, fps: float, ids: IndexArray | None = None
) -> list[IndexArray]:
    """Group detections by person.

    Args:
        frames: The frame number of each detection, shape (N,), in ascending order.
        poses: Shape (N, 17, 3), with zeros for missing joints.
        fps: The frame rate.
        ids: A tracker's id for each detection. They are ignored if they do not follow people.

    Returns:
        The row indices of each track, in order of time.
    """
    outlines, rows = PoseOutlines(poses), np.arange(len(frames))
    steps = frames[1:] - frames[:-1]
    if not steps.all():
        rows = _remove_duplicates(frames, outlines)
    elif (
        ids is None
        and (steps <= 2).all()
        and (outlines.compute_distances(rows[:-1], rows[1:]) < _MAX_LINK_DISTANCE).all()
    ):
        return [rows]
    tracks = None if ids is None else _group_by_track_id(rows, frames, ids, outlines, fps)
    return tracks or _link_tracklets(_build_tracklets(rows, frames, outlines, fps), frames, outlines, fps)


def split_single_track(frames: IndexArray, poses: FloatArray, fps: float) -> list[IndexArray]:
    """Split the output of a single-person estimator at long absences, and where it switches to someone else.

    The arguments and the result are those of `track_detections`, with strictly increasing `frames`.
    """
    outlines, rows = PoseOutlines(poses), np.arange(len(frames))
    seconds = np.diff(frames) / fps
    is_boundary = seconds > MAX_ABSENCE_SECONDS
    # The limit is twice the tracker's, since nothing here links the parts again.
    distances = outlines.compute_distances(rows[:-1], rows[1:]) * np.float32(0.5)
    jumps = np.flatnonzero(~_is_reachable(distances, seconds))
    # An outlier jumps back, so a switch is a jump with no other near it.
    margins = np.diff(jumps, prepend=-1, append=len(seconds))
    is_boundary[jumps[np.minimum(margins[:-1], margins[1:]) > fps]] = True
    return np.split(rows, np.flatnonzero(is_boundary) + 1)


def _remove_duplicates(frames: IndexArray, outlines: PoseOutlines) -> IndexArray:
    keep = np.ones(len(frames), bool)
    for first, second in _iterate_pairs(np.arange(len(frames)) + 1, np.searchsorted(frames, frames, "right")):
        same = outlines.compute_distances(first, second) < _MAX_DUPLICATE_DISTANCE
        keep[np.where(outlines.confidence[first] < outlines.confidence[second], first, second)[same]] = False
    return np.flatnonzero(keep)


def _group_by_track_id(
    rows: IndexArray, frames: IndexArray, ids: IndexArray, outlines: PoseOutlines, fps: float
) -> list[IndexArray]:
    """Return the tracker's tracks, split where an id jumps, or [] if the ids are not track ids."""
    rows = rows[np.argsort(ids[rows], kind="stable")]
    same, seconds = np.diff(ids[rows]) == 0, np.diff(frames[rows]) / fps
    jumps = same & ~_is_reachable(outlines.compute_distances(rows[:-1], rows[1:]), seconds)
    if (same & (seconds == 0)).any() or jumps.sum() > _MAX_JUMP_FRACTION * same.sum() or not same.any():
        return []
    return np.split(rows, np.flatnonzero(~same | jumps | (seconds > MAX_ABSENCE_SECONDS)) + 1)


def _build_tracklets(
    rows: IndexArray, frames: IndexArray, outlines: PoseOutlines, fps: float
) -> list[IndexArray]:
    """Return runs of detections that match unambiguously from frame to frame."""
    times = frames[rows]
    # The video may have been subsampled.
    step = np.diff(times, append=times[-1] + 1)
    step = step[step > 0][:-1].min(initial=max(round(fps / 4), 1))
    links = []
    for first, second in _iterate_pairs(*np.searchsorted(times, [times + step, times + step + 1])):
        distances = outlines.compute_distances(rows[first], rows[second])
        is_near = distances < _MAX_TRACKLET_DISTANCE + _MAX_SPEED / 2 * step / fps
        links.append((distances[is_near], first[is_near], second[is_near]))
    return [rows[chain] for chain in _build_chains(len(rows), links)]


def _link_tracklets(
    tracklets: list[IndexArray], frames: IndexArray, outlines: PoseOutlines, fps: float
) -> list[IndexArray]:
    """Link two tracklets if each, extrapolated at its own velocity, meets the other."""
    if len(tracklets) == 1:
        return tracklets
    span = max(round(_VELOCITY_WINDOW_SECONDS * fps), 1)
    starts, early, late, ends = np.array(
        [(rows[0], rows[:span + 1][-1], rows[-span - 1:][0], rows[-1]) for rows in tracklets]
    ).T  # fmt: skip

    def compute_velocities(first: IndexArray, last: IndexArray) -> np.ndarray:
        # Shrinks the velocity estimate of a short tracklet towards zero.
        elapsed = np.maximum(frames[last] - frames[first], span / 2)
        per_frame: np.ndarray = (outlines.centers[last] - outlines.centers[first]) / elapsed
        return per_frame

    start_velocities, end_velocities = compute_velocities(starts, early), compute_velocities(late, ends)
    latest = frames[ends] + MAX_ABSENCE_SECONDS * fps
    links = []
    for first, second in _iterate_pairs(*np.searchsorted(frames[starts], [frames[ends], latest], "right")):
        end, start = ends[first], starts[second]
        absence = frames[start] - frames[end]
        distances = (
            sum(
                outlines.compute_distances(end, start, (v * absence)[:, None])
                for v in (end_velocities[first], start_velocities[second])
            )
            / 2
        )
        costs = distances + np.abs(np.log(outlines.heights[end] / outlines.heights[start])) / 2
        uncertainty = _UNCERTAINTY_PER_SECOND * absence / fps
        is_near = costs < _MAX_LINK_DISTANCE + uncertainty
        links.append(((costs + uncertainty)[is_near], first[is_near], second[is_near]))
    return [
        np.concatenate([tracklets[tracklet] for tracklet in chain])
        for chain in _build_chains(len(tracklets), links)
    ]


def _iterate_pairs(lows: IndexArray, highs: IndexArray) -> Iterator[tuple[IndexArray, IndexArray]]:
    """Yield the index pairs (i, j) with `lows[i] <= j < highs[i]`, in batches."""
    for start in range(0, len(lows), _BATCH_ROW_COUNT):
        low = lows[start : start + _BATCH_ROW_COUNT]
        counts = highs[start : start + _BATCH_ROW_COUNT] - low
        first = np.arange(start, start + len(low)).repeat(counts)
        yield first, np.arange(len(first)) + (low - counts.cumsum() + counts).repeat(counts)


def _build_chains(count: int, links: list[tuple[FloatArray, IndexArray, IndexArray]]) -> list[list[int]]:
    """Link items greedily by ascending cost, with one successor and one predecessor each."""
    costs, firsts, seconds = map(np.concatenate, zip(*links, strict=True))
    order = np.argsort(costs, kind="stable")
    successors: dict[int, int] = {}
    linked: set[int] = set()
    for first, second in zip(firsts[order].tolist(), seconds[order].tolist(), strict=True):
        if first not in successors and second not in linked:
            successors[first] = second
            linked.add(second)
    chains = [[item] for item in range(count) if item not in linked]
    for chain in chains:
        while chain[-1] in successors:
            chain.append(successors[chain[-1]])
    return chains
