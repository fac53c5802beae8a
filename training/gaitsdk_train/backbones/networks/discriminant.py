"""Linear discriminant analysis, which gives a network's last linear layer in closed form."""

import torch
from torch import Tensor, nn


def fit_discriminant(features: Tensor, dimension: int) -> tuple[Tensor, Tensor]:
    """Fit a shrinkage LDA projection, `(x - mean) @ weight.T`.

    Args:
        features: Shape (identities, clips, features).
        dimension: The number of outputs.

    Returns:
        `weight` of shape (dimension, features), and `mean` of shape (features,).
    """
    features = features.double()
    mean, deviation = features.mean((0, 1)), features.std((0, 1)) + 1e-3
    features = (features - mean) / deviation
    identity_means = features.mean(1)
    variances, axes = torch.linalg.eigh((features - identity_means[:, None]).flatten(0, 1).T.cov())
    whitening = axes / (variances + variances.mean() + 1e-9).sqrt()
    directions = torch.linalg.eigh((identity_means @ whitening).T.cov())[1][:, -dimension:]
    weight = (whitening @ directions).T / deviation
    if dimension > len(weight):
        # An isometry into the larger space keeps every cosine, and leaves no output constant.
        isometry = nn.init.orthogonal_(torch.empty(dimension, len(weight)), generator=torch.Generator())
        weight = isometry.to(weight) @ weight
    return weight, mean
