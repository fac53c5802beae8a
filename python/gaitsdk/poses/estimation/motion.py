"""Finding the parts of a frame that changed, on a small grayscale copy."""

import numpy as np
from numpy.typing import NDArray

from gaitsdk.poses.estimation.frames import Frame
from gaitsdk.validation import FloatArray

# A person of a twentieth of a 1080p frame's height covers about 5 x 2 cells of this grid.
_MAX_GRID_LENGTH = 160
_MIN_CELL_PIXELS = 2
# In gray levels: a cell changed if it differs by this much, plus a multiple of its usual difference.
_MIN_DIFFERENCE, _NOISE_FACTOR = 6.0, 3.0
# For Gaussian sensor noise, this multiple of the median difference is over four standard deviations.
_MEDIAN_FACTOR = 6.5
# A camera that shakes by half a cell changes a cell by this fraction of the contrast around it.
_SHAKE_FACTOR = 0.25
_NOISE_UPDATE_RATE = 0.05
_MIN_CHANGED_CELLS = 3


class MotionDetector:
    """Compares each frame with the previous one. Noise, foliage and exposure changes are discounted."""

    def __init__(self) -> None:
        self._previous: FloatArray = np.empty((0, 0), np.float32)
        self._noise = self._previous
        self._is_changed: NDArray[np.bool_] = np.empty((0, 0), bool)
        self._cell_size = 1.0

    def update(self, frame: Frame) -> bool:
        """Return whether `frame` differs from the previous one. The first frame does."""
        self._cell_size = max(max(frame.size) / _MAX_GRID_LENGTH, _MIN_CELL_PIXELS)
        width, height = (max(round(length / self._cell_size), 2) for length in frame.size)
        gray = frame.downscale_to_gray((width, height)).astype(np.float32)
        previous, self._previous = self._previous, gray
        if previous.shape != gray.shape:
            self._noise, self._is_changed = np.zeros_like(gray), np.ones(gray.shape, bool)
            return True
        difference = gray - previous
        difference = np.abs(difference - np.median(difference[::4, ::4]))
        min_difference = max(_MIN_DIFFERENCE, _MEDIAN_FACTOR * float(np.median(difference[::4, ::4])))
        threshold = min_difference + _NOISE_FACTOR * self._noise
        self._is_changed = difference > threshold + _SHAKE_FACTOR * _compute_local_range(previous)
        # Clipping keeps a passing walker from raising the noise level of the cells on their path by much.
        self._noise += _NOISE_UPDATE_RATE * (np.minimum(difference, threshold) - self._noise)
        return int((difference > threshold).sum()) >= _MIN_CHANGED_CELLS

    def has_motion_outside(self, regions: FloatArray) -> bool:
        """Return whether the last frame changed, by more than camera shake, outside `regions` (N, 4)."""
        is_changed = self._is_changed.copy()
        for left, top, right, bottom in np.maximum(regions / self._cell_size, 0).astype(int).tolist():
            is_changed[top : bottom + 1, left : right + 1] = False
        return int(is_changed.sum()) >= _MIN_CHANGED_CELLS


def _compute_local_range(gray: FloatArray) -> FloatArray:
    """Return the maximum minus the minimum of each cell and its four neighbours."""
    padded = np.pad(gray, 1, mode="edge")
    local_range: FloatArray = np.ptp(
        [gray, padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:]], axis=0
    )
    return local_range
