import json

import numpy as np
import onnx
import pytest
import torch
from torch import nn

from gaitsdk.errors import ModelError
from gaitsdk.inference import METADATA_KEY, OnnxModel
from gaitsdk_train.export import IR_VERSION, OPSET, export_onnx


def export_toy_model(module, path):
    return export_onnx(module, lambda size: {"x": torch.rand(size, 4)}, ["y"], path, "toy", {"answer": 42})


def test_export_writes_one_file_with_dynamic_batch(tmp_path):
    module = nn.Sequential(nn.Linear(4, 3), nn.Dropout())
    assert export_toy_model(module, tmp_path / "toy.onnx") < 1e-6
    assert module.training
    assert [path.name for path in tmp_path.iterdir()] == ["toy.onnx"]
    model = onnx.load(tmp_path / "toy.onnx")
    assert (model.ir_version, model.opset_import[0].version) == (IR_VERSION, OPSET)
    assert [(entry.key, json.loads(entry.value)["answer"]) for entry in model.metadata_props] == [
        (METADATA_KEY, 42)
    ]
    assert b".py" not in model.SerializeToString()
    inputs = torch.rand(33, 4)
    (outputs,) = OnnxModel(tmp_path / "toy.onnx", "toy").run({"x": inputs.numpy()})
    np.testing.assert_allclose(outputs, module.eval()(inputs).detach(), atol=1e-6)


class Noisy(nn.Module):
    def forward(self, x):
        return x + torch.rand_like(x)


class Branching(nn.Module):
    def forward(self, x):
        return x if x.sum() > 0 else -x


@pytest.mark.parametrize(("module", "message"), [(Noisy(), "disagree"), (Branching(), "Cannot export")])
def test_failed_export_preserves_existing_file(tmp_path, module, message):
    (tmp_path / "toy.onnx").write_bytes(b"old")
    with pytest.raises(ModelError, match=message):
        export_toy_model(module, tmp_path / "toy.onnx")
    assert (tmp_path / "toy.onnx").read_bytes() == b"old"
