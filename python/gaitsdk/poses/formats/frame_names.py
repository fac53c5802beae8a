"""Frame numbers and timestamps in the names of images and in text fields."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from gaitsdk.errors import PoseFileError
from gaitsdk.io.delimited import parse_number
from gaitsdk.poses.formats.detections import Frame

_NUMBERED_NAME = re.compile(r"(.*\D|)(\d{1,19})([^\d/\\]*)", re.DOTALL | re.ASCII)
_CLOCK = r"(\d\d)[-_:.]?(\d\d)[-_:.]?(\d\d)"
_FRACTION = r"(?:\.(\d{1,9})|[-_,:]?(\d{3}|\d{6}|\d{9}))?"
# A date and time, or seconds since 1970, each with a fraction.
_TIMED_NAME = re.compile(
    rf"(?<!\d)(?:((?:19|20)\d\d)[-_.]?(\d\d)[-_.]?(\d\d)[-_T ]?{_CLOCK}|([12]\d{{9}}))"
    rf"{_FRACTION}(?=[^\d/\\]*$)",
    re.ASCII,
)
_DURATION = re.compile(r"(?:(\d{1,4}):)?(\d{1,4}):(\d\d(?:\.\d+)?)", re.ASCII)
_MAX_NAME_LENGTH = 1024
_MAX_FRAME_NUMBER = 10**15
# A shorter step means that the last digits count frames.
_MIN_TIME_STEP_SECONDS = 0.002


@lru_cache(maxsize=4096)
def parse_frame_name(name: str) -> Frame | None:
    """Return `("001-nm-01-090", 42)` for `./001-nm-01-090/000042.jpg`, or None if there is no number."""
    match = _NUMBERED_NAME.fullmatch(name.removesuffix(".0")) if len(name) <= _MAX_NAME_LENGTH else None
    return match and (_clean_sequence_name(match[1]), int(match[2]) % _MAX_FRAME_NUMBER)


def parse_frame_names(names: Sequence[str]) -> tuple[list[Frame], NDArray[np.float64] | None]:
    """Return the frame of each image name, and the times in seconds if the images are named by time.

    Raises:
        PoseFileError: A name has no number.
    """
    if timed := _parse_timed_names(names):
        return timed
    frames = list(map(parse_frame_name, names))
    if None in frames:
        name = names[frames.index(None)]
        raise PoseFileError(f"the image name {name[:80]!r} has no frame number, as in 12.jpg.")
    return frames, None  # type: ignore[return-value]


def parse_timestamp(value: object) -> float:
    """Return a number, an ISO 8601 time or H:MM:SS.fff as a number, and NaN for anything else."""
    with suppress(ValueError, OverflowError):
        if not isinstance(value, str):
            return float(value) if isinstance(value, int | float) else math.nan
        if match := _DURATION.fullmatch(value):
            return 3600 * int(match[1] or 0) + 60 * int(match[2]) + float(match[3])
        with suppress(ValueError):
            return parse_number(value)
        moment = datetime.fromisoformat(value)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return math.nan


def _clean_sequence_name(prefix: str) -> str:
    return prefix and prefix.strip().replace("\\", "/").removeprefix("./").rstrip("/_-. ")


def _parse_timed_names(names: Sequence[str]) -> tuple[list[Frame], NDArray[np.float64]] | None:
    sequences, times = [], []
    for name in names:
        if len(name) > _MAX_NAME_LENGTH or not (match := _TIMED_NAME.search(name)):
            return None
        try:
            seconds = int(match[7]) if match[7] else _compute_epoch_seconds(match.groups()[:6])
        except ValueError:
            return None
        sequences.append(_clean_sequence_name(name[: match.start()]))
        times.append(seconds + float(f"0.{match[8] or match[9] or 0}"))
    distinct_times, ranks = np.unique(times, return_inverse=True)
    if len(distinct_times) < 2 or np.median(np.diff(distinct_times)) < _MIN_TIME_STEP_SECONDS:
        return None
    return list(zip(sequences, ranks.tolist(), strict=True)), np.array(times)


def _compute_epoch_seconds(fields: Sequence[str]) -> float:
    year, month, day, hour, minute, second = map(int, fields)
    return datetime(year, month, day, hour, minute, second, tzinfo=UTC).timestamp()
