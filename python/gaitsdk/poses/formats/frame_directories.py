"""Directories with a file for each frame: JSON from OpenPose, MMPose or others, and YOLO-pose text."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path

from gaitsdk.errors import PoseFileError
from gaitsdk.poses.formats import yolo_text
from gaitsdk.poses.formats.detections import Detections
from gaitsdk.poses.formats.frame_names import parse_frame_name, parse_frame_names
from gaitsdk.poses.formats.json_files import FrameValue, collect_frames, decode_json, is_single_frame
from gaitsdk.poses.options import ReadOptions

_OPENPOSE_START = re.compile(rb'\W*"(version": ?"?[\w. ]+"?,\s*")?(people|bodies)"')
_IMAGE_ID = re.compile(rb'"image_id": ?([^,]*)')
_SAMPLED_FILE_COUNT = 3
_MAX_FRAME_FILE_BYTES = 1 << 20


def find_frame_files(directory: Path) -> list[Path]:
    """Return the files in `directory` that are single frames. Other files may lie among them."""
    series: dict[tuple[str, str], list[Path]] = defaultdict(list)
    for path in sorted(directory.iterdir()):
        suffix, frame = path.suffix.lower(), parse_frame_name(path.stem)
        if suffix in (".json", ".txt") and frame and not path.name.startswith(".") and path.is_file():
            series[frame[0], suffix].append(path)
    return [path for paths in series.values() if _are_frame_files(paths) for path in paths]


def read_frame_files(paths: list[Path], options: ReadOptions) -> Detections:
    """Read the result of `find_frame_files`. Each file's name gives its frame."""
    if len({path.suffix.lower() for path in paths}) > 1:
        raise PoseFileError("it holds both JSON and YOLO frames. Keep each in a directory of its own.")
    if paths[0].suffix.lower() == ".json":
        return collect_frames(_iterate_json_frames(paths), options)
    names, lines = list[str](), list[yolo_text.YoloLine]()
    for path in paths:
        try:
            lines += yolo_text.parse_yolo_lines(path.read_bytes())
        except PoseFileError as error:
            raise error.with_prefix(f"{path.name!r}: ") from None
        names += [path.stem] * (len(lines) - len(names))
    frames, times = parse_frame_names(names)
    return replace(yolo_text.build_yolo_detections(frames, lines), times=times, is_numbered=times is None)


def _iterate_json_frames(paths: Iterable[Path]) -> Iterator[FrameValue]:
    for path in paths:
        try:
            yield FrameValue(path.stem, decode_json(path.read_bytes()))
        except PoseFileError as error:
            raise error.with_prefix(f"{path.name!r}: ") from None


def _are_frame_files(paths: list[Path]) -> bool:
    """Decide by the majority of the first files that hold poses."""
    results = (result for result in map(_is_frame_file, paths) if result is not None)
    votes = list(islice(results, _SAMPLED_FILE_COUNT))
    return 2 * sum(votes) > len(votes)


def _is_frame_file(path: Path) -> bool | None:
    """Return None for a file that is empty or corrupt."""
    with path.open("rb") as file:
        content = file.read(_MAX_FRAME_FILE_BYTES)
    is_json = path.suffix.lower() == ".json"
    if is_json and _OPENPOSE_START.match(content):
        return True
    if len(content) == _MAX_FRAME_FILE_BYTES or len(set(_IMAGE_ID.findall(content, 0, 1 << 15))) > 1:
        return False
    with suppress(PoseFileError):
        if is_json:
            return is_single_frame(decode_json(content))
        if yolo_text.is_yolo_text(content):
            return yolo_text.parse_appended_frames(content) is None
    return None
