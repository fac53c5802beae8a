"""Deriving a frame rate from timestamps, and testing an assumed one against the walker's cadence."""

import numpy as np
from numpy.typing import NDArray

from gaitsdk import _core
from gaitsdk.errors import PoseFileError
from gaitsdk.poses.walk import DEFAULT_FPS, Walk
from gaitsdk.validation import FloatArray, IndexArray

# Strides per second. People take 0.7 to 1.2.
MIN_CADENCE, MAX_CADENCE = 0.54, 1.45
# PsyMo is published as AlphaPose files with no rate, is used at 25 fps, and reaches 2.0 at that rate.
ALPHAPOSE_MAX_CADENCE = 2.05
_TYPICAL_CADENCE = 0.92
_CADENCES = np.concatenate([np.arange(0.1, 0.6, 0.025), np.arange(0.6, 2.8, 0.05), np.arange(2.8, 5.5, 0.1)])
_CYCLES_PER_FRAME = _CADENCES / DEFAULT_FPS
_IS_USUAL_CADENCE = (_CADENCES > 0.62) & (_CADENCES < 1.35)
_WINDOW_FRAMES, _SHORT_WINDOW_FRAMES, _MIN_WINDOW_FRAMES, _MAX_WINDOW_COUNT = 192, 48, 20, 5
# The best sinusoid must explain this fraction of the variance, and no usual cadence nearly as much.
_MIN_EXPLAINED_VARIANCE, _MAX_USUAL_POWER_RATIO = 0.67, 0.7
# Over many frames, a good fit is less likely to be chance.
_LONG_FIT_FRAMES, _MIN_EXPLAINED_VARIANCE_IF_LONG = 100, 0.55
# The standard deviation of the ankle gap, in leg lengths, below which the person may be standing.
_MIN_SWING = 0.045
# Lower than the default, so that fast motion in a subsampled video is not taken for flips.
_FLIP_CORRECTION_FPS = 12.0
# Seconds, milliseconds, microseconds and nanoseconds.
_UNITS_PER_SECOND = (1, 1e3, 1e6, 1e9)
_MIN_FRAME_SECONDS, _MAX_FRAME_SECONDS = 0.0011, 0.9
_MAX_FRAME_STEP, _MAX_TIMESTAMP = 1 << 30, 1e19
_MAX_BACKWARD_FRACTION = 0.2


def derive_frame_timing(
    times: NDArray[np.float64], frames: IndexArray | None
) -> tuple[IndexArray, float] | None:
    """Derive frame numbers and the frame rate from the timestamps of one sequence.

    Args:
        times: A timestamp for each detection, in seconds, milliseconds, microseconds or nanoseconds.
        frames: The source's frame number for each detection, if it has them.

    Returns:
        A frame number for each detection and the rate, or None if the timestamps imply no frame rate.
    """
    is_finite = np.abs(times) < _MAX_TIMESTAMP
    if 2 * np.count_nonzero(is_finite) <= len(times):
        return None
    if not is_finite.all():
        rows = np.arange(len(times))
        times = np.interp(rows, rows[is_finite], times[is_finite])
    if frames is None:
        frames = np.unique(times, return_inverse=True)[1]
    order = np.argsort(frames, kind="stable")
    latest_times = np.maximum.accumulate(times[order])
    if np.count_nonzero(times[order] < latest_times) > _MAX_BACKWARD_FRACTION * len(times):
        return None
    # A coarse clock repeats, and OpenCV reports 0 for the last frames of some videos.
    advancing_rows = order[np.diff(latest_times, prepend=-np.inf) > 0]
    timed_frames, first_indices = np.unique(frames[advancing_rows], return_index=True)
    if len(timed_frames) < 2:
        return None
    frame_steps, time_steps = np.diff(timed_frames), np.diff(times[advancing_rows[first_indices]])
    interval = float(np.median(time_steps / frame_steps))
    unit = next(
        (u for u in _UNITS_PER_SECOND if _MIN_FRAME_SECONDS < interval / u < _MAX_FRAME_SECONDS), None
    )
    if unit is None:
        return None
    # Jitter leaves the frames consecutive. A longer step is a gap that the frame numbers do not show.
    elapsed_frames = np.minimum(time_steps / interval, _MAX_FRAME_STEP)
    is_gap = elapsed_frames > 1.75 * frame_steps
    fps = float(frame_steps[~is_gap].sum() / time_steps[~is_gap].sum() * unit)
    gap_steps = np.where(is_gap, np.rint(elapsed_frames).astype(np.int64) - frame_steps, 0)
    offsets = np.concatenate([[0], gap_steps.cumsum()])[np.searchsorted(timed_frames[1:], frames, "right")]
    return frames + offsets, min(max(round(fps, 2), 1.0), 1000.0)


