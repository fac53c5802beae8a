"""Arrays of poses: in memory, in an `.npy`, or in an `.npz` with their frame rate and joint names."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from io import BufferedReader
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gaitsdk.errors import PoseFileError
from gaitsdk.io import npy
from gaitsdk.io.archives import ArchiveTooLarge, BoundedArchive
from gaitsdk.io.arrays import CORRUPTION_ERRORS
from gaitsdk.poses.formats import field_names
from gaitsdk.poses.formats.detections import (
    FLAT_SHAPES,
    Detections,
    check_size,
    select_channels,
    to_float_array,
    unflatten_poses,
)
from gaitsdk.poses.formats.field_names import find_name, find_time_name, find_value, fold_name
from gaitsdk.poses.options import ReadOptions
from gaitsdk.poses.skeletons import JOINT_COUNT_SUMMARY

# `offsets` holds the first row of each of several sequences, and then the row count.
_OFFSETS_NAME = "offsets"
_COMPANION_NAMES = (
    *field_names.METADATA_NAMES,
    *field_names.SCORE_NAMES,
    *field_names.FRAME_NAMES,
    _OFFSETS_NAME,
)
_MAX_METADATA_SIZE = 1024


def read_array_file(path: Path, options: ReadOptions, max_bytes: int) -> Detections:
    """Read an `.npy`, or an `.npz` that unpacks to at most `max_bytes`."""
    with path.open("rb") as file:
        try:
            if is_archive(file):
                with BoundedArchive(file) as archive:
                    array, companions = _read_members(archive, max_bytes)
            else:
                array, companions = npy.read_values(file, npy.read_header(file, path.stat().st_size)), {}
        except ArchiveTooLarge as error:
            raise PoseFileError(f"it {error}") from None
        except CORRUPTION_ERRORS as error:
            raise PoseFileError(
                f"it is corrupt or is not an array of plain numbers ({str(error)[:120]}). "
                "Write it with numpy.save."
            ) from None
    return convert_array(array, options, companions)


def is_archive(file: BufferedReader) -> bool:
    """Return whether the file starts like an `.npz`, without consuming it."""
    return file.peek(2).startswith(b"PK")


def find_pose_member(archive: BoundedArchive) -> str | None:
    """Return the name of the member that holds poses, by its name or as the only one of 3 or more axes."""
    names = {fold_name(name): name for name in archive.array_members}
    if key := find_name(field_names.POSE_NAMES, names):
        return names[key]
    candidates = []
    for key, name in names.items():
        with suppress(*CORRUPTION_ERRORS):
            if key not in field_names.SCORE_NAMES and len(archive.read_header(name).shape) > 2:
                candidates.append(name)
    return candidates[0] if len(candidates) == 1 else None


def convert_array(
    array: NDArray[Any], options: ReadOptions, companions: Mapping[str, NDArray[Any]] | None = None
) -> Detections:
    """Convert an array to detections.

    Args:
        array: Shape (frames, joints, channels) or (frames, joints * channels), or with an axis for people
            before or after the frames.
        options: The caller's arguments.
        companions: The other members of an `.npz`, by folded name.
    """
    companions = companions or {}
    # MoveNet's output for each frame has two leading axes of length 1.
    array = array.squeeze() if array.ndim > 4 else array
    metadata = {
        name: values.squeeze().tolist()
        for name, values in companions.items()
        if values.size <= _MAX_METADATA_SIZE
    }
    joint_names = field_names.find_joint_names(metadata)
    is_flat = array.ndim == 2 and (array.shape[1] in FLAT_SHAPES or options.skeleton is not None)
    if array.dtype.kind not in "fiu" or not (is_flat or (array.ndim in (3, 4) and 2 <= array.shape[-1] <= 5)):
        raise PoseFileError(
            f"it holds {array.dtype} of shape {array.shape}. Expected numbers of shape "
            f"(frames, joints, 2 or 3), with {JOINT_COUNT_SUMMARY} joints."
        )
    if not array.size:
        raise PoseFileError("it holds no poses.")
    poses = to_float_array(array, "the array")
    if is_flat:
        poses = unflatten_poses(poses, len(options.skeleton or ()))
    scores = find_value(field_names.SCORE_NAMES, companions)
    has_scores = scores is not None and scores.shape == poses.shape[:-1]
    if has_scores:
        poses = np.concatenate([poses[..., :2], to_float_array(scores, "the scores")[..., None]], axis=-1)
    if poses.ndim == 3:
        poses = poses[:, None]
    elif len(poses) < poses.shape[1]:
        poses = poses.swapaxes(0, 1)
    frame_count, person_count, joint_count = poses.shape[:3]
    poses = poses.reshape(-1, *poses.shape[2:])
    detections = Detections(
        [],
        poses if has_scores else select_channels(poses, options.last_column),
        one_person=person_count == 1,
        joint_names=joint_names if joint_names and len(joint_names) == joint_count else None,
        fps=field_names.find_fps(metadata),
        aspect_ratio=field_names.find_aspect_ratio(metadata),
    )
    return _add_timing(detections, companions, frame_count)


def _add_timing(
    detections: Detections, companions: Mapping[str, NDArray[Any]], frame_count: int
) -> Detections:
    """Set the frames and times of detections that hold the same number of poses for each frame."""
    columns = {
        name: values
        for name, values in companions.items()
        if values.shape == (frame_count,) and values.dtype.kind in "fiu" and (np.abs(values) < 1e19).all()
    }
    numbers, times = find_value(field_names.FRAME_NAMES, columns), columns.get(find_time_name(columns) or "")
    is_numbered = numbers is not None and bool((np.abs(numbers) < 1e15).all())
    labels = [""] * frame_count
    offsets = companions.get(_OFFSETS_NAME)
    if offsets is not None and offsets.ndim == 1 and offsets.dtype.kind in "iu":
        sequence_numbers = np.searchsorted(offsets, np.arange(frame_count), "right") - 1
        labels = [f"walk {number}" for number in sequence_numbers.tolist()]
    frames = zip(
        labels, numbers.astype(np.int64).tolist() if is_numbered else range(frame_count), strict=True
    )
    person_count = len(detections.poses) // frame_count
    return replace(
        detections,
        frames=[frame for frame in frames for _ in range(person_count)],
        times=None if times is None else times.astype(np.float64).repeat(person_count),
        is_numbered=is_numbered,
    )


def _read_members(archive: BoundedArchive, max_bytes: int) -> tuple[NDArray[Any], dict[str, NDArray[Any]]]:
    names = list(archive.array_members)
    pose_name = names[0] if len(names) == 1 else find_pose_member(archive)
    if pose_name is None:
        raise PoseFileError(f"it has no array named 'keypoints', only {names[:10]}.")
    check_size(archive.array_members[pose_name].file_size, max_bytes)
    selected_names = [pose_name]
    for name in names:
        if name != pose_name and (fold_name(name) in _COMPANION_NAMES or find_time_name([fold_name(name)])):
            # A member that would need pickle is skipped.
            with suppress(ValueError):
                archive.read_header(name)
                selected_names.append(name)
    arrays = archive.read_arrays(selected_names)
    return arrays.pop(pose_name), {fold_name(name): values for name, values in arrays.items()}
