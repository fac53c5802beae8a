"""The objectives of the decision model and of the linker. Each loss has a value for every example."""

import torch
from torch import Tensor
from torch.nn import functional

from gaitsdk_train.decision_model.examples import EPISODE_SIZE, MATED_COUNT, NON_MATED_COUNT

# A non-mated probe's weight is _BASE_WEIGHT + _EXCESS_WEIGHT * (its episode's FPIR / the promised FPIR).
_BASE_WEIGHT, _EXCESS_WEIGHT, _MAX_WEIGHT = 0.18, 0.5, 30.0
# The match scores between which the FPIR is compared with the promise: those of the targets 0.03 and 0.005.
_MIN_SCORE, _MAX_SCORE = 1.9, 3.4


def compute_logit_losses(outputs: Tensor, tokens: Tensor, targets: Tensor) -> Tensor:
    """Return the cross-entropy of the logits at even prior odds. The non-mated logit is fixed at zero."""
    logits = functional.pad(outputs[..., 0].masked_fill(tokens[..., 0] == 0, -1e4), (1, 0))
    return (logits.logsumexp(-1) - logits.masked_fill(~targets, -1e4).logsumexp(-1)) * _balance_classes(
        targets
    )


def compute_match_weights(outputs: Tensor, tokens: Tensor, targets: Tensor) -> Tensor:
    """Return the weights that make the match scores keep the FPIR in each of these episodes.

    A calibrated logit keeps it only on average over embedders: where the gallery cannot tell a clean embedder
    from a narrow cone, all the false positives fall on the cone. So a non-mated probe weighs more, the
    further the other probes of its episode exceed the FPIR that its score promises. That lowers the scores
    wherever some embedder would exceed the promise, and raises them wherever none reaches it.
    """
    is_non_mated = targets[:, 0]
    is_ignored = (tokens[:, 1:, 0] == 0) | ~is_non_mated[:, None]
    best = outputs[:, 1:, 1].masked_fill(is_ignored, -1e4).amax(1).view(-1, EPISODE_SIZE)
    levels = best.clamp(_MIN_SCORE, _MAX_SCORE)
    exceeds = torch.sigmoid(5 * (best[:, None, :] - levels[:, :, None]))
    fpir = (exceeds.sum(2) - exceeds.diagonal(dim1=1, dim2=2)) / (NON_MATED_COUNT - 1)
    # The inverse of `compute_prior_threshold`, with a smaller margin than real embeddings need.
    promised = torch.special.ndtr(-(2 * (levels - 0.1)).sqrt())
    weights = (_BASE_WEIGHT + _EXCESS_WEIGHT * fpir / promised).clamp(max=_MAX_WEIGHT).flatten()
    # Probes far below any threshold need no such weight, and would add only variance.
    return torch.where(is_non_mated, 1 + (weights - 1) * torch.sigmoid(2 * (best.flatten() + 1)), 1)


def compute_decision_losses(
    outputs: Tensor, tokens: Tensor, targets: Tensor, match_weights: Tensor
) -> Tensor:
    match_losses = functional.binary_cross_entropy_with_logits(
        outputs[:, 1:, 1], targets[:, 2:].float(), tokens[:, 1:, 0], reduction="none"
    )
    weighted = match_losses.sum(1) * match_weights * _balance_classes(targets)
    return compute_logit_losses(outputs, tokens, targets) + 0.5 * weighted


def compute_link_losses(outputs: Tensor, tokens: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """Each candidate is the same person or not, whatever the others are."""
    losses = functional.binary_cross_entropy_with_logits(
        outputs[:, 1:, 0], targets.float(), tokens[:, 1:, 0], reduction="none"
    )
    return losses.mean(1) * weights


def _balance_classes(targets: Tensor) -> Tensor:
    return torch.where(targets[:, 0], EPISODE_SIZE / 2 / NON_MATED_COUNT, EPISODE_SIZE / 2 / MATED_COUNT)
