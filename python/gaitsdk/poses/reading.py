"""Reading walks from a pose file, a directory, a video or an array."""

import os
from collections.abc import Callable, Sequence
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from gaitsdk.errors import PoseFileError
from gaitsdk.poses import recordings
from gaitsdk.poses.assembly import build_walks
from gaitsdk.poses.bystanders import sort_subject_first
from gaitsdk.poses.estimation import require_video_extra
from gaitsdk.poses.formats import yolo_text
from gaitsdk.poses.formats.arrays import convert_array, read_array_file
from gaitsdk.poses.formats.detections import Detections, check_size
from gaitsdk.poses.formats.frame_directories import find_frame_files, read_frame_files
from gaitsdk.poses.formats.json_files import SINGLE_FRAME_MESSAGE, parse_json
from gaitsdk.poses.formats.tables import read_table
from gaitsdk.poses.geometry import Orientation
from gaitsdk.poses.options import LastColumn, ReadOptions
from gaitsdk.poses.recordings import find_recordings
from gaitsdk.poses.walk import Walk

if TYPE_CHECKING:
    from gaitsdk.poses.estimation.model import PoseModelLike

MAX_FILE_BYTES = 512 * 2**20
# All of CASIA-B comes as one table.
MAX_TABLE_BYTES = 2 * 2**30


def read_walks(
    source: str | os.PathLike[str] | ArrayLike,
    fps: float | None = None,
    *,
    aspect_ratio: float | None = None,
    last_column: LastColumn | str | None = None,
    skeleton: str | Sequence[str] | None = None,
    orientation: Orientation | str | None = None,
    pose_model: "PoseModelLike | None" = None,
) -> list[Walk]:
    """Read the walk of each person in a pose file, a directory of frames, a video or an array.

    Args:
        source: A path, or an array of shape (frames, joints, channels).
        fps: The frame rate. The default is the one that the source states or that its timestamps imply,
            or else 25, provided that the walker's cadence is plausible at that rate.
        aspect_ratio: The image's width over its height, for normalized coordinates.
        last_column: "confidence" or "depth", for an array whose third column could be either.
        skeleton: The joint order: a name such as "h36m", or the name of each joint. The default follows
            the source's joint names, or else its number of joints.
        orientation: "clockwise", "counterclockwise", "upside-down", "swapped-xy" or "y-up", for
            coordinates that are not those of an upright image.
        pose_model: For a video: an ONNX file, an `hf://` reference, a function or a `PoseModel`. The
            other options do not apply to a video, except `fps` to a raw stream.

    Returns:
        At least one walk, longest first, except that a stationary bystander never leads.

    Raises:
        InvalidArgument: An argument is invalid.
        PoseFileError: The source is missing, corrupt or ambiguous. The message names any argument it needs.
        ModelError: The source is a video, and `pose_model` is missing or is not a pose model.
    """
    return read_source(source, ReadOptions(fps, aspect_ratio, last_column, skeleton, orientation, pose_model))


def read_source(
    source: str | os.PathLike[str] | ArrayLike,
    options: ReadOptions,
    on_progress: Callable[[float, float | None], object] | None = None,
) -> list[Walk]:
    """Run `read_walks` with validated arguments. A video reports the seconds read, and its duration."""
    name = repr(os.fspath(source)) if isinstance(source, str | os.PathLike) else "The array"
    try:
        if isinstance(source, str | os.PathLike) and recordings.is_video_file(Path(source)):
            require_video_extra()
            from gaitsdk.poses.estimation.model import load_pose_model
            from gaitsdk.poses.estimation.reading import read_video_walks

            model = load_pose_model(options.pose_model)
            return sort_subject_first(
                read_video_walks(source, model, raw_fps=options.fps, on_progress=on_progress)
            )
        return build_walks(_read_detections(source, options), options)
    except OSError as error:
        raise PoseFileError(f"{name}: cannot be read ({error.strerror}). Check the path.") from None
    except PoseFileError as error:
        raise error.with_prefix(f"{name}: ") from None


def _read_detections(source: str | os.PathLike[str] | ArrayLike, options: ReadOptions) -> Detections:
    if not isinstance(source, str | os.PathLike):
        try:
            array = np.asarray(source)
        except ValueError:
            raise PoseFileError("its frames differ in shape. Fill a frame without a pose with NaN.") from None
        return convert_array(array, options)
    path = Path(source)
    if not path.is_file():
        if path.is_dir():
            return _read_directory(path, options)
        path.stat()
        raise PoseFileError("it is not a regular file.")
    suffix, size = path.suffix.lower(), path.stat().st_size
    if suffix in recordings.PICKLE_SUFFIXES:
        raise PoseFileError(
            "it is a pickle, which can run code when it is loaded. If you trust it, load it yourself and "
            "write the array with numpy.save."
        )
    if suffix not in (*recordings.POSE_SUFFIXES, ".txt"):
        raise PoseFileError(
            f"it is not a pose file. Expected {', '.join(recordings.POSE_SUFFIXES)}, .txt "
            "or a directory of frames."
        )
    check_size(size, MAX_TABLE_BYTES if suffix in recordings.TABLE_SUFFIXES else MAX_FILE_BYTES)
    if suffix in recordings.JSON_SUFFIXES:
        return parse_json(path.read_bytes(), options)
    if suffix in recordings.ARRAY_SUFFIXES:
        return read_array_file(path, options, MAX_FILE_BYTES)
    if suffix == ".txt" and yolo_text.is_yolo_text(content := path.read_bytes()):
        if detections := yolo_text.parse_appended_frames(content):
            return detections
        raise PoseFileError(SINGLE_FRAME_MESSAGE)
    return read_table(path, options)


def _read_directory(directory: Path, options: ReadOptions) -> Detections:
    if paths := find_frame_files(directory):
        check_size(sum(path.stat().st_size for path in paths), MAX_FILE_BYTES)
        return read_frame_files(paths, options)
    found = list(islice(find_recordings(directory), 2))
    if len(found) == 1 and found[0].parent == directory:
        return _read_detections(found[0], options)
    raise PoseFileError(
        "the directory holds no numbered .json or YOLO-pose .txt frames. "
        "Give the directory that does, or one pose file."
    )
