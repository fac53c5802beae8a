"""Replaying a training step as a CUDA graph. These networks are so small that kernel launches dominate."""

from collections.abc import Callable

import torch
from torch import Tensor

# Eager calls that allocate the optimizer state and the libraries' workspaces before the capture.
_WARMUP_CALL_COUNT = 3


class GraphedStep:
    """Runs a step eagerly a few times on a CUDA device, then captures its kernels and only replays them."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stream, self._graph = torch.cuda.Stream(device), torch.cuda.CUDAGraph()
        self._call_count = 0

    def run(self, step: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
        """Return `step(inputs)`, as a tensor that later calls do not overwrite.

        Args:
            step: The same function in every call. It must not synchronize with the device, and its Python
                side effects are not replayed.
            inputs: A tensor of the same shape in every call, on any device.
        """
        self._call_count += 1
        if self._call_count <= _WARMUP_CALL_COUNT:
            return self._run_on_capture_stream(step, inputs)
        if self._call_count == _WARMUP_CALL_COUNT + 1:
            self._inputs = torch.empty_like(inputs, device=self._device)
            # Worker threads may allocate pinned memory during the capture.
            with torch.cuda.graph(self._graph, stream=self._stream, capture_error_mode="thread_local"):
                self._outputs = step(self._inputs)
        self._inputs.copy_(inputs, non_blocking=True)
        self._graph.replay()
        return self._outputs.clone()

    def _run_on_capture_stream(self, step: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
        torch.cuda.synchronize(self._device)
        with torch.cuda.stream(self._stream):
            outputs = step(inputs.to(self._device))
        torch.cuda.synchronize(self._device)
        return outputs
