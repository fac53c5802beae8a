"""Telling streams and webcams from files, and naming them without their credentials."""

import os
import re
import sys
from pathlib import Path
from typing import NamedTuple

import av

from gaitsdk.errors import InvalidArgument

_SCHEMES = ("rtsp", "rtsps", "http", "https", "rtmp", "rtmps", "srt", "udp", "tcp")
# A playlist on a server must not open local files.
_PROTOCOL_WHITELIST = ",".join((*_SCHEMES, "tls", "rtp", "srtp", "crypto", "httpproxy"))
_URL = re.compile(r"([A-Za-z][\w+.-]+)://(.*)", re.DOTALL)
# Some cameras take their credentials in the path, as in /user=admin_password=secret_channel=1.
_SECRET_IN_PATH = re.compile(r"(?i)(pass\w*|pwd|pw|token|secret|key|auth\w*)[=:].*", re.DOTALL)
_PROBE_OPTIONS = {"analyzeduration": "1000000"}

VideoLocation = str | int | os.PathLike[str]


class StreamAddress(NamedTuple):
    """The arguments of `av.open`. `name` has no credentials, and is the only form that may be shown."""

    name: str
    url: str
    format: str | None
    options: dict[str, str]

    def __repr__(self) -> str:
        return f"StreamAddress({self.name!r})"


def parse_stream_address(video: VideoLocation) -> StreamAddress | None:
    """Return the address of a URL or a webcam, or None if `video` is a file's path.

    Raises:
        InvalidArgument: `video` has another type, or a URL's scheme is not supported.
    """
    if isinstance(video, bool) or not isinstance(video, str | int | os.PathLike):
        raise InvalidArgument(f"video must be a path, a URL or a webcam's index, not {type(video).__name__}.")
    text = str(video) if isinstance(video, int) else os.fspath(video)
    if match := _URL.fullmatch(text.strip()):
        if (scheme := match[1].lower()) not in _SCHEMES:
            raise InvalidArgument(f"The URL's scheme is {scheme!r}. Use one of {', '.join(_SCHEMES)}.")
        options = {**_PROBE_OPTIONS, "protocol_whitelist": _PROTOCOL_WHITELIST}
        if scheme.startswith("rtsp"):
            # UDP loses packets whenever inference delays reading.
            options["rtsp_transport"] = "tcp"
        return StreamAddress(
            f"{scheme}://{_remove_credentials(match[2])}", f"{scheme}://{match[2]}", None, options
        )
    if text.startswith(("/dev/video", "/dev/v4l/")):
        return StreamAddress(text, text, "v4l2", _PROBE_OPTIONS)
    if text.isascii() and text.isdecimal() and (isinstance(video, int) or not Path(text).is_file()):
        return _create_webcam_address(int(text))
    return None


def _remove_credentials(location: str) -> str:
    """Drop the user information, and all values of the query that are not small numbers, like a channel."""
    # An unescaped password may contain any delimiter, so everything before the last @ goes.
    prefix, _, location = location.rpartition("@")
    if "=" in prefix and "/" in prefix.partition("=")[0]:
        return "***"  # The @ may be inside a password in the path or the query.
    path, _, query = location.partition("?")
    query = "&".join(
        item if re.fullmatch(r"(?i)(?!.*(?:pass|pw|pin|key|token))\w+=\d{1,2}", item) else "***"
        for item in query.split("&")
        if item
    )
    return _SECRET_IN_PATH.sub(r"\1=***", path) + (f"?{query}" if query else "")


def _create_webcam_address(index: int) -> StreamAddress:
    name = f"webcam {index}"
    if sys.platform == "darwin":
        return StreamAddress(name, f"{index}:none", "avfoundation", {**_PROBE_OPTIONS, "framerate": "30"})
    if sys.platform == "win32":
        cameras = [d for d in av.device.enumerate_input_devices("dshow") if "video" in d.media_types]
        if index >= len(cameras):
            raise InvalidArgument(f"There is no {name}: this machine has {len(cameras)} cameras.")
        return StreamAddress(name, f"video={cameras[index].name}", "dshow", _PROBE_OPTIONS)
    return StreamAddress(name, f"/dev/video{index}", "v4l2", _PROBE_OPTIONS)
