"""Decoded frames with their timestamps, in display orientation, and the reader of video files."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Self

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter
from av.video.stream import VideoStream
from numpy.typing import NDArray
from PIL import Image

from gaitsdk.errors import PoseFileError
from gaitsdk.poses.walk import DEFAULT_FPS

MAX_FRAME_PIXELS = 8192 * 8192
_MAX_FPS = 1000
# A timestamp that falls by more than this starts a new segment, as in concatenated recordings.
_MAX_REORDER_SECONDS = 1.0
_TRUNCATION_TOLERANCE_SECONDS = 0.5
# Cameras with an unset clock write 1904 or 1970 as the creation time.
_MIN_CREATION_YEAR = 1990
_logger = logging.getLogger("gaitsdk.video")


class Frame:
    """One frame, `time` seconds after the first. Pixels are converted only when they are requested.

    `size` is (width, height) as displayed: after rotation, with square pixels.
    """

    def __init__(self, decoded: av.VideoFrame, time: float, decoder: "FrameDecoder") -> None:
        self.time, self.size = time, decoder.size
        self._decoded, self._decoder, self._orientation = decoded, decoder, decoder.orientation

    @cached_property
    def image(self) -> Image.Image:
        """The frame in RGB."""
        pixels = self._convert(self._decoder.color_reformatter, self.size, "rgb24", "BILINEAR")
        return Image.fromarray(np.ascontiguousarray(pixels))

    def downscale_to_gray(self, size: tuple[int, int]) -> NDArray[np.uint8]:
        """Return the luminance at `size` (width, height), of shape (height, width)."""
        return self._convert(self._decoder.gray_reformatter, size, "gray", "AREA")

    def _convert(
        self, reformatter: VideoReformatter, size: tuple[int, int], pixel_format: str, interpolation: str
    ) -> NDArray[np.uint8]:
        is_transposed, x_step, y_step = self._orientation
        width, height = size[::-1] if is_transposed else size
        converted = reformatter.reformat(
            self._decoded, width, height, pixel_format, interpolation=interpolation, threads=1
        )
        pixels = np.asarray(converted.to_ndarray(), np.uint8)
        return (pixels.swapaxes(0, 1) if is_transposed else pixels)[::y_step, ::x_step]


class FrameDecoder:
    """Decodes the video stream of a container into `Frame`s with increasing times and a constant height."""

    def __init__(self, container: InputContainer, name: str, thread_count: int = 1) -> None:
        self.stream = _select_video_stream(container)
        context = self.stream.codec_context
        context.thread_count, context.thread_type = thread_count, "AUTO"
        context.options = {"max_pixels": str(MAX_FRAME_PIXELS)}
        rates = (self.stream.guessed_rate, self.stream.average_rate)
        self.fps = next((float(rate) for rate in rates if rate and 1 <= rate <= _MAX_FPS), DEFAULT_FPS)
        self.color_reformatter, self.gray_reformatter = VideoReformatter(), VideoReformatter()
        self.size = (0, 0)
        # Whether to transpose, then the direction of x and of y.
        self.orientation = (False, 1, 1)
        self.corrupt_packet_count = 0
        self._name, self._coded_size = name, (0, 0)
        self._time_offset: float | None = None
        self._previous_time = -1 / self.fps

    def decode(self, packet: "av.Packet[VideoStream] | None") -> Iterator[Frame]:
        """Yield the frames that `packet` completes. None flushes the decoder. A corrupt packet is skipped."""
        try:
            decoded_frames = self.stream.decode(packet)
        except av.EOFError:
            return
        except av.FFmpegError as error:
            if isinstance(error, MemoryError):
                raise
            self.corrupt_packet_count += 1
            return
        for decoded in decoded_frames:
            if (decoded.width, decoded.height) != self._coded_size:
                self._update_geometry(decoded)
            if (time := self._compute_time(decoded)) > self._previous_time:
                self._previous_time = time
                yield Frame(decoded, time, self)

    def _compute_time(self, decoded: av.VideoFrame) -> float:
        next_time, timestamp = self._previous_time + 1 / self.fps, decoded.best_effort_timestamp
        if timestamp is None or not self.stream.time_base:
            return next_time
        seconds = timestamp * float(self.stream.time_base)
        if self._time_offset is None or seconds + self._time_offset < next_time - _MAX_REORDER_SECONDS:
            self._time_offset = next_time - seconds
        return seconds + self._time_offset

    def _update_geometry(self, decoded: av.VideoFrame) -> None:
        is_first_frame = self._coded_size == (0, 0)
        if is_first_frame:
            self.orientation = _read_orientation(decoded)
        ratios = self.stream.sample_aspect_ratio, self.stream.codec_context.sample_aspect_ratio
        pixel_ratio = next((float(r) for r in ratios[:: 1 if is_first_frame else -1] if r and r < 8), 1.0)
        width, height = decoded.width * pixel_ratio, float(decoded.height)
        if self.orientation[0]:
            width, height = height, width
        # A constant height keeps a walker's size continuous across a change of resolution.
        scale = 1 if is_first_frame else self.size[1] / height
        self.size = max(round(width * scale), 1), max(round(height * scale), 1)
        if not is_first_frame:
            _logger.warning(
                "%s: the resolution changed from %dx%d to %dx%d at %.1f s. Frames are scaled to %dx%d.",
                *(self._name, *self._coded_size, decoded.width, decoded.height),
                *(self._previous_time, *self.size),
            )
        self._coded_size = decoded.width, decoded.height


class VideoFile:
    """An open video file. Error messages are clauses that follow the file's name.

    `raw_fps` applies only to a raw stream, such as .mjpeg, which has no timestamps.

    Attributes:
        fps: The nominal frame rate.
        duration: The declared length in seconds, or None.
        start_time: When the first frame was recorded, in seconds since 1970: the container's creation time,
            or else the file's modification time minus `duration`.

    Raises:
        PoseFileError: The file is empty, is not a video, or has no video stream.
        OSError: The file cannot be opened.
    """

    def __init__(
        self, path: str | os.PathLike[str], thread_count: int = 1, raw_fps: float | None = None
    ) -> None:
        # With no protocol allowed, a playlist in disguise cannot open other files or URLs.
        options = {"protocol_whitelist": "none", **({"framerate": str(raw_fps)} if raw_fps else {})}
        with ExitStack() as resources:
            file = resources.enter_context(Path(path).open("rb"))
            status = os.fstat(file.fileno())
            if not status.st_size:
                raise PoseFileError("the video file is empty (0 bytes).")
            try:
                container = av.open(file, "r", container_options=options)
            except (av.FFmpegError, OSError) as error:
                raise PoseFileError(
                    f"it is truncated, corrupt or not a video ({error.strerror}). "
                    "An MP4 or MOV file whose recording or copy was interrupted has no index."
                ) from None
            self._container = resources.enter_context(container)
            self._decoder = FrameDecoder(container, repr(os.fspath(path)), thread_count)
            self._resources = resources.pop_all()
        self.fps, self.duration = self._decoder.fps, get_declared_duration(container, self._decoder.stream)
        self.start_time = read_creation_time(container) or status.st_mtime - (self.duration or 0)

    def __iter__(self) -> Iterator[Frame]:
        return decode_recording(self._container, self._decoder, self.duration)

    def close(self) -> None:
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def decode_recording(
    container: InputContainer, decoder: FrameDecoder, duration: float | None
) -> Iterator[Frame]:
    """Yield every frame. Afterwards, raise `PoseFileError` if the data ended before `duration` seconds."""
    origin = (container.start_time or 0) / av.time_base
    end_time, frame_count, read_error = origin, 0, ""
    try:
        # Other streams are demuxed too, because the declared duration is that of the longest.
        for packet in container.demux():
            if (timestamp := packet.dts if packet.pts is None else packet.pts) is not None:
                end_time = max(end_time, (timestamp + (packet.duration or 0)) * float(packet.time_base))
            if packet.size and packet.stream_index == decoder.stream.index:
                for frame in decoder.decode(packet):  # type: ignore[arg-type]
                    frame_count += 1
                    yield frame
    except av.FFmpegError as error:
        read_error = f" ({error.strerror})"
    for frame in decoder.decode(None):
        frame_count += 1
        yield frame
    tolerance = max(_TRUNCATION_TOLERANCE_SECONDS, 3 / decoder.fps)
    if read_error or (duration and end_time - origin < duration - tolerance):
        declared = f" of {duration:.1f} s" if duration else ""
        raise PoseFileError(
            f"the video is truncated or corrupt: its data ends at {end_time - origin:.1f} s{declared}"
            f"{read_error}. Copy it again."
        )
    if not frame_count:
        raise PoseFileError("none of its video frames can be decoded. It is corrupt or encrypted.")
    if decoder.corrupt_packet_count:
        _logger.warning("Skipped %d corrupt video packets.", decoder.corrupt_packet_count)


def get_declared_duration(container: InputContainer, stream: VideoStream) -> float | None:
    """Return the length in seconds that the header states, or None if FFmpeg could only estimate it."""
    if container.format.name == "avi" and stream.frames and stream.time_base:
        # For a truncated AVI, FFmpeg scales `duration` by the file's size. The frame count is as written.
        return stream.frames * float(stream.time_base)
    if not container.duration or container.duration_estimation_method == "bitrate":
        return None
    # Matroska's duration includes the time before the first frame.
    start_time = max(container.start_time or 0, 0) if "matroska" in container.format.name else 0
    return (container.duration - start_time) / av.time_base


def read_creation_time(container: InputContainer) -> float | None:
    """Return the recording time in the container's metadata, in seconds since 1970, if it is plausible."""
    with suppress(KeyError, ValueError, OverflowError):
        created = datetime.fromisoformat(container.metadata["creation_time"])
        if created.year >= _MIN_CREATION_YEAR:
            return created.replace(tzinfo=created.tzinfo or UTC).timestamp()
    return None


def _select_video_stream(container: InputContainer) -> VideoStream:
    streams = [s for s in container.streams.video if not s.disposition & av.stream.Disposition.attached_pic]
    if not streams:
        raise PoseFileError(f"it has {'only audio' if container.streams.audio else 'no video stream'}.")
    if streams[0].codec_context is None:
        raise PoseFileError("its video codec is not supported by this build of PyAV. Convert it to H.264.")
    return streams[0]


def _read_orientation(decoded: av.VideoFrame) -> tuple[bool, int, int]:
    """Return the display matrix as a transposition and the signs of x and y, which also covers mirroring."""
    matrix = decoded.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return False, 1, 1
    # It maps (x, y) to (a x + c y, b x + d y).
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    is_transposed = abs(b) > abs(a)
    x_factor, y_factor = (c, b) if is_transposed else (a, d)
    return is_transposed, -1 if x_factor < 0 else 1, -1 if y_factor < 0 else 1
