"""Rendering a walk as text: stick figures, and the visibility of each body part over time."""

import numpy as np
from numpy.typing import NDArray

from gaitsdk._core import find_visible_joints
from gaitsdk.poses.skeleton import ANKLES, HIPS, KNEES, SHOULDERS
from gaitsdk.poses.walk import Walk
from gaitsdk.validation import FloatArray

_ROW_COUNT, _COLUMN_COUNT = 16, 19
_FIGURE_INTERVAL_SECONDS = 0.16
_BONES = (
    (5, 6),
    (11, 12),
    (5, 11),
    (6, 12),
    (5, 7),
    (7, 9),
    (6, 8),
    (8, 10),
    (11, 13),
    (13, 15),
    (12, 14),
    (14, 16),
)
_JOINT_SYMBOLS = "@" + " " * 4 + "LR" * 6
_PARTS = {"shoulders": SHOULDERS, "hips": HIPS, "knees": KNEES, "ankles": ANKLES}
LEGEND = "Joints: L left, R right, @ nose, ? low confidence. Over time: # in view, + partly, . not."


def draw_figures(walk: Walk, width: int) -> list[str]:
    """Return lines of at most `width` characters that show poses from the middle of the walk."""
    present = np.flatnonzero(walk.seen.any(axis=1))
    count = max(width // _COLUMN_COUNT, 1)
    requested_frames = (
        present[len(present) // 2] + (np.arange(count) - count // 2) * _FIGURE_INTERVAL_SECONDS * walk.fps
    )
    frames = np.unique(present[np.searchsorted(present, requested_frames).clip(max=len(present) - 1)])
    visible = find_visible_joints(walk.keypoints)
    canvases = [_draw_figure(walk.keypoints[frame], visible[frame]) for frame in frames]
    times = "".join(f"{frame / walk.fps:.2f} s".center(_COLUMN_COUNT) for frame in frames)
    return [line.rstrip() for line in (times, *map("".join, np.hstack(canvases)))]


def draw_timeline(walk: Walk, width: int) -> list[str]:
    """Return a line of at most `width` characters for each body part, with its visibility over time."""
    visible, label_width = find_visible_joints(walk.keypoints), max(map(len, _PARTS)) + 1
    lines = []
    for name, pair in _PARTS.items():
        spans = np.array_split(visible[:, pair].any(axis=1), min(max(width - label_width, 1), len(walk)))
        lines.append(
            name.ljust(label_width) + "".join("#" if s.all() else "+" if s.any() else "." for s in spans)
        )
    return lines


def _draw_figure(pose: FloatArray, visible: NDArray[np.bool_]) -> NDArray[np.str_]:
    seen = pose[:, 2] > 0
    low, high = pose[seen, :2].min(axis=0), pose[seen, :2].max(axis=0)
    # A character is about twice as tall as it is wide.
    canvas_size = np.array([(_COLUMN_COUNT - 2) / 2, _ROW_COUNT - 1])
    scale = (canvas_size / np.maximum(high - low, 1e-6)).min()
    positions = (pose[:, :2] - (low + high) / 2) * scale * [2, 1] + [
        (_COLUMN_COUNT - 1) / 2,
        (_ROW_COUNT - 1) / 2,
    ]
    canvas = np.full((_ROW_COUNT, _COLUMN_COUNT), " ")
    for start, end in _BONES:
        if seen[start] and seen[end]:
            dx, dy = positions[end] - positions[start]
            stroke = "-/|\\"[round(np.arctan2(-2 * dy, dx) / (np.pi / 4)) % 4]
            x, y = (
                np.linspace(positions[start], positions[end], int(max(abs(dx), abs(dy))) + 2)
                .round()
                .astype(int)
                .T
            )
            canvas[y, x] = stroke
    for joint in np.flatnonzero(seen):
        if _JOINT_SYMBOLS[joint] != " ":
            x, y = positions[joint].round().astype(int)
            canvas[y, x] = _JOINT_SYMBOLS[joint] if visible[joint] else "?"
    return canvas
