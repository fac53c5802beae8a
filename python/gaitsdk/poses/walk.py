"""One person's poses over time."""

import math
from numbers import Real
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gaitsdk import _core
from gaitsdk.errors import InvalidArgument
from gaitsdk.poses.skeleton import JOINT_COUNT
from gaitsdk.validation import FloatArray

DEFAULT_FPS = 25.0
MAX_GAP_SECONDS = 0.5
# Far beyond any image, and small enough that squares stay finite in float32.
_MAX_ABSOLUTE_VALUE = 1e12


def validate_fps(fps: float) -> float:
    """Return `fps` as a float; raises `InvalidArgument` unless it is from 1 to 1000."""
    if not isinstance(fps, Real) or not 1 <= float(fps) <= 1000:
        raise InvalidArgument(f"fps must be between 1 and 1000, not {fps!r}.")
    return float(fps)


def compute_max_gap_frames(fps: float) -> int:
    """Return the maximum number of consecutive missing frames that are interpolated."""
    return math.ceil(MAX_GAP_SECONDS * fps)


class Walk:
    """Evenly spaced frames of one person's COCO-17 keypoints, in image coordinates with y down.

    Args:
        keypoints: Shape (frames, 17, 2), or (frames, 17, 3) with the confidence last. A joint that is NaN,
            is at (0, 0) or (-1, -1), or has no positive confidence is missing.
        fps: The frame rate.
        first_frame: The number of the first frame in the source.
        label: The name of the sequence in the source.

    Attributes:
        keypoints: A read-only float32 array of shape (frames, 17, 3), with zeros for missing joints.
        last_frame: The number of the last frame in the source.
        start_time: Seconds since 1970 of the first frame, if the source states it.

    Raises:
        InvalidArgument: `keypoints` has the wrong shape or type, or `fps` is out of range.
    """

    def __init__(
        self, keypoints: ArrayLike, fps: float = DEFAULT_FPS, *, first_frame: int = 0, label: str = ""
    ) -> None:
        self.keypoints = validate_keypoints(keypoints)
        self.keypoints.flags.writeable = False
        self.fps = validate_fps(fps)
        self.first_frame = first_frame
        self.last_frame = first_frame + len(self.keypoints) - 1
        self.label = label
        self.start_time: float | None = None

    @classmethod
    def from_frames(cls, frames: NDArray[np.int64], poses: FloatArray, fps: float, label: str = "") -> Self:
        """Build a walk from numbered frames. Gaps become missing frames, and long gaps are shortened.

        Args:
            frames: Strictly increasing frame numbers, shape (N,).
            poses: Shape (N, 17, 3).
            fps: The frame rate.
            label: The name of the sequence in the source.
        """
        spaced = poses
        if frames[-1] - frames[0] + 1 != len(poses):
            steps = np.minimum(frames[1:] - frames[:-1], compute_max_gap_frames(fps) + 2)
            spaced = np.zeros((steps.sum() + 1, JOINT_COUNT, 3), np.float32)
            spaced[0], spaced[steps.cumsum()] = poses[0], poses[1:]
        walk = cls(spaced, fps, first_frame=int(frames[0]), label=label)
        walk.last_frame = int(frames[-1])
        return walk

    @property
    def seen(self) -> NDArray[np.bool_]:
        """Whether each joint is present, shape (frames, 17)."""
        return self.keypoints[..., 2] > 0

    @property
    def seconds(self) -> float:
        """The duration, including gaps."""
        return len(self) / self.fps

    @property
    def seen_seconds(self) -> float:
        """The time for which the person is visible, including gaps short enough to interpolate."""
        steps = np.diff(np.flatnonzero(self.seen.any(axis=1)), prepend=-np.inf)
        return float(np.where(steps <= compute_max_gap_frames(self.fps) + 1, steps, 1).sum()) / self.fps

    def without_flips(self) -> Self:
        """Return a copy in which the estimator's left/right swaps are corrected."""
        keypoints = _core.correct_flips(self.keypoints, self.fps)
        return type(self)(keypoints, self.fps, first_frame=self.first_frame, label=self.label)

    def filled(self) -> FloatArray:
        """Return keypoints of shape (frames, 17, 3), with missing joints interpolated over time.

        A joint that is never present takes the position of the nearest present joint in COCO order, with
        a confidence of zero.
        """
        filled, seen, time = self.keypoints.copy(), self.seen, np.arange(len(self))
        ever_seen = seen.any(axis=0)
        for joint in np.flatnonzero(ever_seen & ~seen.all(axis=0)):
            known = seen[:, joint]
            for channel in range(3):
                filled[:, joint, channel] = np.interp(time, time[known], filled[known, joint, channel])
        if ever_seen.any():
            donors = np.flatnonzero(ever_seen)
            for joint in np.flatnonzero(~ever_seen):
                # Neighbours on the same side are two apart.
                distance = np.abs(donors - joint) + 2 * ((donors - joint) % 2)
                filled[:, joint, :2] = filled[:, donors[distance.argmin()], :2]
        return filled

    def __len__(self) -> int:
        return len(self.keypoints)

    def __repr__(self) -> str:
        return f"Walk({len(self)} frames from {self.first_frame}, fps={self.fps:g}, label={self.label!r})"


def validate_keypoints(keypoints: ArrayLike) -> FloatArray:
    """Return a float32 copy of shape (frames, 17, 3), with zeros for missing joints.

    Raises:
        InvalidArgument: `keypoints` is not numbers of shape (frames, 17, 2 or 3).
    """
    expected = f"keypoints must be numbers of shape (frames, {JOINT_COUNT}, 2 or 3), in COCO order"
    try:
        array = np.asarray(keypoints)
    except ValueError:
        raise InvalidArgument(f"{expected}, but their frames differ in shape.") from None
    if (
        array.dtype.kind not in "fiu"
        or array.shape[1:] not in ((JOINT_COUNT, 2), (JOINT_COUNT, 3))
        or not len(array)
    ):
        raise InvalidArgument(f"{expected}, not {array.dtype} of shape {array.shape}.")
    poses = np.empty((len(array), JOINT_COUNT, 3), np.float32)
    with np.errstate(over="ignore", invalid="ignore"):
        poses[..., : array.shape[2]] = array
    if array.shape[2] == 2:
        poses[..., 2] = 1
    x, y, confidence = poses.reshape(-1, 3).T.copy()
    is_present = (confidence > 0) & (
        np.maximum(np.maximum(np.abs(x), np.abs(y)), confidence) < _MAX_ABSOLUTE_VALUE
    )
    is_present &= (x != y) | ((x != 0) & (x != -1))
    if not is_present.all():
        poses.reshape(-1, 3)[~is_present] = 0
    return poses
