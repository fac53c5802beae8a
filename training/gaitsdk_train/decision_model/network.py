"""The SetTransformer of the default decision model and of its linker."""

import os
from collections.abc import Mapping
from typing import Any

import onnx
import torch
from torch import Tensor, nn

from gaitsdk import _core
from gaitsdk.decisions.models import OUTPUT_NAME, TOKENS_NAME
from gaitsdk_train.export import export_onnx


class DistanceTransformer(nn.Module):
    """One self-attention block over the probe and its candidates, with two outputs for each token.

    ONNX Runtime spends more on starting a node than on such small products, so there are few: tokens carry a
    constant in place of biases, the query and key maps are one matrix, and no layer is normalized.
    """

    def __init__(self, feature_count: int, width: int) -> None:
        super().__init__()
        self.embed = _create_parameter(feature_count, width)
        self.query = _create_parameter(width, width, 1 / width)
        self.mix = _create_parameter(2 * width, width)
        self.hidden = _create_parameter(width, width)
        self.read = _create_parameter(width, 2, 0.25)

    def forward(self, tokens: Tensor) -> Tensor:
        """Map (batch, TOKEN_COUNT, features) to (batch, TOKEN_COUNT, 2): the logit and the match score."""
        own = torch.relu(tokens @ self.embed)
        attended = torch.softmax(own @ self.query @ own.transpose(1, 2), dim=-1) @ own
        mixed = torch.relu(torch.cat([own, attended], dim=-1) @ self.mix)
        return torch.relu(mixed @ self.hidden) @ self.read

    def extend_features(self, feature_count: int) -> "DistanceTransformer":
        """Return a copy that reads `feature_count` features, and as yet ignores the additional ones."""
        weights = self.state_dict()
        weights["embed"] = nn.functional.pad(weights["embed"], (0, 0, 0, feature_count - len(self.embed)))
        network = DistanceTransformer(*weights["embed"].shape)
        network.load_state_dict(weights)
        return network


def _create_parameter(input_count: int, output_count: int, gain: float = 1) -> nn.Parameter:
    return nn.Parameter(torch.randn(input_count, output_count) * float(gain * (2 / input_count) ** 0.5))


def export_network(
    network: DistanceTransformer, path: str | os.PathLike[str], kind: str, metadata: Mapping[str, Any]
) -> None:
    tokens = (
        torch.randn(8, _core.TOKEN_COUNT, len(network.embed), generator=torch.Generator().manual_seed(0)) / 4
    )
    description = {**metadata, "context": "geometry", "tokens_version": _core.TOKENS_VERSION}
    export_onnx(network, lambda size: {TOKENS_NAME: tokens[:size]}, [OUTPUT_NAME], path, kind, description)


def import_network(path: str | os.PathLike[str]) -> DistanceTransformer:
    """Read an exported network back, to train it further."""
    initializers = onnx.load(os.fspath(path)).graph.initializer
    weights = {tensor.name: torch.tensor(onnx.numpy_helper.to_array(tensor)) for tensor in initializers}
    network = DistanceTransformer(*weights["embed"].shape)
    network.load_state_dict({name: weights[name] for name in network.state_dict()})
    return network
