"""Converting coordinates to an upright image whose axes have the same unit."""

from enum import StrEnum
from numbers import Real

import numpy as np

from gaitsdk.errors import InvalidArgument, PoseFileError
from gaitsdk.validation import FloatArray

# Coordinates that are mostly below this are fractions of the image, or metres. Estimators put hidden joints
# well outside the image.
_MAX_NORMALIZED_COORDINATE = 4.0


class Orientation(StrEnum):
    """How a source's coordinates relate to an upright image with y down."""

    UPRIGHT = "upright"
    CLOCKWISE = "clockwise"
    """The image was rotated clockwise, so heads point right."""
    COUNTERCLOCKWISE = "counterclockwise"
    """The image was rotated counterclockwise, so heads point left."""
    UPSIDE_DOWN = "upside-down"
    """The image was rotated by 180 degrees."""
    SWAPPED_XY = "swapped-xy"
    """y comes before x, as in MoveNet's output."""
    Y_UP = "y-up"
    """y grows upwards."""


# The upright x and y, as a matrix that multiplies the given ones.
_CORRECTIONS = {
    Orientation.CLOCKWISE: [[0, -1], [1, 0]],
    Orientation.COUNTERCLOCKWISE: [[0, 1], [-1, 0]],
    Orientation.UPSIDE_DOWN: [[-1, 0], [0, -1]],
    Orientation.SWAPPED_XY: [[0, 1], [1, 0]],
    Orientation.Y_UP: [[1, 0], [0, -1]],
}


def validate_aspect_ratio(aspect_ratio: object) -> float | None:
    """Return `aspect_ratio` as a float or None; raises `InvalidArgument` unless it is from 0.05 to 20."""
    if aspect_ratio is None:
        return None
    if not (isinstance(aspect_ratio, Real) and 0.05 <= float(aspect_ratio) <= 20):
        raise InvalidArgument(f"aspect_ratio must be width / height, such as 16 / 9, not {aspect_ratio!r}.")
    return float(aspect_ratio)


def apply_aspect_ratio(poses: FloatArray, aspect_ratio: float | None, width_axis: int = 0) -> None:
    """Give both axes the same unit, in place, if the coordinates are fractions of the image's size.

    Args:
        poses: Shape (N, 17, 3), with zeros for missing joints.
        aspect_ratio: The image's width over its height.
        width_axis: The channel that is a fraction of the width.

    Raises:
        PoseFileError: The coordinates are normalized, and `aspect_ratio` is None.
    """
    large_count = np.count_nonzero(np.abs(poses[..., :2]).max(axis=-1) > _MAX_NORMALIZED_COORDINATE)
    if 2 * large_count >= np.count_nonzero(poses[..., 2]):
        return
    if aspect_ratio is None:
        raise PoseFileError(
            "its coordinates look like fractions of the image, whose shape is not recorded.",
            parameter="aspect_ratio",
            remedy="Pass width / height as {}, such as 16/9, or 1 if x and y have the same unit.",
        )
    poses[..., width_axis] *= aspect_ratio


def correct_orientation(poses: FloatArray, orientation: Orientation) -> FloatArray:
    """Return `poses`, of shape (N, 17, 3), as in an upright image. Missing joints stay zero."""
    if orientation is Orientation.UPRIGHT:
        return poses
    corrected = poses.copy()
    corrected[..., :2] = poses[..., :2] @ np.array(_CORRECTIONS[orientation], np.float32)
    return corrected
