"""The COCO-17 skeleton."""

import numpy as np

from gaitsdk.validation import FloatArray

JOINT_NAMES = (
    "nose",
    *(
        f"{side}_{part}"
        for part in ("eye", "ear", "shoulder", "elbow", "wrist", "hip", "knee", "ankle")
        for side in ("left", "right")
    ),
)
JOINT_COUNT = len(JOINT_NAMES)

# Each pair is left, then right.
FACE = slice(0, 5)
SHOULDERS, ELBOWS, WRISTS, HIPS, KNEES, ANKLES = (slice(left, left + 2) for left in range(5, JOINT_COUNT, 2))
LEGS = slice(HIPS.start, JOINT_COUNT)
MIRRORED_JOINTS = (0, 2, 1, 4, 3, 6, 5, 8, 7, 10, 9, 12, 11, 14, 13, 16, 15)


def compute_midpoint(points: FloatArray, pair: slice) -> FloatArray:
    """Return the midpoint of a pair of joints: (..., 17, axes) to (..., axes)."""
    return (points[..., pair.start, :] + points[..., pair.start + 1, :]) * np.float32(0.5)


def compute_lengths(vectors: FloatArray) -> FloatArray:
    """Return the Euclidean norm over the last axis."""
    # Several times as fast as linalg.norm on so short an axis.
    result: FloatArray = np.sqrt(np.einsum("...i,...i->...", vectors, vectors))
    return result


def compute_torso_length(points: FloatArray) -> FloatArray:
    """Return the distance from the shoulders' midpoint to the hips', for (..., 17, axes)."""
    return compute_lengths(compute_midpoint(points, SHOULDERS) - compute_midpoint(points, HIPS))


def compute_body_size(points: FloatArray) -> FloatArray:
    """Return the length of torso, thigh and shin together, which varies little with pose or view."""
    thighs = compute_lengths(points[..., KNEES, :] - points[..., HIPS, :])
    shins = compute_lengths(points[..., ANKLES, :] - points[..., KNEES, :])
    size: FloatArray = compute_torso_length(points) + (thighs + shins).mean(axis=-1)
    return size
