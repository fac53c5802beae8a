"""The Muon optimizer (Jordan et al., 2024), batched over the weights of each shape.

`torch.optim.Muon` always computes in bfloat16, which a CPU without bfloat16 instructions emulates about 30
times slower than float32. It also launches about 20 kernels for each matrix.
"""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor

_MOMENTUM = 0.95
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)
_NEWTON_SCHULZ_ITERATIONS = 5
# The root mean square of an AdamW update, so that both optimizers share a learning rate (Liu et al., 2025).
_UPDATE_RMS = 0.2


class Muon(torch.optim.Optimizer):
    """Nesterov momentum with an orthogonalized update. Its state has the layout of `torch.optim.Muon`'s.

    Args:
        weights: Matrices.
        learning_rate: A scalar on the weights' device, which the caller may update in place.
        weight_decay: Decoupled weight decay.
        compute_dtype: The precision of the orthogonalization.
    """

    def __init__(
        self,
        weights: Iterable[Tensor],
        learning_rate: Tensor,
        weight_decay: float,
        compute_dtype: torch.dtype,
    ) -> None:
        super().__init__(weights, {"lr": learning_rate, "weight_decay": weight_decay})
        self._compute_dtype = compute_dtype

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        """Update every weight that has a gradient, without synchronizing with the device."""
        (group,) = self.param_groups
        weights_by_shape = defaultdict(list)
        for weight in group["params"]:
            if weight.grad is not None:
                weights_by_shape[weight.shape].append(weight)
        for weights in weights_by_shape.values():
            gradients = [weight.grad for weight in weights]
            for weight in weights:
                if not self.state[weight]:
                    self.state[weight]["momentum_buffer"] = torch.zeros_like(weight)
            momenta = [self.state[weight]["momentum_buffer"] for weight in weights]
            torch._foreach_lerp_(momenta, gradients, 1 - _MOMENTUM)
            directions = torch.stack(torch._foreach_lerp(gradients, momenta, _MOMENTUM))
            step_size = group["lr"] * (_UPDATE_RMS * max(directions.shape[1:]) ** 0.5)
            updates = orthogonalize_matrices(directions.to(self._compute_dtype)).float() * step_size
            torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
            torch._foreach_sub_(weights, updates.contiguous().unbind())


def orthogonalize_matrices(matrices: Tensor) -> Tensor:
    """Move the singular values of each of (count, rows, columns) matrices close to 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize_matrices(matrices.mT).mT
    linear, cubic, quintic = _NEWTON_SCHULZ_COEFFICIENTS
    matrices = matrices / torch.linalg.matrix_norm(matrices, keepdim=True).clamp(min=1e-7)
    for _ in range(_NEWTON_SCHULZ_ITERATIONS):
        gram = matrices @ matrices.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=linear)
    return matrices
