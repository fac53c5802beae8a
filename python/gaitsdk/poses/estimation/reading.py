"""Reading the walks in a video file."""

import os
from collections.abc import Callable

import numpy as np

from gaitsdk.errors import PoseFileError
from gaitsdk.poses.estimation.detector import PoseDetector
from gaitsdk.poses.estimation.frames import VideoFile
from gaitsdk.poses.estimation.model import PoseModel
from gaitsdk.poses.estimation.tracking import track_people
from gaitsdk.poses.resampling import resample_track
from gaitsdk.poses.walk import Walk
from gaitsdk.validation import FloatArray

ProgressCallback = Callable[[float, float | None], object]


def read_video_walks(
    path: str | os.PathLike[str],
    model: PoseModel,
    *,
    raw_fps: float | None = None,
    max_seconds: float | None = None,
    on_progress: ProgressCallback | None = None,
) -> list[Walk]:
    """Return a walk for each track in a video file, in order of appearance.

    `on_progress` gets the seconds read so far, and the duration if it is known.

    Raises:
        PoseFileError: The file is not a complete video, is longer than `max_seconds`, or shows nobody. The
            message omits the file's name.
    """
    times: list[float] = []
    pose_batches: list[FloatArray] = []
    position, size = 0.0, (0, 0)
    with VideoFile(path, model.threads, raw_fps) as video:
        detector = PoseDetector(model, video.fps)
        for frame in video:
            position, size = frame.time, frame.size
            if max_seconds is not None and max(position, video.duration or 0) > max_seconds:
                raise PoseFileError(f"the video is longer than the limit of {max_seconds:g} s.")
            if (poses := detector.detect(frame)) is None:
                continue
            if len(poses):
                times += [position] * len(poses)
                pose_batches.append(poses)
            if on_progress:
                on_progress(position, video.duration)
    walks = []
    if times:
        all_times, all_poses = np.array(times), np.concatenate(pose_batches)
        for rows in track_people(all_times, all_poses, detector.fps, size):
            walks.append(walk := resample_track(all_times[rows], all_poses[rows], detector.fps))
            walk.start_time = video.start_time + float(all_times[rows[0]])
    if not walks:
        raise PoseFileError(f"nobody walks in its {position:.1f} s of video: no moving person was detected.")
    return walks
