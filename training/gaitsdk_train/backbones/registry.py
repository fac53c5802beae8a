"""The registry of built-in backbones, with the preprocessing and the recipe of each."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import StrEnum

import torch
from torch import nn

from gaitsdk.poses import Normalisation, Preprocessing
from gaitsdk_train.backbones.networks import Compact, GaitFormer, GaitGraph, GaitPT
from gaitsdk_train.backbones.recipe import Loss, Recipe
from gaitsdk_train.datasets import DataSet, Walk3D


class Architecture(StrEnum):
    """The name of a built-in backbone."""

    COMPACT = "compact"
    GAITGRAPH = "gaitgraph"
    GAITFORMER = "gaitformer"
    GAITPT = "gaitpt"


class Scaling(StrEnum):
    """How input coordinates are normalized."""

    BODY = "body"
    """Relative to the walker's body, so that a model generalizes to other cameras."""
    ORIGINAL = "original"
    """As the architecture's authors scaled CASIA-B."""


@dataclass(frozen=True)
class ArchitectureSpec:
    """A backbone's constructor, its preprocessing for each `Scaling`, and its default recipe."""

    network: Callable[[int], nn.Module]
    body_input: Preprocessing
    original_input: Preprocessing
    recipe: Recipe

    def build_network(self, dimension: int = 128, seed: int = 0) -> nn.Module:
        """Return a network with `dimension` outputs, initialized from `seed`."""
        torch.manual_seed(seed)
        return self.network(dimension)

    def get_preprocessing(self, data: DataSet, scaling: Scaling = Scaling.BODY) -> Preprocessing:
        """Return the preprocessing at `data.fps`. It uses confidences only if `data` has any."""
        walks = (labelled.walk for labelled in data.walks)
        has_confidence = any(
            not isinstance(walk, Walk3D) and (walk.keypoints[..., 2][walk.seen] != 1).any() for walk in walks
        )
        preprocessing = self.original_input if scaling == Scaling.ORIGINAL else self.body_input
        return replace(preprocessing, fps=data.fps, uses_confidence=has_confidence)


_TRANSFORMER_RECIPE = Recipe(loss=Loss.CONTRASTIVE, frame_stride=4)
# The factor that brings body-relative coordinates to a deviation of about 1.
_UNIT_SPREAD = 4.0

ARCHITECTURE_REGISTRY = {
    Architecture.COMPACT: ArchitectureSpec(
        Compact, Preprocessing(), Preprocessing(), Recipe(loss=Loss.CONTRASTIVE, learning_rate=1e-2)
    ),
    Architecture.GAITGRAPH: ArchitectureSpec(
        GaitGraph,
        Preprocessing(channels=3),
        Preprocessing(channels=3, normalisation=Normalisation.PIXELS),
        Recipe(learning_rate=1e-2),
    ),
    Architecture.GAITFORMER: ArchitectureSpec(
        GaitFormer,
        Preprocessing(channels=3, scale=_UNIT_SPREAD),
        Preprocessing(channels=3, normalisation=Normalisation.TORSO),
        _TRANSFORMER_RECIPE,
    ),
    Architecture.GAITPT: ArchitectureSpec(
        GaitPT,
        Preprocessing(scale=_UNIT_SPREAD),
        Preprocessing(normalisation=Normalisation.PIXELS, scale=1 / 320),
        _TRANSFORMER_RECIPE,
    ),
}
