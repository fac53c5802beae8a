import copy
from itertools import permutations, product

import numpy as np
import pytest
import torch
from torch import nn

from gaitsdk_train.backbones import ARCHITECTURE_REGISTRY, Architecture, Recipe
from gaitsdk_train.backbones.checkpoints import load_weights
from gaitsdk_train.backbones.exporting import create_example_input
from gaitsdk_train.backbones.losses import compute_contrastive_loss, compute_triplet_loss
from gaitsdk_train.backbones.muon import Muon
from gaitsdk_train.backbones.networks import GaitFormer, GaitPT
from gaitsdk_train.backbones.optimization import Optimization
from gaitsdk_train.backbones.process_group import ProcessGroup


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


@pytest.fixture
def embeddings(seed_torch):
    return nn.functional.normalize(torch.randn(4, 1, 8) + torch.randn(4, 3, 8), dim=2)


def test_triplet_loss_matches_enumerated_triplets(embeddings):
    violations = [
        float(anchor.dist(positive) - anchor.dist(negative)) + 0.2
        for own, other in permutations(embeddings, 2)
        for (anchor, positive), negative in product(permutations(own, 2), other)
    ]
    assert min(violations) < 0 < max(violations)
    expected = np.mean([violation for violation in violations if violation > 0])
    assert float(compute_triplet_loss(embeddings)) == pytest.approx(expected, abs=1e-5)


def test_contrastive_loss_matches_enumerated_pairs(embeddings):
    rows = embeddings.flatten(0, 1).double().numpy()
    terms = [
        np.log(np.exp(np.delete(rows, anchor, 0) @ rows[anchor] / 0.1).sum())
        - rows[positive] @ rows[anchor] / 0.1
        for anchor, positive in permutations(range(12), 2)
        if anchor // 3 == positive // 3
    ]
    assert float(compute_contrastive_loss(embeddings)) == pytest.approx(np.mean(terms), abs=1e-4)


def test_muon_continues_from_state_of_pytorch_muon():
    expected = [torch.randn(shape) for shape in [(8, 24), (24, 8), (8, 24)]]
    reference = torch.optim.Muon(expected, lr=0.1, weight_decay=0.5, adjust_lr_fn="match_rms_adamw")
    for weight in expected:
        weight.grad = torch.randn_like(weight)
    reference.step()
    initial, actual = ([weight.clone() for weight in expected] for _ in range(2))
    optimizer = Muon(actual, torch.tensor(0.1), 0.5, torch.float32)
    optimizer.load_state_dict(
        optimizer.state_dict() | {"state": copy.deepcopy(reference.state_dict()["state"])}
    )
    for first, second in zip(expected, actual, strict=True):
        first.grad = second.grad = torch.randn_like(first)
    reference.step()
    optimizer.step()
    assert (actual[0] - initial[0]).abs().max() > 0.1
    # PyTorch's computes in bfloat16.
    torch.testing.assert_close(actual, expected, rtol=0, atol=0.005)


def test_fitted_input_is_centered_and_decorrelated():
    network, clips = GaitFormer(layers=1), 100 + torch.randn(64, 48, 17, 3) + torch.randn(64, 48, 1, 3)
    network.fit_input(clips)
    points = (clips[..., :2].reshape(-1, 34) - network.input_mean) @ network.input_whitening
    torch.testing.assert_close(points.mean(0), torch.zeros(34), rtol=0, atol=1e-3)
    torch.testing.assert_close(points.T.cov(), torch.eye(34), rtol=0, atol=0.03)


@pytest.mark.parametrize(("frame_stride", "frame_count"), [(1, 48), (4, 12), (5, 10), (100, 1)])
def test_frame_stride_applies_only_to_training(frame_stride, frame_count):
    network, clips = GaitFormer(layers=2), torch.randn(2, 48, 17, 3, requires_grad=True)
    network.frame_stride = frame_stride
    for is_training, expected_count in ((True, frame_count), (False, 48)):
        (gradient,) = torch.autograd.grad(network.train(is_training)(clips)[0, 0], clips)
        is_read = gradient[0].flatten(1).any(dim=1)
        assert is_read[0] and is_read.sum() == expected_count


@pytest.mark.parametrize("dimension", [4, 512])
def test_fitted_readout_suppresses_variation_within_identities(dimension):
    network = GaitFormer(dimension, frames=8, layers=1).eval()
    clips = 0.3 * torch.randn(80, 1, 1, 17, 3) + torch.zeros(80, 4, 8, 17, 3)
    clips[..., :2, :] += 2 * torch.randn(80, 4, 1, 2, 3)

    def compute_held_out_loss():
        embeddings = nn.functional.normalize(network(clips[64:].flatten(0, 1)))
        return compute_contrastive_loss(embeddings.unflatten(0, (16, 4)))

    initial_loss = compute_held_out_loss()
    network.fit_readout([clips[:64]])
    assert compute_held_out_loss() < 0.7 * initial_loss
    embeddings = network(clips[:64].flatten(0, 1))
    assert (embeddings.mean(0).abs() < 1e-3 * embeddings.std(0)).all()


def test_gaitformer_output_equals_first_token_of_full_encoder():
    network, clips = GaitFormer(layers=2).eval(), torch.randn(2, 48, 17, 3)
    expected = network(clips)
    network.encoder[-1].first_token_only = False
    torch.testing.assert_close(network(clips), expected)


@pytest.mark.parametrize("network_type", [GaitFormer, GaitPT])
def test_weights_without_normalizations_load_with_identity_maps(network_type):
    network, clips = network_type().eval(), torch.randn(1, 48, 17, 3)
    network.fit_input(3 * clips)
    load_weights(network, dict(network.named_parameters()), "released.checkpoint")
    expected = network.head(network.extract_features(clips, None))
    torch.testing.assert_close(network(clips), expected, rtol=1e-4, atol=1e-5)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("architecture", Architecture)
def test_cuda_graph_matches_eager_steps(architecture, monkeypatch):
    spec = ARCHITECTURE_REGISTRY[architecture]
    batches = create_example_input(spec.body_input, 8 * 16).unflatten(0, (8, 8, 2))

    def train_network():
        network = spec.build_network().cuda()
        network.frame_stride = 4
        recipe = Recipe(steps=8, loss=spec.recipe.loss, learning_rate=1e-3)
        optimization = Optimization(network, recipe, ProcessGroup(torch.device("cuda", 0)))
        for step, clips in enumerate(batches):
            torch.manual_seed(step)
            optimization.run_step(clips, step)
        return optimization.collect_loss(), nn.utils.parameters_to_vector(network.parameters()).cpu()

    initial = nn.utils.parameters_to_vector(spec.build_network().parameters())
    with torch.backends.cudnn.flags(enabled=True, deterministic=True):
        graph_loss, graph_weights = train_network()
        monkeypatch.setattr("gaitsdk_train.backbones.optimization._CAPTURABLE_NETWORKS", ())
        eager_loss, eager_weights = train_network()
    assert graph_loss == pytest.approx(eager_loss, rel=0.01)
    assert graph_weights.dist(eager_weights) < 0.1 * initial.dist(eager_weights)
