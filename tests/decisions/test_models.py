"""Loading decision models, and what loading ONNX Runtime may do."""

import json
import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
from support.simulated_embeddings import EmbeddingGenerator

from gaitsdk import Gallery, ModelError
from gaitsdk.decisions.linking import DEFAULT_LINKER_PATH
from gaitsdk.decisions.models import DEFAULT_MODEL_PATH


def write_modified_model(path, metadata):
    model = onnx.load(DEFAULT_MODEL_PATH)
    original = json.loads(model.metadata_props[0].value)
    onnx.helper.set_model_props(model, {"gaitsdk": json.dumps(original | metadata)} if metadata else {})
    onnx.save(model, path)


@pytest.mark.parametrize(
    ("write_model", "message"),
    [
        (lambda path: None, "Cannot read"),
        (lambda path: path.write_bytes(b""), "corrupt"),
        (lambda path: path.write_bytes(DEFAULT_MODEL_PATH.read_bytes()[:5000]), "corrupt"),
        (lambda path: path.write_bytes(DEFAULT_LINKER_PATH.read_bytes()), "of kind 'linker'"),
        (lambda path: write_modified_model(path, None), "no gaitsdk metadata"),
        (lambda path: write_modified_model(path, {"format": 2}), "Upgrade"),
        (lambda path: write_modified_model(path, {"tokens_version": 99}), "version 99"),
        (lambda path: write_modified_model(path, {"context": "palms"}), "palms"),
        (
            lambda path: write_modified_model(path, {"context": "neighbours", "k": 8, "dimension": 4}),
            "not a decision model",
        ),
    ],
)
def test_invalid_model_file_is_refused_on_opening(tmp_path, write_model, message):
    write_model(tmp_path / "head.onnx")
    with pytest.raises(ModelError, match=message) as error:
        Gallery(model=tmp_path / "head.onnx")
    assert "head.onnx" in str(error.value)


def test_bundled_models_are_small_and_say_how_they_were_made():
    for path in DEFAULT_MODEL_PATH, DEFAULT_LINKER_PATH:
        assert path.stat().st_size < 1e6 / 2
        assert "enroller --simulated --seed" in json.loads(onnx.load(path).metadata_props[0].value)["command"]


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("distance", [0.9998, 0.9999, 0.9979, 0.018, 0.0413, 0.0151]),
        ("neighbours", [0.7472, 0.826, 0.9229, 0.3294, 0.2047, 0.7135]),
    ],
)
def test_model_of_version_0_1_decides_as_it_did(kind, expected, request):
    """`expected` are the probabilities that version 0.1 gave."""
    generator = EmbeddingGenerator(140, 24, 16, noise=0.25)
    gallery = Gallery(model=request.path.parents[1] / "data" / f"decision-model-{kind}-0.1.onnx")
    generator.fill(gallery, 20)
    decisions = gallery.identify_many(generator.draw([0, 1, 2, 130, 131, 132]))
    assert [decision.probability for decision in decisions] == pytest.approx(expected, abs=1e-3)
    assert gallery.identify_group(generator.draw([5] * 3), source="door").candidates[0].identity == "5"
    gallery.enroll_many(generator.draw(np.tile(np.arange(20, 30), 3)))
    gallery.resolve()
    assert gallery.remove(0).identity == "0"


QUIET_RUN = """
import os, sys

def watch(event, arguments):
    assert not event.startswith("socket."), event
    if event == "import" and arguments[0] == "onnxruntime":
        assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"

sys.addaudithook(watch)
import gaitsdk
assert not {"onnxruntime", "rich", "typer"} & set(sys.modules)
gallery = gaitsdk.Gallery()
gallery.enroll_many([[1, 0, 0], [0, 1, 0], [1, 0.01, 0]])
gallery.resolve()
assert "onnxruntime" in sys.modules
assert not {"torch", "onnx", "sklearn", "gaitsdk_train"} & set(sys.modules)
if sys.platform == "linux":
    assert len(os.listdir("/proc/self/task")) == 1
    files = [os.path.realpath(f"/proc/self/fd/{n}") for n in os.listdir("/proc/self/fd") if int(n) > 2]
    assert not any("socket:" in name for name in files)
"""


def test_telemetry_is_off_and_nothing_runs_in_background(tmp_path):
    environment = {key: value for key, value in os.environ.items() if not key.startswith(("ORT_", "XDG_"))}
    environment |= {"HOME": str(tmp_path), "OPENBLAS_NUM_THREADS": "1"}
    subprocess.run([sys.executable, "-c", QUIET_RUN], env=environment, cwd=tmp_path, check=True)
    assert not list(tmp_path.iterdir())
