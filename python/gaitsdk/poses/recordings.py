"""Finding the recordings under the paths that a user gives."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from gaitsdk.poses.formats.frame_directories import find_frame_files
from gaitsdk.poses.formats.yolo_text import is_yolo_text

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
TABLE_SUFFIXES = (".csv", ".tsv", ".trc")
ARRAY_SUFFIXES = (".npy", ".npz")
POSE_SUFFIXES = (*JSON_SUFFIXES, *TABLE_SUFFIXES, *ARRAY_SUFFIXES)
VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".wmv", ".asf", ".flv", ".3gp", ".ogv", ".mxf"),
    *(".ts", ".mts", ".m2ts", ".mpg", ".mpeg", ".mjpg", ".mjpeg", ".h264", ".264", ".h265", ".265", ".hevc"),
    *(".dav", ".y4m"),
)
PICKLE_SUFFIXES = (".pkl", ".pickle", ".pt", ".pth")


class Recording(NamedTuple):
    """A pose file, a directory of frames or a video, and the argument under which it was found."""

    path: Path
    root: Path


def is_video_file(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES and path.is_file()


def list_recordings(paths: Iterable[Path], *, include_videos: bool = False) -> list[Recording]:
    """Return each recording in or under `paths` once. A directory that has none is returned itself."""
    recordings: dict[Path, Recording] = {}
    for root in paths:
        found = list(find_recordings(root, include_videos=include_videos)) if root.is_dir() else []
        for path in found or [root]:
            recordings.setdefault(path.resolve(), Recording(path, root))
    return [
        recording
        for path, recording in recordings.items()
        if recordings.keys().isdisjoint(_find_originals(path))
    ]


def find_recordings(root: Path, *, include_videos: bool = False) -> Iterator[Path]:
    """Yield the pose files and frame directories under `root`, and unreadable directories."""
    suffixes = (*POSE_SUFFIXES, *VIDEO_SUFFIXES * include_videos)
    directories, visited = [root], set()
    while directories:
        directory = directories.pop()
        if directory.resolve() in visited:
            continue
        visited.add(directory.resolve())
        try:
            frame_files = set(find_frame_files(directory))
            entries = [
                path
                for path in sorted(directory.iterdir())
                if path not in frame_files
                and not path.name.startswith((".", "__MACOSX"))
                and not any(map(Path.is_file, _find_originals(path)))
            ]
            files = [
                path
                for path in entries
                if not path.is_dir() and (path.suffix.lower() in suffixes or _is_yolo_file(path))
            ]
        except OSError:
            yield directory
            continue
        if frame_files:
            yield directory
        directories += filter(Path.is_dir, reversed(entries))
        yield from files


def _is_yolo_file(path: Path) -> bool:
    if path.suffix.lower() != ".txt" or not path.is_file():
        return False
    with path.open("rb") as file:
        return is_yolo_text(file.read(2048))


def _find_originals(path: Path) -> list[Path]:
    """Return the files that `path` duplicates if they exist, for tools that write a recording twice."""
    if path.name == "sep-json":  # AlphaPose's open and cmu formats.
        return list(path.parent.glob("*.json"))
    if path.name.endswith("-forvis.json"):
        return [path.with_name(path.name.replace("-forvis", ""))]
    if path.suffix == ".trc" and "_m_person" in path.name:  # Sports2D, in metres beside pixels.
        return [path.with_name(path.name.replace("_m_person", "_px_person"))]
    return []
