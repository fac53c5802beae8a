"""Virtual cameras that project 3D clips to 2D keypoints."""

import numpy as np
from numpy.typing import ArrayLike

from gaitsdk.poses.skeleton import ANKLES, HIPS, KNEES, compute_lengths, compute_midpoint
from gaitsdk.validation import FloatArray

# As in CASIA-B: 0 faces the walker, 90 is side-on and 180 is behind, on an image of 320 x 240.
TEST_VIEWS = tuple(range(0, 181, 18))
TEST_ELEVATION = 10.0
TEST_DISTANCE = 6.0
_IMAGE_CENTRE = (160, 120)
_FOCAL_LENGTH = 450


def project_to_camera(
    clips: FloatArray,
    view: ArrayLike,
    elevation: ArrayLike = TEST_ELEVATION,
    distance: ArrayLike = TEST_DISTANCE,
) -> FloatArray:
    """Project clips of shape (clips, frames, 17, 3), in metres, to pixel x, y and a confidence of 1.

    Each pinhole camera travels with its walker. `view` and `elevation` are in degrees and `distance` in
    metres, one for all clips or one each.
    """
    hips = compute_midpoint(clips, HIPS)
    hips[..., 1] = hips[..., 1].mean(axis=1, keepdims=True)
    azimuth = _estimate_heading(clips) + np.radians(view)
    tilt = np.broadcast_to(np.radians(elevation), azimuth.shape)
    to_camera = np.stack([np.sin(azimuth) * np.cos(tilt), np.sin(tilt), np.cos(azimuth) * np.cos(tilt)], -1)
    right = np.stack([np.cos(azimuth), np.zeros_like(azimuth), -np.sin(azimuth)], -1)
    axes = np.stack([right, np.cross(right, to_camera), -to_camera], -1).astype(np.float32)
    projected: FloatArray = ((clips - hips[:, :, None]).reshape(len(clips), -1, 3) @ axes).reshape(
        clips.shape
    )
    # A tracking glitch must not put a joint behind the lens.
    depth = np.maximum(projected[..., 2] + np.asarray(distance, np.float32).reshape(-1, 1, 1), 0.5)
    for axis, centre in enumerate(_IMAGE_CENTRE):
        projected[..., axis] = centre + _FOCAL_LENGTH * projected[..., axis] / depth
    projected[..., 2] = 1
    return projected


def _estimate_heading(clips: FloatArray) -> FloatArray:
    """Return each clip's walking direction in radians, from +z towards +x.

    Position is uninformative on a treadmill or with a moving sensor. The axis is therefore that of the ankle
    swing, and the sign is the direction in which the knees bend.
    """
    swing = clips[:, :, ANKLES.start] - clips[:, :, ANKLES.start + 1]
    x, _, z = np.moveaxis(swing - swing.mean(axis=1, keepdims=True), -1, 0)
    swing_angle = np.arctan2(2 * (x * z).sum(axis=1), (z * z - x * x).sum(axis=1)) / 2
    thigh, shin = clips[:, :, KNEES] - clips[:, :, HIPS], clips[:, :, ANKLES] - clips[:, :, KNEES]
    bend = (
        thigh / (compute_lengths(thigh)[..., None] + 1e-6) - shin / (compute_lengths(shin)[..., None] + 1e-6)
    ).sum((1, 2))
    is_reversed = bend[:, 0] * np.sin(swing_angle) + bend[:, 2] * np.cos(swing_angle) < 0
    heading: FloatArray = swing_angle + np.pi * is_reversed
    return heading
