"""Finding the poses in the JSON value of one frame, whichever estimator or script wrote it."""

import math
import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import numpy as np

from gaitsdk.errors import PoseFileError
from gaitsdk.poses.formats import field_names
from gaitsdk.poses.formats.detections import (
    drop_unset_confidence,
    select_channels,
    to_float_array,
    unflatten_poses,
)
from gaitsdk.poses.formats.field_names import find_name, fold_name
from gaitsdk.poses.options import ReadOptions
from gaitsdk.poses.skeletons import Skeleton, normalize_joint_name
from gaitsdk.validation import FloatArray

PERSON_LIST_NAMES = ("people", "bodies", "instances", "persons", "detections", "predictions", "objects")
_CONTENT_NAMES = (*PERSON_LIST_NAMES, *field_names.POSE_NAMES)
_JOINT_LABEL_NAMES = ("name", "part", "joint", "label", "landmarkname", "landmark")
_NUMBERED_KEY = re.compile(r"\D{0,20}(\d{1,9})")
_MAX_DEPTH = 6
_MAX_CHANNEL_COUNT = 5
_MIN_JOINT_COUNT = 8
_MAX_JOINT_NAME_COUNT = 600


class ObjectKeys:
    """The keys that have each role in a JSON object. All objects with the same keys share one."""

    def __init__(self, keys: tuple[str, ...]) -> None:
        by_folded_name = {fold_name(key): key for key in reversed(keys)}

        def find_key(names: Iterable[str]) -> str | None:
            name = find_name(names, by_folded_name)
            return None if name is None else by_folded_name[name]

        self.contents = [by_folded_name[name] for name in _CONTENT_NAMES if name in by_folded_name]
        self.frame, self.time = (
            find_key(field_names.FRAME_NAMES),
            by_folded_name.get(field_names.find_time_name(by_folded_name) or ""),
        )
        self.track_id = find_key((*field_names.TRACK_ID_NAMES, "id"))
        self.scores = find_key(field_names.SCORE_NAMES)
        self.x, self.y, self.confidence = find_key("x"), find_key("y"), find_key(field_names.CONFIDENCE_NAMES)
        self.joint_label = find_key(_JOINT_LABEL_NAMES)


@lru_cache(maxsize=256)
def _inspect_keys(keys: tuple[str, ...]) -> ObjectKeys:
    return ObjectKeys(keys)


def get_object_keys(value: dict[str, Any]) -> ObjectKeys:
    """Return the roles of an object's keys."""
    return _inspect_keys(tuple(value))


