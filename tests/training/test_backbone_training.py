import subprocess
import sys
import threading
from dataclasses import replace

import numpy as np
import pytest
import torch
from support import simulated_walks as simulated
from torch import nn

from gaitsdk import Embedder, Gallery
from gaitsdk.errors import DataSetError, InvalidArgument, ModelError
from gaitsdk.poses import Preprocessing
from gaitsdk.poses.skeleton import compute_lengths
from gaitsdk_train.backbones import Augmentation, Recipe, train_backbone
from gaitsdk_train.backbones.background import fit_background
from gaitsdk_train.backbones.batches import BatchSampler, prefetch_batches
from gaitsdk_train.backbones.checkpoints import read_checkpoint
from gaitsdk_train.backbones.exporting import create_clip_embedder
from gaitsdk_train.datasets import Split, read_data_set, split_data_set

RECIPE = Recipe(steps=40, batch_people=6, learning_rate=0.01, validations=4)


class Interrupted(BaseException):
    pass


class CustomNetwork(nn.Module):
    def __init__(self, dimension=16, interrupt_step=None):
        super().__init__()
        torch.manual_seed(0)
        self.layers = nn.Sequential(nn.BatchNorm1d(34), nn.Conv1d(34, 32, 1), nn.ReLU(), nn.Dropout(0.1))
        self.head = nn.Linear(32, dimension)
        self.steps, self.interrupt_step = 0, interrupt_step

    def forward(self, keypoints):
        if self.training:
            self.steps += 1
            if self.steps == self.interrupt_step:
                raise Interrupted
        return self.head(self.layers(keypoints.flatten(2).transpose(1, 2)).mean(2))


@pytest.fixture(scope="module", autouse=True)
def use_deterministic_convolutions():
    with torch.backends.cudnn.flags(enabled=True, deterministic=True):
        yield


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return read_data_set(simulated.write_packed(tmp_path_factory.mktemp("walks") / "walks.npz", range(20)))


@pytest.fixture(scope="module")
def trained(data, tmp_path_factory):
    network = CustomNetwork()
    return network, train_backbone(network, data, tmp_path_factory.mktemp("run") / "mine.onnx", recipe=RECIPE)


def test_custom_module_is_trained_and_exported(trained):
    network, result = trained
    assert list(result.validations) == [10, 20, 30, 40]
    assert result.validations[result.best_step] == max(result.validations.values())
    assert result.test.identity_count == 4 and result.test.rank1 > 0.5
    embedder, clips = Embedder(result.path), torch.rand(3, 48, 17, 2)
    assert (embedder.dimension, embedder.preprocessing) == (16, Preprocessing(fps=30))
    expected = nn.functional.normalize(network(clips)).detach()
    np.testing.assert_allclose(embedder.embed_clips(clips.numpy()), expected, atol=1e-5)


def test_gallery_uses_background_of_trained_backbone(trained):
    embedder = Embedder(trained[1].path)
    # The 4 test identities are excluded.
    assert embedder.background.identity_count == 16
    with Gallery(embedder=embedder) as gallery:
        assert gallery.background.to_bytes() == embedder.background.to_bytes()


def test_background_of_few_identities_is_simulated(data):
    embed_clips = create_clip_embedder(CustomNetwork(), torch.device("cpu"))
    background = fit_background(embed_clips, Preprocessing(), data.select_identities(data.identities[:7]))
    assert background.to_bytes() == fit_background(embed_clips, Preprocessing(), None).to_bytes()
    assert background.identity_count > 30


def test_interrupted_run_resumes_to_identical_weights(data, trained, tmp_path):
    with pytest.raises(Interrupted):
        train_backbone(CustomNetwork(interrupt_step=26), data, tmp_path / "mine.onnx", recipe=RECIPE)
    assert not (tmp_path / "mine.onnx").exists()
    network = CustomNetwork()
    train_backbone(network, data, tmp_path / "mine.onnx", recipe=RECIPE)
    assert network.steps == 20
    resumed, uninterrupted = (
        read_checkpoint(directory / "mine.checkpoint") for directory in (tmp_path, trained[1].path.parent)
    )
    torch.testing.assert_close(resumed.weights, uninterrupted.weights, rtol=0, atol=0)
    assert Embedder(tmp_path / "mine.onnx").name == Embedder(trained[1].path).name


