"""Writing a backbone as the ONNX file that `gaitsdk.Embedder` runs."""

import copy
import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gaitsdk.embedder import INPUT_NAME, MODEL_KIND, OUTPUT_NAME, Network, encode_background
from gaitsdk.errors import ModelError
from gaitsdk.poses import Preprocessing
from gaitsdk.poses.skeleton import JOINT_COUNT
from gaitsdk.validation import FloatArray
from gaitsdk_train.backbones.background import fit_background
from gaitsdk_train.datasets import DataSet
from gaitsdk_train.export import export_onnx


class L2Normalized(nn.Module):
    """Wraps a network and scales its outputs to unit length."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, keypoints: Tensor) -> Tensor:
        return nn.functional.normalize(self.network(keypoints).float(), dim=1)


def create_clip_embedder(network: nn.Module, device: torch.device) -> Network:
    """Put `network`, which is on `device`, in evaluation mode, and wrap it as a function of NumPy clips."""
    model = L2Normalized(network).eval()

    @torch.no_grad()
    def embed_clips(clips: FloatArray) -> FloatArray:
        embeddings: FloatArray = model(torch.from_numpy(clips).to(device)).cpu().numpy()
        return embeddings

    return embed_clips


def export_backbone(
    network: nn.Module,
    preprocessing: Preprocessing,
    path: str | os.PathLike[str],
    details: Mapping[str, Any] | None = None,
    background_data: DataSet | None = None,
) -> float:
    """Export a backbone, with a final L2 normalization, as an ONNX file for `Embedder`.

    Args:
        network: Maps (batch, frames, 17, channels) to (batch, dimension).
        preprocessing: How walks become the network's input. It is stored in the file.
        path: The file to write.
        details: Additional JSON-serializable metadata.
        background_data: The walks that the file's `BackgroundModel` is fitted to. The default is simulated
            walkers.

    Returns:
        The maximum absolute difference between ONNX Runtime's and PyTorch's outputs.

    Raises:
        ModelError: The network has other shapes or cannot be exported. No file is written.
    """
    digest = hashlib.sha256(json.dumps(asdict(preprocessing)).encode())
    for tensor in network.state_dict().values():
        digest.update(tensor.cpu().numpy().tobytes())
    architecture = type(network).__name__.lower()
    dimension = infer_output_dimension(network, preprocessing)
    embed_clips = create_clip_embedder(copy.deepcopy(network).cpu(), torch.device("cpu"))
    metadata = {
        **(details or {}),
        "name": f"{architecture}-{digest.hexdigest()[:12]}",
        "architecture": architecture,
        "dimension": dimension,
        "preprocessing": asdict(preprocessing),
        "background": encode_background(fit_background(embed_clips, preprocessing, background_data)),
    }
    return export_onnx(
        L2Normalized(network),
        lambda batch_size: {INPUT_NAME: create_example_input(preprocessing, batch_size)},
        [OUTPUT_NAME],
        path,
        MODEL_KIND,
        metadata,
    )


def infer_output_dimension(network: nn.Module, preprocessing: Preprocessing) -> int:
    """Return the embedding dimension. Raises `ModelError` unless `network` maps clips to vectors."""
    example = create_example_input(preprocessing, 2)
    contract = f"A backbone must map (batch, {', '.join(map(str, example.shape[1:]))}) to (batch, dimension)"
    try:
        with torch.no_grad():
            output = copy.deepcopy(network).cpu().eval()(example)
    except (RuntimeError, ValueError, TypeError, IndexError) as error:
        raise ModelError(f"{contract}, but {type(network).__name__} failed: {error}") from error
    if not isinstance(output, Tensor) or output.ndim != 2 or len(output) != len(example):
        actual = tuple(output.shape) if isinstance(output, Tensor) else f"a {type(output).__name__}"
        raise ModelError(f"{contract}, but {type(network).__name__} gave {actual} for a batch of 2.")
    return output.shape[1]


def create_example_input(preprocessing: Preprocessing, batch_size: int) -> Tensor:
    """Return preprocessed random poses with human proportions in a 320 x 240 image."""
    shape = (batch_size, preprocessing.frames, JOINT_COUNT, 3)
    poses = np.random.default_rng(batch_size).uniform((150, 50, 0.5), (170, 70, 1), shape).astype(np.float32)
    poses[..., 1] += 8 * np.arange(JOINT_COUNT)
    return torch.from_numpy(preprocessing.normalize(poses))
