"""Writing a PyTorch module as one checked ONNX file that `gaitsdk.inference.OnnxModel` can run."""

import copy
import json
import logging
import os
import tempfile
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from gaitsdk.errors import ModelError
from gaitsdk.inference import METADATA_FORMAT, METADATA_KEY, OnnxModel
from gaitsdk.io.atomic import write_atomically

# ONNX Runtime 1.20, the oldest supported, reads up to opset 21 and IR version 10.
OPSET = 20
IR_VERSION = 10
CHECKED_BATCH_SIZES = (1, 2, 7)
TOLERANCE = 1e-4
# Tracing specializes a batch size of 1 as a constant.
_TRACED_BATCH_SIZE = 3

InputFactory = Callable[[int], Mapping[str, Tensor]]


def export_onnx(
    module: nn.Module,
    create_inputs: InputFactory,
    output_names: Sequence[str],
    path: str | os.PathLike[str],
    kind: str,
    metadata: Mapping[str, Any],
    dynamic_axes: Mapping[str, Mapping[int, Any]] | None = None,
) -> float:
    """Export `module` in evaluation mode, and verify the file against PyTorch.

    Args:
        module: Its `forward` returns one tensor, or a tuple that matches `output_names`.
        create_inputs: Maps a batch size to realistic inputs, keyed by ONNX name, in the order of `forward`'s
            arguments. Axis 0 of each input is the batch.
        output_names: The ONNX names of the outputs.
        path: The file to write.
        kind: The model kind that `OnnxModel` checks on loading.
        metadata: JSON-serializable entries for the file's metadata.
        dynamic_axes: A `torch.export.Dim` for each variable axis other than the batch, by input name.

    Returns:
        The maximum absolute difference between ONNX Runtime's and PyTorch's outputs.

    Raises:
        ModelError: The module cannot be exported or the outputs differ. No file is written.
    """
    module = copy.deepcopy(module).cpu().eval()
    model = _convert_to_onnx(
        module, create_inputs(_TRACED_BATCH_SIZE), output_names, path, dynamic_axes or {}
    )
    description = {**metadata, "format": METADATA_FORMAT, "kind": kind}
    onnx.helper.set_model_props(model, {METADATA_KEY: json.dumps(description)})
    content = model.SerializeToString()
    with tempfile.TemporaryDirectory() as directory:
        temporary_path = Path(directory, Path(path).name)
        temporary_path.write_bytes(content)
        exported = OnnxModel(temporary_path, kind)
        difference = max(
            _measure_max_difference(module, exported, create_inputs(batch_size), path)
            for batch_size in CHECKED_BATCH_SIZES
        )
    with write_atomically(path) as file:
        file.write(content)
    return difference


def serialize_with_metadata(model: onnx.ModelProto, metadata: Mapping[str, Any]) -> bytes:
    """Return the file content of an exported `model`, with `metadata` merged into its own."""
    (entry,) = (entry for entry in model.metadata_props if entry.key == METADATA_KEY)
    entry.value = json.dumps({**json.loads(entry.value), **metadata})
    content: bytes = model.SerializeToString()
    return content


def _convert_to_onnx(
    module: nn.Module,
    inputs: Mapping[str, Tensor],
    output_names: Sequence[str],
    path: str | os.PathLike[str],
    dynamic_axes: Mapping[str, Mapping[int, Any]],
) -> onnx.ModelProto:
    batch = torch.export.Dim("batch")
    # The exporter logs internal details that a user cannot act on.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            program = torch.onnx.export(
                module,
                tuple(inputs.values()),
                input_names=list(inputs),
                output_names=list(output_names),
                dynamic_shapes=tuple({0: batch, **dynamic_axes.get(name, {})} for name in inputs),
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
        except torch.onnx.OnnxExporterError as error:
            cause = str(error.__cause__ or error).strip().partition("\n")[0]
            raise ModelError(
                f"Cannot export {str(path)!r}: {cause} The module must pass torch.export at any batch size."
            ) from error
    assert program is not None
    # Each node carries the stack trace of its creation, which contains local file paths.
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()
    program.model.graph.metadata_props.clear()
    model: onnx.ModelProto = program.model_proto
    for value in (*model.graph.input, *model.graph.output, *model.graph.value_info, *model.graph.initializer):
        value.ClearField("metadata_props")
    model.ir_version = IR_VERSION
    return model


def _measure_max_difference(
    module: nn.Module, exported: OnnxModel, inputs: Mapping[str, Tensor], path: str | os.PathLike[str]
) -> float:
    with torch.no_grad():
        result = module(*inputs.values())
    expected_outputs = [tensor.numpy() for tensor in ([result] if isinstance(result, Tensor) else result)]
    actual_outputs = exported.run({name: tensor.numpy() for name, tensor in inputs.items()})
    max_difference = 0.0
    for expected, actual in zip(expected_outputs, actual_outputs, strict=True):
        if expected.shape != actual.shape or not np.allclose(
            actual, expected, rtol=TOLERANCE, atol=TOLERANCE
        ):
            raise ModelError(
                f"{str(path)!r} was not written: ONNX Runtime and PyTorch disagree on a batch of "
                f"{len(next(iter(inputs.values())))}. Check for randomness, non-finite values, "
                "or code that depends on the batch size."
            )
        finite = np.isfinite(expected)
        max_difference = max(
            max_difference, float(np.abs(expected[finite].astype(float) - actual[finite]).max(initial=0))
        )
    return max_difference