def test_resume_rejects_different_settings(data, trained):
    path = trained[1].path
    before = path.with_suffix(".checkpoint").read_bytes()
    with pytest.raises(InvalidArgument, match="seed 0, not 1"):
        train_backbone(CustomNetwork(), data, path, recipe=replace(RECIPE, seed=1))
    with pytest.raises(InvalidArgument, match="other people"):
        train_backbone(CustomNetwork(), data, path, recipe=RECIPE, split=split_data_set(data, test="0-3"))
    assert path.with_suffix(".checkpoint").read_bytes() == before


def test_restart_discards_corrupt_checkpoint(data, tmp_path):
    (tmp_path / "mine.checkpoint").write_bytes(b"PK")
    with pytest.raises(ModelError, match=r"mine\.checkpoint.*corrupt"):
        train_backbone(CustomNetwork(), data, tmp_path / "mine.onnx", recipe=RECIPE)
    with pytest.raises(Interrupted):
        train_backbone(
            CustomNetwork(interrupt_step=12), data, tmp_path / "mine.onnx", recipe=RECIPE, restart=True
        )
    assert read_checkpoint(tmp_path / "mine.checkpoint").step == 10


def test_fine_tuning_starts_from_the_best_weights(data, trained, tmp_path):
    network, start = CustomNetwork(interrupt_step=1), trained[1].path.with_suffix(".checkpoint")
    with pytest.raises(Interrupted):
        train_backbone(network, data, tmp_path / "tuned.onnx", recipe=RECIPE, fine_tune=start)
    torch.testing.assert_close(network.state_dict(), trained[0].state_dict())
    with pytest.raises(ModelError, match=r"head\.weight is \(16, 32\) there and \(8, 32\) here"):
        train_backbone(CustomNetwork(8), data, tmp_path / "tuned.onnx", fine_tune=start)
    with pytest.raises(DataSetError, match="trained or validated on test person '0'"):
        train_backbone(
            CustomNetwork(),
            data,
            tmp_path / "tuned.onnx",
            fine_tune=start,
            split=split_data_set(data, test="0-3"),
        )
    with pytest.raises(InvalidArgument, match="would overwrite"):
        train_backbone(CustomNetwork(), data, trained[1].path, fine_tune=start, restart=True)


@pytest.mark.parametrize(
    ("overrides", "error", "message"),
    [
        ({"network": nn.Linear(2, 4)}, ModelError, r"to \(batch, dimension\).*gave \(2, 48, 17, 4\)"),
        ({"network": nn.Linear(3, 4)}, ModelError, r"must map \(batch, 48, 17, 2\)"),
        ({"recipe": Recipe(frame_stride=2)}, InvalidArgument, "trains on all frames.*frame_stride=1"),
        ({"device": "cuda:99"}, InvalidArgument, "no cuda:99"),
        ({"split": Split(["0", "1"], ["2", "3"], ["1", "4"])}, DataSetError, "'1' is among both"),
        ({"preprocessing": Preprocessing(frames=400)}, DataSetError, "too short"),
    ],
)
def test_invalid_arguments_are_rejected_before_writing(data, tmp_path, overrides, error, message):
    with pytest.raises(error, match=message):
        train_backbone(
            **{
                "network": CustomNetwork(interrupt_step=1),
                "data": data,
                "output": tmp_path / "a.onnx",
                **overrides,
            }
        )
    assert not list(tmp_path.iterdir())


def test_divergence_stops_the_run(data, tmp_path):
    network = CustomNetwork()
    nn.init.constant_(network.head.bias, float("nan"))
    with pytest.raises(ModelError, match="diverged at step 1"):
        train_backbone(network, data, tmp_path / "a.onnx", recipe=RECIPE)


@pytest.mark.parametrize(
    "overrides", [{"steps": 0}, {"batch_clips": 1}, {"learning_rate": np.nan}, {"loss": "l2"}]
)
def test_recipe_rejects_invalid_field(overrides):
    with pytest.raises(InvalidArgument, match=next(iter(overrides))):
        Recipe(**overrides)


def test_batch_has_several_clips_per_identity(data):
    clips = BatchSampler(data, Preprocessing(), Augmentation()).draw_batch(5, 4, np.random.default_rng(0))
    assert (clips.shape, clips.dtype) == ((5, 4, 48, 17, 2), np.float32)
    assert len(np.unique(clips.reshape(20, -1), axis=0)) == 20


