"""Metric losses on embeddings of unit length, shaped (identities, clips, dimension).

No shape depends on the values, so neither loss synchronizes with the device.
"""

import torch
from torch import Tensor

TRIPLET_MARGIN = 0.2
TEMPERATURE = 0.1


def compute_triplet_loss(embeddings: Tensor) -> Tensor:
    """Return the mean margin violation, in Euclidean distance, of the triplets that violate the margin."""
    similarities, is_positive, is_negative = _compare_embeddings(embeddings)
    distances = (2 - 2 * similarities).clamp(min=1e-8).sqrt()
    # Only the anchor's own identity holds positives, which keeps the memory quadratic in the batch size.
    positive_distances, is_positive = (
        _select_own_identity(matrix, len(embeddings)) for matrix in (distances, is_positive)
    )
    violations = (positive_distances[:, :, None] - distances[:, None] + TRIPLET_MARGIN).relu()
    violations = violations * (is_positive[:, :, None] & is_negative[:, None])
    return violations.sum() / (violations > 0).sum().clamp(min=1)


def compute_contrastive_loss(embeddings: Tensor) -> Tensor:
    """Return the supervised contrastive loss (Khosla et al., 2020), averaged over the positive pairs."""
    similarities, is_positive, is_negative = _compare_embeddings(embeddings)
    logits = (similarities / TEMPERATURE).masked_fill(~(is_positive | is_negative), -1e4)
    return -(logits.log_softmax(dim=1) * is_positive).sum() / is_positive.sum()


def _compare_embeddings(embeddings: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the (batch, batch) cosine similarities, and the masks of positive and of negative pairs."""
    rows = embeddings.flatten(0, 1)
    indices = torch.arange(len(rows), device=rows.device)
    labels = indices // embeddings.shape[1]
    is_negative = labels[:, None] != labels
    return rows @ rows.T, ~is_negative & (indices[:, None] != indices), is_negative


def _select_own_identity(matrix: Tensor, identity_count: int) -> Tensor:
    """Return the diagonal blocks of a (batch, batch) matrix, as (batch, clips)."""
    clip_count = len(matrix) // identity_count
    blocks = matrix.view(identity_count, clip_count, identity_count, clip_count)
    return blocks.diagonal(dim1=0, dim2=2).permute(2, 0, 1).flatten(0, 1)
