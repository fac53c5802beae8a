"""`gaitsdk-train adapt`."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from gaitsdk.cli.pose_options import add_read_options
from gaitsdk.embedder import DEFAULT_EMBEDDER
from gaitsdk.errors import DataSetError
from gaitsdk.poses import Walk
from gaitsdk.poses.options import ReadOptions
from gaitsdk.poses.reading import read_source
from gaitsdk.poses.recordings import find_recordings
from gaitsdk_train.adaptation import AdaptationResult, adapt_embedder
from gaitsdk_train.commands.data_options import (
    PeopleOption,
    check_output_path,
    filter_identities,
    print_message,
)
from gaitsdk_train.datasets import DataSet, Layout, read_data_set
from gaitsdk_train.datasets.casia_b import is_casia_b
from gaitsdk_train.datasets.data_set import get_natural_sort_key
from gaitsdk_train.datasets.directories import read_directories
from gaitsdk_train.datasets.psymo import find_psymo_files


@add_read_options
def run_adapt_command(
    data: Annotated[
        Path,
        typer.Argument(
            help="A directory with a subdirectory of pose files for each person, or of unlabelled ones."
        ),
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="The .onnx to write.")],
    unlabelled: Annotated[
        bool,
        typer.Option(
            "--unlabelled", help="Take every track as an unknown person. Implied if there is no subdirectory."
        ),
    ] = False,
    fixed_camera: Annotated[
        bool,
        typer.Option(
            "--fixed-camera/--moving-camera", help="Whether apparent height and walking speed may be used."
        ),
    ] = True,
    people: PeopleOption = None,
    *,
    read_options: ReadOptions,
) -> None:
    """Fit the bundled embedder to one site's cameras, and compare the two on held-out people."""
    check_output_path(output, ".onnx", data)
    paths = (
        list(find_recordings(data, include_videos=read_options.pose_model is not None))
        if data.is_dir()
        else [data]
    )
    if unlabelled or (
        people is None and all(path.is_file() and data in (path, path.parent) for path in paths)
    ):
        result = adapt_embedder(
            [track for path in paths for track in read_source(path, read_options)], output
        )
        print_message(f"Cross-validated on {result.identity_count} tracks, matching each half to the other:")
    else:
        data_set = filter_identities(_read_labelled_walks(data, read_options), people)
        labelled = sorted(data_set.walks, key=lambda item: get_natural_sort_key(item.recording))
        result = adapt_embedder(
            [item.walk for item in labelled if isinstance(item.walk, Walk)],
            output,
            [item.identity for item in labelled],
            [item.recording for item in labelled],
            fixed_camera=fixed_camera,
        )
        print_message(f"Cross-validated on {result.probe_count} walks of {result.identity_count} people:")
    _print_result(result, output)


def _read_labelled_walks(path: Path, options: ReadOptions) -> DataSet:
    if path.is_dir() and not (find_psymo_files(path) or is_casia_b(path)):
        return DataSet(
            path,
            Layout.FOLDERS,
            tuple(
                read_directories(
                    path, partial(read_source, options=options), include_videos=options.pose_model is not None
                )
            ),
        )
    data_set = read_data_set(path, fps=options.fps)
    if data_set.is_3d:
        raise DataSetError(f"{str(path)!r} has 3D skeletons. Adapting needs a pose estimator's 2D output.")
    return data_set


def _print_result(result: AdaptationResult, output: Path) -> None:
    cues = f", with {' and '.join(result.cue_names)}" if result.cue_names else ""
    print_message(f"  rank-1 {result.bundled_rank1:.3f}  {DEFAULT_EMBEDDER}")
    print_message(f"  rank-1 {result.adapted_rank1:.3f}  adapted{cues}")
    if not result.is_adapted:
        print_message(
            f"Adapting does not help on these walks. Wrote {output} as an unchanged copy of {result.name}."
        )
        return
    print_message(f"Wrote {output}, named {result.name}.")
    if result.cue_names:
        print_message("Adapt again if a camera is moved, zoomed or set to another resolution.")
