"""`gaitsdk watch`."""

import json
import logging
import signal
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.progress import Progress

from gaitsdk.cli.galleries.options import BackboneOption, GalleryArgument, ModelOption
from gaitsdk.cli.galleries.output import format_count
from gaitsdk.cli.galleries.sightings import parse_time
from gaitsdk.cli.galleries.sources import StoredEmbedder, load_embedder, read_stored_embedder
from gaitsdk.cli.pose_options import PoseModelOption
from gaitsdk.cli.terminal import error_console, escape_control_characters
from gaitsdk.cli.video_inputs import count_default_threads
from gaitsdk.gallery import Gallery
from gaitsdk.results import to_jsonable

if TYPE_CHECKING:
    from gaitsdk.video import Watcher

_STORING_PANEL = "Storing"


def _create_flag(name: str, help_text: str) -> Any:
    return typer.Option(name, help=help_text, rich_help_panel=_STORING_PANEL)


def run_watch(
    gallery: GalleryArgument,
    video: Annotated[
        str,
        typer.Argument(
            envvar="GAITSDK_VIDEO",
            help="A video file, an RTSP or HTTP URL, or a webcam's index. The variable keeps a password "
            "out of the process list.",
        ),
    ],
    pose_model: PoseModelOption = None,
    source: Annotated[str | None, typer.Option(help="The camera's name. Default: the URL or file.")] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="An .mp4 to write, with skeletons and names.")
    ] = None,
    store: Annotated[
        str, _create_flag("--store", "Which tracks store a sample: nothing, known or everyone.")
    ] = "nothing",
    sightings: Annotated[bool, _create_flag("--sightings", "Store a sighting of each track.")] = False,
    poses: Annotated[bool, _create_flag("--poses", "Store sightings with their poses.")] = False,
    thumbnails: Annotated[bool, _create_flag("--thumbnails", "Store sightings with a picture.")] = False,
    start_time: Annotated[
        float | None,
        typer.Option(parser=parse_time, metavar="TIME", help="When a file begins. Default: its metadata."),
    ] = None,
    timeout: Annotated[float, typer.Option(help="Seconds without data before reconnecting.")] = 5.0,
    input_size: Annotated[
        int | None, typer.Option(help="The longer side at which a dynamic model searches whole frames.")
    ] = None,
    min_fps: Annotated[float, typer.Option(min=5, help="The least rate of examined frames.")] = 12.0,
    threads: Annotated[int | None, typer.Option(min=1, help="Default: the cores, at most 4.")] = None,
    embedder: BackboneOption = None,
    model: ModelOption = None,
    target_fpir: Annotated[
        float | None, typer.Option(help="The fraction of non-mated tracks that may be called known.")
    ] = None,
) -> None:
    """Print a JSON line for each person who walks through a video, a stream or a webcam's view."""
    from gaitsdk.live import Storing
    from gaitsdk.video import watch  # isort: skip
    from gaitsdk.video.addresses import parse_stream_address  # isort: skip
    from gaitsdk.poses.estimation.model import load_pose_model  # isort: skip

    if store not in tuple(Storing):
        raise typer.BadParameter(f"--store must be nothing, known or everyone, not {store!r}.")
    is_read_only = store == Storing.NOTHING and not (sightings or poses or thumbnails)
    stored = read_stored_embedder(gallery, must_exist=store != Storing.EVERYONE)
    loaded_embedder = load_embedder(embedder, stored)
    loaded_pose_model = load_pose_model(
        pose_model,
        stored.pose_model,
        input_size=input_size,
        min_fps=min_fps,
        threads=threads or count_default_threads(),
    )
    if stored == StoredEmbedder() and parse_stream_address(video) is None:
        # A file that cannot be read must not leave a new, empty gallery behind.
        watch(Gallery(embedder=loaded_embedder), video, pose_model=loaded_pose_model).close()
    with ExitStack() as resources:
        resources.enter_context(_print_log_messages())
        opened = resources.enter_context(
            Gallery(gallery, embedder=loaded_embedder, model=model, read_only=is_read_only)
        )
        # Standard output must not be redirected into the progress bar's console.
        progress = Progress(
            console=error_console,
            transient=True,
            redirect_stdout=False,
            disable=not error_console.is_terminal,
        )
        task = progress.add_task("Watching", visible=False)
        watcher = watch(
            opened,
            video,
            pose_model=loaded_pose_model,
            source=source,
            store=store,
            sightings=sightings,
            poses=poses,
            thumbnails=thumbnails,
            start_time=start_time,
            target_fpir=target_fpir,
            output=output,
            timeout=timeout,
            on_progress=lambda seconds, total: progress.update(
                task, completed=seconds, total=total, visible=bool(total)
            ),
        )
        for context in (_call_on_signal(watcher.stop), progress, watcher):
            resources.enter_context(context)
        for report in watcher:
            fields = to_jsonable(report)
            decision_fields = fields.pop("decision")
            # Hiding the bar first keeps it from sharing a line with the report.
            progress.update(task, visible=False, refresh=True)
            typer.echo(json.dumps(fields | decision_fields))
    error_console.print(escape_control_characters(_format_summary(watcher)), soft_wrap=True)


def _format_summary(watcher: "Watcher") -> str:
    if watcher.track_count:
        summary = f"{format_count(watcher.track_count, 'track')} in {watcher.position:,.1f} s of video."
    else:
        summary = f"Nobody walked in {watcher.position:,.1f} s of video."
    if watcher.refused_track_count:
        summary += f" {format_count(watcher.refused_track_count, 'track')} had no usable walk."
    if watcher.dropped_frame_count:
        summary += f" Dropped {format_count(watcher.dropped_frame_count, 'late frame')}."
    return summary


class _ConsoleHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        error_console.print(escape_control_characters(record.getMessage()), soft_wrap=True)


@contextmanager
def _print_log_messages() -> Iterator[None]:
    logger, handler = logging.getLogger("gaitsdk.video"), _ConsoleHandler()
    previous_level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(previous_level)


@contextmanager
def _call_on_signal(stop: Callable[[], None]) -> Iterator[None]:
    """The first SIGINT or SIGTERM calls `stop`. A second one has its usual effect."""
    previous_handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}

    def restore_handlers() -> None:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)

    def handle_signal(*_: object) -> None:
        restore_handlers()
        stop()

    for number in previous_handlers:
        signal.signal(number, handle_signal)
    try:
        yield
    finally:
        restore_handlers()
