"""A run's saved state, for resuming it or for fine-tuning from it."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from gaitsdk.errors import ModelError
from gaitsdk.inference import raise_if_out_of_memory
from gaitsdk.io.archives import ArchiveTooLarge, BoundedArchive
from gaitsdk.io.atomic import write_atomically
from gaitsdk_train.backbones.networks.transformer import TransformerBackbone

Weights = dict[str, Tensor]
# The values that a checkpoint without these keys was trained with.
_IMPLIED_SETTINGS = {"frame_stride": 1, "pretraining_steps": 0}


@dataclass
class Checkpoint:
    """The state of a training run. The field names are keys in the checkpoint file."""

    settings: dict[str, Any]
    """The values that must be equal for a run to resume from this checkpoint."""
    step: int = 0
    weights: Weights = field(default_factory=dict)
    optimizers: list[dict[str, Any]] = field(default_factory=list)
    best_weights: Weights = field(default_factory=dict)
    validations: dict[int, float] = field(default_factory=dict)
    """Rank-1 by step."""

    @property
    def best_step(self) -> int:
        return max(self.validations, key=lambda step: (self.validations[step], step))


def get_checkpoint_path(output: str | os.PathLike[str]) -> Path:
    """Return the path of the checkpoint that belongs to the ONNX file `output`."""
    return Path(output).with_suffix(".checkpoint")


def write_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    """Write `checkpoint` to `path` atomically."""
    with write_atomically(path) as file:
        torch.save(vars(checkpoint), file)


def read_checkpoint(path: str | os.PathLike[str]) -> Checkpoint:
    """Read a checkpoint. Raises `ModelError` if it is missing, corrupt or too large."""
    try:
        with Path(path).open("rb") as file:
            try:
                with BoundedArchive(file) as archive:
                    archive.check_total_size()
                file.seek(0)
                checkpoint = Checkpoint(**torch.load(file, map_location="cpu", weights_only=True))
                checkpoint.settings = _IMPLIED_SETTINGS | checkpoint.settings
                return checkpoint
            except ArchiveTooLarge as error:
                raise ModelError(f"{str(path)!r} {error}") from None
            except Exception as error:  # A corrupt archive can raise any exception type.
                raise_if_out_of_memory(error)
                raise ModelError(
                    f"{str(path)!r} is corrupt or is not a .checkpoint from gaitsdk-train. "
                    "Pass the checkpoint of a trained model, or delete this file to restart its run."
                ) from None
    except OSError as error:
        raise ModelError(f"Cannot read {str(path)!r}: {error.strerror}. Check the path.") from None


def load_weights(network: nn.Module, weights: Weights, source: object) -> None:
    """Load `weights` into `network`. Raises `ModelError`, naming `source`, if a name or shape differs."""
    if isinstance(network, TransformerBackbone):
        weights = network.migrate_weights(weights)
    expected_shapes = {name: tuple(tensor.shape) for name, tensor in network.state_dict().items()}
    actual_shapes = {name: tuple(tensor.shape) for name, tensor in weights.items()}
    for name in (*expected_shapes, *actual_shapes):
        if expected_shapes.get(name) != actual_shapes.get(name):
            raise ModelError(
                f"The weights in {str(source)!r} do not fit this {type(network).__name__}: {name} is "
                f"{actual_shapes.get(name, 'absent')} there and {expected_shapes.get(name, 'absent')} here. "
                "Choose the architecture and dimension that they were trained with."
            )
    network.load_state_dict(weights)
