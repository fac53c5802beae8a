"""The one place that decides whether an input holds poses or embeddings. Both come as arrays and tables."""

from contextlib import suppress
from enum import StrEnum
from itertools import islice
from pathlib import Path
from typing import IO

import numpy as np

from gaitsdk.errors import InvalidArgument, PoseFileError
from gaitsdk.io import npy
from gaitsdk.io.archives import ArchiveTooLarge, BoundedArchive
from gaitsdk.io.arrays import CORRUPTION_ERRORS
from gaitsdk.io.delimited import open_delimited
from gaitsdk.poses import recordings
from gaitsdk.poses.anatomy import find_fitting_orientation
from gaitsdk.poses.formats import tables
from gaitsdk.poses.formats.arrays import find_pose_member, is_archive
from gaitsdk.poses.formats.detections import FLAT_SHAPES, to_float_array, unflatten_poses
from gaitsdk.poses.formats.field_names import POSE_NAMES, fold_name
from gaitsdk.poses.formats.yolo_text import has_yolo_columns
from gaitsdk.poses.skeletons import SKELETONS, find_skeleton_names, select_coco_joints
from gaitsdk.validation import FloatArray

_POSE_ONLY_SUFFIXES = (
    *recordings.JSON_SUFFIXES,
    *recordings.VIDEO_SUFFIXES,
    *recordings.PICKLE_SUFFIXES,
    ".trc",
)
_EXAMINED_ROW_COUNT = 512
_MAX_CHANNEL_COUNT = 5
# A part-based embedding has at least this many channels in each part.
_MIN_PART_DIMENSION = 64
_MIN_MOTION_ROW_COUNT = 20


class InputKind(StrEnum):
    """What a file holds."""

    POSES = "poses"
    EMBEDDINGS = "embeddings"


def detect_input_kind(path: Path) -> InputKind:
    """Decide from a file's suffix, header and first rows. A corrupt file is left to its reader to report.

    Raises:
        InvalidArgument: The content could be of either kind.
    """
    suffix = path.suffix.lower()
    if path.is_dir() or suffix in _POSE_ONLY_SUFFIXES:
        return InputKind.POSES
    kind: InputKind | None = InputKind.EMBEDDINGS
    # A pipe can be read only once.
    if path.is_file():
        with suppress(OSError, ArchiveTooLarge, *CORRUPTION_ERRORS):
            kind = _classify_array_file(path) if suffix in recordings.ARRAY_SUFFIXES else _classify_text(path)
    if kind is None:
        raise InvalidArgument(
            f"{str(path)!r} could hold a pose in each row, or an embedding in each row.",
            parameter="kind",
            remedy="Pass {} with 'poses' or 'embeddings'.",
        )
    return kind


def _classify_array_file(path: Path) -> InputKind | None:
    with path.open("rb") as file:
        if not is_archive(file):
            return _classify_array(file, npy.read_header(file, path.stat().st_size))
        with BoundedArchive(file) as archive:
            names = list(archive.array_members)
            if "embeddings" in names:
                return InputKind.EMBEDDINGS
            name = names[0] if len(names) == 1 else find_pose_member(archive)
            if name is None:
                return InputKind.EMBEDDINGS
            if fold_name(name) in POSE_NAMES:
                return InputKind.POSES
            with archive.open(archive.array_members[name]) as member:
                return _classify_array(member, archive.read_header(name))


def _classify_array(stream: IO[bytes], header: npy.ArrayHeader) -> InputKind | None:
    shape = header.shape
    if len(shape) > 2:
        if (
            len(shape) > 3
            or min(shape[1:]) <= 3
            or (shape[2] <= _MAX_CHANNEL_COUNT and find_skeleton_names(shape[1]))
        ):
            return InputKind.POSES
        is_part_based = header.dtype.kind == "f" and max(shape[1:]) >= _MIN_PART_DIMENSION
        return InputKind.EMBEDDINGS if is_part_based else None
    if len(shape) < 2 or header.dtype.kind not in "fiu" or not _has_pose_width(shape[1]):
        return InputKind.EMBEDDINGS
    if not header.is_fortran_order:
        header = header._replace(shape=(min(shape[0], _EXAMINED_ROW_COUNT), shape[1]))
    return _classify_rows(to_float_array(npy.read_values(stream, header)[:_EXAMINED_ROW_COUNT], "the array"))


def _classify_text(path: Path) -> InputKind | None:
    with open_delimited(path) as (delimiter, rows):
        first_rows = list(islice(rows, tables.MAX_HEADER_ROW))
        try:
            if first_rows and (
                tables.find_header(first_rows)
                or (path.suffix.lower() == ".txt" and has_yolo_columns(first_rows[0][1]))
            ):
                return InputKind.POSES
        except PoseFileError:
            return InputKind.POSES
        if not first_rows or not _has_pose_width(len(first_rows[-1][1])):
            return InputKind.EMBEDDINGS
        first_rows += islice(rows, _EXAMINED_ROW_COUNT)
        try:
            return _classify_rows(tables.parse_numeric_rows(first_rows, "." if delimiter == "," else ","))
        except PoseFileError:
            return InputKind.EMBEDDINGS


def _has_pose_width(column_count: int) -> bool:
    """The first column may be a frame number."""
    return column_count in FLAT_SHAPES or column_count - 1 in FLAT_SHAPES


def _classify_rows(table: FloatArray) -> InputKind | None:
    """Rows are poses if they fit a body, and ambiguous if they only move like one."""
    _, values = tables.split_frame_numbers(table)
    values = values[(np.abs(values) < 1e12).any(axis=1) & values.any(axis=1)]
    if not len(values) or values.shape[1] not in FLAT_SHAPES:
        return InputKind.EMBEDDINGS
    points = unflatten_poses(values)[..., :2]
    for name in find_skeleton_names(points.shape[1]):
        if find_fitting_orientation(select_coco_joints(points, SKELETONS[name])):
            return InputKind.POSES
    points = np.where(np.abs(points) < 1e12, points, 0)
    if len(points) < _MIN_MOTION_ROW_COUNT or (points < 0).mean() > 0.05:
        return InputKind.EMBEDDINGS
    steps, long_steps = (np.abs(points[lag:] - points[:-lag]).mean(axis=(1, 2)) for lag in (1, 4))
    # Consecutive frames differ far less than joints do, and more as time passes. Embeddings that are sorted
    # by identity change abruptly.
    step, max_step = np.percentile(steps, [50, 90])
    is_motion = 1.3 * step < np.median(long_steps) < 0.5 * points.std() and max_step < 3 * step
    return None if is_motion else InputKind.EMBEDDINGS
