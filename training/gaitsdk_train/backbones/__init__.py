"""Networks that embed walks: training, export and embedding of data sets."""

from gaitsdk_train.backbones.augmentation import Augmentation
from gaitsdk_train.backbones.embedding import embed_data_set
from gaitsdk_train.backbones.exporting import export_backbone
from gaitsdk_train.backbones.recipe import Loss, Optimizer, Recipe
from gaitsdk_train.backbones.registry import ARCHITECTURE_REGISTRY, Architecture, Scaling
from gaitsdk_train.backbones.training import TrainedBackbone, train_backbone

__all__ = [
    "ARCHITECTURE_REGISTRY",
    "Architecture",
    "Augmentation",
    "Loss",
    "Optimizer",
    "Recipe",
    "Scaling",
    "TrainedBackbone",
    "embed_data_set",
    "export_backbone",
    "train_backbone",
]
