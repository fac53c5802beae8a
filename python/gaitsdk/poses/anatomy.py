"""Checking that keypoints in COCO order have the bones of an upright human body."""

from enum import Enum

import numpy as np

from gaitsdk import _core
from gaitsdk.errors import UnusableWalk
from gaitsdk.poses.geometry import Orientation, correct_orientation
from gaitsdk.poses.skeleton import ANKLES, JOINT_NAMES
from gaitsdk.poses.skeletons import SKELETONS, find_skeleton_names, select_coco_joints
from gaitsdk.poses.walk import Walk
from gaitsdk.validation import FloatArray

# The two joints, the maximum length, and the range of the downward distance from the first to the second.
# The unit is the mean length of torso, thigh and shin. "*" is each side in turn. The limits admit ceiling
# cameras, raised arms, and skeletons that put every face point on the head.
_BONE_LIMITS = (
    ("*_shoulder", "*_hip", 2.1, 0.5, 2.1),
    ("*_hip", "*_knee", 1.6, 0.25, 1.6),
    ("*_knee", "*_ankle", 1.5, 0.15, 1.5),
    ("*_shoulder", "*_elbow", 1.2, -0.25, 1.2),
    ("*_elbow", "*_wrist", 1.1, -1.0, 1.1),
    ("*_ear", "*_shoulder", 1.3, -0.2, 1.3),
    ("nose", "*_shoulder", 1.3, -0.3, 1.3),
    ("*_eye", "nose", 0.5, -0.2, 0.35),
    ("*_ear", "nose", 0.65, -0.35, 0.5),
    ("left_eye", "right_eye", 0.8, -0.16, 0.16),
    ("left_ear", "right_ear", 0.7, -0.27, 0.27),
    ("left_shoulder", "right_shoulder", 1.6, -0.5, 0.5),
    ("left_hip", "right_hip", 1.2, -0.45, 0.45),
    ("left_knee", "right_knee", 1.5, -0.5, 0.5),
)
_BONES = [
    (JOINT_NAMES.index(start.replace("*", side)), JOINT_NAMES.index(end.replace("*", side)), *limits)
    for start, end, *limits in _BONE_LIMITS
    for side in (("left", "right") if "*" in start + end else ("",))
]
_LIMIT_TABLE = np.array(_BONES, np.float64)
# As a fraction of the mean squared gap between the ankles.
_MIN_ANKLE_GAP_VARIANCE = 0.01
# The vectors from right to left of adjacent joint pairs point the same way. This is the lowest correlation
# that is accepted, which is below that of any real walk measured.
_MIN_SIDE_CORRELATIONS = {
    (JOINT_NAMES.index(f"left_{first}"), JOINT_NAMES.index(f"left_{second}")): correlation
    for first, second, correlation in (
        ("knee", "ankle", -0.55),
        ("shoulder", "elbow", -0.7),
        ("elbow", "wrist", -0.88),
        ("shoulder", "hip", -0.88),
    )
}
_MIN_CORRELATED_FRAMES = 24
_MAX_EXAMINED_FRAMES = 1024
_MIN_MEASURED_FRAMES = 4
# A bone passes if it is within its limits in a quarter of the frames. Less is required of a long recording,
# in which the person may mostly sit.
_MIN_VALID_FRACTION, _MIN_VALID_FRACTION_IF_LONG, _SUFFICIENT_VALID_FRAMES = 0.25, 0.05, 20
# Orientations that differ by a mirror image, which the bones cannot tell apart.
_MIRRORED_ORIENTATIONS = {
    Orientation.CLOCKWISE: ("sideways, as in a rotated video", "."),
    Orientation.COUNTERCLOCKWISE: (
        "sideways, as in a rotated video or with x and y swapped",
        " for a rotated video, or 'swapped-xy' in its place if y comes before x.",
    ),
    Orientation.Y_UP: (
        "upside down",
        " if y grows upwards, or 'upside-down' in its place for a rotated video.",
    ),
}


class Plausibility(Enum):
    """How well keypoints fit a body."""

    CERTAIN = "certain"
    """Most frames have every bone within its limits, which noise does not."""
    PLAUSIBLE = "plausible"
    IMPLAUSIBLE = "implausible"
    UNKNOWN = "unknown"
    """The torso and legs are not visible together."""


