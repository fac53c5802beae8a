"""Converting a walk to the clips that a backbone reads, in training and in inference."""

import math
from dataclasses import dataclass
from enum import StrEnum

import numpy as np
from numpy.typing import NDArray

from gaitsdk.errors import InvalidArgument, UnusableWalk
from gaitsdk.poses.skeleton import (
    ANKLES,
    HIPS,
    LEGS,
    SHOULDERS,
    compute_body_size,
    compute_midpoint,
    compute_torso_length,
)
from gaitsdk.poses.walk import DEFAULT_FPS, Walk, validate_fps
from gaitsdk.validation import FloatArray

CLIP_FRAMES = 48
# Fractions of the frame count and of the body size, respectively.
_MIN_VISIBLE_FRACTION = 0.5
_MIN_ANKLE_MOTION = 0.01
_EPSILON = np.float32(1e-9)


class Normalisation(StrEnum):
    """How the coordinates of a clip are normalized."""

    BODY = "body"
    """Center each frame on the hips, and divide by the trend of the body's size over the clip."""
    TORSO = "torso"
    """Center each frame on the hips, and divide by that frame's torso length."""
    PIXELS = "pixels"
    """Keep image coordinates, which ties a model to its cameras."""


@dataclass(frozen=True)
class Preprocessing:
    """The input that a backbone expects.

    Args:
        frames: The number of frames in a clip.
        channels: 2 for x and y, or 3 to add the confidence.
        fps: The frame rate to which walks are resampled.
        normalisation: How coordinates are normalized.
        scale: The factor applied after normalization.
        origin: The offset in x and y that is added last.
        uses_confidence: If false, a third channel holds ones.

    Raises:
        InvalidArgument: An argument is out of range.
    """

    frames: int = CLIP_FRAMES
    channels: int = 2
    fps: float = DEFAULT_FPS
    normalisation: Normalisation = Normalisation.BODY
    scale: float = 1.0
    origin: tuple[float, float] = (0.0, 0.0)
    uses_confidence: bool = True

    def __post_init__(self) -> None:
        validate_fps(self.fps)
        if not isinstance(self.frames, int) or self.frames < 8:
            raise InvalidArgument(f"frames must be an integer of at least 8, not {self.frames!r}.")
        if self.channels not in (2, 3):
            raise InvalidArgument(f"channels must be 2 or 3, not {self.channels!r}.")
        if self.normalisation not in tuple(Normalisation):
            raise InvalidArgument(
                f"normalisation must be one of {', '.join(Normalisation)}, not {self.normalisation!r}."
            )
        x, y = self.origin
        object.__setattr__(self, "origin", (float(x), float(y)))
        object.__setattr__(self, "scale", float(self.scale))

    def clips(self, walk: Walk) -> FloatArray:
        """Return half-overlapping clips of the walking, of shape (clips, frames, 17, channels).

        Raises:
            UnusableWalk: The walk is too short, is occluded, or shows a person standing still.
        """
        keypoints = self.select_usable_frames(walk)
        clips = keypoints[self.compute_covering_indices(len(keypoints))]
        is_walking = _compute_ankle_motion(clips[..., :2]) >= _MIN_ANKLE_MOTION
        if not is_walking.any():
            raise UnusableWalk("The person is standing still. Give a stretch in which they walk.")
        return self.normalize(clips[is_walking])

    def compute_covering_indices(self, length: int) -> NDArray[np.int64]:
        """Return the frame indices, (clips, frames), of half-overlapping clips over `length` frames."""
        extra_frame_count = max(length - self.frames, 0)
        starts = (
            np.linspace(0, extra_frame_count, math.ceil(2 * extra_frame_count / self.frames) + 1)
            .round()
            .astype(np.int64)
        )
        return compute_clip_indices(starts, self.frames, length)

    def select_usable_frames(self, walk: Walk) -> FloatArray:
        """Return keypoints (frames, 17, 3) at this frame rate, with gaps interpolated.

        Raises:
            UnusableWalk: The walk is too short, or the legs or shoulders are mostly missing.
        """
        seen = walk.seen
        present = np.flatnonzero(seen.any(axis=1))
        seconds, min_seconds = walk.seen_seconds, self.frames / 2 / self.fps
        if seconds < min_seconds:
            raise UnusableWalk(
                f"The walk is too short: the person is seen for {seconds:.2f} s ({len(present)} frames at "
                f"{walk.fps:g} a second), and this model needs {min_seconds:.2f} s."
            )
        for part, joints in (("legs", LEGS), ("shoulders", SHOULDERS)):
            # One side is enough: a side view hides the other.
            visible = np.all(seen[present, joints].reshape(len(present), -1, 2).any(axis=2), axis=1).mean()
            if visible < _MIN_VISIBLE_FRACTION:
                raise UnusableWalk(
                    f"The {part} are out of view in {1 - visible:.0%} of the frames. Film the whole body."
                )
        return resample(walk.without_flips().filled()[present[0] : present[-1] + 1], walk.fps, self.fps)

    def normalize(self, clips: FloatArray) -> FloatArray:
        """Convert (clips, frames, 17, 3) in image coordinates to (clips, frames, 17, channels)."""
        points = clips[..., :2]
        if self.normalisation != Normalisation.PIXELS:
            by_body = self.normalisation == Normalisation.BODY
            size = (
                _fit_size_trend(compute_body_size(points))
                if by_body
                else _clamp_sizes(compute_torso_length(points))
            )
            points = (points - compute_midpoint(points, HIPS)[..., None, :]) / size[..., None, None]
        inputs = np.ones((*clips.shape[:-1], self.channels), np.float32)
        for axis in range(2):
            inputs[..., axis] = points[..., axis] * self.scale + self.origin[axis]
        if self.channels == 3 and self.uses_confidence:
            inputs[..., 2] = clips[..., 2]
        return inputs


