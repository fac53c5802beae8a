"""The hyperparameters of backbone training."""

import math
from dataclasses import dataclass, field
from enum import StrEnum

from gaitsdk.errors import InvalidArgument
from gaitsdk_train.backbones.augmentation import Augmentation
from gaitsdk_train.recipes import check_choices


class Loss(StrEnum):
    """The metric learning loss."""

    TRIPLET = "triplet"
    CONTRASTIVE = "contrastive"


class Optimizer(StrEnum):
    """The optimizer of weight matrices. Other parameters always use AdamW."""

    MUON = "muon"
    ADAMW = "adamw"


@dataclass(frozen=True)
class Recipe:
    """Hyperparameters for `train_backbone`. The field names are keys in checkpoints.

    Attributes:
        steps: The number of gradient updates.
        batch_people: Identities in a batch. Under `torchrun`, each process draws its own batch.
        batch_clips: Clips of each identity in a batch.
        learning_rate: The peak of the schedule.
        validations: How many times rank-1 is measured on the validation identities.
        frame_stride: GaitFormer and GaitPT train on one random frame of every `frame_stride`, which makes a
            step that many times cheaper. They embed with all frames.
        pretraining_steps: Gradient updates on simulated walkers, before the `steps` on the data set.

    Raises:
        InvalidArgument: A field is out of range.
    """

    steps: int = 10_000
    batch_people: int = 32
    batch_clips: int = 4
    loss: Loss = Loss.TRIPLET
    optimizer: Optimizer = Optimizer.MUON
    learning_rate: float = 3e-3
    weight_decay: float = 0.05
    validations: int = 10
    seed: int = 0
    augmentation: Augmentation = field(default_factory=Augmentation)
    frame_stride: int = 1
    pretraining_steps: int = 0

    def __post_init__(self) -> None:
        minimums = {
            "steps": 1,
            "batch_people": 2,
            "batch_clips": 2,
            "weight_decay": 0,
            "validations": 1,
            "seed": 0,
            "frame_stride": 1,
            "pretraining_steps": 0,
        }
        for name, minimum in minimums.items():
            if not minimum <= getattr(self, name) < math.inf:
                raise InvalidArgument(f"{name} must be at least {minimum}, not {getattr(self, name)!r}.")
        if not 0 < self.learning_rate <= 1:
            raise InvalidArgument(f"learning_rate must be above 0 and at most 1, not {self.learning_rate!r}.")
        check_choices(self, loss=Loss, optimizer=Optimizer)

    @property
    def total_steps(self) -> int:
        return self.pretraining_steps + self.steps
