"""One step of metric learning: the forward pass, the loss, the optimizers and their schedule."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn

from gaitsdk.errors import ModelError
from gaitsdk_train.backbones.cuda_graph import GraphedStep
from gaitsdk_train.backbones.exporting import L2Normalized
from gaitsdk_train.backbones.losses import compute_contrastive_loss, compute_triplet_loss
from gaitsdk_train.backbones.muon import Muon
from gaitsdk_train.backbones.networks import Compact, GaitFormer, GaitGraph, GaitPT
from gaitsdk_train.backbones.process_group import ProcessGroup
from gaitsdk_train.backbones.recipe import Loss, Optimizer, Recipe
from gaitsdk_train.recipes import compute_learning_rate_factor

_LOSS_FUNCTIONS = {Loss.TRIPLET: compute_triplet_loss, Loss.CONTRASTIVE: compute_contrastive_loss}
_MAX_GRADIENT_NORM = 1.0
# A CUDA graph would silently skip the Python side effects of any other network, subclasses included.
_CAPTURABLE_NETWORKS = (Compact, GaitFormer, GaitGraph, GaitPT)


class Optimization:
    """Trains one network under one recipe. Only `collect_loss` and `get_state` wait for the device."""

    def __init__(self, network: nn.Module, recipe: Recipe, process_group: ProcessGroup) -> None:
        self._recipe, self._device = recipe, process_group.device
        self._uses_bfloat16 = process_group.has_fast_bfloat16
        self._model = process_group.wrap_distributed(L2Normalized(network)).train()
        self._parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
        weight_ids = {
            id(module.weight)
            for module in network.modules()
            if isinstance(module, nn.Linear | nn.Conv1d | nn.Conv2d | nn.Conv3d)
        }
        # Muon takes only matrices, so the weights are optimized through 2D views of them.
        self._views = [
            (weight, weight.detach().view(len(weight), -1))
            for weight in self._parameters
            if id(weight) in weight_ids
        ]
        self._learning_rate = torch.zeros((), device=self._device)
        self._optimizers = self._create_optimizers(
            [view for _, view in self._views],
            [parameter for parameter in self._parameters if id(parameter) not in weight_ids],
        )
        self._uses_graphs = (
            self._device.type == "cuda"
            and process_group.world_size == 1
            and type(network) in _CAPTURABLE_NETWORKS
        )
        self._graphs_by_shape: dict[torch.Size, GraphedStep] = defaultdict(lambda: GraphedStep(self._device))
        self._pending_losses: dict[int, Tensor] = {}

    def run_step(self, clips: Tensor, step: int) -> None:
        """Queue the update of zero-based `step`, from (identities, clips, frames, 17, channels) inputs."""
        factor = compute_learning_rate_factor(step, self._recipe.total_steps)
        self._learning_rate.fill_(self._recipe.learning_rate * factor)
        if self._uses_graphs:
            loss = self._graphs_by_shape[clips.shape].run(self._update_weights, clips)
        else:
            loss = self._update_weights(clips.to(self._device, non_blocking=True))
        self._pending_losses[step] = loss

    def collect_loss(self) -> float:
        """Wait for the queued steps, and return their mean loss. Raises `ModelError` if one diverged."""
        losses = torch.stack(list(self._pending_losses.values())).cpu()
        for step, is_finite in zip(self._pending_losses, losses.isfinite().tolist(), strict=True):
            if not is_finite:
                raise ModelError(
                    f"Training diverged at step {step + 1}.", parameter="learning_rate", remedy="Lower {}."
                )
        self._pending_losses.clear()
        return float(losses.mean())

    def get_state(self) -> list[dict[str, Any]]:
        return [optimizer.state_dict() for optimizer in self._optimizers]

    def restore_state(self, states: list[dict[str, Any]]) -> None:
        for optimizer, state in zip(self._optimizers, states, strict=True):
            # The options depend on the device, so only the moments come from the checkpoint.
            optimizer.load_state_dict(optimizer.state_dict() | {"state": state["state"]})
            optimizer.param_groups[0]["lr"] = self._learning_rate

    def _create_optimizers(self, matrices: list[Tensor], others: list[Tensor]) -> list[torch.optim.Optimizer]:
        def create_adamw(parameters: list[Tensor], weight_decay: float) -> torch.optim.Optimizer:
            return torch.optim.AdamW(
                parameters,
                self._learning_rate,
                weight_decay=weight_decay,
                fused=True,
                capturable=self._device.type == "cuda",
            )

        optimizers = [create_adamw(others, 0)] if others else []
        if matrices and self._recipe.optimizer == Optimizer.MUON:
            dtype = torch.bfloat16 if self._uses_bfloat16 else torch.float32
            optimizers.append(Muon(matrices, self._learning_rate, self._recipe.weight_decay, dtype))
        elif matrices:
            optimizers.append(create_adamw(matrices, self._recipe.weight_decay))
        return optimizers

    def _update_weights(self, clips: Tensor) -> Tensor:
        """Return the loss, or NaN if the gradient is not finite."""
        for parameter in self._parameters:
            parameter.grad = None
        with torch.autocast(self._device.type, torch.bfloat16, self._uses_bfloat16, cache_enabled=False):
            embeddings = self._model(clips.flatten(0, 1))
        loss = _LOSS_FUNCTIONS[self._recipe.loss](embeddings.unflatten(0, clips.shape[:2]))
        loss.backward()
        gradient_norm = nn.utils.clip_grad_norm_(self._parameters, _MAX_GRADIENT_NORM, foreach=True)
        for weight, view in self._views:
            view.grad = None if weight.grad is None else weight.grad.flatten(1).contiguous()
        for optimizer in self._optimizers:
            optimizer.step()
        return loss.detach().where(gradient_norm.isfinite(), torch.nan)
