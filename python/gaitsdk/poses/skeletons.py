"""The table of named skeletons, and conversion from any of them to COCO-17."""

import re
import reprlib
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gaitsdk.errors import InvalidArgument
from gaitsdk.poses.skeleton import JOINT_COUNT, JOINT_NAMES
from gaitsdk.poses.walk import validate_keypoints
from gaitsdk.validation import FloatArray

# The name of each joint, in the order of an estimator's output.
Skeleton = tuple[str, ...]


def _parse_skeleton(names: str, joint_count: int = 0) -> Skeleton:
    """Joints after the last of `names`, up to `joint_count`, are unused and have no name."""
    joints = names.split()
    return (*joints, *[""] * (joint_count - len(joints)))


_COCO = " ".join(JOINT_NAMES)
_COCO_BODY = " ".join(JOINT_NAMES[5:])
_LEFT_ARM, _RIGHT_ARM = (f"{side}_shoulder {side}_elbow {side}_wrist" for side in ("left", "right"))
_LEFT_LEG, _RIGHT_LEG = (f"{side}_hip {side}_knee {side}_ankle" for side in ("left", "right"))
_OPENPOSE_FACE = "right_eye left_eye right_ear left_ear"

# The first skeleton of each joint count is the default for that count.
SKELETONS: dict[str, Skeleton] = {
    "coco": JOINT_NAMES,
    "coco-18": _parse_skeleton(
        f"nose neck {_RIGHT_ARM} {_LEFT_ARM} {_RIGHT_LEG} {_LEFT_LEG} {_OPENPOSE_FACE}"
    ),
    "body-25": _parse_skeleton(
        f"nose neck {_RIGHT_ARM} {_LEFT_ARM} pelvis {_RIGHT_LEG} {_LEFT_LEG} {_OPENPOSE_FACE}", 25
    ),
    "body-25b": _parse_skeleton(_COCO, 25),
    "body-135": _parse_skeleton(_COCO, 135),
    "halpe-26": _parse_skeleton(_COCO, 26),
    "halpe-68": _parse_skeleton(_COCO, 68),
    "halpe-136": _parse_skeleton(_COCO, 136),
    "coco-wholebody": _parse_skeleton(_COCO, 133),
    "mediapipe": _parse_skeleton(
        "nose left_eye_inner left_eye left_eye_outer right_eye_inner right_eye right_eye_outer left_ear "
        "right_ear mouth_left mouth_right left_shoulder right_shoulder left_elbow right_elbow left_wrist "
        "right_wrist left_pinky right_pinky left_index right_index left_thumb right_thumb "
        "left_hip right_hip left_knee right_knee left_ankle right_ankle",
        33,
    ),
    "h36m": _parse_skeleton(
        f"pelvis {_RIGHT_LEG} {_LEFT_LEG} spine thorax neck head {_LEFT_ARM} {_RIGHT_ARM}"
    ),
    "posetrack": _parse_skeleton(f"nose head_bottom head_top left_ear right_ear {_COCO_BODY}"),
    "mpii": _parse_skeleton(
        f"right_ankle right_knee right_hip {_LEFT_LEG} pelvis thorax neck head_top "
        f"right_wrist right_elbow right_shoulder {_LEFT_ARM}"
    ),
    "crowdpose": _parse_skeleton(f"{_COCO_BODY} head_top neck"),
}
JOINT_COUNTS = tuple(sorted({len(skeleton) for skeleton in SKELETONS.values()}))
JOINT_COUNT_SUMMARY = f"{', '.join(map(str, JOINT_COUNTS[:-1]))} or {JOINT_COUNTS[-1]}"
MEDIAPIPE_JOINT_COUNT = len(SKELETONS["mediapipe"])

_SKELETON_KEYS = {re.sub(r"\W", "", name): name for name in SKELETONS} | {
    "coco17": "coco",
    "human36m": "h36m",
}
_REQUIRED_JOINTS = (*JOINT_NAMES[5:7], *JOINT_NAMES[11:])
_SIDE = r"(left|right|l|r)"
# Human3.6M calls the ankle "foot". Where a skeleton has both, the ankle takes precedence.
_PART = r"(eye|ear|shoulder|elbow|wrist|hip|knee|ankle|foot)"
_JOINT_NAME = re.compile(
    rf"(?:poselandmark|landmark|keypoint|pose|kpt?)?(?:(nose)|{_SIDE}{_PART}|{_PART}{_SIDE})"
)


