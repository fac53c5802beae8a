"""Converting other 3D skeletons to COCO-17."""

from collections.abc import Sequence

import numpy as np

from gaitsdk.errors import DataSetError
from gaitsdk.poses.skeleton import FACE, JOINT_COUNT, JOINT_NAMES
from gaitsdk.validation import FloatArray

# A COCO joint as a weighted sum of named points.
_JointWeights = dict[str, float]


def _build_faceless_skeleton(
    head: _JointWeights, sides: tuple[str, str], limbs: Sequence[Sequence[str]]
) -> list[_JointWeights]:
    """Return joint weights in which all five face joints equal `head`."""
    body = [{name.format(side): 1 / len(names) for name in names} for names in limbs for side in sides]
    return [head] * FACE.stop + body


_SKELETONS = {
    "COCO": [{name: 1.0} for name in JOINT_NAMES],
    "Kinect v1": _build_faceless_skeleton(
        {"head": 1.0},
        ("left", "right"),
        [[part + "-{}"] for part in ("shoulder", "elbow", "wrist", "hip", "knee", "ankle")],
    ),
    # No marker is on the head, so it is extrapolated along the upper spine.
    "Schreiber and Moissenet's markers": _build_faceless_skeleton(
        {"sjn": 0.6, "cv7": 1.1, "tv10": -0.7},
        ("l", "r"),
        [["{}_sae"], ["{}_hle", "{}_hme"], ["{}_rsp", "{}_uhe"], ["{}_ftc"], ["{}_fle"], ["{}_fal"]],
    ),
}


def build_coco_weights(joint_names: Sequence[str], source: str) -> FloatArray:
    """Return the (17, joints) matrix that maps the named points to COCO-17.

    Raises:
        DataSetError: `joint_names` match no known skeleton. The message names `source`.
    """
    columns = {name.strip().lower(): column for column, name in enumerate(joint_names)}
    missing = {
        skeleton_name: sorted({name for joint_weights in joints for name in joint_weights} - set(columns))
        for skeleton_name, joints in _SKELETONS.items()
    }
    skeleton_name = min(missing, key=lambda skeleton_name: len(missing[skeleton_name]))
    if missing[skeleton_name]:
        raise DataSetError(
            f"{source!r} has {len(joint_names)} joints of no known skeleton. "
            f"The closest, {skeleton_name}, also needs {', '.join(missing[skeleton_name])}."
        )
    weights = np.zeros((JOINT_COUNT, len(joint_names)), np.float32)
    for joint, joint_weights in enumerate(_SKELETONS[skeleton_name]):
        for name, weight in joint_weights.items():
            weights[joint, columns[name]] = weight
    return weights
