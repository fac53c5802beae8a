"""The enrollment model of Basoc, Cosma, Cătrună and Rădoi (arXiv 2505.02815)."""

from gaitsdk_train.set_transformer.enroller import EnrollerSplit, split_enroller_identities, train_enroller
from gaitsdk_train.set_transformer.recipe import EnrollerRecipe, GalleryMode, Pairing

__all__ = [
    "EnrollerRecipe",
    "EnrollerSplit",
    "GalleryMode",
    "Pairing",
    "split_enroller_identities",
    "train_enroller",
]
