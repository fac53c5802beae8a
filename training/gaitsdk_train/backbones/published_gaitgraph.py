"""Loading the weights that GaitGraph's authors published into `GaitGraph`."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from numpy.typing import NDArray

from gaitsdk.errors import ModelError
from gaitsdk.poses import Preprocessing
from gaitsdk_train.backbones.checkpoints import load_weights
from gaitsdk_train.backbones.networks import GaitGraph
from gaitsdk_train.backbones.registry import ARCHITECTURE_REGISTRY, Architecture, Scaling

_FRAME_COUNT = 60
_INPUT_BLOCK_COUNT = 3
_BLOCK_PATTERN = re.compile(r"(input_branches\.0\.layers|main_stream)\.(\d+)\.(.+)")
_OUTER_PREFIXES = {"input_branches.0.bn": "input_norm", "fcn": "head"}
_FIRST_BLOCK_PREFIXES = {
    "edge": "0.mask",
    "scn.conv.gcn": "0.convolution",
    "scn.bn": "1",
    "tcn.conv": "3",
    "tcn.bn": "4",
}
_SUB_BLOCK_PREFIXES = {
    "conv_down": "body.0",
    "bn_down": "body.1",
    "conv.gcn": "body.3.convolution",
    "conv": "body.3",
    "bn": "body.4",
    "conv_up": "body.6",
    "bn_up": "body.7",
    "residual": "skip",
}
_BOTTLENECK_PREFIXES = {
    "edge": "0.body.3.mask",
    **{
        f"{half}.{old}": f"{index}.{new}"
        for index, half in enumerate(("scn", "tcn"))
        for old, new in _SUB_BLOCK_PREFIXES.items()
    },
}
# The height of an upright person's 17 joints below the hips, in body sizes, by ordinary proportions.
_MEAN_HEIGHT, _HEIGHT_SPREAD = -0.11, 0.39


def load_published_gaitgraph(weights: Mapping[str, NDArray[Any]], source: object) -> GaitGraph:
    """Return a `GaitGraph` in evaluation mode from a state dict with the original parameter names.

    Raises:
        ModelError: `weights` is not a GaitGraph state dict. The message names `source`.
    """
    original = {name.removeprefix("module."): array for name, array in weights.items()}
    if "fcn.weight" not in original or original["fcn.weight"].ndim != 2:
        raise ModelError(f"{str(source)!r} is not a checkpoint of GaitGraph: it has no matrix fcn.weight.")
    network = GaitGraph(len(original["fcn.weight"]))
    # `A` is the skeleton's graph, which the network builds for itself.
    translated = {
        _translate_parameter_name(name): torch.tensor(array)
        for name, array in original.items()
        if name.split(".")[-1] != "A"
    }
    load_weights(network, translated, source)
    return network.eval()


def get_published_preprocessing(network: GaitGraph, scaling: Scaling) -> Preprocessing:
    """Return raw pixel input, or with `Scaling.BODY` bodies normalized to the training statistics."""
    spec = ARCHITECTURE_REGISTRY[Architecture.GAITGRAPH]
    if scaling == Scaling.ORIGINAL:
        return replace(spec.original_input, frames=_FRAME_COUNT)
    statistics = network.input_norm.state_dict()
    x, y, _ = statistics["running_mean"].tolist()
    body_size = statistics["running_var"][1].sqrt().item() / _HEIGHT_SPREAD
    return replace(
        spec.body_input, frames=_FRAME_COUNT, scale=body_size, origin=(x, y - _MEAN_HEIGHT * body_size)
    )


def _translate_parameter_name(name: str) -> str:
    match = _BLOCK_PATTERN.fullmatch(name)
    if match is None:
        return _replace_prefix(name, _OUTER_PREFIXES)
    block = int(match[2]) + _INPUT_BLOCK_COUNT * (match[1] == "main_stream")
    prefixes = _BOTTLENECK_PREFIXES if block else _FIRST_BLOCK_PREFIXES
    return f"blocks.{block}.{_replace_prefix(match[3], prefixes)}"


def _replace_prefix(name: str, prefixes: Mapping[str, str]) -> str:
    for old, new in prefixes.items():
        if f"{name}.".startswith(f"{old}."):
            return new + name.removeprefix(old)
    return name
