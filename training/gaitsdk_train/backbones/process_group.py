"""The training device, and this process's rank among those that `torchrun` started."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import distributed, nn

from gaitsdk.errors import GaitError, InvalidArgument

_Result = TypeVar("_Result")


@dataclass(frozen=True)
class ProcessGroup:
    """The device and the rank of this process, and the number of processes."""

    device: torch.device
    rank: int = 0
    world_size: int = 1

    @property
    def is_rank_zero(self) -> bool:
        return self.rank == 0

    @property
    def has_fast_bfloat16(self) -> bool:
        if self.device.type == "cuda":
            return bool(torch.cuda.is_bf16_supported(including_emulation=False))
        return torch.cpu._is_avx512_bf16_supported()

    def wrap_distributed(self, network: nn.Module) -> nn.Module:
        """Return `network`, wrapped so that its gradients are averaged over the processes."""
        if self.world_size == 1:
            return network
        return nn.parallel.DistributedDataParallel(network, find_unused_parameters=True)

    def run_on_rank_zero(self, action: Callable[[], _Result]) -> _Result:
        """Run `action` on rank zero only, and broadcast its result or its error.

        Only rank zero's machine therefore needs the output directory.
        """
        if self.world_size == 1:
            return action()
        outcome: list[Any] = [None, None]
        if self.is_rank_zero:
            try:
                outcome[0] = action()
            except (GaitError, OSError) as error:
                outcome[1] = error
        distributed.broadcast_object_list(outcome)
        result: _Result = outcome[0]
        if outcome[1] is not None:
            raise outcome[1]
        return result


@contextmanager
def join_process_group(device: str | None) -> Iterator[ProcessGroup]:
    """Yield this process's group. `device` is `cpu`, `cuda` or `cuda:N`; the default is CUDA if available."""
    torch_device = _parse_device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
    owns_group = int(os.environ.get("WORLD_SIZE", 1)) > 1 and not distributed.is_initialized()
    if owns_group:
        distributed.init_process_group("nccl" if torch_device.type == "cuda" else "gloo")
    try:
        if distributed.is_initialized():
            yield ProcessGroup(torch_device, distributed.get_rank(), distributed.get_world_size())
        else:
            yield ProcessGroup(torch_device)
    finally:
        if owns_group:
            distributed.destroy_process_group()


def _parse_device(name: str) -> torch.device:
    if name == "cpu":
        return torch.device(name)
    device_type, _, index = name.partition(":")
    index = index or os.environ.get("LOCAL_RANK", "0")
    if device_type != "cuda" or not index.isdecimal():
        raise InvalidArgument(f"device must be cpu, cuda or cuda:N, not {name!r}.")
    if int(index) >= torch.cuda.device_count():
        raise InvalidArgument(
            f"There is no cuda:{index}: PyTorch sees {torch.cuda.device_count()} CUDA devices. Choose cpu."
        )
    torch.cuda.set_device(int(index))
    return torch.device(device_type, int(index))
