"""Fitting a network to examples, on the CPU or a GPU."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from gaitsdk import _core
from gaitsdk_train.decision_model.examples import EPISODE_SIZE, Examples
from gaitsdk_train.decision_model.losses import (
    compute_decision_losses,
    compute_link_losses,
    compute_match_weights,
)
from gaitsdk_train.decision_model.network import DistanceTransformer
from gaitsdk_train.progress import show_progress

# The examples are weighted again after this many passes over them, and at least so many times in a fit.
_EPOCHS_PER_ROUND, _MIN_ROUND_COUNT = 1.5, 3
_CHUNK_SIZE = 32 * EPISODE_SIZE
# An example is drawn in proportion to its loss plus this fraction of the mean loss.
_UNIFORM_FRACTION = 0.5


class Objective(NamedTuple):
    """Functions of (outputs, tokens, targets), and the deviation of a noise.

    The noise is added to the features that describe the gallery, by which a network could memorize it.
    """

    compute_losses: Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]
    compute_weights: Callable[[Tensor, Tensor, Tensor], Tensor]
    noise: float


DECISION_OBJECTIVE = Objective(compute_decision_losses, compute_match_weights, 0.03)
LINK_OBJECTIVE = Objective(compute_link_losses, lambda outputs, *_: torch.ones_like(outputs[:, 0, 0]), 0.12)


class Dataset:
    """Examples on the training device, with the objective's latest weights."""

    def __init__(self, objective: Objective, device: torch.device) -> None:
        self.objective, self.device = objective, device
        self._parts: list[tuple[Tensor, Tensor, Tensor]] = []

    def __len__(self) -> int:
        return sum(len(part[0]) for part in self._parts)

    def append(self, examples: Examples) -> None:
        tokens, targets = (torch.from_numpy(array).to(self.device) for array in examples)
        self._parts.append((tokens, targets, torch.ones(len(tokens), device=self.device)))

    def concatenate(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return the tokens, the targets and the weights, which the caller may update in place."""
        tokens, targets, weights = map(torch.cat, zip(*self._parts, strict=True))
        self._parts = [(tokens, targets, weights)]
        return tokens, targets, weights


def fit_network(
    network: DistanceTransformer, dataset: Dataset, step_count: int, batch_size: int, learning_rate: float
) -> float:
    """Train `network` in place, and return its mean loss at the start of the last round."""
    device, objective = dataset.device, dataset.objective
    all_tokens, all_targets, weights = dataset.concatenate()
    network.to(device)
    is_cuda = device.type == "cuda"
    rate = torch.tensor(0.0, device=device)
    optimizer = torch.optim.AdamW(
        network.parameters(), rate, (0.9, 0.99), weight_decay=0.02, fused=True, capturable=is_cuda
    )
    noise_scales = torch.zeros(len(network.embed), device=device)
    noise_scales[_core.GALLERY_FEATURE_INDICES] = objective.noise
    # Most examples are easy, so batches are drawn by importance. These are updated in place, for the CUDA
    # graph.
    importances, cumulative = torch.ones_like(weights), torch.ones_like(weights, dtype=torch.float64)

    @torch.no_grad()
    def update_weights() -> float:
        chunk_size = _CHUNK_SIZE * (64 if is_cuda else 1)
        for rows in (slice(start, start + chunk_size) for start in range(0, len(weights), chunk_size)):
            tokens, targets = all_tokens[rows].float(), all_targets[rows]
            outputs = network(tokens)
            # The weights act on the scores that they derive from, so a full step would oscillate.
            weights[rows] = (weights[rows] + objective.compute_weights(outputs, tokens, targets)) / 2
            importances[rows] = objective.compute_losses(outputs, tokens, targets, weights[rows])
        mean_loss = importances.mean()
        importances.add_(_UNIFORM_FRACTION * mean_loss).div_((1 + _UNIFORM_FRACTION) * mean_loss)
        cumulative.copy_(importances.double().cumsum(0))
        return float(mean_loss)

    def run_step() -> None:
        positions = torch.rand(batch_size, device=device, dtype=torch.float64) * cumulative[-1]
        rows = torch.searchsorted(cumulative, positions).clamp(max=len(weights) - 1)
        tokens, targets = all_tokens.index_select(0, rows).float(), all_targets[rows]
        tokens.addcmul_(noise_scales * torch.randn_like(tokens[:, :1]), tokens[..., :1].clone())
        loss = (
            objective.compute_losses(network(tokens), tokens, targets, weights[rows]) / importances[rows]
        ).mean()
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()

    step = _capture_cuda_graph(run_step) if is_cuda else run_step
    round_count = min(
        max(round(step_count * batch_size / len(weights) / _EPOCHS_PER_ROUND), _MIN_ROUND_COUNT), 12
    )
    mean_loss = math.nan
    with show_progress("Training", step_count) as advance:
        for index in range(step_count):
            if index % math.ceil(step_count / round_count) == 0:
                mean_loss = update_weights()
            progress = (index + 1) / (step_count + 1)
            rate.fill_(learning_rate * min(progress / 0.04, 1.3 * (1 - progress), 1))
            step()
            advance("")
    network.cpu()
    return mean_loss


def _capture_cuda_graph(run_step: Callable[[], None]) -> Callable[[], None]:
    """Launching a step's kernels one by one would take longer than running them."""
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            run_step()
    torch.cuda.current_stream().wait_stream(stream)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        run_step()
    return graph.replay
