"""Ultralytics' YOLO-pose text: a file for each frame, or one file to which every frame was appended."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gaitsdk.errors import PoseFileError
from gaitsdk.poses.formats.detections import Detections, Frame, to_float_array
from gaitsdk.poses.skeleton import JOINT_COUNT
from gaitsdk.validation import FloatArray

_YOLO_START = re.compile(rb"\W*(?:[-+\d.,e]+[ \t]+){30}")
# A line has the class and the box, the joints, and then optionally the box's confidence and a track id.
_LEADING_COLUMN_COUNT, _MAX_TRAILING_COLUMN_COUNT = 5, 2
# A file with fewer is one frame, with lines from repeated runs.
_MIN_APPENDED_FRAME_COUNT = 10
# The mean distance between the joints of two lines, in box heights, up to which they can be one person.
_MAX_STEP_DISTANCE = 0.3
_MAX_FRAME_LINE_COUNT = 300


class YoloLine(NamedTuple):
    pose: FloatArray
    box_height: float
    track_id: float | None


def is_yolo_text(content: bytes) -> bool:
    """Return whether `content` starts with a long line of space-separated numbers."""
    return _YOLO_START.match(content[:2048]) is not None


def has_yolo_columns(fields: Sequence[str]) -> bool:
    """Return whether the fields of a line are a class number followed by a box and a pose."""
    channel_count, extra_count = divmod(len(fields) - _LEADING_COLUMN_COUNT, JOINT_COUNT)
    return channel_count in (2, 3) and extra_count <= _MAX_TRAILING_COLUMN_COUNT and fields[0].isdigit()


def parse_yolo_lines(content: bytes) -> list[YoloLine]:
    """Parse the distinct lines of one file. Ultralytics appends, so a repeated run duplicates them."""
    lines, parsed_texts = [], set()
    for number, text in enumerate(content.decode("utf-8-sig", "replace").splitlines(), 1):
        if text in parsed_texts or not (fields := text.replace(",", ".").split()):
            continue
        parsed_texts.add(text)
        channel_count, extra_count = divmod(len(fields) - _LEADING_COLUMN_COUNT, JOINT_COUNT)
        if channel_count not in (2, 3) or extra_count > _MAX_TRAILING_COLUMN_COUNT:
            raise PoseFileError(
                f"line {number} has {len(fields)} columns. YOLO-pose with COCO's {JOINT_COUNT} joints writes "
                "56 to 58, or 39 to 41 without confidences, with spaces between them."
            )
        values = to_float_array(fields, f"line {number}")
        pose = np.ones((JOINT_COUNT, 3), np.float32)
        pose[:, :channel_count] = values[_LEADING_COLUMN_COUNT : len(fields) - extra_count].reshape(
            JOINT_COUNT, -1
        )
        # A single extra column is the box's confidence or an id, and only an id is an integer.
        last = float(values[-1])
        lines.append(YoloLine(pose, float(values[4]), last if extra_count and last.is_integer() else None))
    return lines


def build_yolo_detections(frames: Sequence[Frame], lines: Sequence[YoloLine]) -> Detections:
    """Return the detections for lines and their frames."""
    poses = np.array([line.pose for line in lines], np.float32).reshape(-1, JOINT_COUNT, 3)
    return Detections(frames, poses, [line.track_id for line in lines])


def parse_appended_frames(content: bytes) -> Detections | None:
    """Parse a file that holds the lines of consecutive frames, or return None if it holds one frame."""
    lines = parse_yolo_lines(content)
    if len(lines) < _MIN_APPENDED_FRAME_COUNT:
        return None
    numbers = _infer_frame_numbers(lines)
    if numbers[-1] + 1 < _MIN_APPENDED_FRAME_COUNT:
        return None
    return build_yolo_detections([("", number) for number in numbers], lines)


def _infer_frame_numbers(lines: Sequence[YoloLine]) -> list[int]:
    """Nothing separates the frames. One starts at a line whose person is already in the current frame."""
    points = np.nan_to_num(np.array([line.pose[:, :2] for line in lines], np.float64), posinf=0, neginf=0)
    is_present = np.abs(points).sum(axis=2) > 0
    numbers, previous_start, start = [0], 0, 0
    for row, line in enumerate(lines[1:], 1):
        if line.track_id is not None:
            is_repeat = any(earlier.track_id == line.track_id for earlier in lines[start:row])
        else:
            # The previous frame competes, so that two people who cross are not taken for one.
            is_shared = is_present[previous_start:row] & is_present[row]
            offsets = np.abs(points[previous_start:row] - points[row]).sum(axis=2)
            distances = ((offsets * is_shared).sum(axis=1) + 1e-6) / (is_shared.sum(axis=1) + 1e-12)
            current_distance = distances[start - previous_start :].min()
            # The line that opened the current frame accounts for its own predecessor.
            has_unmatched = start - previous_start > row - start
            is_repeat = current_distance < _MAX_STEP_DISTANCE * line.box_height and (
                not has_unmatched or current_distance <= distances.min()
            )
        if is_repeat or row - start > _MAX_FRAME_LINE_COUNT:
            previous_start, start = start, row
        numbers.append(numbers[-1] + (start == row))
    return numbers
