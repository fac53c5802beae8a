"""Drawing skeletons and names on frames, writing them as a video, and cutting thumbnails."""

import io
import os
from collections.abc import Iterable
from contextlib import ExitStack
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from gaitsdk.errors import GaitError, InvalidArgument
from gaitsdk.io.atomic import write_atomically
from gaitsdk.poses.estimation.frames import Frame
from gaitsdk.results import Decision, Status
from gaitsdk.validation import FloatArray

_FORMATS = {".mp4": "mp4", ".mov": "mov", ".mkv": "matroska"}
# A fragmented file has no index that would grow in memory.
_FRAGMENT_OPTIONS = {"movflags": "frag_keyframe+empty_moov+skip_trailer"}
_TIME_BASE = Fraction(1, 1000)
_LEFT_BONES = ((0, 1), (1, 3), (5, 7), (7, 9), (5, 11), (11, 13), (13, 15))
_BONES = (*_LEFT_BONES, *((a + (a > 0), b + 1) for a, b in _LEFT_BONES), (5, 6), (11, 12))
_COLORS = {Status.KNOWN: (0, 200, 120), Status.NEW: (70, 160, 255), Status.UNSURE: (255, 180, 0)}
_UNDECIDED_COLOR = (230, 230, 230)
_MIN_DRAWN_CONFIDENCE = 0.25
_MAX_LABEL_LENGTH = 40
_THUMBNAIL_SIZE, _THUMBNAIL_MARGIN = (160, 240), 0.15

Overlay = tuple[FloatArray, Decision | None]
"""A pose of shape (17, 3), and the decision of its track."""


def validate_output_path(output: str | os.PathLike[str]) -> Path:
    path = Path(output)
    if path.suffix.lower() not in _FORMATS or path.is_dir():
        raise InvalidArgument(
            f"output must be a file name that ends in {', '.join(_FORMATS)}, not {str(path)!r}."
        )
    return path


class AnnotatedVideoWriter:
    """Writes H.264 with the frames' own times. The file appears, with mode 0600, on `close`."""

    def __init__(self, path: Path, fps: float, *, is_live: bool) -> None:
        format_name = _FORMATS[path.suffix.lower()]
        options = _FRAGMENT_OPTIONS if is_live and format_name != "matroska" else {}
        with ExitStack() as resources:
            file = resources.enter_context(write_atomically(path))
            self._container = resources.enter_context(
                av.open(file, "w", format_name, container_options=options)
            )
            self._stream = self._container.add_stream("libx264", round(fps), {"preset": "veryfast"})
            self._resources = resources.pop_all()
        self._path, self._last_pts = path, -1
        self._font: ImageFont.FreeTypeFont | ImageFont.ImageFont | None = None

    def write(self, frame: Frame, overlays: Iterable[Overlay], caption: Decision | None = None) -> None:
        """Append `frame` with each skeleton and its name, and with `caption` in the corner."""
        context = self._stream.codec_context
        if self._font is None:
            context.width, context.height = (max(length // 2 * 2, 2) for length in frame.size)
            context.pix_fmt, context.time_base, context.thread_count = "yuv420p", _TIME_BASE, 1
            self._font = ImageFont.load_default(max(frame.size[1] // 28, 11))
        image = frame.image.copy()
        draw = ImageDraw.Draw(image)
        for pose, decision in overlays:
            self._draw_person(draw, pose, decision, image.size)
        if caption:
            self._draw_label(draw, (2, 2), caption, image.size)
        encoded = av.VideoFrame.from_ndarray(np.asarray(image), "rgb24")
        self._last_pts = max(round(frame.time / _TIME_BASE), self._last_pts + 1)
        encoded.pts, encoded.time_base = self._last_pts, _TIME_BASE
        self._encode(encoded)

    def close(self) -> None:
        """Finish the file. Without any frame, none is written."""
        if self._font is None:
            self._resources.__exit__(EOFError, EOFError(), None)
            return
        with self._resources:
            self._encode(None)

    def _encode(self, frame: av.VideoFrame | None) -> None:
        try:
            self._container.mux(self._stream.encode(frame))
        except av.FFmpegError as error:
            raise GaitError(f"Cannot write {str(self._path)!r}: {error.strerror}.") from None

    def _draw_person(
        self, draw: ImageDraw.ImageDraw, pose: FloatArray, decision: Decision | None, size: tuple[int, int]
    ) -> None:
        color = _COLORS[decision.status] if decision else _UNDECIDED_COLOR
        is_drawn, points = pose[:, 2] >= _MIN_DRAWN_CONFIDENCE, pose[:, :2].tolist()
        for start, end in _BONES:
            if is_drawn[start] and is_drawn[end]:
                draw.line([*points[start], *points[end]], color, max(size[1] // 240, 1))
        if decision and is_drawn.any():
            left, top = pose[is_drawn, :2].min(axis=0).tolist()
            self._draw_label(draw, (left, top - max(size[1] // 14, 18)), decision, size)

    def _draw_label(
        self,
        draw: ImageDraw.ImageDraw,
        position: tuple[float, float],
        decision: Decision,
        size: tuple[int, int],
    ) -> None:
        text = " ".join((decision.identity or decision.status).split())[:_MAX_LABEL_LENGTH]
        x = max(min(position[0], size[0] - draw.textlength(text, self._font)), 0)
        color = _COLORS[decision.status]
        draw.text((x, max(position[1], 0)), text, color, self._font, stroke_width=1, stroke_fill=(0, 0, 0))


class ThumbnailSelector:
    """Keeps, for each track, a small crop of the frame in which its pose was most complete and confident."""

    def __init__(self) -> None:
        self._best: dict[int, tuple[float, Image.Image]] = {}

    def update(self, frame: Frame, track_id: int, pose: FloatArray) -> None:
        score = float(pose[:, 2].sum())
        if track_id in self._best and score <= self._best[track_id][0]:
            return
        points = pose[pose[:, 2] > 0, :2]
        low, high = points.min(axis=0), points.max(axis=0)
        margin = _THUMBNAIL_MARGIN * float((high - low).max()) + 1
        box = np.clip(np.r_[low - margin, high + margin], 0, frame.size * 2).round().astype(int)
        crop = frame.image.crop(tuple(box.tolist()))
        crop.thumbnail(_THUMBNAIL_SIZE)
        self._best[track_id] = score, crop

    def pop_jpeg(self, track_id: int) -> bytes | None:
        if track_id not in self._best:
            return None
        self._best.pop(track_id)[1].save(buffer := io.BytesIO(), "JPEG", quality=80)
        return buffer.getvalue()
