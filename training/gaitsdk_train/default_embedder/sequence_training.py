"""Training the sequence branch on walks that are simulated on the training device."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from gaitsdk_train.backbones.cuda_graph import GraphedStep
from gaitsdk_train.backbones.muon import Muon
from gaitsdk_train.default_embedder.batches import (
    PEOPLE_PER_SITE,
    WALKS_PER_PERSON,
    TensorSampler,
    simulate_windows,
)
from gaitsdk_train.default_embedder.frame_features import FrameFeatureExtractor, FrameFeatures
from gaitsdk_train.default_embedder.sequence_network import SequenceNetwork

_LEARNING_RATE = 3e-3
_WEIGHT_DECAY = 0.05
_LOGIT_SCALE = 16
_MAX_GRADIENT_NORM = 2.0
# A GPU needs a large simulation to be busy; on a CPU, a small one stays in the cache.
_STEPS_PER_SIMULATION = {"cuda": 16, "cpu": 1}


class SequenceTrainer:
    """Holds the network and its optimizers. A step's data depend only on `seed`, `step` and the device."""

    def __init__(self, sites_per_step: int, seed: int, device: torch.device) -> None:
        torch.manual_seed(seed)
        self.network = SequenceNetwork().to(device)
        self.mean_loss = torch.zeros((), device=device)
        self._sites_per_step, self._seed, self._device = sites_per_step, seed, device
        self._extractor = FrameFeatureExtractor().to(device)
        self._steps_per_simulation = _STEPS_PER_SIMULATION.get(device.type, 1)
        self._simulation_index, self._simulation = 0, self._simulate_features(0)
        self.network.fit_standardization(self._simulation)
        self._batch_rows = torch.arange(len(self._simulation.sign), device=device).view(
            self._steps_per_simulation, -1
        )

        is_cuda = device.type == "cuda"
        matrices = [module.weight for module in self.network.modules() if isinstance(module, nn.Linear)]
        others = set(self.network.parameters()) - set(matrices)
        self._learning_rate = torch.zeros((), device=device)
        self._optimizers = (
            Muon(matrices, self._learning_rate, _WEIGHT_DECAY, torch.bfloat16 if is_cuda else torch.float32),
            torch.optim.AdamW(
                [parameter for parameter in self.network.parameters() if parameter in others],
                self._learning_rate,
                betas=(0.9, 0.98),
                fused=True,
                capturable=is_cuda,
            ),
        )
        self._graph = GraphedStep(device) if is_cuda else None

    def run_step(self, step: int, rate_fraction: float) -> None:
        """Train on the batch of `step`, at `rate_fraction` of the peak learning rate."""
        simulation_index, batch_index = divmod(step, self._steps_per_simulation)
        if simulation_index != self._simulation_index:
            self._simulation_index = simulation_index
            # In place, because a CUDA graph holds the addresses.
            for target, source in zip(
                self._simulation, self._simulate_features(simulation_index), strict=True
            ):
                target.copy_(source)
        self._learning_rate.fill_(_LEARNING_RATE * rate_fraction)
        rows = self._batch_rows[batch_index]
        if self._graph is None:
            self._update_weights(rows)
            return
        # Only the network may use TF32, which is too coarse for pixel coordinates.
        precision = torch.get_float32_matmul_precision()
        torch.set_float32_matmul_precision("high")
        try:
            self._graph.run(self._update_weights, rows)
        finally:
            torch.set_float32_matmul_precision(precision)

    def get_optimizer_states(self) -> list[dict[str, Any]]:
        return [optimizer.state_dict()["state"] for optimizer in self._optimizers]

    def load_optimizer_states(self, states: list[dict[str, Any]]) -> None:
        for optimizer, state in zip(self._optimizers, states, strict=True):
            optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
            # Loading copies the learning rate, which must stay the shared tensor.
            optimizer.param_groups[0]["lr"] = self._learning_rate

    @torch.no_grad()
    def _simulate_features(self, simulation_index: int) -> FrameFeatures:
        sampler = TensorSampler(self._seed * 1_000_003 + simulation_index, self._device)
        keypoints = simulate_windows(sampler, self._sites_per_step * self._steps_per_simulation)
        return FrameFeatures(*(part.nan_to_num() for part in self._extractor(keypoints)))

    def _update_weights(self, rows: Tensor) -> Tensor:
        self.network.zero_grad()
        loss = compute_identification_loss(
            *self.network(FrameFeatures(*(part[rows] for part in self._simulation)))
        )
        loss.backward()
        nn.utils.clip_grad_norm_(self.network.parameters(), _MAX_GRADIENT_NORM)
        for optimizer in self._optimizers:
            optimizer.step()
        return self.mean_loss.lerp_(loss.detach(), 0.02)


def compute_identification_loss(embeddings: Tensor, expected_similarities: Tensor) -> Tensor:
    """Let each walk probe a gallery of its site's other walks, and add the error of the predicted similarity.

    Comparing across sites would reward telling pose estimators apart.
    """
    probes = embeddings.unflatten(0, (-1, PEOPLE_PER_SITE, WALKS_PER_PERSON))
    galleries = functional.normalize(probes.sum(dim=2, keepdim=True) - probes, dim=-1)
    similarities = torch.einsum("spwd,sqwd->swpq", probes, galleries)
    log_likelihoods = (_LOGIT_SCALE * similarities).log_softmax(dim=-1).diagonal(dim1=2, dim2=3)
    mated_similarities = (probes * galleries).sum(dim=-1).flatten().detach()
    return functional.mse_loss(expected_similarities, mated_similarities) - log_likelihoods.mean()
