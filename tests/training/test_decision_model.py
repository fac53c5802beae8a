"""Training the default decision model."""

import numpy as np
import pytest
import torch
from support.simulated_embeddings import EmbeddingGenerator

from gaitsdk import Gallery, ModelError
from gaitsdk.decisions.linking import load_linker
from gaitsdk.decisions.models import DEFAULT_MODEL_PATH, load_default_model
from gaitsdk.embedding_files import EmbeddingSet
from gaitsdk.errors import DataSetError
from gaitsdk_train.decision_model.examples import Examples
from gaitsdk_train.decision_model.fine_tuning import fine_tune
from gaitsdk_train.decision_model.labelled_galleries import simulate_labelled_galleries
from gaitsdk_train.decision_model.network import import_network
from gaitsdk_train.decision_model.training import train_simulated


def test_onnx_runtime_agrees_with_pytorch_on_the_shipped_model():
    tokens = Examples.concatenate(
        [simulate_labelled_galleries(np.random.default_rng(seed)) for seed in range(8)]
    ).tokens
    tokens = tokens.astype(np.float32)
    expected = import_network(DEFAULT_MODEL_PATH)(torch.tensor(tokens)).detach().numpy()
    assert np.allclose(load_default_model().onnx.run({"tokens": tokens})[0], expected, atol=1e-4)


def test_an_episode_depends_only_on_its_seed():
    first, second = (simulate_labelled_galleries(np.random.default_rng(3)) for _ in range(2))
    assert np.array_equal(first.tokens, second.tokens)
    assert first.targets.any(axis=1).all()
    assert first.targets[:, 0].mean() == 2 / 3


def test_a_short_run_learns_to_tell_strangers(tmp_path):
    train_simulated(tmp_path / "model.onnx", galleries=100, workers=1)
    generator, gallery = EmbeddingGenerator(40), Gallery(model=tmp_path / "model.onnx")
    generator.fill(gallery, 20)
    said = [decision.probability > 0.5 for decision in gallery.identify_many(generator.draw(np.arange(40)))]
    assert np.mean(said == (np.arange(40) < 20)) > 0.9
    assert callable(load_linker(tmp_path / "model-linker.onnx"))


def embeddings(people):
    who = np.repeat(np.arange(people), 8)
    return EmbeddingSet(
        EmbeddingGenerator(people, noise=0.9).draw(who), who, np.arange(len(who)), embedder="mine"
    )


def test_fine_tuning_ties_the_model_to_its_embedder(tmp_path):
    result = fine_tune(embeddings(40), tmp_path / "tuned.onnx", galleries=60)
    assert 0 < result.loss_after <= result.loss_before
    Gallery(model=tmp_path / "tuned.onnx", embedder="mine")
    with pytest.raises(ModelError, match="'mine'"):
        Gallery(model=tmp_path / "tuned.onnx", embedder="theirs")


def test_fine_tuning_needs_enough_people(tmp_path):
    with pytest.raises(DataSetError, match="12 people"):
        fine_tune(embeddings(5), tmp_path / "tuned.onnx")
    assert not list(tmp_path.iterdir())
