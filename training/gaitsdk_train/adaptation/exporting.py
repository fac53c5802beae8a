"""Appending a `SiteTransform` to the bundled embedder's ONNX graph."""

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from gaitsdk.embedder import OUTPUT_NAME
from gaitsdk.inference import OnnxModel
from gaitsdk_train.adaptation.transform import SiteTransform
from gaitsdk_train.export import serialize_with_metadata

_BASE_OUTPUT_NAME = "bundled_embeddings"


def append_transform(base: OnnxModel, transform: SiteTransform, metadata: dict[str, Any]) -> bytes:
    """Return a model file that applies `transform` to each window, with `metadata` merged into `base`'s.

    Windows are not normalized again, so that the affine map commutes with their weighted mean.
    """
    model = onnx.load_from_string(base.content)
    graph = model.graph
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = [_BASE_OUTPUT_NAME if name == OUTPUT_NAME else name for name in names]
    for name, array in (
        ("site_mean", transform.mean),
        ("site_matrix", transform.matrix),
        ("site_limits", transform.limits),
    ):
        graph.initializer.append(numpy_helper.from_array(np.ascontiguousarray(array), name))
    graph.node.extend(
        [
            helper.make_node("Concat", [_BASE_OUTPUT_NAME, "placement"], ["site_outputs"], axis=1),
            helper.make_node("Sub", ["site_outputs", "site_mean"], ["site_centered"]),
            helper.make_node("MatMul", ["site_centered", "site_matrix"], ["site_mapped"]),
            helper.make_node("Abs", ["site_mapped"], ["site_magnitudes"]),
            helper.make_node("Less", ["site_magnitudes", "site_limits"], ["site_is_in_range"]),
            helper.make_node("Cast", ["site_is_in_range"], ["site_mask"], to=onnx.TensorProto.FLOAT),
            helper.make_node("Mul", ["site_mapped", "site_mask"], [OUTPUT_NAME]),
        ]
    )
    dimension = transform.matrix.shape[1]
    graph.output[0].type.tensor_type.shape.dim[1].dim_value = dimension
    return serialize_with_metadata(model, metadata | {"dimension": dimension})
