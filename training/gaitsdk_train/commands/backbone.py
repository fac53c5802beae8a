"""`gaitsdk-train backbone`."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from gaitsdk.cli.pose_options import AspectRatioOption, LastColumnOption
from gaitsdk.embedder import SHIPPED
from gaitsdk.errors import InvalidArgument
from gaitsdk_train.backbones import (
    ARCHITECTURE_REGISTRY,
    Architecture,
    Loss,
    Optimizer,
    Recipe,
    Scaling,
    train_backbone,
)
from gaitsdk_train.commands.data_options import (
    DataArgument,
    FpsOption,
    LayoutOption,
    format_recognition,
    print_message,
)
from gaitsdk_train.datasets import read_data_set, read_partition, split_data_set

_FINE_TUNING_RATE_FACTOR = 0.1


def run_backbone_command(
    data: DataArgument,
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The .onnx to write. A .checkpoint goes beside it.")
    ],
    architecture: Annotated[Architecture, typer.Option("--architecture", "-a")] = Architecture.COMPACT,
    dimension: Annotated[int, typer.Option(min=2, max=4096, help="The paper has 128, 256 and 512.")] = 128,
    scaling: Annotated[
        Scaling, typer.Option(help="By the body's size, or as the authors did.")
    ] = Scaling.BODY,
    train: Annotated[
        str | None, typer.Option(help="People, such as 1-74,ada. Default: all but the test.")
    ] = None,
    validation: Annotated[
        str | None, typer.Option(help="Default: the last tenth of the training people.")
    ] = None,
    test: Annotated[
        str | None, typer.Option(help="Default: all but --train, or the standard ones, or the last fifth.")
    ] = None,
    partition: Annotated[
        Path | None,
        typer.Option(help="OpenGait's JSON of TRAIN_SET and TEST_SET, in place of --train and --test."),
    ] = None,
    steps: int = Recipe.steps,
    pretraining_steps: Annotated[
        int, typer.Option(help="Steps on simulated walkers, before the --steps on the data set.")
    ] = Recipe.pretraining_steps,
    batch_people: Annotated[int, typer.Option(help="People in each process's batch.")] = Recipe.batch_people,
    batch_clips: Annotated[int, typer.Option(help="Clips of each person in a batch.")] = Recipe.batch_clips,
    frame_stride: Annotated[
        int | None,
        typer.Option(help="Train a transformer on one frame of every N. Default: the architecture's."),
    ] = None,
    loss: Annotated[
        Loss | None, typer.Option(help="Default: triplet for gaitgraph, or else contrastive.")
    ] = None,
    optimizer: Optimizer = Recipe.optimizer,
    learning_rate: Annotated[
        float | None, typer.Option(help="The peak. Default: the architecture's, or a tenth to fine-tune.")
    ] = None,
    validations: Annotated[int, typer.Option(help="How many times to validate.")] = Recipe.validations,
    seed: Annotated[int, typer.Option(min=0, max=2**32)] = Recipe.seed,
    fine_tune: Annotated[Path | None, typer.Option(help="Another run's .checkpoint to start from.")] = None,
    restart: Annotated[
        bool, typer.Option("--restart", help="Discard the checkpoint instead of resuming.")
    ] = False,
    device: Annotated[str | None, typer.Option(help="cpu, cuda or cuda:N. Default: CUDA if present.")] = None,
    layout: LayoutOption = None,
    fps: FpsOption = None,
    aspect_ratio: AspectRatioOption = None,
    last_column: LastColumnOption = None,
) -> None:
    """Train a backbone, export it, and test it on people it has not seen. Run it again to resume."""
    if fine_tune is not None and (str(fine_tune) in SHIPPED or fine_tune.suffix.lower() == ".onnx"):
        raise InvalidArgument(
            f"--fine-tune takes the .checkpoint of a backbone, not {str(fine_tune)!r}. "
            "To fit a bundled embedder to your site, run gaitsdk-train adapt."
        )
    spec = ARCHITECTURE_REGISTRY[architecture]
    if learning_rate is None:
        learning_rate = spec.recipe.learning_rate * (1 if fine_tune is None else _FINE_TUNING_RATE_FACTOR)
    recipe = replace(
        spec.recipe,
        steps=steps,
        pretraining_steps=pretraining_steps,
        frame_stride=spec.recipe.frame_stride if frame_stride is None else frame_stride,
        batch_people=batch_people,
        batch_clips=batch_clips,
        loss=loss or spec.recipe.loss,
        optimizer=optimizer,
        learning_rate=learning_rate,
        validations=validations,
        seed=seed,
    )
    if partition is not None and (train, test) != (None, None):
        raise typer.BadParameter("give either --partition, or --train and --test.")
    train_selection, test_selection = (train, test) if partition is None else read_partition(partition)
    walks = read_data_set(data, layout, fps, aspect_ratio=aspect_ratio, last_column=last_column)
    split = split_data_set(walks, train_selection, validation, test_selection)
    is_rank_zero = os.environ.get("RANK", "0") == "0"
    if is_rank_zero:
        print_message(
            f"{len(walks.walks)} walks ({walks.layout}). People: {len(split.train)} for training, "
            f"{len(split.validation)} for validation, {len(split.test)} for the test."
        )
    trained = train_backbone(
        spec.build_network(dimension, seed),
        walks,
        output,
        split=split,
        preprocessing=spec.get_preprocessing(walks, scaling),
        recipe=recipe,
        fine_tune=fine_tune,
        device=device,
        restart=restart,
    )
    if is_rank_zero:
        print_message(f"Wrote {output}, from step {trained.best_step}.")
        if trained.test is not None:
            print_message(f"Test: {format_recognition(trained.test)}.")
