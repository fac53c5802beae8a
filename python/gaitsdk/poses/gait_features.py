"""The input of the bundled embedders: windows of a walk, as harmonic features and as pose sequences."""

from typing import NamedTuple

from gaitsdk import _core
from gaitsdk.errors import UnusableWalk
from gaitsdk.poses.skeleton import LEGS, SHOULDERS
from gaitsdk.poses.walk import Walk
from gaitsdk.validation import FloatArray

FEATURE_COUNT = _core.GAIT_FEATURE_COUNT
SEQUENCE_FPS = _core.SEQUENCE_FPS

# Keyed by the core's refusal code. Code 0 means that there was no window to evaluate.
_REFUSAL_MESSAGES = {
    1: "The person is standing still. Give a stretch in which they walk.",
    2: "The joints jump about too much to be one walking person. Check the joint order.",
    3: "The person is upside down. Give image coordinates, in which y grows downwards.",
}


class Windows(NamedTuple):
    """Stretches of walking of up to 3.3 s. The field names are the inputs of the ONNX models."""

    features: FloatArray
    """Shape (windows, FEATURE_COUNT): each bone's mean and harmonic fit."""
    keypoints: FloatArray
    """Shape (windows, 84, 17, 3): the poses at `SEQUENCE_FPS`, with zeros where there is no frame."""


def compute_gait_features(walk: Walk) -> Windows:
    """Split `walk` into windows, and leave out those that do not show walking.

    Raises:
        UnusableWalk: No window is usable.
    """
    features, keypoints, refusal = _core.compute_gait_features(walk.keypoints, walk.fps)
    if not len(features):
        raise UnusableWalk(_REFUSAL_MESSAGES.get(refusal) or _explain_missing_window(walk))
    return Windows(features, keypoints)


def _explain_missing_window(walk: Walk) -> str:
    visible = _core.find_visible_joints(walk.keypoints)[walk.keypoints.any(axis=(1, 2))]
    if walk.seen_seconds >= _core.MIN_WALK_SECONDS:
        for part, joints in (("legs", LEGS), ("shoulders", SHOULDERS)):
            either_side = visible[:, joints][:, ::2] | visible[:, joints][:, 1::2]
            hidden_fraction = 1 - either_side.all(axis=1).mean()
            if hidden_fraction > 0.1:
                return (
                    f"The {part} are out of view in {hidden_fraction:.0%} of the frames. Film the whole body."
                )
    return (
        f"The walk is too short: the person is seen in {len(visible)} frames at {walk.fps:g} a second, "
        f"and this model needs {_core.MIN_WALK_SECONDS} s without a break, "
        f"in at least {_core.MIN_FRAME_COUNT} frames."
    )
