"""The default embedder as it is exported: both branches, and a weight for each window."""

import torch
from torch import Tensor, nn

from gaitsdk_train.default_embedder.frame_features import FrameFeatureExtractor
from gaitsdk_train.default_embedder.harmonic_branch import HARMONIC_DIMENSION, HarmonicBranch
from gaitsdk_train.default_embedder.sequence_network import SEQUENCE_DIMENSION, SequenceNetwork

DIMENSION = SEQUENCE_DIMENSION + HARMONIC_DIMENSION
OUTPUT_NAMES = ("embeddings", "weights", "placement")
# The harmonic branch's part of a cosine similarity.
_HARMONIC_FRACTION = 0.4
# Gives a typical window a quality near 0.3, which leaves room for longer and cleaner walks.
_WEIGHT_SCALE = 0.4


class WalkNetwork(nn.Module):
    """Maps the arrays of `Windows` to the outputs in `OUTPUT_NAMES`."""

    def __init__(self, sequence: SequenceNetwork, harmonic: HarmonicBranch) -> None:
        super().__init__()
        self.extractor, self.sequence, self.harmonic = FrameFeatureExtractor(), sequence, harmonic

    def forward(self, features: Tensor, keypoints: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        frame_features = self.extractor(keypoints)
        vectors, similarities = self.sequence(frame_features)
        branches = [
            vectors * (1 - _HARMONIC_FRACTION) ** 0.5,
            self.harmonic(features) * _HARMONIC_FRACTION**0.5,
        ]
        # A unit vector at cosine c to the truth has signal c and noise variance 1 - c^2.
        similarities = similarities.clamp(0.05, 0.95)
        weights = _WEIGHT_SCALE * similarities / (1 - similarities * similarities)
        return torch.cat(branches, dim=-1), weights, frame_features.placement
