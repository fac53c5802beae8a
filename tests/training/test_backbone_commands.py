import numpy as np
import onnx
import pytest
from support import simulated_walks as simulated
from typer.testing import CliRunner

from gaitsdk import Embedder
from gaitsdk.embedding_files import read_embeddings
from gaitsdk.errors import InvalidArgument, ModelError
from gaitsdk_train.commands import app
from gaitsdk_train.datasets import read_data_set
from gaitsdk_train.datasets.cameras import TEST_VIEWS
from gaitsdk_train.recognition import cross_view_accuracy


def run_command(*arguments):
    result = CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    return simulated.write_casia_b_tree(tmp_path_factory.mktemp("casia"), range(65, 79))


@pytest.fixture(scope="module")
def training(tree, tmp_path_factory):
    path = tmp_path_factory.mktemp("run") / "compact.onnx"
    return path, run_command(
        "backbone", tree, "-o", path, "--steps", 30, "--validations", 1, "--dimension", 32
    )


@pytest.fixture
def model(training):
    return training[0]


def test_reported_rank1_matches_embedded_test_set(training, tree, tmp_path):
    model, report = training
    assert "8 for training, 2 for validation, 4 for the test" in report
    run_command("embed", model, tree, "-o", tmp_path / "a.npz", "--people", "75-78")
    result = cross_view_accuracy(read_embeddings(tmp_path / "a.npz"))
    assert result.rank1 > 0.5 and list(result.by_condition) == ["bg", "cl", "nm"]
    assert f"rank-1 {result.rank1:.3f}" in report


@pytest.mark.parametrize("model_name", ["gaitsdk-walk-1", "mine.onnx"])
def test_fine_tune_rejects_embedder_before_reading_data(tmp_path, model_name):
    with pytest.raises(InvalidArgument, match="run gaitsdk-train adapt"):
        run_command("backbone", tmp_path / "missing", "-o", tmp_path / "a.onnx", "--fine-tune", model_name)


def test_embed_matches_runtime_embedder(model, tree, tmp_path):
    run_command("embed", model, tree, "-o", tmp_path / "a.npz", "--people", "75")
    written, embedder = read_embeddings(tmp_path / "a.npz"), Embedder(model)
    walks = read_data_set(tree).select_identities(["075"]).walks
    assert written.embedder == embedder.name
    assert written.recording.tolist() == [walk.recording for walk in walks]
    np.testing.assert_allclose(written.embeddings, embedder.embed_many(w.walk for w in walks), atol=1e-5)


@pytest.mark.parametrize(("options", "rows"), [([], 1), (["--clips", 0], 1), (["--clips", 2], 2)])
def test_embed_projects_3d_walk_to_every_view(model, tmp_path, options, rows):
    packed = simulated.write_packed(tmp_path / "walks.npz", [1], walks=2)
    run_command("embed", model, packed, "-o", tmp_path / "a.npz", *options)
    written = read_embeddings(tmp_path / "a.npz")
    assert written.view.astype(int).tolist() == np.repeat(TEST_VIEWS, rows).tolist() * 2
    assert len(np.unique(written.embeddings, axis=0)) == len(written)


def test_embed_skips_and_logs_unusable_walk(model, tmp_path, caplog):
    root = simulated.write_directories(tmp_path / "walks", ["ada"], walks=2)
    simulated.write_alphapose(root / "ada/short.json", simulated.simulate_2d_walk(0, frames=15))
    assert "2 embeddings" in run_command("embed", model, root, "-o", tmp_path / "a.npz")
    assert "Skipped 1 of 3 walks" in caplog.text and "short.json" in caplog.text


def test_embed_accepts_default_embedder(tmp_path):
    root = simulated.write_directories(tmp_path / "walks", ["ada"], walks=2)
    embedder = Embedder()
    run_command("embed", embedder.name, root, "-o", tmp_path / "a.npz")
    expected = embedder.embed_many(walk.walk for walk in read_data_set(root).walks)
    np.testing.assert_allclose(read_embeddings(tmp_path / "a.npz").embeddings, expected, atol=1e-5)


def test_commands_reject_output_equal_to_input(model, tree, tmp_path):
    packed = simulated.write_packed(tmp_path / "walks.npz", [1])
    for command in (("embed", model, packed, "-o", packed), ("quantize", model, tree, "-o", model)):
        with pytest.raises(InvalidArgument, match="also an input"):
            run_command(*command)


def test_quantize_reduces_size_and_preserves_embeddings(model, tree, tmp_path):
    report = run_command("quantize", model, tree, "-o", tmp_path / "int8.onnx")
    assert all(title in report for title in ("Size (MB)", "One clip (ms)", "Rank-1"))
    assert (tmp_path / "int8.onnx").stat().st_size < 0.5 * model.stat().st_size
    assert onnx.TensorProto.INT8 in {t.data_type for t in onnx.load(tmp_path / "int8.onnx").graph.initializer}
    original, quantized = Embedder(model), Embedder(tmp_path / "int8.onnx")
    assert quantized.name != original.name and quantized.preprocessing == original.preprocessing
    walks = [walk.walk for walk in read_data_set(tree).select_identities(["078"]).walks]
    assert (quantized.embed_many(walks) * original.embed_many(walks)).sum(axis=1).min() > 0.99
    np.testing.assert_allclose(quantized.embed(walks[0]), quantized.embed_many(walks)[0], atol=1e-3)
    with pytest.raises(ModelError, match="already quantized"):
        run_command("quantize", tmp_path / "int8.onnx", tree, "-o", tmp_path / "twice.onnx")
