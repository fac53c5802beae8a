"""The arguments that say how to read poses, where the source does not."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from gaitsdk.errors import InvalidArgument
from gaitsdk.poses.geometry import Orientation, validate_aspect_ratio
from gaitsdk.poses.skeletons import validate_skeleton
from gaitsdk.poses.walk import validate_fps


class LastColumn(StrEnum):
    """What follows x and y in an array of three columns."""

    CONFIDENCE = "confidence"
    DEPTH = "depth"


@dataclass(frozen=True)
class ReadOptions:
    """The arguments of `read_walks`, validated. None means that the caller gave no value."""

    fps: float | None = None
    aspect_ratio: float | None = None
    last_column: LastColumn | str | None = None
    skeleton: str | Sequence[str] | None = None
    orientation: Orientation | str | None = None
    # A path, or a model that has already been loaded.
    pose_model: str | os.PathLike[str] | Any = None

    def __post_init__(self) -> None:
        if self.fps is not None:
            object.__setattr__(self, "fps", validate_fps(self.fps))
        validate_aspect_ratio(self.aspect_ratio)
        object.__setattr__(self, "skeleton", validate_skeleton(self.skeleton))
        for parameter, choices in (("last_column", LastColumn), ("orientation", Orientation)):
            if (value := getattr(self, parameter)) is not None and value not in tuple(choices):
                raise InvalidArgument(f"{parameter} must be one of {', '.join(choices)}, not {value!r}.")
