"""Training any backbone, from a data set to an ONNX file."""

import json
import logging
import os
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from gaitsdk.embedder import Embedder
from gaitsdk.errors import DataSetError, InvalidArgument
from gaitsdk.poses import Preprocessing
from gaitsdk_train.backbones.checkpoints import (
    Checkpoint,
    get_checkpoint_path,
    load_weights,
    read_checkpoint,
    write_checkpoint,
)
from gaitsdk_train.backbones.embedding import embed_data_set
from gaitsdk_train.backbones.exporting import export_backbone, infer_output_dimension
from gaitsdk_train.backbones.process_group import join_process_group
from gaitsdk_train.backbones.recipe import Recipe
from gaitsdk_train.backbones.training_loop import TrainingLoop
from gaitsdk_train.datasets import DataSet, Split, split_data_set
from gaitsdk_train.recognition import Recognition, cross_view_accuracy

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainedBackbone:
    """The result of `train_backbone`: the ONNX file, the step that it is from, and its accuracy."""

    path: Path
    best_step: int
    validations: dict[int, float]
    """Cross-view rank-1 of the validation identities, by step."""
    test: Recognition | None
    """The accuracy of the exported file, or None if the split has no test identities."""


def train_backbone(
    network: nn.Module,
    data: DataSet,
    output: str | os.PathLike[str],
    *,
    split: Split | None = None,
    preprocessing: Preprocessing | None = None,
    recipe: Recipe | None = None,
    fine_tune: str | os.PathLike[str] | None = None,
    device: str | None = None,
    restart: bool = False,
) -> TrainedBackbone:
    """Train a network on labelled walks, and export the weights with the best validation rank-1.

    A checkpoint is written beside `output`, and the same call resumes from it.

    Args:
        network: Maps (batch, frames, 17, channels) to (batch, dimension). It is left on its
            original device, with the best weights.
        data: The walks, from `read_data_set`.
        output: The `.onnx` file to write.
        split: The training, validation and test identities. The default is `split_data_set(data)`.
        preprocessing: How walks become clips. The default is `Preprocessing(fps=data.fps)`.
        recipe: The hyperparameters.
        fine_tune: Another run's checkpoint, which supplies the initial weights and the preprocessing.
        device: `cpu`, `cuda` or `cuda:N`. The default is CUDA if available.
        restart: Discard an existing checkpoint instead of resuming.

    Returns:
        The path of the file, with validation and test accuracy.

    Raises:
        InvalidArgument: `output` or `device` is invalid, or the checkpoint has other settings.
        DataSetError: The split is invalid or has too few usable walks.
        ModelError: The network has other shapes, diverges or cannot be exported.
    """
    output, recipe = Path(output), recipe or Recipe()
    split = (
        split_data_set(data)
        if split is None
        else split_data_set(data, split.train, split.validation, split.test)
    )
    if output.suffix.lower() != ".onnx" or output.is_dir():
        raise InvalidArgument(f"output must be a file name that ends in .onnx, not {str(output)!r}.")
    original_device = next(network.parameters(), torch.empty(0)).device
    with join_process_group(device) as process_group:
        seen_fingerprints: list[str] = []
        if fine_tune is not None:
            initial_checkpoint = process_group.run_on_rank_zero(
                lambda: _read_fine_tuning_checkpoint(Path(fine_tune), output, data, split)
            )
            load_weights(network, initial_checkpoint.best_weights, fine_tune)
            preprocessing, seen_fingerprints = (
                Preprocessing(**initial_checkpoint.settings["preprocessing"]),
                initial_checkpoint.settings["seen"],
            )
        preprocessing = preprocessing or Preprocessing(fps=data.fps)
        settings = {
            "network": type(network).__name__,
            "dimension": infer_output_dimension(network, preprocessing),
            "preprocessing": asdict(preprocessing),
            **asdict(recipe),
            "fine_tune": None if fine_tune is None else Path(fine_tune).name,
            "split": [split.train, split.validation],
            "seen": [
                *seen_fingerprints,
                *(walk.fingerprint for walk in data.select_identities(split.train + split.validation).walks),
            ],
        }
        # The JSON round trip leaves only the types that `torch.load(weights_only=True)` accepts.
        settings = json.loads(json.dumps(settings))
        loop = TrainingLoop(network, data, split, preprocessing, recipe, process_group)
        checkpoint = process_group.run_on_rank_zero(
            lambda: _load_or_create_checkpoint(get_checkpoint_path(output), settings, restart)
        )
        loop.run(checkpoint, get_checkpoint_path(output))
        load_weights(network, process_group.run_on_rank_zero(lambda: checkpoint.best_weights), output)
        network.eval().to(original_device)

        def export_and_test() -> TrainedBackbone:
            details = {"recipe": asdict(recipe), "training_people": len(split.train)}
            # Validation identities come first, because they vary as unseen people do.
            walks = data.select_identities(split.validation).walks + data.select_identities(split.train).walks
            export_backbone(network, preprocessing, output, details, replace(data, walks=walks))
            test = (
                cross_view_accuracy(embed_data_set(data.select_identities(split.test), Embedder(output)))
                if split.test
                else None
            )
            return TrainedBackbone(output, checkpoint.best_step, checkpoint.validations, test)

        return process_group.run_on_rank_zero(export_and_test)


def _load_or_create_checkpoint(path: Path, settings: dict[str, Any], restart: bool) -> Checkpoint:
    if restart or not path.exists():
        checkpoint = Checkpoint(settings)
        # Writing now reports an unwritable directory before any training.
        write_checkpoint(path, checkpoint)
        return checkpoint
    checkpoint = read_checkpoint(path)
    for name, value in settings.items():
        if checkpoint.step and checkpoint.settings.get(name) != value:
            difference = {"seen": "other walks", "split": "other people"}.get(
                name, f"{name} {checkpoint.settings.get(name)}, not {value}"
            )
            raise InvalidArgument(
                f"{str(path)!r} is from a run with {difference}.",
                parameter="restart",
                value=True,
                remedy="Choose another output, or pass {} to discard it.",
            )
    if not checkpoint.step:
        return Checkpoint(settings)
    _logger.info("Resuming from step %d", checkpoint.step)
    return checkpoint


def _read_fine_tuning_checkpoint(path: Path, output: Path, data: DataSet, split: Split) -> Checkpoint:
    if path.resolve() == get_checkpoint_path(output).resolve():
        raise InvalidArgument(f"Fine-tuning would overwrite {str(path)!r}. Choose another output.")
    initial_checkpoint = read_checkpoint(path)
    if not initial_checkpoint.best_weights:
        raise InvalidArgument(f"{str(path)!r} has no validated weights yet. Resume its run first.")
    seen_fingerprints = set(initial_checkpoint.settings["seen"])
    for walk in data.select_identities(split.test).walks:
        if walk.fingerprint in seen_fingerprints:
            raise DataSetError(
                f"{str(path)!r} was trained or validated on test person {walk.identity!r} ({walk.source!r}). "
                "A test must be on people who are not in the training data."
            )
    return initial_checkpoint
