"""Distinguishing the subject of a recording from bystanders."""

from gaitsdk.errors import UnusableWalk
from gaitsdk.poses.gait_features import compute_gait_features
from gaitsdk.poses.tracking import PoseOutlines
from gaitsdk.poses.walk import Walk

# In body heights.
_MIN_DISPLACEMENT = 0.5


def sort_subject_first(walks: list[Walk]) -> list[Walk]:
    """Sort walks by descending length, then by size in the image, and move the subject to the front.

    A stationary person is the subject only if they walk and are the most prominent, as on a treadmill.
    """
    if len(walks) == 1:
        return walks
    outlines = {walk: PoseOutlines(walk.keypoints[walk.keypoints.any(axis=(1, 2))]) for walk in walks}
    prominence = {walk: float(outline.heights @ outline.confidence) for walk, outline in outlines.items()}
    ordered, max_prominence = (
        sorted(walks, key=lambda walk: (-len(walk), -prominence[walk])),
        max(prominence.values()),
    )
    for index, walk in enumerate(ordered):
        if _has_moved(outlines[walk]) or (prominence[walk] == max_prominence and _is_walking(walk)):
            return [ordered.pop(index), *ordered]
    return ordered


def _has_moved(outlines: PoseOutlines) -> bool:
    quarter = max(len(outlines.heights) // 4, 1)
    distance = abs(outlines.centers[:quarter].sum() - outlines.centers[-quarter:].sum())
    heights = outlines.heights[:quarter].sum() + outlines.heights[-quarter:].sum()
    return bool(2 * distance > _MIN_DISPLACEMENT * heights)


def _is_walking(walk: Walk) -> bool:
    try:
        compute_gait_features(walk)
    except UnusableWalk:
        return False
    return True
