"""`watch`: from frames, through poses and tracks, to a report for each track."""

import logging
import math
import os
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any, Self

from gaitsdk import validation
from gaitsdk.errors import InvalidArgument, PoseFileError, StoreUnavailable
from gaitsdk.gallery import Gallery
from gaitsdk.gallery.pose_model import bind_pose_model
from gaitsdk.live import LiveTracks, Storing
from gaitsdk.live.summary import TrackSummary, record_sighting
from gaitsdk.poses.estimation.detector import PoseDetector
from gaitsdk.poses.estimation.frames import VideoFile
from gaitsdk.poses.estimation.model import PoseModelLike, load_pose_model
from gaitsdk.poses.estimation.reading import ProgressCallback
from gaitsdk.poses.estimation.tracking import IncrementalTracker, TrackedFrame
from gaitsdk.results import Decision, json_result
from gaitsdk.validation import Metadata, Name, Time
from gaitsdk.video.addresses import VideoLocation, parse_stream_address
from gaitsdk.video.annotation import ThumbnailSelector, validate_output_path
from gaitsdk.video.output import FileOutput, StreamOutput
from gaitsdk.video.streams import VideoStream

DEFAULT_TIMEOUT_SECONDS = 5.0
_logger = logging.getLogger("gaitsdk.video")


@json_result
@dataclass(frozen=True)
class TrackReport:
    """One track that has ended.

    Attributes:
        track: Its number in this run, from 1.
        source: The camera's name, or else the file's name or the URL without credentials.
        start: When it began, in the footage's time, in seconds since 1970. `end` is when it ended.
        offset: The seconds from the beginning of the video to `start`.
        decision: The final decision, with `sample_id` if a sample was stored.
        sighting_id: The id of its sighting, if one was stored.
    """

    track: int
    source: str
    start: float
    end: float
    offset: float
    decision: Decision
    sighting_id: int | None


class _ReportingLiveTracks(LiveTracks):
    """Also reports the tracks that end without a decision."""

    _always_keeps_history = True
    on_summary: Callable[[TrackSummary], None]

    def _report_end(self, track_id: Hashable, decision: Decision | None) -> None:
        if summary := self.get_summary(track_id):
            self.on_summary(summary)


