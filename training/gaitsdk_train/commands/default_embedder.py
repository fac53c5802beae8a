"""`gaitsdk-train default-embedder`."""

from pathlib import Path
from typing import Annotated

import typer

from gaitsdk_train.backbones.checkpoints import get_checkpoint_path
from gaitsdk_train.backbones.process_group import join_process_group
from gaitsdk_train.commands.data_options import check_output_path, print_message
from gaitsdk_train.default_embedder.network import WalkNetwork
from gaitsdk_train.default_embedder.training import (
    export_walk_network,
    fit_harmonic_branch,
    train_sequence_network,
)


def run_default_embedder_command(
    output: Annotated[Path, typer.Option("--output", "-o", help="The .onnx to write.")],
    steps: Annotated[int, typer.Option(min=1, help="Training steps of the sequence network.")] = 3700,
    sites_per_step: Annotated[
        int, typer.Option(min=1, max=64, help="Simulated sites in a batch, each with 128 walks.")
    ] = 1,
    sites: Annotated[
        int,
        typer.Option(min=2, max=20_000, help="Simulated sites for the harmonic branch; 1 MB of memory each."),
    ] = 300,
    seed: Annotated[int, typer.Option(min=0, max=2**32)] = 0,
    device: Annotated[str | None, typer.Option(help="cpu, cuda or cuda:N. Default: CUDA if present.")] = None,
    name: Annotated[
        str | None, typer.Option(help="The name that galleries remember. Default: a hash of the weights.")
    ] = None,
) -> None:
    """Train the bundled embedder's design on simulated walkers. Repeat the command to resume a run."""
    check_output_path(output, ".onnx")
    with join_process_group(device) as group:
        sequence = train_sequence_network(
            get_checkpoint_path(output), steps, sites_per_step, seed, group.device
        )
    network = WalkNetwork(sequence, fit_harmonic_branch(sites, seed))
    settings = {"steps": steps, "sites_per_step": sites_per_step, "sites": sites, "seed": seed}
    print_message(f"Wrote {output}, named {export_walk_network(network, output, name, settings)}.")
