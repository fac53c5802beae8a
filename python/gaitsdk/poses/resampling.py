"""Turning timestamped poses into an evenly spaced walk."""

import numpy as np
from numpy.typing import NDArray

from gaitsdk.poses.walk import Walk
from gaitsdk.validation import FloatArray

# In sampling intervals: poses farther apart than this are not interpolated.
_MAX_INTERPOLATION_GAP = 2.5


def resample_track(times: NDArray[np.float64], poses: FloatArray, fps: float) -> Walk:
    """Return poses (N, 17, 3) at increasing `times` as an evenly spaced walk."""
    positions = times * fps
    nearest_ticks = positions.round().astype(np.int64)
    if len(times) == 1 or np.abs(positions - nearest_ticks).max() < 0.05:
        return Walk.from_frames(nearest_ticks, poses, fps)
    ticks = np.unique(nearest_ticks[:, None] + (-1, 0, 1))
    after = np.clip(np.searchsorted(positions, ticks), 1, len(positions) - 1)
    gaps = positions[after] - positions[after - 1]
    weights = (ticks - positions[after - 1]) / gaps
    is_between = (gaps <= _MAX_INTERPOLATION_GAP) & (weights >= 0) & (weights <= 1)
    first, second = poses[after - 1], poses[after]
    resampled = np.where(
        is_between[:, None, None] & (first[..., 2:] > 0) & (second[..., 2:] > 0),
        first + (second - first) * weights[:, None, None].astype(np.float32),
        np.where(weights[:, None, None] < 0.5, first, second),
    )
    is_kept = is_between | np.isin(ticks, nearest_ticks)
    return Walk.from_frames(ticks[is_kept], resampled[is_kept], fps)
