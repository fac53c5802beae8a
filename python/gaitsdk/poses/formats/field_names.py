"""The names under which JSON keys, table columns and `.npz` members hold the same information."""

import re
from collections.abc import Container, Iterable, Mapping
from functools import lru_cache
from numbers import Real
from typing import Any

from gaitsdk.poses.skeletons import Skeleton


def _parse_names(names: str) -> tuple[str, ...]:
    return tuple(map(fold_name, names.split()))


@lru_cache(maxsize=4096)
def fold_name(name: str) -> str:
    """Return `name` in lower case, with only its letters and digits."""
    return re.sub(r"[\W_]", "", name.lower())


# Each is folded, and in order of preference.
FRAME_NAMES = _parse_names(
    "frame frame_id frame_idx frame_index frame_number frame_num frame_no frame_nr frame_count frames "
    "frame_ids frame_indices frame_numbers image_id image_name image image_path img img_path filename file"
)
_TIME_NAME = re.compile(
    r"(frame|video)?time(stamp)?s?(in)?(ms|msec|millis|s|sec|secs|seconds|us|ns)?|t|sec|seconds"
)
TRACK_ID_NAMES = _parse_names("track_id tracker_id person_id idx person person_idx person_index individual")
POSE_NAMES = _parse_names(
    "keypoints pose_keypoints_2d pose_keypoints keypoints_2d pose_landmarks landmarks landmarks_2d landmark "
    "joints kpts pose poses reconstruction pose_world_landmarks world_landmarks"
)
SCORE_NAMES = _parse_names(
    "keypoint_scores keypoints_conf scores score confidences confidence conf visibility"
)
FPS_NAMES = _parse_names("fps frame_rate video_fps")
WIDTH_NAMES = _parse_names("image_width frame_width video_width width")
HEIGHT_NAMES = _parse_names("image_height frame_height video_height height")
JOINT_LIST_NAMES = _parse_names("joint_names keypoint_names landmark_names keypoint_id2name")
METADATA_NAMES = (*FPS_NAMES, *WIDTH_NAMES, *HEIGHT_NAMES, *JOINT_LIST_NAMES)
CONFIDENCE_NAMES = _parse_names(
    "visibility visible vis confidence conf score likelihood probability prob presence v c s p"
)


def find_name(names: Iterable[str], available: Container[str]) -> str | None:
    """Return the first of `names` that is available."""
    return next((name for name in names if name in available), None)


def find_value(names: Iterable[str], values: Mapping[str, Any]) -> Any:
    """Return the value of the first of `names` in `values`, or None."""
    return next((values[name] for name in names if name in values), None)


def find_time_name(available: Iterable[str]) -> str | None:
    """Return the first folded name that is a timestamp's, such as "time" or "timestampms"."""
    return next(filter(_TIME_NAME.fullmatch, available), None)


def find_fps(values: Mapping[str, Any]) -> float | None:
    """Return the stated frame rate. OpenCV reports an unknown one as 0, which counts as none."""
    fps = find_value(FPS_NAMES, values)
    return float(fps) if isinstance(fps, Real) and 1 <= fps <= 1000 else None  # type: ignore[operator]


def find_aspect_ratio(values: Mapping[str, Any]) -> float | None:
    """Return the ratio of the stated width and height of the image."""
    sizes = find_value(WIDTH_NAMES, values), find_value(HEIGHT_NAMES, values)
    is_valid = all(isinstance(size, int | float) and 16 <= size <= 1e5 for size in sizes)
    return sizes[0] / sizes[1] if is_valid else None


def find_joint_names(values: Mapping[str, Any]) -> Skeleton | None:
    """Return the stated joint names, from a list or from a mapping of index to name."""
    names = find_value(JOINT_LIST_NAMES, values)
    if isinstance(names, dict):
        names = [names.get(str(index), "") for index in range(len(names))]
    if not isinstance(names, list):
        return None
    return tuple(name.decode("utf-8", "replace") if isinstance(name, bytes) else str(name) for name in names)
