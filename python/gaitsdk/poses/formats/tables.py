"""Tables of poses, wide or long: GaitGraph's CSV, DeepLabCut, TRC, and dumps of MediaPipe or COCO joints."""

import math
import re
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

from gaitsdk.errors import PoseFileError
from gaitsdk.io.delimited import DelimitedTextError, Row, open_delimited, parse_number
from gaitsdk.poses.formats import field_names, table_layout
from gaitsdk.poses.formats.detections import (
    FLAT_SHAPES,
    Detections,
    drop_unset_confidence,
    select_channels,
    unflatten_poses,
)
from gaitsdk.poses.formats.field_names import fold_name
from gaitsdk.poses.formats.frame_names import parse_frame_names, parse_timestamp
from gaitsdk.poses.formats.table_layout import TableLayout
from gaitsdk.poses.options import ReadOptions
from gaitsdk.poses.skeletons import Skeleton
from gaitsdk.validation import FloatArray

MAX_HEADER_ROW = 20
_MISSING_VALUES = ("", "na", "n/a", "#n/a", "none", "null")
_PACKED_NUMBER = re.compile(r"(?<![\w.])[-+]?(?:\d+\.?\d*(?:e[-+]?\d+)?|\.\d+|nan)", re.IGNORECASE)
_MAX_JOINT_COUNT = 600
# A long table may omit missing joints, but not nearly all of them.
_MAX_SLOTS_PER_ROW = 50


def read_table(path: Path, options: ReadOptions) -> Detections:
    """Read delimited text. Errors in a row give its line number."""
    try:
        with open_delimited(path) as (delimiter, rows):
            return parse_rows(rows, options, decimal_mark="." if delimiter == "," else ",")
    except DelimitedTextError as error:
        raise PoseFileError(str(error)) from None


