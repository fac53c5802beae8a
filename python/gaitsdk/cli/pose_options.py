"""The options of every command that reads poses."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

from gaitsdk.poses.geometry import Orientation
from gaitsdk.poses.naming import NameSource
from gaitsdk.poses.options import LastColumn, ReadOptions
from gaitsdk.poses.skeletons import SKELETONS

_PANEL = "Poses"


def _parse_aspect_ratio(text: str) -> float:
    width, _, height = text.lower().replace(":", "/").replace("x", "/").partition("/")
    try:
        return float(width) / float(height or 1)
    except (ValueError, ZeroDivisionError):
        raise typer.BadParameter(f"{text!r} is not a ratio such as 16/9, 1920x1080 or 1.78.") from None


EmbedderOption = Annotated[str | None, typer.Option(help="A backbone's .onnx, or a bundled embedder's name.")]
FpsOption = Annotated[
    float | None,
    typer.Option(
        help="The frame rate. Default: the file's, or 25 if the cadence fits.", rich_help_panel=_PANEL
    ),
]
AspectRatioOption = Annotated[
    float | None,
    typer.Option(
        parser=_parse_aspect_ratio,
        metavar="RATIO",
        help="The image's width/height, such as 16/9, for YOLO and MediaPipe.",
        rich_help_panel=_PANEL,
    ),
]
LastColumnOption = Annotated[
    LastColumn | None,
    typer.Option(help="The meaning of an array's third column, if it is ambiguous.", rich_help_panel=_PANEL),
]
SkeletonOption = Annotated[
    str | None,
    typer.Option(
        help=f"The joint order: {', '.join(SKELETONS)}, or joint names separated by commas.",
        rich_help_panel=_PANEL,
    ),
]
OrientationOption = Annotated[
    Orientation | None,
    typer.Option(help="How the coordinates differ from those of an upright image.", rich_help_panel=_PANEL),
]
PoseModelOption = Annotated[
    str | None,
    typer.Option(
        help="For videos: a YOLO-pose or RTMO .onnx, or hf://OWNER/REPOSITORY. Default: the gallery's.",
        rich_help_panel=_PANEL,
    ),
]
EveryoneOption = Annotated[
    bool,
    typer.Option(
        "--everyone", help="Use every walk in a recording, not only the longest.", rich_help_panel=_PANEL
    ),
]
NameFromOption = Annotated[
    NameSource | None,
    typer.Option(
        help="The part of a pose file's path that names its person, if ambiguous.", rich_help_panel=_PANEL
    ),
]

# By field of `ReadOptions`.
_READ_OPTIONS = {
    "fps": FpsOption,
    "aspect_ratio": AspectRatioOption,
    "last_column": LastColumnOption,
    "skeleton": SkeletonOption,
    "orientation": OrientationOption,
    "pose_model": PoseModelOption,
}


def add_read_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replace the keyword parameter `read_options` of `command` with an option for each of its fields."""

    @functools.wraps(command)
    def run_command(**arguments: Any) -> None:
        values = {name: arguments.pop(name) for name in _READ_OPTIONS}
        if "," in (values["skeleton"] or ""):
            values["skeleton"] = values["skeleton"].split(",")
        command(**arguments, read_options=ReadOptions(**values))

    parameters = [p for p in inspect.signature(command).parameters.values() if p.name != "read_options"]
    parameters += [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=option)
        for name, option in _READ_OPTIONS.items()
    ]
    run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run_command
