"""Labelled walks, independent of the file layout."""

import hashlib
import re
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path
from typing import Self

from gaitsdk.poses import Walk
from gaitsdk.validation import FloatArray


class Layout(StrEnum):
    """The file layout of a data set."""

    CASIA_B = "casia-b"
    PSYMO = "psymo"
    KGBD = "kgbd"
    NPZ = "npz"
    FOLDERS = "folders"


@dataclass(frozen=True, eq=False)
class Walk3D:
    """COCO-17 joints as (frames, 17, 3), in metres, in right-handed axes with y up."""

    keypoints: FloatArray
    fps: float


@dataclass(frozen=True, eq=False)
class LabelledWalk:
    """A walk with its labels. All cameras' walks of one pass share `recording`; `source` is for messages."""

    walk: Walk | Walk3D
    identity: str
    recording: str
    source: str
    view: str | None = None
    condition: str | None = None

    @property
    def fingerprint(self) -> str:
        """A hash of the keypoints, which detects a copy of this walk under another name."""
        return hashlib.sha256(self.walk.keypoints.tobytes()).hexdigest()[:16]


@dataclass(frozen=True, eq=False)
class DataSet:
    """The labelled walks that were read from `path`."""

    path: Path
    layout: Layout
    walks: tuple[LabelledWalk, ...]

    @property
    def identities(self) -> list[str]:
        return sorted({walk.identity for walk in self.walks}, key=get_natural_sort_key)

    @property
    def is_3d(self) -> bool:
        return isinstance(self.walks[0].walk, Walk3D)

    @property
    def fps(self) -> float:
        return self.walks[0].walk.fps

    def select_identities(self, identities: list[str]) -> Self:
        """Return a data set with only the walks of `identities`."""
        requested = set(identities)
        return replace(self, walks=tuple(walk for walk in self.walks if walk.identity in requested))


def get_natural_sort_key(name: object) -> list[str]:
    """Return a sort key that orders `2` before `10`."""
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", str(name))]


def list_visible_entries(directory: Path, pattern: str = "*") -> list[Path]:
    """Return the paths that match `pattern` case-insensitively, excluding hidden files, in natural order."""
    return sorted(
        (
            path
            for path in directory.glob(re.sub("[a-z]", lambda c: f"[{c[0]}{c[0].upper()}]", pattern))
            if not any(part.startswith((".", "__MACOSX")) for part in path.relative_to(directory).parts)
        ),
        key=get_natural_sort_key,
    )
