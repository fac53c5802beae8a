"""3D walks: KGBD as released, and the packed `.npz`."""

from pathlib import Path

import numpy as np

from gaitsdk.errors import DataSetError
from gaitsdk.io.arrays import read_arrays
from gaitsdk.io.delimited import DelimitedTextError, open_delimited, parse_number
from gaitsdk.poses.skeleton import ANKLES, compute_body_size, compute_lengths
from gaitsdk.validation import FloatArray
from gaitsdk_train.datasets.data_set import LabelledWalk, Walk3D, list_visible_entries
from gaitsdk_train.datasets.skeletons_3d import build_coco_weights

KGBD_FILE_PATTERN = "person*/*.txt"
KGBD_FPS = 30.0
_KGBD_JOINT_COUNT = 20
# In body sizes: how far the ankles must move against each other to count as the first or last step.
_MIN_STEP_LENGTH = 0.15


def read_kgbd(directory: Path, fps: float | None) -> list[LabelledWalk]:
    """Read KGBD's text files. Raises `DataSetError`, naming the file and line, for a malformed one."""
    walks = []
    for path in list_visible_entries(directory, KGBD_FILE_PATTERN):
        identity = path.parent.name[len("person") :]
        walk = Walk3D(_trim_standing_frames(_read_kgbd_file(path)), fps or KGBD_FPS)
        walks.append(LabelledWalk(walk, identity, f"{identity}-{path.stem}", str(path)))
    return walks


def _read_kgbd_file(path: Path) -> FloatArray:
    try:
        with open_delimited(path) as text:
            rows = list(text.rows)
    except DelimitedTextError as error:
        raise DataSetError(f"{str(path)!r}: {error}") from None
    joints: dict[str, list[list[float]]] = {}
    previous_frame_count = None
    for line_number, (name, *fields) in rows:
        try:
            x, y, z = map(parse_number, filter(None, fields))
        except ValueError:
            is_header = not joints and not any(map(str.isdigit, "".join(fields)))
            if is_header:
                continue
            line = text.delimiter.join([name, *fields])
            raise DataSetError(
                f"{str(path)!r}, line {line_number}: expected Joint;x;y;z, not {line[:80]!r}."
            ) from None
        track = joints.setdefault(name.lower(), [])
        track.append([x, y, z])
        if previous_frame_count is not None and len(track) < previous_frame_count:
            raise DataSetError(f"{str(path)!r}, line {line_number}: an earlier frame has no {name!r}.")
        previous_frame_count = len(track)
    if len(joints) != _KGBD_JOINT_COUNT:
        raise DataSetError(f"{str(path)!r} names {len(joints)} joints, and KGBD has {_KGBD_JOINT_COUNT}.")
    if len({len(track) for track in joints.values()}) > 1:
        raise DataSetError(
            f"{str(path)!r} is truncated: its last frame lacks joints. Delete that frame's lines."
        )
    points = _validate_finite(np.array(list(joints.values()), np.float32).swapaxes(0, 1), path)
    return build_coco_weights(list(joints), str(path)) @ points


def read_packed_walks(path: Path, fps: float | None) -> list[LabelledWalk]:
    """Read a packed `.npz` of 3D walks. Raises `DataSetError` if its arrays are inconsistent."""
    names = ("keypoints_mm", "offsets", "identity", "recording", "joint_names", "fps")
    arrays = read_arrays(path, names, (), DataSetError)
    points, offsets, identity, recording, joint_names, rate = (arrays[name] for name in names)
    if joint_names.ndim != 1 or points.shape[1:] != (joint_names.size, 3) or points.dtype.kind not in "fiu":
        raise DataSetError(
            f"{str(path)!r}: keypoints_mm is {points.dtype} of shape {points.shape}, but with "
            f"{joint_names.size} joint_names it must be numbers of shape (frames, {joint_names.size}, 3)."
        )
    if offsets.ndim != 1 or offsets.dtype.kind not in "iu" or len(offsets) < 2 or offsets[0] != 0:
        raise DataSetError(f"{str(path)!r}: offsets must list 0 and then the frame at which each walk ends.")
    if offsets[-1] != len(points) or (offsets[1:] <= offsets[:-1]).any():
        raise DataSetError(f"{str(path)!r}: offsets must increase to {len(points)}, the number of frames.")
    if not identity.shape == recording.shape == (len(offsets) - 1,):
        raise DataSetError(
            f"{str(path)!r}: identity and recording need a value for each of {len(offsets) - 1} walks."
        )
    if rate.size != 1 or rate.dtype.kind not in "fiu" or not 1 <= rate.item() <= 1000:
        raise DataSetError(f"{str(path)!r}: fps must be one number between 1 and 1000.")
    weights = build_coco_weights(joint_names.astype(str).tolist(), str(path)) / np.float32(1000)
    return [
        LabelledWalk(
            Walk3D(
                _trim_standing_frames(weights @ _validate_finite(frames.astype(np.float32), path)),
                fps or float(rate.item()),
            ),
            str(identity_name),
            str(recording_name),
            f"{path}, walk {index}",
        )
        for index, (frames, identity_name, recording_name) in enumerate(
            zip(np.split(points, offsets[1:-1]), identity.astype(str), recording.astype(str), strict=True)
        )
    ]


def _validate_finite(points: FloatArray, path: Path) -> FloatArray:
    if not np.isfinite(points).all():
        raise DataSetError(f"{str(path)!r} has coordinates that are not finite. Fill or remove those frames.")
    return points


def _trim_standing_frames(points: FloatArray) -> FloatArray:
    """Remove the frames before the first step and after the last."""
    gap = points[:, ANKLES.start] - points[:, ANKLES.start + 1]
    step = _MIN_STEP_LENGTH * np.median(compute_body_size(points))
    start, end = (int((compute_lengths(run - run[0]) > step).argmax()) for run in (gap, gap[::-1]))
    return points[start : len(points) - end] if start + end < len(points) else points