@pytest.mark.parametrize("worker_count", [0, 3])
def test_prefetch_keeps_step_order(worker_count):
    assert list(prefetch_batches(str, range(20), worker_count)) == [str(step) for step in range(20)]


def test_closing_prefetch_joins_workers():
    thread_count = threading.active_count()
    batches = prefetch_batches(str, range(10**9), 2)
    assert next(batches) == "0"
    batches.close()
    assert threading.active_count() == thread_count


def test_pretraining_precedes_steps_on_data_set(data, tmp_path):
    network, batch_sizes = CustomNetwork(interrupt_step=7), []
    network.register_forward_pre_hook(
        lambda module, inputs: batch_sizes.append(len(inputs[0])) if module.training else None
    )
    recipe = Recipe(steps=4, pretraining_steps=3, batch_people=8, batch_clips=2, validations=2)
    split = split_data_set(data, train="0-4", validation="5-6")
    with pytest.raises(Interrupted):
        train_backbone(network, data, tmp_path / "a.onnx", recipe=recipe, split=split)
    # Only the simulator has 8 identities to fill a batch with.
    assert batch_sizes == [16] * 3 + [10] * 4
    assert list(read_checkpoint(tmp_path / "a.checkpoint").validations) == [5]


def test_checkpoint_without_later_settings_resumes(data, tmp_path):
    with pytest.raises(Interrupted):
        train_backbone(CustomNetwork(interrupt_step=12), data, tmp_path / "a.onnx", recipe=RECIPE)
    stored = torch.load(tmp_path / "a.checkpoint")
    del stored["settings"]["frame_stride"], stored["settings"]["pretraining_steps"]
    for state in stored["optimizers"]:
        state["param_groups"][0]["lr"] = 0.5
    torch.save(stored, tmp_path / "a.checkpoint")
    with pytest.raises(Interrupted):
        train_backbone(CustomNetwork(interrupt_step=12), data, tmp_path / "a.onnx", recipe=RECIPE)
    assert read_checkpoint(tmp_path / "a.checkpoint").step == 20


def test_bone_scaling_is_per_identity_and_preserves_angles():
    clip = simulated.simulate_2d_walk(0).astype(np.float32)
    changed = Augmentation(mirror=0, noise=0).apply(np.stack([clip] * 4), 2, False, np.random.default_rng(0))
    np.testing.assert_array_equal(changed[0], changed[1])
    shin, new_shins = clip[:, 15, :2] - clip[:, 13, :2], changed[:, :, 15, :2] - changed[:, :, 13, :2]
    factors = (compute_lengths(new_shins) / compute_lengths(shin)).mean(axis=1)
    assert abs(factors[0] - factors[2]) > 0.005
    np.testing.assert_allclose(new_shins, factors[:, None, None] * shin, atol=0.001)


TWO_PROCESS_SCRIPT = """
import os, sys, torch
from gaitsdk_train.backbones import Recipe, train_backbone
from gaitsdk_train.datasets import read_data_set

rank = os.environ["RANK"]
network = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(48 * 17 * 2, 8))
steps = []

@network.register_forward_pre_hook
def record_step(module, inputs):
    if module.training:
        steps.append((inputs[0], module[1].weight.detach().clone()))

train_backbone(network, read_data_set(sys.argv[1]), f"machine{rank}/a.onnx", recipe=Recipe(3, validations=1),
               device="cpu")
torch.save(steps, f"steps{rank}.pt")
"""


def test_two_processes_synchronize_weights_across_batches(data, tmp_path):
    (tmp_path / "train.py").write_text(TWO_PROCESS_SCRIPT)
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    command = [*launcher, "--local-addr=127.0.0.1", "train.py", data.path]
    subprocess.run(command, cwd=tmp_path, check=True, timeout=300)
    first, second = (torch.load(tmp_path / f"steps{rank}.pt") for rank in (0, 1))
    assert len(first) == 3 and not torch.equal(first[0][1], first[2][1])
    for (batch, weights), (other_batch, other_weights) in zip(first, second, strict=True):
        assert not torch.equal(batch, other_batch) and torch.equal(weights, other_weights)
    assert Embedder(tmp_path / "machine0/a.onnx").dimension == 8
    assert not (tmp_path / "machine1").exists()