def find_header(rows: Sequence[Row]) -> tuple[TableLayout, int] | None:
    """Return the layout that the first rows of a table describe, and the index of the first data row."""
    is_data = [math.isfinite(parse_timestamp(fields[len(fields) // 2])) for _, fields in rows] + [True]
    for index, (line_number, fields) in enumerate(rows):
        if is_data[index]:
            continue
        upper_rows = [upper_fields for _, upper_fields in rows[:index]]
        try:
            layout = None
            if upper_rows and table_layout.is_channel_row(fields) and len(upper_rows[-1]) > len(fields) / 2:
                layout = table_layout.infer_layout(table_layout.merge_header_rows([*upper_rows, fields]))
            # DeepLabCut's row of joint names is not the whole header.
            if is_data[index + 1] or not table_layout.is_channel_row(rows[index + 1][1]):
                layout = layout or table_layout.infer_layout(fields)
        except PoseFileError as error:
            raise error.with_prefix(f"line {line_number}: ") from None
        if layout:
            return layout, index + 1
    return None


def parse_rows(rows: Iterator[Row], options: ReadOptions, decimal_mark: str = ".") -> Detections:
    """Parse the rows of a table, from its title or header on."""
    first_rows = list(islice(rows, MAX_HEADER_ROW))
    if not (header := find_header(first_rows)):
        return _parse_unnamed_columns(chain(first_rows, rows), options, decimal_mark)
    layout, start = header
    table = _TableValues(layout, decimal_mark)
    header_rows = [fields for _, fields in first_rows[:start]]
    for line_number, fields in chain(first_rows[start:], rows):
        # Concatenated files repeat the header.
        if fields not in header_rows:
            table.append_row(line_number, fields)
    if not table.line_numbers:
        raise PoseFileError("it holds no poses.")
    detections = table.build_detections(options)
    if fold_name(header_rows[0][0]) == "pathfiletype":
        # TRC. Sports2D writes pixels with y down, and other tools metres with y up.
        rate = parse_timestamp(header_rows[2][0]) if len(header_rows) > 2 else None
        fps = field_names.find_fps({"fps": rate})
        return replace(detections, fps=fps, has_equal_units=True, may_have_y_up=True)
    return detections


def parse_numeric_rows(rows: Iterable[Row], decimal_mark: str) -> FloatArray:
    """Parse a table whose header, if any, names no joints, without its leading frame number or index."""
    values, column_count = array("f"), 0
    for index, (line_number, fields) in enumerate(rows):
        try:
            numbers = _parse_values(fields, decimal_mark)
        except PoseFileError as error:
            if column_count or index >= MAX_HEADER_ROW:
                raise error.with_prefix(f"line {line_number}: ") from None
            continue
        # pandas names unnamed columns 0, 1, 2 and so on.
        if not column_count and numbers[1:4] in ([0, 1, 2], [1, 2, 3]):
            continue
        if len(numbers) != (column_count := column_count or len(numbers)):
            raise PoseFileError(f"line {line_number} has {len(numbers)} fields, not {column_count}.")
        values.extend(numbers)
    return np.frombuffer(values, np.float32).reshape(-1, column_count or 1)


def _parse_unnamed_columns(rows: Iterable[Row], options: ReadOptions, decimal_mark: str) -> Detections:
    table = parse_numeric_rows(rows, decimal_mark)
    numbers, values = split_frame_numbers(table)
    if not len(values) or (values.shape[1] not in FLAT_SHAPES and options.skeleton is None):
        raise PoseFileError(
            "it has no header that names the coordinates of joints, such as nose_x,nose_y or x0,y0, "
            "and its number of columns fits no known skeleton."
        )
    poses = select_channels(unflatten_poses(values, len(options.skeleton or ())), options.last_column)
    return Detections([("", number) for number in numbers], poses, one_person=True)


def split_frame_numbers(table: FloatArray) -> tuple[Sequence[int], FloatArray]:
    """Return the frame numbers, from a first column of increasing integers if any, and the values."""
    first = table[:, 0]
    is_numbered = (
        (np.abs(first) < 2**24).all() and (first == first.round()).all() and (np.diff(first) > 0).all()
    )
    if (
        is_numbered
        and table.shape[1] - 1 in FLAT_SHAPES
        and (table.shape[1] not in FLAT_SHAPES or first[0] <= 1)
    ):
        return first.astype(np.int64).tolist(), table[:, 1:]
    return range(len(table)), table


class _TableValues:
    """The data rows of a table: coordinates as numbers, and the other relevant columns as text."""

    def __init__(self, layout: TableLayout, decimal_mark: str) -> None:
        self._layout, self._decimal_mark = layout, decimal_mark
        channels = [joint for person in layout.people for joint in person if joint]
        self._value_columns = layout.packed_columns or sorted(
            {c for joint in channels for c in joint if c is not None}
        )
        self._get_value_fields = itemgetter(*self._value_columns, self._value_columns[0])
        roles = (layout.frame_column, layout.time_column, layout.track_id_column, layout.joint_column)
        self._texts: dict[int, list[str]] = {
            c: [] for c in (*roles, *layout.sequence_columns) if c is not None
        }
        self._min_field_count = max(*self._value_columns, *self._texts, 0) + 1
        self._values = array("f")
        self._metadata: dict[str, Any] = {}
        # Of the rows that have values. `_positions` also counts those that have none.
        self.line_numbers: list[int] = []
        self._positions: list[int] = []
        self._last_position = -1

    def append_row(self, line_number: int, fields: list[str]) -> None:
        self._last_position += 1
        header = self._layout.header
        if not any(fields[min(self._value_columns[0], len(fields)) :]):  # A frame without a detection.
            return
        if len(fields) < self._min_field_count or any(fields[len(header) :]):
            raise PoseFileError(
                f"line {line_number}: the row has {len(fields)} fields and the header has {len(header)}. "
                "Complete or delete the row."
            )
        group_column = self._layout.group_column
        if group_column is not None and not table_layout.is_body_group(
            "".join(fields[group_column : group_column + 1])
        ):
            return
        try:
            value_fields = self._get_value_fields(fields)[:-1]
            if self._layout.packed_columns:
                if not self._append_packed_values(value_fields):
                    return
            else:
                self._values.extend(_parse_values(value_fields, self._decimal_mark))
        except PoseFileError as error:
            raise error.with_prefix(f"line {line_number}: ") from None
        if not self.line_numbers:
            self._metadata = {
                fold_name(n): parse_timestamp(text) for n, text in zip(header, fields, strict=False)
            }
            # Without a prefix, these may describe a bounding box.
            self._metadata.pop("width", None)
        self.line_numbers.append(line_number)
        self._positions.append(self._last_position)
        for column, texts in self._texts.items():
            texts.append(fields[column])

    def build_detections(self, options: ReadOptions) -> Detections:
        layout = self._layout
        values = np.frombuffer(self._values, np.float32).reshape(len(self.line_numbers), -1)
        joint_names, rows = layout.joint_names, list(range(len(values)))
        positions = self._positions
        if layout.packed_columns:
            joint_count = (
                len(layout.packed_columns) if len(layout.packed_columns) > 1 else len(options.skeleton or ())
            )
            poses = select_channels(unflatten_poses(values, joint_count), options.last_column)
        else:
            poses = self._gather_channels(values)
            if layout.joint_column is not None:
                poses, joint_names, rows = self._group_joints(poses[:, 0])
                positions = list(range(len(rows)))
        person_count = len(poses) // len(rows)

        def get_column(column: int | None) -> list[str] | None:
            return (
                None
                if column is None
                else [self._texts[column][r] for r in rows for _ in range(person_count)]
            )

        names, ids = get_column(layout.frame_column), get_column(layout.track_id_column)
        frames, times = parse_frame_names(names) if names else ([], None)
        is_numbered = bool(names) and times is None
        frames = frames or [("", position) for position in positions for _ in range(person_count)]
        if times is None and (time_texts := get_column(layout.time_column)):
            times = np.array(list(map(parse_timestamp, time_texts)))
        # A column such as "filename" may name each frame's image, and not its video.
        label_columns = [get_column(column) or [] for column in layout.sequence_columns]
        if label_columns := [labels for labels in label_columns if 2 * len(set(labels)) <= len(rows)]:
            labels = zip(*label_columns, strict=True)
            frames = [
                ("/".join(filter(None, (*parts, s))), n) for parts, (s, n) in zip(labels, frames, strict=True)
            ]
        if person_count > 1:
            ids = [str(person) for _ in rows for person in range(person_count)]
        elif names and len(set(ids or ())) <= 1:
            self._check_repeated_frames(frames, names, rows)
        return Detections(
            frames,
            poses,
            ids,
            one_person=ids is None,
            joint_names=joint_names,
            fps=field_names.find_fps(self._metadata),
            times=times,
            is_numbered=is_numbered,
            aspect_ratio=field_names.find_aspect_ratio(self._metadata),
        )

    def _append_packed_values(self, fields: Sequence[str]) -> bool:
        joints = [list(map(float, _PACKED_NUMBER.findall(text))) for text in fields]
        if not (width := max(map(len, joints))):
            return False
        if len(fields) == 1 and (
            channel_count := len(re.findall(r"""(?:x|y|visible)['"]: ?\[""", fields[0]))
        ):
            # Ultralytics writes a list for each channel.
            joint_count = max(width // channel_count, 1)
            joints = [joints[0][joint::joint_count] for joint in range(joint_count)]
            width = channel_count
        numbers = [number for joint in joints for number in joint or [math.nan] * width]
        if self.line_numbers and len(numbers) * len(self.line_numbers) != len(self._values):
            raise PoseFileError(f"the row has {len(numbers)} coordinates, unlike the rows before it.")
        self._values.extend(numbers)
        return True

    def _gather_channels(self, values: FloatArray) -> FloatArray:
        """Return shape (rows * people, joints, 2 or 3)."""
        indices = {column: index for index, column in enumerate(self._value_columns)}
        people = self._layout.people
        poses = np.zeros((len(values), len(people), len(people[0]), 3), np.float32)
        has_confidence = all(joint[2] is not None for person in people for joint in person if joint)
        for person, joints in enumerate(people):
            for joint, channels in enumerate(joints):
                for channel, column in enumerate(channels or ()):
                    if column is not None and (channel < 2 or has_confidence):
                        poses[:, person, joint, channel] = values[:, indices[column]]
        return drop_unset_confidence(poses.reshape(-1, *poses.shape[2:]))

    def _group_joints(self, points: FloatArray) -> tuple[FloatArray, Skeleton | None, list[int]]:
        """Return the poses of a long table, their joint names, and the first row of each."""
        layout = self._layout
        labels = self._texts[layout.joint_column or 0]
        distinct_labels = list(dict.fromkeys(labels))
        if len(distinct_labels) > _MAX_JOINT_COUNT:
            raise PoseFileError(
                f"its column {layout.header[layout.joint_column or 0]!r} does not hold joints."
            )
        matches = [re.fullmatch(r"\D{0,20}(\d{1,9})(?:\.0)?", label, re.ASCII) for label in distinct_labels]
        joint_names: Skeleton | None = tuple(distinct_labels)
        indices, joint_count = list(range(len(distinct_labels))), len(distinct_labels)
        if all(matches):
            numbers = [int(match[1]) for match in matches if match]
            first_number, joint_count = table_layout.arrange_numbered_joints(sorted(set(numbers)))
            joint_names, indices = None, [number - first_number for number in numbers]
        joints = list(map(dict(zip(distinct_labels, indices, strict=True)).__getitem__, labels))
        frame_column = layout.time_column if layout.frame_column is None else layout.frame_column
        key_columns = [
            c for c in (frame_column, layout.track_id_column, *layout.sequence_columns) if c is not None
        ]
        keys = zip([0] * len(labels), *(self._texts[column] for column in key_columns), strict=True)
        # The pose that each key is filling, and its joints as a bit mask. A repeated joint starts another.
        open_poses: dict[tuple[object, ...], list[int]] = {}
        first_rows, pose_indices = list[int](), []
        for row, (key, joint) in enumerate(zip(keys, joints, strict=True)):
            if (pose := open_poses.get(key)) is None or pose[1] >> joint & 1:
                pose = open_poses[key] = [len(first_rows), 0]
                first_rows.append(row)
            pose[1] |= 1 << joint
            pose_indices.append(pose[0])
        if len(first_rows) * joint_count > _MAX_SLOTS_PER_ROW * len(labels):
            raise PoseFileError("most of its frames have only one or two joints. Check the frame numbers.")
        poses = np.zeros((len(first_rows), joint_count, points.shape[1]), np.float32)
        poses[pose_indices, joints] = points
        return poses, joint_names, first_rows

    def _check_repeated_frames(
        self, frames: Sequence[object], names: Sequence[str], rows: Sequence[int]
    ) -> None:
        """Adjacent rows of one frame are different people. Distant ones are different recordings."""
        last_indices: dict[object, int] = {}
        for index, frame in enumerate(frames):
            if (last_index := last_indices.get(frame, index)) < index - 1:
                raise PoseFileError(
                    f"line {self.line_numbers[rows[index]]}: {names[index][:80]!r} is also on line "
                    f"{self.line_numbers[rows[last_index]]}. Keep one row for each frame, or add a column "
                    "named 'video' or 'track_id' that tells them apart."
                )
            last_indices[frame] = index


def _parse_values(fields: Sequence[str], decimal_mark: str) -> list[float]:
    try:
        return list(map(float, fields))
    except ValueError:
        return [_parse_value(text, decimal_mark) for text in fields]


def _parse_value(text: str, decimal_mark: str) -> float:
    if text.lower() in _MISSING_VALUES:
        return math.nan
    try:
        return parse_number(text, decimal_mark, allow_grouping=True)
    except ValueError:
        raise PoseFileError(
            f"{text[:40]!r} is not a number like 1029.5. Leave a missing value empty."
        ) from None
