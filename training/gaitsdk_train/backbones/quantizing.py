"""Making an int8 copy of an exported backbone."""

import hashlib
import json
import logging
import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx

from gaitsdk.embedder import INPUT_NAME, Embedder
from gaitsdk.errors import ModelError
from gaitsdk.inference import METADATA_KEY
from gaitsdk.io.atomic import write_atomically
from gaitsdk.validation import FloatArray
from gaitsdk_train.backbones.augmentation import Augmentation
from gaitsdk_train.backbones.batches import BatchSampler
from gaitsdk_train.backbones.embedding import embed_data_set
from gaitsdk_train.backbones.timing import measure_seconds_per_clip
from gaitsdk_train.datasets import DataSet
from gaitsdk_train.export import IR_VERSION
from gaitsdk_train.recognition import Recognition, cross_view_accuracy

_CALIBRATION_BATCH_COUNT = 16
_IDENTITIES_PER_BATCH = 16
_LAYER_OP_TYPES = ("Conv", "MatMul", "Gemm")


@dataclass(frozen=True)
class Measurement:
    """The size, latency and accuracy of one model."""

    size_bytes: int
    seconds_per_clip: float
    """The median on one thread."""
    recognition: Recognition


@dataclass(frozen=True)
class QuantizationReport:
    """Measurements of the float32 and the int8 model."""

    before: Measurement
    after: Measurement
    agreement: float
    """The mean cosine between the two models' embeddings of the same walk."""


def quantize_backbone(
    model: str | os.PathLike[str], output: str | os.PathLike[str], calibration: DataSet, test: DataSet
) -> QuantizationReport:
    """Write a copy of a backbone with 8-bit weights and activations.

    Activation ranges are static, so a clip's embedding does not depend on the rest of its batch.

    Args:
        model: The float32 ONNX file.
        output: The file to write.
        calibration: The walks that determine the activation ranges.
        test: The walks on which both models are measured.

    Raises:
        ModelError: `model` is already quantized or has no inner layers.
    """
    original = Embedder(model)
    sampler = BatchSampler(calibration, original.preprocessing, Augmentation())
    rng = np.random.default_rng(0)
    batches = [
        sampler.draw_batch(_IDENTITIES_PER_BATCH, 1, rng)[:, 0] for _ in range(_CALIBRATION_BATCH_COUNT)
    ]
    with tempfile.TemporaryDirectory() as directory:
        temporary_path = Path(directory, Path(output).name)
        _write_int8_model(Path(model), temporary_path, batches)
        content, embedders = temporary_path.read_bytes(), (original, Embedder(temporary_path))
    embeddings = [embed_data_set(test, embedder) for embedder in embedders]
    sizes, seconds = (Path(model).stat().st_size, len(content)), measure_seconds_per_clip(embedders)
    before, after = map(Measurement, sizes, seconds, map(cross_view_accuracy, embeddings))
    with write_atomically(output) as file:
        file.write(content)
    return QuantizationReport(
        before, after, float((embeddings[0].embeddings * embeddings[1].embeddings).sum(1).mean())
    )


def _write_int8_model(source: Path, target: Path, batches: Sequence[FloatArray]) -> None:
    # Loaded here so that gaitsdk.inference has already switched ONNX Runtime's telemetry off.
    from onnxruntime import quantization

    model = onnx.load(source)
    metadata = json.loads(next(entry.value for entry in model.metadata_props if entry.key == METADATA_KEY))
    layers = _find_inner_layers(model.graph)
    if "quantized_from" in metadata:
        raise ModelError(f"{str(source)!r} is already quantized. Pass the original float32 model.")
    if not layers:
        raise ModelError(f"{str(source)!r} has no layers to quantize besides its first and last.")
    feeds = ({INPUT_NAME: batch} for batch in batches)
    # The quantizer's pre-processing warning applies only to graphs exported without optimization.
    logging.disable(logging.WARNING)
    try:
        quantization.quantize_static(
            source,
            target,
            SimpleNamespace(get_next=lambda: next(feeds, None)),
            op_types_to_quantize=list(_LAYER_OP_TYPES),
            nodes_to_quantize=layers,
            per_channel=True,
            # With all 8 bits of the weights, sums saturate on x86 CPUs without VNNI.
            reduce_range=True,
            activation_type=quantization.QuantType.QUInt8,
            extra_options={"OpTypesToExcludeOutputQuantization": ["MatMul", "Gemm"]},
        )
    finally:
        logging.disable(logging.NOTSET)
    model = onnx.load(target)
    model.ir_version = IR_VERSION
    digest = hashlib.sha256(model.graph.SerializeToString()).hexdigest()[:6]
    metadata |= {"name": f"{metadata['name']}-int8-{digest}", "quantized_from": metadata["name"]}
    onnx.helper.set_model_props(model, {METADATA_KEY: json.dumps(metadata)})
    target.write_bytes(model.SerializeToString())


def _find_inner_layers(graph: onnx.GraphProto) -> list[str]:
    """Return the layers with weights, except the last and those that read coordinates.

    Identities differ by about 1% in their coordinates, which 8 bits cannot represent.
    """
    weights = {tensor.name for tensor in graph.initializer}
    layers, hidden_tensors = [], set()
    for node in graph.node:
        is_layer = node.op_type in _LAYER_OP_TYPES and node.input[1] in weights
        # A transformer's whitened input is still coordinates.
        is_layer = is_layer and not node.input[1].endswith("input_whitening")
        reads_hidden = any(name in hidden_tensors for name in node.input)
        if is_layer and reads_hidden:
            layers.append(node.name)
        if is_layer or reads_hidden:
            hidden_tensors.update(node.output)
    return layers[:-1]