def assess_keypoints(keypoints: FloatArray) -> tuple[Plausibility, int]:
    """Return whether `keypoints` (frames, 17, 3) could be a body, and the first bone that could not."""
    keypoints = np.ascontiguousarray(keypoints[:: 1 + len(keypoints) // _MAX_EXAMINED_FRAMES])
    measured_counts, valid_counts, frame_count, valid_frame_count = _core.count_valid_bones(
        keypoints, _LIMIT_TABLE
    )
    if frame_count < _MIN_MEASURED_FRAMES:
        return Plausibility.UNKNOWN, -1
    if 2 * valid_frame_count > frame_count:
        return Plausibility.CERTAIN, -1
    sufficient_counts = np.maximum(_SUFFICIENT_VALID_FRAMES, _MIN_VALID_FRACTION_IF_LONG * measured_counts)
    is_implausible = valid_counts < np.minimum(_MIN_VALID_FRACTION * measured_counts, sufficient_counts)
    # A joint that is rarely visible is mostly a guess when it is.
    is_implausible &= 3 * measured_counts >= frame_count
    if is_implausible.any():
        return Plausibility.IMPLAUSIBLE, int(is_implausible.argmax())
    return Plausibility.PLAUSIBLE, -1


def is_plausible_body(keypoints: FloatArray) -> bool:
    """Return whether `keypoints` (frames, 17, 3) fits a body well enough to accept an expected layout."""
    return assess_keypoints(keypoints)[0] in (Plausibility.CERTAIN, Plausibility.PLAUSIBLE)


def is_certain_body(keypoints: FloatArray) -> bool:
    """Return whether `keypoints` (frames, 17, 3) fits a body well enough to suggest another layout."""
    return assess_keypoints(keypoints)[0] is Plausibility.CERTAIN


def find_fitting_orientation(keypoints: FloatArray) -> Orientation | None:
    """Return an orientation, up to a mirror image, in which `keypoints` (frames, 17, 3) fits a body."""
    orientations = (Orientation.UPRIGHT, *_MIRRORED_ORIENTATIONS)
    return next((o for o in orientations if is_certain_body(correct_orientation(keypoints, o))), None)


def describe_orientation(orientation: Orientation) -> tuple[str, str]:
    """Return the cause and the remedy of an error, for a result of `find_fitting_orientation`."""
    appearance, alternative = _MIRRORED_ORIENTATIONS[orientation]
    return f"person is {appearance}.", "Pass {}" + alternative


def check_anatomy(walk: Walk) -> None:
    """Raise `UnusableWalk` if the walk's bones are not a body's, naming what would make them fit."""
    plausibility, bone = assess_keypoints(walk.keypoints)
    if plausibility is not Plausibility.IMPLAUSIBLE:
        _check_sides(walk.keypoints)
        return
    if orientation := find_fitting_orientation(walk.keypoints):
        cause, remedy = describe_orientation(orientation)
        raise UnusableWalk(
            f"The {cause}",
            parameter="orientation",
            value=orientation.value,
            remedy=remedy.replace("Pass", "Read the keypoints with"),
        )
    for name in find_skeleton_names(len(JOINT_NAMES)):
        if is_certain_body(select_coco_joints(walk.keypoints, SKELETONS[name])):
            raise UnusableWalk(
                f"The joint order is not COCO's, but fits the skeleton {name!r}.",
                parameter="skeleton",
                value=name,
                remedy="Read the keypoints with {}.",
            )
    start, end = (JOINT_NAMES[int(joint)] for joint in _LIMIT_TABLE[bone, :2])
    raise UnusableWalk(
        f"The joints do not form an upright body: {end} is at an impossible position "
        f"relative to {start} in most frames. Check the joint order.",
        parameter="skeleton",
        remedy="If it is not COCO's, read the keypoints with {} and the name of each joint.",
    )


def _has_leg_motion(keypoints: FloatArray) -> bool:
    ankles = keypoints[(keypoints[:, ANKLES, 2] > 0).all(axis=1), ANKLES, :2]
    gaps = ankles[:, 0] - ankles[:, 1]
    return bool(
        len(gaps) and gaps.var(axis=0).sum() > _MIN_ANKLE_GAP_VARIANCE * np.square(gaps).sum(axis=1).mean()
    )


def _check_sides(keypoints: FloatArray) -> None:
    for (first, second), min_correlation in _MIN_SIDE_CORRELATIONS.items():
        correlation = _core.correlate_sides(keypoints, first, second, _MIN_CORRELATED_FRAMES)
        # One static pose can have any correlation, and the embedder refuses it as standing still.
        if correlation < min_correlation and _has_leg_motion(keypoints):
            raise UnusableWalk(
                f"The limbs are crossed: {JOINT_NAMES[first]} is on the side of {JOINT_NAMES[second + 1]} "
                "throughout. Check left and right in the joint order.",
                parameter="skeleton",
                remedy="If it is not COCO's, read the keypoints with {} and the name of each joint.",
            )