def validate_skeleton(skeleton: str | Iterable[str] | None) -> Skeleton | None:
    """Return the joint names of a skeleton.

    Args:
        skeleton: A key of `SKELETONS`, the name of each joint in order, or None.

    Raises:
        InvalidArgument: The skeleton is unknown, or lacks a shoulder, hip, knee or ankle.
    """
    if skeleton is None:
        return None
    if isinstance(skeleton, str):
        if name := _SKELETON_KEYS.get(re.sub(r"[\W_]", "", skeleton.lower())):
            return SKELETONS[name]
    elif isinstance(skeleton, Iterable):
        names = tuple(map(str, skeleton))
        if missing_joint := find_missing_joint(names):
            raise InvalidArgument(f"skeleton has no joint named {missing_joint!r}.")
        return names
    raise InvalidArgument(
        f"skeleton must be a list of joint names or one of {', '.join(SKELETONS)}, "
        f"not {reprlib.repr(skeleton)}."
    )


def find_skeleton_names(joint_count: int) -> list[str]:
    """Return the names of the skeletons that have `joint_count` joints, the default first."""
    return [name for name, skeleton in SKELETONS.items() if len(skeleton) == joint_count]


@lru_cache(maxsize=1024)
def normalize_joint_name(name: str) -> str | None:
    """Return "left_hip" for "LHip", "hip_l" or "PoseLandmark.LEFT_HIP", and None for a joint outside COCO."""
    if not (match := _JOINT_NAME.fullmatch(re.sub(r"[^a-z]", "", name.lower()))):
        return None
    side, part = match[2] or match[5], match[3] or match[4]
    return match[1] or f"{'left' if side[0] == 'l' else 'right'}_{part}"


@lru_cache(maxsize=64)
def find_coco_indices(skeleton: Skeleton) -> tuple[int, ...]:
    """Return the index in `skeleton` of each COCO joint, or -1 for one that it lacks."""
    indices: dict[str | None, int] = {}
    for index, name in enumerate(skeleton):
        indices.setdefault(normalize_joint_name(name), index)
    return tuple(indices.get(name, indices.get(name.replace("ankle", "foot"), -1)) for name in JOINT_NAMES)


def find_missing_joint(skeleton: Skeleton) -> str | None:
    """Return the first shoulder, hip, knee or ankle that `skeleton` lacks."""
    indices = dict(zip(JOINT_NAMES, find_coco_indices(skeleton), strict=True))
    return next((name for name in _REQUIRED_JOINTS if indices[name] < 0), None)


def select_coco_joints(poses: NDArray[Any], skeleton: Skeleton) -> FloatArray:
    """Convert (N, joints, 2 or 3) in the order of `skeleton` to (N, 17, 3), with zeros for missing joints."""
    if skeleton is JOINT_NAMES:
        return validate_keypoints(poses)
    indices = find_coco_indices(skeleton)
    selected = validate_keypoints(poses.take(indices, axis=1))
    selected[:, [joint for joint in range(JOINT_COUNT) if indices[joint] < 0]] = 0
    return selected


def convert_keypoints(keypoints: ArrayLike, skeleton: Sequence[str] | None = None) -> FloatArray:
    """Convert an estimator's poses to COCO-17.

    Args:
        keypoints: Shape (N, joints, channels). The channels are x, y and optionally a confidence, or
            MediaPipe's x, y, z, visibility and optionally presence.
        skeleton: The result of `validate_skeleton`. The default depends on the number of joints.

    Returns:
        Shape (N, 17, 3), with zeros for missing joints.

    Raises:
        InvalidArgument: `keypoints` has the wrong shape or type, or its third channel is a depth.
    """
    try:
        array = np.asarray(keypoints)
    except ValueError:
        raise InvalidArgument("keypoints has poses that differ in shape.") from None
    joint_counts = JOINT_COUNTS if skeleton is None else (len(skeleton),)
    if (
        array.dtype.kind not in "fiu"
        or array.ndim != 3
        or array.shape[1] not in joint_counts
        or not 2 <= array.shape[2] <= 5
    ):
        raise InvalidArgument(
            f"Each pose must be numbers of shape (joints, 2 to 5), with "
            f"{JOINT_COUNT_SUMMARY if skeleton is None else len(skeleton)} joints, "
            f"not {array.dtype} of shape {array.shape[1:]}."
        )
    if array.shape[2] > 3:
        array = array[..., [0, 1, 3]]
    elif array.shape[1:] == (MEDIAPIPE_JOINT_COUNT, 3) and (array[..., 2] < 0).any():
        raise InvalidArgument(
            "keypoints has a depth in its third channel. Pass x, y, z and visibility, or only x and y."
        )
    return select_coco_joints(array, tuple(skeleton or SKELETONS[find_skeleton_names(array.shape[1])[0]]))
