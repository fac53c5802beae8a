import numpy as np
import pytest
import torch
from typer.testing import CliRunner

from gaitsdk import ModelError
from gaitsdk.embedder import SHIPPED, Embedder
from gaitsdk.poses.skeleton import MIRRORED_JOINTS
from gaitsdk.walkers import simulate_walks
from gaitsdk.walkers.sampling import Sampler
from gaitsdk_train.commands import app
from gaitsdk_train.default_embedder import training
from gaitsdk_train.default_embedder.batches import TensorSampler, simulate_windows
from gaitsdk_train.default_embedder.frame_features import FrameFeatureExtractor
from gaitsdk_train.default_embedder.sequence_training import SequenceTrainer

CPU = torch.device("cpu")


def test_default_embedder_command_trains_usable_model(tmp_path):
    path = tmp_path / "walk.onnx"
    options = ["--sites", "8", "--steps", "4", "--sites-per-step", "1", "--device", "cpu"]
    result = CliRunner().invoke(app, ["default-embedder", "-o", str(path), *options], catch_exceptions=False)
    assert result.exit_code == 0
    trained = Embedder(path)
    embeddings = np.array([trained.embed_many(walks) for walks in simulate_walks(10, 2, views=[45], seed=99)])
    assert trained.name not in SHIPPED and trained.background.embedder == trained.name
    assert ((embeddings[:, 0] @ embeddings[:, 1].T).argmax(axis=1) == np.arange(10)).mean() >= 0.5


def test_interrupted_training_resumes_to_the_same_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(training, "_CHECKPOINT_INTERVAL_STEPS", 1)
    expected = training.train_sequence_network(tmp_path / "whole.checkpoint", 2, 1, 0, CPU)
    run_step, steps = SequenceTrainer.run_step, []

    def interrupt_second_call(trainer, step, rate_fraction):
        steps.append(step)
        if len(steps) == 2:
            raise KeyboardInterrupt
        run_step(trainer, step, rate_fraction)

    monkeypatch.setattr(SequenceTrainer, "run_step", interrupt_second_call)
    path = tmp_path / "interrupted.checkpoint"
    with pytest.raises(KeyboardInterrupt):
        training.train_sequence_network(path, 2, 1, 0, CPU)
    actual = training.train_sequence_network(path, 2, 1, 0, CPU)
    assert steps == [0, 1, 1]
    torch.testing.assert_close(actual.state_dict(), expected.state_dict())
    with pytest.raises(ModelError, match="'steps': 2"):
        training.train_sequence_network(path, 3, 1, 0, CPU)


def test_simulator_gives_the_same_walks_on_numpy_and_torch():
    source, sampler = Sampler(3), TensorSampler(0, CPU)
    sampler.draw_normal = lambda *shape: torch.from_numpy(source.draw_normal(*shape))
    sampler.draw_unit = lambda *shape: torch.from_numpy(source.draw_unit(*shape))
    differences = np.abs(simulate_windows(sampler, 1).numpy() - simulate_windows(Sampler(3), 1))
    # Rounding moves a few values across the thresholds of gross errors.
    assert (differences < 0.05).mean() > 0.999


def test_frame_features_of_a_mirrored_walk_differ_only_in_sign():
    keypoints = torch.tensor(simulate_walks(1, 1, views=[70])[0][0].keypoints)[None]
    original = FrameFeatureExtractor()(keypoints)
    mirrored = FrameFeatureExtractor()(keypoints[:, :, MIRRORED_JOINTS] * torch.tensor([-1, 1, 1]))
    assert mirrored.sign == -original.sign
    torch.testing.assert_close(
        mirrored.values * mirrored.is_known, original.values * original.is_known, atol=1e-4, rtol=0
    )