def resample(keypoints: FloatArray, fps: float, target_fps: float) -> FloatArray:
    """Interpolate keypoints of shape (frames, 17, 3) linearly from `fps` to `target_fps`."""
    if fps == target_fps:
        return keypoints
    times = np.arange(math.floor((len(keypoints) - 1) * target_fps / fps) + 1) * (fps / target_fps)
    before = times.astype(np.int64)
    after = np.minimum(before + 1, len(keypoints) - 1)
    weight = (times - before).astype(np.float32)[:, None, None]
    resampled: FloatArray = keypoints[before] * (1 - weight) + keypoints[after] * weight
    return resampled


def compute_clip_indices(
    starts: NDArray[np.int64], frames: int, length: int | NDArray[np.int64]
) -> NDArray[np.int64]:
    """Return frame indices of shape (clips, frames). Indices past `length` are reflected."""
    last = np.maximum(np.reshape(length, (-1, 1)) - 1, 1)
    reflected = last - np.abs((starts[:, None] + np.arange(frames)) % (2 * last) - last)
    indices: NDArray[np.int64] = np.minimum(reflected, np.reshape(length, (-1, 1)) - 1)
    return indices


def _clamp_sizes(sizes: FloatArray) -> FloatArray:
    """Apply a lower bound, so that a degenerate pose causes no division by zero."""
    clamped: FloatArray = np.maximum(sizes, 0.25 * sizes.mean(axis=-1, keepdims=True) + _EPSILON)
    return clamped


def _fit_size_trend(sizes: FloatArray) -> FloatArray:
    """Return a smoothed size for each frame. At constant speed, 1 / size is linear in time."""
    distance = 1 / _clamp_sizes(sizes)
    time = np.linspace(-1, 1, sizes.shape[-1], dtype=np.float32)
    slope = distance @ time / (time @ time)
    line = distance.mean(axis=-1, keepdims=True) + slope[..., None] * time
    trend: FloatArray = np.reciprocal(_clamp_sizes(line))
    return trend


def _compute_ankle_motion(points: FloatArray) -> FloatArray:
    """Return the amplitude of the ankles' relative motion in each clip, in body sizes."""
    gap = points[..., ANKLES.start, :] - points[..., ANKLES.start + 1, :]
    gap = gap / _fit_size_trend(compute_body_size(points))[..., None]
    # The autocovariance at lag 2 measures the swing and excludes per-frame noise.
    gap -= gap.mean(axis=1, keepdims=True)
    motion: FloatArray = np.sqrt(np.maximum((gap[:, 2:] * gap[:, :-2]).sum(axis=2).mean(axis=1), 0))
    return motion
