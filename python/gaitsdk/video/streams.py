"""Reading a live stream on the calling thread: dropping late frames, and reconnecting."""

import errno
import logging
import math
import time
from collections.abc import Callable, Iterator

import av
from av.container import InputContainer

from gaitsdk.errors import PoseFileError
from gaitsdk.poses.estimation.frames import (
    Frame,
    FrameDecoder,
    decode_recording,
    get_declared_duration,
    read_creation_time,
)
from gaitsdk.video.addresses import StreamAddress

_MIN_RETRY_SECONDS, _MAX_RETRY_SECONDS = 0.25, 5.0
_STOP_POLL_SECONDS = 0.05
# Beyond the first lag, frames are decoded but dropped. Beyond the second, they are not even decoded.
_MAX_LAG_SECONDS, _MAX_DECODING_LAG_SECONDS = 0.2, 3.0
# A read that blocks for this long has emptied the buffers, so its frame is current whatever its timestamp.
_LONG_WAIT_SECONDS, _SHORT_WAIT_SECONDS = 0.25, 0.002
_MIN_CONSECUTIVE_WAITS = 3
# FFmpeg invents a rate of 25 for these formats, so a frame's time is that of its arrival.
_FORMATS_WITHOUT_TIMESTAMPS = {"mpjpeg", "mjpeg", "jpeg_pipe", "h264", "hevc"}
_logger = logging.getLogger("gaitsdk.video")


class LagController:
    """Decides which frames to drop, from their timestamps and from how long each read blocked."""

    def __init__(self) -> None:
        self.lag = 0.0
        self._offset = math.inf
        self._is_draining, self._wait_count = False, 0

    def should_drop(self, timestamp: float, now: float, wait_seconds: float) -> bool:
        """Once the lag exceeds the limit, return True until it is gone."""
        self._wait_count = self._wait_count + 1 if wait_seconds > _SHORT_WAIT_SECONDS else 0
        self.lag = now - timestamp - self._offset
        if self._is_draining:
            # Draining past the expected end finds the backlog that a fast camera clock would hide.
            is_current = self.lag < -_MAX_LAG_SECONDS / 2 or self._wait_count >= (
                _MIN_CONSECUTIVE_WAITS if self.lag > _MAX_LAG_SECONDS / 4 else 1
            )
        else:
            is_current = self.lag < 0
        if is_current or wait_seconds > _LONG_WAIT_SECONDS:
            self._offset, self.lag, self._is_draining = now - timestamp, 0.0, False
        self._is_draining |= self.lag > _MAX_LAG_SECONDS
        return self._is_draining


class VideoStream:
    """A URL or a webcam. Iteration yields frames, and None whenever the connection is lost.

    A URL of a finite recording is read once and whole, like a file.

    Attributes:
        start_time: The time since 1970 that corresponds to a `Frame.time` of 0.

    Raises:
        PoseFileError: The first connection failed. The message is a clause that follows the stream's name.
    """

    def __init__(
        self, address: StreamAddress, timeout: float, thread_count: int, should_stop: Callable[[], bool]
    ) -> None:
        self._address, self._timeout, self._thread_count = address, timeout, thread_count
        self._should_stop = should_stop
        self.dropped_frame_count = self.reconnection_count = 0
        self._connect()
        self.duration = get_declared_duration(self._container, self._decoder.stream)
        self.start_time = (self.duration and read_creation_time(self._container)) or time.time()

    @property
    def fps(self) -> float:
        return self._decoder.fps

    def __iter__(self) -> Iterator[Frame | None]:
        if self.duration:
            yield from decode_recording(self._container, self._decoder, self.duration)
            return
        next_time, retry_seconds = 0.0, _MIN_RETRY_SECONDS
        while not self._should_stop():
            time_offset, cause = next_time, "the stream ended"
            try:
                for frame, lag in self._read_current_frames():
                    frame.time += time_offset
                    next_time, retry_seconds = frame.time + 1 / self.fps, _MIN_RETRY_SECONDS
                    self.start_time = time.time() - lag - frame.time
                    yield frame
            except av.FFmpegError as error:
                cause = self._describe_error(error)
            self.close()
            if self._should_stop():
                return
            _logger.warning("%s: %s. Reconnecting.", self._address.name, cause)
            lost_time = time.monotonic()
            yield None
            retry_seconds = self._reconnect(retry_seconds)
            next_time += time.monotonic() - lost_time

    def close(self) -> None:
        self._container.close()

    def _connect(self) -> None:
        _, url, format_name, options = self._address
        try:
            container: InputContainer = av.open(
                url, "r", format_name, container_options=options, timeout=self._timeout
            )
        except (av.FFmpegError, ValueError) as error:
            # The exception's text and its traceback hold the URL.
            raise PoseFileError(f"cannot be opened: {self._describe_error(error)}.") from None
        try:
            self._decoder = FrameDecoder(container, self._address.name, self._thread_count)
        except PoseFileError:
            container.close()
            raise
        self._container = container

    def _reconnect(self, retry_seconds: float) -> float:
        """Retry with exponential backoff until connected or stopped, and return the next delay."""
        previous_message = ""
        while True:
            deadline = time.monotonic() + retry_seconds
            retry_seconds = min(2 * retry_seconds, _MAX_RETRY_SECONDS)
            while time.monotonic() < deadline and not self._should_stop():
                time.sleep(_STOP_POLL_SECONDS)
            if self._should_stop():
                return retry_seconds
            try:
                self._connect()
            except PoseFileError as error:
                if str(error) != previous_message:
                    _logger.warning("%s: %s Retrying.", self._address.name, previous_message := str(error))
            else:
                self.reconnection_count += 1
                _logger.warning("%s: reconnected.", self._address.name)
                return retry_seconds

    def _read_current_frames(self) -> Iterator[tuple[Frame, float]]:
        """Yield the frames that are not late, each with its lag in seconds."""
        has_timestamps = self._container.format.name not in _FORMATS_WITHOUT_TIMESTAMPS
        controller, needs_keyframe = LagController(), False
        connection_time = read_start_time = last_yield_time = last_frame_time = time.monotonic()
        wait_seconds = 0.0
        for packet in self._container.demux(self._decoder.stream):
            now = time.monotonic()
            wait_seconds += now - read_start_time
            if self._should_stop():
                return
            if now - last_frame_time > 6 * self._timeout and not needs_keyframe:
                raise av.InvalidDataError(0, "its data cannot be decoded")
            needs_keyframe = needs_keyframe and not packet.is_keyframe
            self.dropped_frame_count += needs_keyframe
            for frame in () if needs_keyframe else self._decoder.decode(packet):
                if has_timestamps:
                    is_late = controller.should_drop(frame.time, now, wait_seconds)
                    needs_keyframe = controller.lag > _MAX_DECODING_LAG_SECONDS
                else:
                    frame.time = now - connection_time
                    is_late = wait_seconds < _SHORT_WAIT_SECONDS and now - last_yield_time < _MAX_LAG_SECONDS
                wait_seconds = 0.0
                self.dropped_frame_count += is_late
                if not is_late:
                    yield frame, controller.lag
                    last_yield_time = time.monotonic()
                last_frame_time = time.monotonic()
            read_start_time = time.monotonic()

    def _describe_error(self, error: Exception) -> str:
        if isinstance(error, av.ExitError | TimeoutError):
            return f"the stream stalled: no data for {self._timeout:g} s"
        if getattr(error, "errno", None) == errno.EIO:
            return "the connection was lost"
        return str(getattr(error, "strerror", None) or "this build of PyAV does not support the device")
