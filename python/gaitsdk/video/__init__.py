"""From a video file, a webcam or a stream to who was seen. It needs the `[video]` extra."""

from gaitsdk.poses.estimation import require_video_extra

require_video_extra()

from gaitsdk.poses.estimation.model import PoseModel  # noqa: E402
from gaitsdk.video.watching import TrackReport, Watcher, watch  # noqa: E402

__all__ = ["PoseModel", "TrackReport", "Watcher", "watch"]
