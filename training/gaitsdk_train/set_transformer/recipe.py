"""The hyperparameters of the paper's SetTransformer."""

from dataclasses import dataclass
from enum import StrEnum

from gaitsdk import _core
from gaitsdk.errors import InvalidArgument
from gaitsdk.evaluation.scenarios import RATIOS, SplitBy
from gaitsdk_train.recipes import check_choices


class Pairing(StrEnum):
    """How a neighbour's token is associated with its identity's mean."""

    ADDITIVE = "additive"
    PER_INSTANCE = "per-instance"
    PER_IDENTITY = "per-identity"


class GalleryMode(StrEnum):
    """How training galleries are sampled."""

    FIXED = "fixed"
    """One scenario for each ratio."""
    VARIABLE = "variable"
    """A new random subset of identities, enrolled identities and gallery walks each time."""


@dataclass(frozen=True)
class EnrollerRecipe:
    """Hyperparameters for `train_enroller`. The field names are keys in the ONNX metadata.

    Attributes:
        k: Neighbours in the context.
        ratios: The id:walk ratios of the training galleries.
        dropout: The dropout rate of the input coordinates.
        noise: The input noise, relative to the embeddings' standard deviation.
        batch: Probes in one step.

    Raises:
        InvalidArgument: A field is out of range.
    """

    k: int = 8
    pairing: Pairing = Pairing.PER_IDENTITY
    galleries: GalleryMode = GalleryMode.VARIABLE
    ratios: tuple[float, ...] = RATIOS
    split: SplitBy = SplitBy.RECORDING
    dropout: float = 0.05
    noise: float = 0.1
    width: int = 64
    layers: int = 2
    heads: int = 2
    steps: int = 2000
    batch: int = 64
    learning_rate: float = 1e-3
    seed: int = 0

    def __post_init__(self) -> None:
        limits = {
            "k": (1, _core.MAX_NEIGHBOURS),
            "dropout": (0, 0.9),
            "noise": (0, 10),
            "width": (2, 4096),
            "layers": (1, 32),
            "heads": (1, 64),
            "steps": (1, 10**9),
            "batch": (2, 65536),
            "learning_rate": (1e-9, 1),
            "seed": (0, 2**32),
        }
        for name, (minimum, maximum) in limits.items():
            if not minimum <= getattr(self, name) <= maximum:
                raise InvalidArgument(
                    f"{name} must be from {minimum} to {maximum}, not {getattr(self, name)!r}."
                )
        check_choices(self, pairing=Pairing, galleries=GalleryMode, split=SplitBy)
        if self.width % self.heads:
            raise InvalidArgument(f"width must be a multiple of heads ({self.heads}), not {self.width}.")
        if not self.ratios or not all(0 < ratio < 1 for ratio in self.ratios):
            raise InvalidArgument(f"ratios must be between 0 and 1, not {self.ratios!r}.")
