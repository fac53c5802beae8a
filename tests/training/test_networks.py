import argparse
import os

import numpy as np
import pytest
import torch
from support import simulated_walks as simulated
from typer.testing import CliRunner

from gaitsdk import Embedder, Walk
from gaitsdk.errors import ModelError
from gaitsdk.poses.skeleton import MIRRORED_JOINTS
from gaitsdk_train.backbones import ARCHITECTURE_REGISTRY, Architecture, Scaling, export_backbone
from gaitsdk_train.backbones.networks import Compact, GaitFormer, GaitGraph, GaitPT
from gaitsdk_train.backbones.networks.encoder import EncoderLayer
from gaitsdk_train.backbones.networks.gaitgraph import build_hop_partition
from gaitsdk_train.backbones.published_gaitgraph import get_published_preprocessing, load_published_gaitgraph
from gaitsdk_train.commands import app
from gaitsdk_train.pickles import read_pickled_weights


@pytest.mark.parametrize(
    ("network", "arguments", "count"),
    [
        (GaitGraph, (128,), 319_530),
        (GaitGraph, (256,), 352_426),
        (GaitGraph, (512,), 418_218),
        (GaitFormer, (256,), 2_200_320),
        (GaitFormer, (256, 48, 8), 4_308_736),
        (GaitFormer, (256, 48, 12), 6_417_152),
        (GaitPT, (128,), 4_288_096),
        (GaitPT, (256,), 4_493_024),
        (GaitPT, (512,), 4_902_880),
        (GaitPT, (256, 60), 4_498_784),
    ],
)
def test_parameter_counts_match_originals(network, arguments, count):
    assert sum(parameter.numel() for parameter in network(*arguments).parameters()) == count


@pytest.mark.parametrize("scaling", Scaling)
@pytest.mark.parametrize("architecture", Architecture)
def test_embedding_is_independent_of_batch(architecture, scaling):
    spec = ARCHITECTURE_REGISTRY[architecture]
    preprocessing = spec.body_input if scaling == Scaling.BODY else spec.original_input
    clips = torch.from_numpy(preprocessing.clips(Walk(simulated.simulate_2d_walk(0))))
    network = spec.build_network(512).eval()
    with torch.no_grad():
        batched, single = network(clips), network(clips[1:])
    assert batched.shape == (2, 512)
    assert not torch.equal(batched[0], batched[1])
    torch.testing.assert_close(single, batched[1:], rtol=1e-4, atol=1e-4)


def test_encoder_layer_matches_pytorch():
    reference = torch.nn.TransformerEncoderLayer(32, 8, 64, 0, "gelu", batch_first=True, norm_first=True)
    layer = EncoderLayer(32, 64, 0)
    layer.project[1].weight, layer.project[1].bias = (
        reference.self_attn.in_proj_weight,
        reference.self_attn.in_proj_bias,
    )
    layer.combine[0], layer.feed_forward[1], layer.feed_forward[3] = (
        reference.self_attn.out_proj,
        reference.linear1,
        reference.linear2,
    )
    tokens = torch.randn(2, 5, 32)
    torch.testing.assert_close(layer(tokens), reference(tokens))


def test_compact_backbone_is_mirror_invariant():
    clips = torch.from_numpy(
        ARCHITECTURE_REGISTRY[Architecture.COMPACT].body_input.clips(
            Walk(simulated.simulate_2d_walk(0, view=40))
        )
    )
    network = Compact().eval()
    torch.testing.assert_close(network(clips[:, :, MIRRORED_JOINTS] * torch.tensor([-1, 1])), network(clips))


def test_hop_partition_normalizes_over_three_hops():
    partition = build_hop_partition()
    torch.testing.assert_close(partition.sum((0, 1)), torch.ones(17))
    assert [hop[:, 15].nonzero().ravel().tolist() for hop in partition] == [[15], [13], [11], [5, 12]]


