"""From video frames to poses. Only this module can be imported without the `[video]` extra."""

from importlib.util import find_spec

from gaitsdk.errors import GaitError

RECOMMENDED_REPOSITORY = "Xenova/RTMO-t"


def require_video_extra() -> None:
    """Raise `GaitError`, with the installation command, unless PyAV and Pillow are installed."""
    if find_spec("av") is None or find_spec("PIL") is None:
        raise GaitError(
            'Video needs the [video] extra. In your clone of gaitsdk, run: pip install ".[video]"'
        )
