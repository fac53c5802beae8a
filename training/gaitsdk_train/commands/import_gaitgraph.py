"""`gaitsdk-train import-gaitgraph`."""

from pathlib import Path
from typing import Annotated

import typer

from gaitsdk_train.backbones import Scaling, export_backbone
from gaitsdk_train.backbones.published_gaitgraph import get_published_preprocessing, load_published_gaitgraph
from gaitsdk_train.commands.data_options import check_output_path, print_message
from gaitsdk_train.pickles import read_pickled_weights


def run_import_gaitgraph_command(
    checkpoint: Annotated[Path, typer.Argument(help="The .pth that GaitGraph's authors published.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The .onnx to write.")],
    scaling: Annotated[
        Scaling, typer.Option(help="original reads CASIA-B's pixels as published; body suits other cameras.")
    ] = Scaling.ORIGINAL,
) -> None:
    """Convert GaitGraph's checkpoint to a backbone, without running its pickle."""
    check_output_path(output, ".onnx", checkpoint)
    network = load_published_gaitgraph(read_pickled_weights(checkpoint, "model"), checkpoint)
    difference = export_backbone(network, get_published_preprocessing(network, scaling), output)
    print_message(
        f"Wrote {output}, with {scaling} scaling. It differs from PyTorch by at most {difference:.1e}."
    )
    if scaling == Scaling.ORIGINAL:
        print_message("It reads pixels of CASIA-B's cameras. For any others, import it with --scaling body.")
