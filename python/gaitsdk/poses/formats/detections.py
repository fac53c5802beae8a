"""The output of every format's parser: poses, each in a numbered frame of a named sequence."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gaitsdk.errors import PoseFileError
from gaitsdk.poses.frame_rate import MAX_CADENCE
from gaitsdk.poses.options import LastColumn
from gaitsdk.poses.skeletons import JOINT_COUNT_SUMMARY, JOINT_COUNTS, MEDIAPIPE_JOINT_COUNT, Skeleton
from gaitsdk.validation import FloatArray

# The name of a sequence, and a frame number in it.
Frame = tuple[str, int]

# The joints and channels of a pose, by its number of values. No two skeletons give the same number.
FLAT_SHAPES = {count * channels: (count, channels) for count in JOINT_COUNTS for channels in (2, 3)} | {
    MEDIAPIPE_JOINT_COUNT * channels: (MEDIAPIPE_JOINT_COUNT, channels) for channels in (4, 5)
}
_MAX_INVALID_CONFIDENCE_FRACTION = 0.2
_MAX_CONFIDENCE = 100


@dataclass(frozen=True)
class Detections:
    """N poses as a source holds them, with what the source states about them.

    Attributes:
        frames: The frame of each pose.
        poses: Shape (N, joints, 2 or 3), in the source's joint order: x, y and optionally a confidence.
        ids: A tracker's id for each pose.
        one_person: Whether each sequence shows one person at a time, so that no tracking is needed.
        joint_names: The name of each joint.
        fps: The stated frame rate.
        times: The timestamp of each pose, shape (N,), in any decimal unit.
        is_numbered: False if the frame numbers are only positions in the source.
        aspect_ratio: The stated width of the image over its height.
        has_equal_units: Whether x and y are known to have the same unit.
        may_have_y_up: Whether the format allows y to grow in either direction.
        max_cadence: The highest cadence, in strides per second, at which 25 fps is assumed.
    """

    frames: Sequence[Frame]
    poses: FloatArray
    ids: Sequence[object] | None = None
    one_person: bool = False
    joint_names: Skeleton | None = None
    fps: float | None = None
    times: NDArray[np.float64] | None = None
    is_numbered: bool = True
    aspect_ratio: float | None = None
    has_equal_units: bool = False
    may_have_y_up: bool = False
    max_cadence: float = MAX_CADENCE


def check_size(size: int, limit: int) -> None:
    """Raise `PoseFileError` if `size` exceeds `limit`, both in bytes."""
    if size > limit:
        raise PoseFileError(
            f"it has {size / 2**20:,.0f} MiB, and the limit is {limit // 2**20:,} MiB. Split the recording."
        )


def to_float_array(values: Any, description: str) -> FloatArray:
    """Convert nested sequences to an array; raises `PoseFileError` that starts with `description`."""
    try:
        with np.errstate(over="ignore", invalid="ignore"):
            return np.asarray(values, np.float32)
    except (TypeError, ValueError, OverflowError) as error:
        raise PoseFileError(
            f"{description} must be numbers, and as many in every pose ({str(error)[:120]})."
        ) from None


def unflatten_poses(values: FloatArray, joint_count: int | None = None) -> FloatArray:
    """Reshape (N, joints * channels) to (N, joints, channels), for a given or a known number of joints."""
    value_count = values.shape[1]
    if joint_count and value_count % joint_count == 0 and 2 <= value_count // joint_count <= 5:
        return values.reshape(len(values), joint_count, -1)
    if value_count not in FLAT_SHAPES:
        raise PoseFileError(
            f"a pose has {value_count} values. Expected x, y and optionally a confidence for each of "
            f"{JOINT_COUNT_SUMMARY} joints.",
            parameter="skeleton",
            remedy="For another skeleton, list the name of each joint in {}.",
        )
    return values.reshape(len(values), *FLAT_SHAPES[value_count])


def select_channels(poses: FloatArray, last_column: LastColumn | str | None) -> FloatArray:
    """Reduce (N, joints, 2 to 5) with unnamed channels to x, y and the confidence, if there is one."""
    joint_count, channel_count = poses.shape[1:]
    if channel_count == 3:
        return poses[..., :2] if (last_column or _infer_last_column(poses)) == LastColumn.DEPTH else poses
    if channel_count in (4, 5) and joint_count == MEDIAPIPE_JOINT_COUNT:
        return drop_unset_confidence(poses[..., [0, 1, 3]])
    if channel_count != 2:
        raise PoseFileError(
            f"each joint has {channel_count} values. Expected x, y and optionally a confidence."
        )
    return poses


def drop_unset_confidence(poses: FloatArray) -> FloatArray:
    """Return only x and y if no confidence is positive, as in some versions of MediaPipe Tasks."""
    return poses if (poses[..., 2:] > 0).any() else poses[..., :2]


def _infer_last_column(poses: FloatArray) -> LastColumn:
    third = poses[..., 2]
    # Some estimators fill a missing joint with -1.
    is_invalid = ((third < 0) & (third != -1)) | (third > _MAX_CONFIDENCE)
    is_out_of_range = is_invalid.sum() > _MAX_INVALID_CONFIDENCE_FRACTION * np.isfinite(third).sum()
    is_mediapipe = poses.shape[1] == MEDIAPIPE_JOINT_COUNT
    if (is_mediapipe and is_out_of_range) or not np.nan_to_num(third).any():
        return LastColumn.DEPTH
    if is_mediapipe or is_out_of_range:
        raise PoseFileError(
            "its third column could be a confidence or a depth.",
            parameter="last_column",
            remedy="Pass {} with 'confidence' or 'depth'.",
        )
    return LastColumn.CONFIDENCE
