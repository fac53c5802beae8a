"""The harmonic branch of the default embedder: a linear discriminant analysis of the harmonic features.

It is weaker than the sequence branch on simulated walkers, but it assumes less, and the two err differently.
"""

import scipy.linalg
import torch
from torch import Tensor, nn
from torch.nn import functional

from gaitsdk.poses.gait_features import FEATURE_COUNT

HARMONIC_DIMENSION = 160
_FEATURE_LIMIT = 5.0
_SHRINKAGE = 0.05
# Each direction is weighted by this power of its ratio of between-person to within-person variance.
_RATIO_EXPONENT = 0.2


class HarmonicBranch(nn.Module):
    """Maps features of shape (windows, FEATURE_COUNT) to unit vectors."""

    mean: Tensor
    std: Tensor
    directions: Tensor

    def __init__(self, features: Tensor, is_usable: Tensor) -> None:
        """Fit to `features` (sites, people, walks, FEATURE_COUNT); `is_usable` has the first three axes."""
        super().__init__()
        self.register_buffer("mean", features[is_usable].mean(dim=0))
        self.register_buffer("std", features[is_usable].std(dim=0) + 1e-4)
        features, is_complete = self._standardize(features), is_usable.all(dim=-1)
        walk_count = features.shape[2]
        person_means = features.mean(dim=2)
        site_means = person_means.where(is_complete[..., None], torch.nan).nanmean(dim=1, keepdim=True)
        residuals = (features - person_means[:, :, None])[is_complete].flatten(0, 1)
        within = residuals.T.cov() * walk_count / (walk_count - 1)
        between = (person_means - site_means)[is_complete].T.cov() - within / walk_count
        regularized = within + _SHRINKAGE * torch.eye(FEATURE_COUNT)
        ratios, vectors = scipy.linalg.eigh(between.double(), regularized.double())
        directions = torch.from_numpy(vectors * ratios.clip(min=1e-3) ** _RATIO_EXPONENT)
        self.register_buffer("directions", directions.flip(1)[:, :HARMONIC_DIMENSION].float().contiguous())

    def forward(self, features: Tensor) -> Tensor:
        return functional.normalize(self._standardize(features) @ self.directions, dim=-1)

    def _standardize(self, features: Tensor) -> Tensor:
        return ((features - self.mean) / self.std).clamp(-_FEATURE_LIMIT, _FEATURE_LIMIT)
