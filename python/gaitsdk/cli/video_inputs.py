"""Loading the pose model for the videos among a command's paths."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from gaitsdk.poses.estimation import require_video_extra
from gaitsdk.poses.options import ReadOptions
from gaitsdk.poses.recordings import find_recordings, is_video_file
from gaitsdk.state.settings import check_same_pose_model

# The networks are too small to gain from more.
_MAX_DEFAULT_THREADS = 4


def count_default_threads() -> int:
    core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(core_count, _MAX_DEFAULT_THREADS)


def resolve_pose_model(
    paths: Iterable[Path], options: ReadOptions, remembered_name: str | None = None
) -> ReadOptions:
    """Return `options` with a loaded pose model if `paths` have videos to read, and otherwise with None.

    Without `--pose-model`, a directory's videos count only if it has no pose files.
    """

    def has_videos(path: Path) -> bool:
        if not path.is_dir():
            return is_video_file(path)
        if options.pose_model is None and next(find_recordings(path), None):
            return False
        return any(map(is_video_file, find_recordings(path, include_videos=True)))

    if not any(map(has_videos, paths)):
        return replace(options, pose_model=None)
    require_video_extra()
    from gaitsdk.poses.estimation.model import load_pose_model

    model = load_pose_model(options.pose_model, remembered_name, threads=count_default_threads())
    check_same_pose_model(remembered_name, model.name)
    return replace(options, pose_model=model)
