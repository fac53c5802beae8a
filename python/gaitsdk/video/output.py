"""Which decision an annotated video shows at each moment."""

from collections import defaultdict
from contextlib import closing, suppress
from pathlib import Path

from gaitsdk.errors import PoseFileError
from gaitsdk.live import LiveTracks, TrackSummary
from gaitsdk.poses.estimation.frames import VideoFile
from gaitsdk.poses.estimation.tracking import TrackedFrame
from gaitsdk.results import Decision
from gaitsdk.validation import FloatArray
from gaitsdk.video.annotation import AnnotatedVideoWriter, Overlay

_CAPTION_SECONDS = 3.0


class StreamOutput:
    """Draws each frame at once. A final decision comes after the person has left, so it is a caption."""

    def __init__(self, path: Path, fps: float, live: LiveTracks) -> None:
        self._writer, self._live = AnnotatedVideoWriter(path, fps, is_live=True), live
        self._overlays: list[Overlay] = []
        self._caption: Decision | None = None
        self._time = self._caption_end_time = 0.0

    def add_frame(self, entry: TrackedFrame) -> None:
        self._time = entry.frame.time
        if entry.poses is not None:
            self._overlays = list(zip(entry.poses, map(self._live.decision, entry.ids), strict=True))
        caption = self._caption if self._time < self._caption_end_time else None
        self._writer.write(entry.frame, self._overlays, caption)

    def add_summary(self, summary: TrackSummary) -> None:
        if summary.decision:
            self._caption, self._caption_end_time = summary.decision, self._time + _CAPTION_SECONDS

    def close(self) -> None:
        self._writer.close()


class FileOutput:
    """Decodes the file again on `close`, so that every frame of a track shows its final decision."""

    def __init__(self, path: Path, fps: float, video_path: str) -> None:
        self._writer, self._video_path = AnnotatedVideoWriter(path, fps, is_live=False), video_path
        self._examined_frames: list[tuple[float, list[int], FloatArray]] = []
        # By track id, which `LiveTracks` may split: the end time and the decision of each part.
        self._decisions: dict[int, list[tuple[float, Decision | None]]] = defaultdict(list)
        self._end_time = -1.0

    def add_frame(self, entry: TrackedFrame) -> None:
        self._end_time = entry.frame.time
        had_people = self._examined_frames and self._examined_frames[-1][1]
        if entry.poses is not None and (entry.ids or had_people):
            self._examined_frames.append((entry.frame.time, entry.ids, entry.poses))

    def add_summary(self, summary: TrackSummary) -> None:
        end_time = summary.offset + summary.end - summary.start
        self._decisions[summary.track_id].append((end_time, summary.decision))

    def close(self) -> None:
        remaining_frames, overlays = self._examined_frames[::-1], list[Overlay]()
        # The first pass has already reported a truncated file.
        with closing(self._writer), suppress(PoseFileError), VideoFile(self._video_path) as video:
            for frame in video:
                if frame.time > self._end_time:
                    break
                if remaining_frames and remaining_frames[-1][0] <= frame.time:
                    time, ids, poses = remaining_frames.pop()
                    overlays = [
                        (pose, self._find_decision(i, time)) for i, pose in zip(ids, poses, strict=True)
                    ]
                self._writer.write(frame, overlays)

    def _find_decision(self, track_id: int, time: float) -> Decision | None:
        return next((decision for end, decision in self._decisions[track_id] if end >= time - 1e-3), None)