def check_cadence(walk: Walk, max_cadence: float) -> None:
    """Raise `PoseFileError` if the walk's cadence is clearly outside the human range at `DEFAULT_FPS`."""
    window_count = -(-len(walk) // _WINDOW_FRAMES)
    indices = range(0, window_count, -(-window_count // _MAX_WINDOW_COUNT))
    windows = [
        walk.keypoints[len(walk) * i // window_count : len(walk) * (i + 1) // window_count] for i in indices
    ]
    cadences = []
    for window in windows:
        cadence = _estimate_cadence(window)
        if cadence is None and len(window) > _SHORT_WINDOW_FRAMES:
            # Over many strides the phase drifts. A short window resolves only a high cadence.
            start = (len(window) - _SHORT_WINDOW_FRAMES) // 2
            cadence = _estimate_cadence(window[start : start + _SHORT_WINDOW_FRAMES])
            cadence = cadence if cadence and cadence >= MIN_CADENCE else None
        cadences += [cadence] if cadence else []
    implausible = sorted(cadence for cadence in cadences if not MIN_CADENCE <= cadence <= max_cadence)
    if 2 * len(implausible) <= len(cadences) or 3 * len(implausible) <= len(windows):
        return
    cadence = implausible[len(implausible) // 2]
    hint = "" if cadence < MIN_CADENCE else " If frames were skipped and renumbered, divide by the stride."
    raise PoseFileError(
        f"it records no frame rate, and at {DEFAULT_FPS:g} fps the person would take {120 * cadence:.0f} "
        f"steps a minute. "
        f"A typical cadence would mean about {DEFAULT_FPS * _TYPICAL_CADENCE / cadence:.0f} fps.",
        parameter="fps",
        remedy="Pass the video's frame rate as {}." + hint,
    )


def _estimate_cadence(keypoints: FloatArray) -> float | None:
    """Return strides per second at `DEFAULT_FPS`, or None if the ankles show no clear period."""
    explained, swing, offset_ratio, frame_count, frame_span = _core.fit_ankle_gap(
        keypoints, _FLIP_CORRECTION_FPS, _CYCLES_PER_FRAME
    )
    best = int(explained.argmax())
    min_explained = (
        _MIN_EXPLAINED_VARIANCE if frame_count < _LONG_FIT_FRAMES else _MIN_EXPLAINED_VARIANCE_IF_LONG
    )
    if frame_count < _MIN_WINDOW_FRAMES or swing < _MIN_SWING or explained[best] < min_explained:
        return None
    if explained[_IS_USUAL_CADENCE].max() > _MAX_USUAL_POWER_RATIO * explained[best]:
        return _TYPICAL_CADENCE
    # Less than a period may be a turn or a shift of weight.
    if _CYCLES_PER_FRAME[best] * frame_span < 1:
        return None
    cadence = float(_CADENCES[best])
    # An estimator that always labels the leading leg the same gives a one-sided gap at twice the frequency.
    return cadence / 2 if cadence > 1.3 and offset_ratio > 0.7 else cadence
