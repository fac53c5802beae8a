"""`gaitsdk show`."""

from pathlib import Path
from typing import Annotated

import typer

from gaitsdk.cli.pose_options import EmbedderOption, add_read_options
from gaitsdk.cli.terminal import console, escape_control_characters, format_option
from gaitsdk.errors import InvalidArgument, UnusableWalk
from gaitsdk.poses.drawing import LEGEND, draw_figures, draw_timeline
from gaitsdk.poses.options import ReadOptions
from gaitsdk.poses.reading import read_source


@add_read_options
def run_show(
    path: Annotated[Path, typer.Argument(help="A pose file, a video, or a directory of frames.")],
    person: Annotated[int, typer.Option(min=1, help="The walk to draw; 1 is the longest.")] = 1,
    embedder: EmbedderOption = None,
    *,
    read_options: ReadOptions,
) -> None:
    """Draw a walk, and report whether it can be embedded."""
    from gaitsdk.embedder import DEFAULT_EMBEDDER, Embedder  # Loads ONNX Runtime.

    walks = read_source(path, read_options)
    if person > len(walks):
        raise InvalidArgument(f"--person is {person}, but {str(path)!r} has only {len(walks)}.")
    walk, model = walks[person - 1], Embedder(embedder or DEFAULT_EMBEDDER)
    try:
        model.embed(walk)
        outcome = f"Usable with {model.name}."
    except UnusableWalk as error:
        outcome = f"Refused by {model.name}. {error.format_message(format_option)}"
    title = (
        f"{path}{walk.label and ', ' + walk.label}: person {person} of {len(walks)}, "
        f"frames {walk.first_frame} to {walk.last_frame}, "
        f"seen for {walk.seen_seconds:.1f} s at {walk.fps:g} frames a second"
    )
    for line in (
        title,
        "",
        *draw_figures(walk, console.width),
        "",
        *draw_timeline(walk, console.width),
        "",
        LEGEND,
        outcome,
    ):
        console.print(escape_control_characters(line), soft_wrap=True)
