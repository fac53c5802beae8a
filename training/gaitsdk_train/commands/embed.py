"""`gaitsdk-train embed`."""

from pathlib import Path
from typing import Annotated

import typer

from gaitsdk.cli.pose_options import AspectRatioOption, LastColumnOption
from gaitsdk.embedder import Embedder
from gaitsdk.embedding_files import write_embeddings
from gaitsdk_train.backbones import embed_data_set
from gaitsdk_train.commands.data_options import (
    DataArgument,
    FpsOption,
    LayoutOption,
    PeopleOption,
    check_output_path,
    filter_identities,
    print_message,
)
from gaitsdk_train.datasets import read_data_set


def run_embed_command(
    model: Annotated[str, typer.Argument(help="A backbone's .onnx, or a bundled embedder's name.")],
    data: DataArgument,
    output: Annotated[Path, typer.Option("--output", "-o", help="The .npz to write.")],
    people: PeopleOption = None,
    clips: Annotated[
        int | None,
        typer.Option(
            min=0,
            max=1000,
            help="Separate clips of each walk and view; 0 pools them all. Default: 0 in 2D, 1 in 3D.",
        ),
    ] = None,
    layout: LayoutOption = None,
    fps: FpsOption = None,
    aspect_ratio: AspectRatioOption = None,
    last_column: LastColumnOption = None,
) -> None:
    """Write a data set's embeddings and labels as one .npz."""
    check_output_path(output, ".npz", data)
    embedder = Embedder(model)
    walks = read_data_set(data, layout, fps, aspect_ratio=aspect_ratio, last_column=last_column)
    embeddings = embed_data_set(filter_identities(walks, people), embedder, clips)
    write_embeddings(output, embeddings)
    print_message(f"Wrote {output}: {len(embeddings)} embeddings of {len(set(embeddings.identity))} people.")
