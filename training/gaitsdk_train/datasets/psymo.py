"""PsyMo's AlphaPose files. Its psychological tables are never opened."""

import re
from pathlib import Path

from gaitsdk.errors import DataSetError
from gaitsdk.poses import DEFAULT_FPS, read_walks
from gaitsdk_train.datasets.data_set import LabelledWalk, list_visible_entries

# The release's root directory, or either directory below it, may be given.
_DIRECTORY_PREFIXES = ("semantic_data/skeletons/", "skeletons/", "")
# Windows cannot have a colon in a file name.
_STEM_PATTERN = re.compile(r"(\d+)[:_](\d+)[:_]([01])[:_](\d+)[:_](nm|bg|cl|wss|wsf|txt|ph)", re.IGNORECASE)


def find_psymo_files(root: Path) -> list[Path]:
    """Return the JSON files under `root` if any is named as in PsyMo, or else an empty list."""
    for prefix in _DIRECTORY_PREFIXES:
        paths = list_visible_entries(root, f"{prefix}*/*.json")
        if any(_STEM_PATTERN.fullmatch(path.stem) for path in paths):
            return paths
    return []


def read_psymo(root: Path, fps: float | None) -> list[LabelledWalk]:
    """Read PsyMo's walks. Raises `DataSetError` for a file whose name has another format."""
    walks = []
    for path in find_psymo_files(root):
        match = _STEM_PATTERN.fullmatch(path.stem.lower())
        if match is None:
            raise DataSetError(
                f"{str(path)!r} is not named ID:viewpoint:direction:run:variation, as PsyMo's walks are. "
                "Rename it or move it away."
            )
        identity, camera, direction, run, variation = match.groups()
        view = str(int(camera) + 180 * int(direction))
        # Any others in the file are bystanders.
        walk = read_walks(path, fps or DEFAULT_FPS)[0]
        walks.append(
            LabelledWalk(walk, identity, f"{identity}-{variation}-{run}", str(path), view, variation)
        )
    return walks
