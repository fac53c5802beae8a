"""A directory with a subdirectory of pose files for each identity."""

from collections.abc import Callable
from pathlib import Path

from gaitsdk.errors import DataSetError
from gaitsdk.poses import Walk
from gaitsdk.poses.recordings import find_recordings
from gaitsdk_train.datasets.data_set import LabelledWalk, list_visible_entries


def read_directories(
    root: Path, read_walks: Callable[[Path], list[Walk]], include_videos: bool = False
) -> list[LabelledWalk]:
    """Read each pose file, frame directory or included video as one recording, and label its main walker."""
    walks = []
    for directory in filter(Path.is_dir, list_visible_entries(root)):
        paths = list(find_recordings(directory, include_videos=include_videos))
        if not paths:
            raise DataSetError(
                f"{str(directory)!r} contains no pose files. Put that person's walks in it, or remove it."
            )
        for path in paths:
            walks.append(
                LabelledWalk(
                    read_walks(path)[0], directory.name, path.relative_to(root).as_posix(), str(path)
                )
            )
    return walks