class Watcher:
    """Iterates over the `TrackReport`s of one video, on the calling thread. `watch` is its other name.

    A stream is read until `stop()`: late frames are dropped, and a lost connection is restored.

    Args:
        gallery: A gallery that has an embedder.
        video: A file's path, an RTSP or HTTP URL, or a webcam's index.
        pose_model: A `PoseModel`, or its first argument. The default is the one that the gallery remembers.
        source: The name of the camera. The default for a stream is its URL without credentials.
        store: "nothing", "known" or "everyone": which tracks store a sample.
        sightings: Whether to store a sighting for each track.
        poses: Whether to keep the poses with each sighting. It implies `sightings`.
        thumbnails: Whether to keep a picture of the person with each sighting. It implies `sightings`.
        metadata: A dict of plain JSON for each stored sample and sighting.
        start_time: When a file's first frame was recorded. The default is its creation time.
        target_fpir: As for `LiveTracks`.
        output: An .mp4, .mov or .mkv file to write, with skeletons and names drawn on the frames.
        timeout: The seconds without data after which a stream counts as stalled.
        on_progress: Called with the seconds of video read, and its duration or None.

    Attributes:
        name: The file's path, or the URL without credentials.
        position: The seconds of video read.
        track_count: The number of reports so far.
        refused_track_count: The number of tracks that had no usable walk.

    Raises:
        PoseFileError: The video cannot be opened. Iteration raises it after the reports of a truncated file.
        ModelError: There is no pose model, or it is not the gallery's.
        InvalidArgument: An argument is invalid.
    """

    def __init__(
        self,
        gallery: Gallery,
        video: VideoLocation,
        *,
        pose_model: "PoseModelLike | None" = None,
        source: Name | None = None,
        store: Storing | str = Storing.NOTHING,
        sightings: bool = False,
        poses: bool = False,
        thumbnails: bool = False,
        metadata: Metadata | None = None,
        start_time: Time | None = None,
        target_fpir: float | None = None,
        output: str | os.PathLike[str] | None = None,
        timeout: float = DEFAULT_TIMEOUT_SECONDS,
        on_progress: ProgressCallback | None = None,
    ) -> None:
        self._address = address = parse_stream_address(video)
        self.name = address.name if address else os.fspath(video)  # type: ignore[arg-type]
        self._output_path = None if output is None else validate_output_path(output)
        if self._output_path and not address and _is_same_file(self._output_path, self.name):
            raise InvalidArgument(f"output is the video itself, {self.name!r}. Choose another name.")
        self._timeout = validation.validate_duration(timeout, "timeout")
        if not 0 < self._timeout < math.inf:
            raise InvalidArgument(f"timeout must be a positive number of seconds, not {timeout!r}.")
        self._start_time = None if start_time is None else validation.validate_time(start_time)
        validation.validate_metadata(metadata)
        # A file's name is no camera, so it labels reports and sightings but takes no part in decisions.
        camera = validation.validate_source(source) or (
            address.name[: validation.MAX_NAME_LENGTH] if address else None
        )
        file_name = os.fsencode(Path(self.name).name).decode(errors="replace")
        self._source = camera or file_name
        self._metadata: dict[str, Any] = {**({} if address else {"file": file_name}), **(metadata or {})}
        self._live = _ReportingLiveTracks(
            gallery, store=store, source=camera, target_fpir=target_fpir, metadata=self._metadata or None
        )
        self._live.on_summary = self._finish_track
        self._gallery, self._on_progress = gallery, on_progress
        self._stores_sightings, self._stores_poses = sightings or poses or thumbnails, poses
        self._thumbnails = ThumbnailSelector() if thumbnails else None
        self._model = load_pose_model(pose_model, gallery.pose_model)
        self.position, self.track_count, self.refused_track_count = 0.0, 0, 0
        self._is_stopping = False
        self._finished_reports: list[TrackReport] = []
        self._output: FileOutput | StreamOutput | None = None
        self._video = self._open_video()
        try:
            bind_pose_model(
                gallery, self._model.name, remember=store != Storing.NOTHING or self._stores_sightings
            )
        except BaseException:
            self._video.close()
            raise
        self._reports = self._generate_reports()

    @property
    def dropped_frame_count(self) -> int:
        """The number of a stream's frames that were skipped because they were late."""
        return self._video.dropped_frame_count if isinstance(self._video, VideoStream) else 0

    def stop(self) -> None:
        """End the iteration after the open tracks are reported. Signal handlers and threads may call it."""
        self._is_stopping = True

    def close(self) -> None:
        """End the open tracks without reporting them, finish `output`, and release the video."""
        self.stop()
        with closing(self._video), suppress(PoseFileError):
            for _ in self._reports:
                pass

    def __iter__(self) -> Iterator[TrackReport]:
        return self._reports

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _open_video(self) -> VideoFile | VideoStream:
        try:
            if self._address:
                return VideoStream(
                    self._address, self._timeout, self._model.threads, lambda: self._is_stopping
                )
            return VideoFile(self.name, self._model.threads)
        except OSError as error:
            raise PoseFileError(
                f"{self.name!r}: cannot be read ({error.strerror}). Check the path."
            ) from None
        except PoseFileError as error:
            raise error.with_prefix(f"{self.name!r}: ") from None

    def _generate_reports(self) -> Generator[TrackReport, None, None]:
        path, fps = self._output_path, self._video.fps
        with closing(self._video):
            if path:
                self._output = (
                    StreamOutput(path, fps, self._live) if self._address else FileOutput(path, fps, self.name)
                )
            try:
                yield from self._process_video()
            except PoseFileError as error:
                raise error.with_prefix(f"{self.name!r}: ") from None
            finally:
                if self._output:
                    self._output.close()

    def _process_video(self) -> Iterator[TrackReport]:
        frames, track_ids = iter(self._video), count(1)
        has_more = True
        while has_more:
            # Each connection of a stream starts afresh.
            detector = tracker = None
            has_more, read_error = False, None
            try:
                for frame in frames:
                    if frame is None or self._is_stopping:
                        has_more = not self._is_stopping
                        break
                    detector = detector or PoseDetector(self._model, self._video.fps)
                    tracker = tracker or IncrementalTracker(detector.fps, track_ids)
                    self.position = frame.time
                    if (poses := detector.detect(frame)) is not None or self._output:
                        yield from self._decide_frames(tracker.update(frame, poses))
                    if poses is not None and self._on_progress:
                        self._on_progress(frame.time, self._video.duration)
            except PoseFileError as error:
                read_error = error
            yield from self._decide_frames(tracker.flush() if tracker else [])
            while len(self._live):
                self._call_gallery(self._live.close)
            yield from self._take_reports()
            if read_error:
                raise read_error

    def _decide_frames(self, entries: Iterable[TrackedFrame]) -> Iterator[TrackReport]:
        for entry in entries:
            frame, poses, ids = entry.frame, entry.poses, entry.ids
            if poses is not None:
                self._live.time_origin = self._start_time or self._video.start_time
                self._call_gallery(self._live.update_many, ids, poses, frame.time)
                for track_id, pose in zip(ids, poses, strict=True):
                    if self._thumbnails and track_id in self._live:
                        self._thumbnails.update(frame, track_id, pose)
            if self._output:
                self._output.add_frame(entry)
            yield from self._take_reports()

    def _finish_track(self, summary: TrackSummary) -> None:
        decision, offset = summary.decision, summary.offset
        thumbnail = self._thumbnails.pop_jpeg(summary.track_id) if self._thumbnails else None
        if self._output:
            self._output.add_summary(summary)
        if decision is None:
            self.refused_track_count += 1
            _logger.info(
                "%s: no decision on the track at %.1f s. %s", self.name, offset, summary.refusal or ""
            )
            return
        sighting_id = None
        if self._stores_sightings:
            metadata = self._metadata if self._address else {"offset": round(offset, 3), **self._metadata}
            sighting_id = self._call_gallery(
                lambda: record_sighting(
                    self._gallery, summary, self._source, metadata or None, self._stores_poses, thumbnail
                )
            )
        self.track_count += 1
        self._finished_reports.append(
            TrackReport(
                self.track_count,
                self._source,
                summary.start,
                summary.end,
                round(offset, 3),
                decision,
                sighting_id,
            )
        )

    def _take_reports(self) -> list[TrackReport]:
        reports, self._finished_reports = self._finished_reports, []
        return reports

    def _call_gallery(self, function: Callable[..., Any], *arguments: object) -> Any:
        """A stream outlasts an outage of the store. A file can be read again, so its error propagates."""
        try:
            return function(*arguments)
        except StoreUnavailable as error:
            if not self._address:
                raise
            _logger.error("%s: a track was not decided or stored. %s", self.name, error)
            return None


watch = Watcher


def _is_same_file(path: Path, other_path: str) -> bool:
    return path.exists() and Path(other_path).exists() and path.samefile(other_path)