class PoseCollector:
    """Accumulates poses from the JSON values of frames.

    Attributes:
        ids: The track id of each pose, or None.
        has_person_lists: Whether the structure has room for several people in a frame.
    """

    def __init__(self) -> None:
        self.ids: list[object] = []
        self.has_person_lists = False
        self._poses: list[Any] = []
        self._scores: list[Any] = []
        self._has_named_channels = False
        self._joint_indices: dict[str, int] = {}

    def __len__(self) -> int:
        return len(self._poses)

    def collect(self, value: Any, track_id: object = None, scores: Any = None, depth: int = 0) -> None:
        """Add the poses in `value`, which is a pose, a person, or a list or mapping of either."""
        if not value or depth > _MAX_DEPTH:
            return
        if isinstance(value, dict):
            self._collect_object(value, track_id, scores, depth)
        elif isinstance(value, list):
            first = next((item for item in value if item is not None), None)
            if isinstance(first, int | float | str):
                self._append(value, track_id, scores)
            elif _is_point(first):
                self._append(self._convert_points(value, first), track_id, scores)
            else:
                self.has_person_lists |= len(value) > 1 or isinstance(first, dict)
                has_scores = isinstance(scores, list) and len(scores) == len(value)
                for index, item in enumerate(value):
                    self.collect(item, track_id, scores[index] if has_scores else None, depth + 1)

    def build_poses(self, options: ReadOptions, names: Skeleton | None) -> tuple[FloatArray, Skeleton | None]:
        """Return the poses, (N, joints, 2 or 3), and their own joint names, or `names` if those fit."""
        if self._joint_indices:
            names = tuple(self._joint_indices)
            for pose in self._poses:
                pose += [[math.nan] * 3] * (len(names) - len(pose))
        poses = to_float_array(self._poses, "'keypoints'")
        if poses.ndim == 2:
            poses = unflatten_poses(poses, len(options.skeleton or names or ()))
        if poses.ndim != 3:
            raise PoseFileError(f"a pose has shape {poses.shape[1:]}. Expected (joints, 2 or 3).")
        names = names if names and len(names) == poses.shape[1] else None
        if self._has_named_channels:
            return drop_unset_confidence(poses), names
        if not any(isinstance(scores, list) and len(scores) > 1 for scores in self._scores):
            return select_channels(poses, options.last_column), names
        scores = to_float_array(self._scores, "'keypoint_scores'")
        if poses.shape != (*scores.shape, 2):
            raise PoseFileError(
                f"each instance has keypoints of shape {poses.shape[1:]} and scores of shape "
                f"{scores.shape[1:]}. Expected x, y and a score for each joint, from a 2D model."
            )
        return np.dstack([poses, scores]), names

    def _append(self, pose: list[Any], track_id: object, scores: Any) -> None:
        self._poses.append(pose)
        self._scores.append(scores)
        self.ids.append(track_id)

    def _collect_object(self, value: dict[str, Any], track_id: object, scores: Any, depth: int) -> None:
        keys = get_object_keys(value)
        if (content := _find_content(value, keys)) is not None:
            # In the object of a whole frame, "id" may number the frame.
            track_id = value[keys.track_id] if keys.track_id and (depth or keys.frame) else track_id
            self.collect(content, track_id, value.get(keys.scores or ""), depth + 1)
        elif keys.x and keys.y and isinstance(value[keys.x], list):
            # Ultralytics writes a list for each channel.
            channels = [
                value[keys.x],
                value[keys.y],
                value.get(keys.confidence or "") or [0] * len(value[keys.x]),
            ]
            if not all(
                isinstance(channel, list) and len(channel) == len(channels[0]) for channel in channels
            ):
                raise PoseFileError("the lists of x, y and confidence in 'keypoints' differ in length.")
            self._has_named_channels = True
            self._append(list(zip(*channels, strict=True)), track_id, None)
        elif len(points := {key: item for key, item in value.items() if _is_point(item)}) >= _MIN_JOINT_COUNT:
            self._append(self._convert_keyed_points(points), track_id, scores)
        else:
            for key, item in value.items():
                if _NUMBERED_KEY.fullmatch(key) and isinstance(item, dict | list):
                    self.has_person_lists = True
                    self.collect(item, key, None, depth + 1)

    def _convert_points(self, points: list[Any], first: Any) -> list[Any]:
        if isinstance(first, list):
            return [point or [math.nan] * len(first) for point in points] if not all(points) else points
        label_key = get_object_keys(first).joint_label
        if label_key and isinstance(first[label_key], str) and not _NUMBERED_KEY.fullmatch(first[label_key]):
            named = {str(point.get(label_key)): point for point in points if isinstance(point, dict)}
            return self._convert_keyed_points(named)
        return list(map(self._convert_point, points))

    def _convert_keyed_points(self, points: dict[str, Any]) -> list[Any]:
        if not any(map(normalize_joint_name, points)):
            numbers = {key: int(match[1]) for key in points if (match := _NUMBERED_KEY.fullmatch(key))}
            return [self._convert_point(points[key]) for key in sorted(numbers, key=numbers.__getitem__)]
        # Poses may omit joints, so each name gets a fixed index.
        for name in points:
            self._joint_indices.setdefault(name, len(self._joint_indices))
        if len(self._joint_indices) > _MAX_JOINT_NAME_COUNT:
            raise PoseFileError(f"its poses have more than {_MAX_JOINT_NAME_COUNT} different joint names.")
        rows = {name: self._convert_point(point) for name, point in points.items()}
        missing = [math.nan] * len(next(iter(rows.values())))
        return [rows.get(name, missing) for name in self._joint_indices]

    def _convert_point(self, point: Any) -> Any:
        if not isinstance(point, dict):
            return point if isinstance(point, list) else [math.nan] * 3
        self._has_named_channels = True
        keys = get_object_keys(point)
        # PoseNet nests x and y.
        position = point["position"] if isinstance(point.get("position"), dict) else point
        return [position.get(keys.x or "x"), position.get(keys.y or "y"), point.get(keys.confidence or "")]


def _find_content(value: dict[str, Any], keys: ObjectKeys) -> Any:
    """A key such as "detections" or "pose" may also hold a count or a label."""
    for key in keys.contents:
        if isinstance(value[key], list | dict):
            return value[key]
    return None


def _is_point(value: Any) -> bool:
    if isinstance(value, list):
        return 2 <= len(value) <= _MAX_CHANNEL_COUNT and not isinstance(value[0], list | dict)
    if not isinstance(value, dict):
        return False
    keys = get_object_keys(value)
    has_coordinates = bool(keys.x and not isinstance(value[keys.x], list)) or "position" in value
    return has_coordinates and _find_content(value, keys) is None