@pytest.mark.parametrize(
    "create_network",
    [lambda: GaitFormer(layers=1), GaitGraph, GaitPT],
    ids=["gaitformer", "gaitgraph", "gaitpt"],
)
def test_each_architecture_exports(tmp_path, create_network, monkeypatch):
    # Depth only repeats layers, and makes an export slow.
    monkeypatch.setattr("gaitsdk_train.backbones.networks.gaitpt._LAYER_COUNT", 1)
    monkeypatch.setattr("gaitsdk_train.backbones.networks.gaitgraph._BOTTLENECKS", [(64, 256, 2)])
    network = create_network()
    preprocessing = ARCHITECTURE_REGISTRY[Architecture(type(network).__name__.lower())].original_input
    assert export_backbone(network, preprocessing, tmp_path / "model.onnx") < 1e-4
    assert Embedder(tmp_path / "model.onnx").preprocessing == preprocessing


def save_gaitgraph_checkpoint(path, weights):
    """With the training objects of the published file, and one that would create a directory if executed."""

    class CreatesDirectory:
        def __reduce__(self):
            return os.mkdir, (str(path.parent / "ran"),)

    optimizer = torch.optim.Adam(torch.nn.Linear(2, 2).parameters())
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, 10)
    options = argparse.Namespace(evaluation_fn=CreatesDirectory())
    torch.save({"opt": options, "model": weights, "optimizer": optimizer, "scheduler": scheduler}, path)
    return path


def test_read_weights_does_not_execute_pickle(tmp_path):
    weights = torch.nn.BatchNorm1d(3).state_dict()
    weights["view"] = torch.arange(12.0).reshape(3, 4).T[1:]
    actual = read_pickled_weights(save_gaitgraph_checkpoint(tmp_path / "model.pth", weights), "model")
    assert not (tmp_path / "ran").exists()
    torch.testing.assert_close({name: torch.tensor(array) for name, array in actual.items()}, dict(weights))


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: None, "Cannot read"),
        (lambda path: path.write_text("<html>"), "is corrupt"),
        (lambda path: torch.save([1], path), "is corrupt"),
        (
            lambda path: save_gaitgraph_checkpoint(path, {"weight": torch.ones(2)}),
            "not a checkpoint of GaitGraph",
        ),
        (lambda path: save_gaitgraph_checkpoint(path, {"fcn.weight": torch.ones(8, 256)}), "do not fit"),
    ],
)
def test_import_rejects_other_files(tmp_path, write, message):
    write(tmp_path / "model.pth")
    result = CliRunner().invoke(
        app, ["import-gaitgraph", f"{tmp_path}/model.pth", "-o", f"{tmp_path}/a.onnx"]
    )
    assert isinstance(result.exception, ModelError)
    assert message in str(result.exception) and "model.pth" in str(result.exception)
    assert not (tmp_path / "a.onnx").exists()


def test_published_gaitgraph_matches_original_embeddings(tmp_path, data_dir):
    weights = dict(np.load(data_dir / "gaitgraph/state_dict.npz"))
    expected = dict(np.load(data_dir / "gaitgraph/expected.npz"))
    network = load_published_gaitgraph(weights, "state_dict.npz")
    with torch.no_grad():
        actual = torch.nn.functional.normalize(network(torch.from_numpy(expected["keypoints"])))
    np.testing.assert_allclose(actual, expected["embeddings"], rtol=0, atol=1e-4)

    checkpoint = save_gaitgraph_checkpoint(
        tmp_path / "model.pth", {k: torch.tensor(v) for k, v in weights.items()}
    )
    arguments = ["import-gaitgraph", str(checkpoint), "-o", f"{tmp_path}/a.onnx"]
    assert CliRunner().invoke(app, arguments, catch_exceptions=False).exit_code == 0
    actual = Embedder(tmp_path / "a.onnx").embed_clips(expected["keypoints"])
    np.testing.assert_allclose(actual, expected["embeddings"], rtol=0, atol=1e-4)

    walk, by_body = simulated.simulate_2d_walk(0)[..., :2], get_published_preprocessing(network, Scaling.BODY)
    np.testing.assert_allclose(by_body.clips(Walk(4 * walk + 300)), by_body.clips(Walk(walk)), atol=0.01)
