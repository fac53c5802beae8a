"""GaitGraph (Teepe et al., ICIP 2021): a residual graph convolutional network, ResGCN-N39-R8."""

import torch
from torch import Tensor, nn

from gaitsdk.poses.skeleton import JOINT_COUNT

_EDGES = (
    *((0, 1), (0, 2), (1, 3), (2, 4), (3, 5), (4, 6), (5, 6), (5, 7), (7, 9)),
    *((6, 8), (8, 10), (5, 11), (6, 12), (11, 12), (11, 13), (13, 15), (12, 14), (14, 16)),
)
# The graph is normalised over three hops, but only hops 0, 1 and 2 are convolved.
_RADIUS = 3
_HOP_COUNT = 3
_REDUCTION = 8
_BOTTLENECKS = ((64, 64, 1), (64, 32, 1), (32, 128, 2), (128, 128, 1), (128, 256, 2), (256, 256, 1))


class GaitGraph(nn.Module):
    """Maps clips of shape (batch, frames, 17, 3) to embeddings of shape (batch, dimension)."""

    def __init__(self, dimension: int = 128) -> None:
        super().__init__()
        self.input_norm = nn.BatchNorm2d(3)
        first_block = nn.Sequential(
            *_append_norm_and_relu(_GraphConvolution(3, 64), 64),
            *_append_norm_and_relu(_build_temporal_convolution(64, 1), 64),
        )
        self.blocks = nn.Sequential(first_block, *(_build_bottleneck(*shape) for shape in _BOTTLENECKS))
        self.head = nn.Linear(256, dimension)
        nn.init.normal_(self.head.weight, std=0.001)
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight, mode="fan_out")
            if isinstance(module, nn.Conv2d | nn.Linear) and module.bias is not None:
                nn.init.zeros_(module.bias)

    def forward(self, keypoints: Tensor) -> Tensor:
        hidden = self.blocks(self.input_norm(keypoints.permute(0, 3, 1, 2)))
        embedding: Tensor = self.head(hidden.permute(0, 2, 3, 1).mean((1, 2)))
        return embedding


def build_hop_partition() -> Tensor:
    """Return, for each hop count k, the (17, 17) weights of the joints that are k edges apart."""
    step = torch.eye(JOINT_COUNT)
    for a, b in _EDGES:
        step[a, b] = step[b, a] = 1
    reachable = torch.stack([torch.matrix_power(step, hops) > 0 for hops in range(_RADIUS + 1)]).float()
    return reachable.diff(dim=0, prepend=torch.zeros(1, JOINT_COUNT, JOINT_COUNT)) / reachable[-1].sum(0)


class _GraphConvolution(nn.Module):
    adjacency: Tensor

    def __init__(self, input_channels: int, output_channels: int) -> None:
        super().__init__()
        self.register_buffer("adjacency", build_hop_partition(), persistent=False)
        # The last hop's mask is never read. It is kept so that published weights load as they are.
        self.mask = nn.Parameter(torch.ones_like(self.adjacency))
        self.convolution = nn.Conv2d(input_channels, _HOP_COUNT * output_channels, 1)

    def forward(self, hidden: Tensor) -> Tensor:
        # One matrix product sums over both joints and hops.
        mixing = (self.adjacency * self.mask)[:_HOP_COUNT].permute(2, 1, 0).flatten(1)
        groups = self.convolution(hidden).permute(0, 2, 3, 1).unflatten(3, (_HOP_COUNT, -1)).flatten(2, 3)
        mixed: Tensor = (mixing @ groups).permute(0, 3, 1, 2)
        return mixed


class _BottleneckHalf(nn.Module):
    """The spatial or the temporal half of a bottleneck."""

    def __init__(self, input_channels: int, output_channels: int, middle: nn.Module, stride: int = 1) -> None:
        super().__init__()
        inner_channels = output_channels // _REDUCTION
        last_norm = nn.BatchNorm2d(output_channels)
        nn.init.zeros_(last_norm.weight)
        self.body = nn.Sequential(
            *_append_norm_and_relu(nn.Conv2d(input_channels, inner_channels, 1), inner_channels),
            *_append_norm_and_relu(middle, inner_channels),
            nn.Conv2d(inner_channels, output_channels, 1),
            last_norm,
        )
        self.skip = nn.Sequential()
        if input_channels != output_channels or stride != 1:
            self.skip = nn.Sequential(
                nn.Conv2d(input_channels, output_channels, 1, (stride, 1)), nn.BatchNorm2d(output_channels)
            )

    def forward(self, hidden: Tensor) -> Tensor:
        return torch.relu_(self.body(hidden) + self.skip(hidden))


def _build_bottleneck(input_channels: int, output_channels: int, stride: int) -> nn.Sequential:
    inner_channels = output_channels // _REDUCTION
    return nn.Sequential(
        _BottleneckHalf(input_channels, output_channels, _GraphConvolution(inner_channels, inner_channels)),
        _BottleneckHalf(
            output_channels, output_channels, _build_temporal_convolution(inner_channels, stride), stride
        ),
    )


def _build_temporal_convolution(width: int, stride: int) -> nn.Conv2d:
    return nn.Conv2d(width, width, (9, 1), (stride, 1), (4, 0))


def _append_norm_and_relu(layer: nn.Module, width: int) -> list[nn.Module]:
    return [layer, nn.BatchNorm2d(width), nn.ReLU(inplace=True)]
