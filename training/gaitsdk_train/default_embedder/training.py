"""Building the default embedder, from a seed to an ONNX file."""

import contextlib
import hashlib
import os
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor

from gaitsdk.embedder import MODEL_KIND, SEQUENCE_FEATURES, Embedder, encode_background
from gaitsdk.errors import ModelError, UnusableWalk
from gaitsdk.io.atomic import write_atomically
from gaitsdk.poses import Walk
from gaitsdk.poses.gait_features import FEATURE_COUNT, SEQUENCE_FPS, Windows, compute_gait_features
from gaitsdk.walkers import simulate_walks
from gaitsdk.walkers.sampling import Sampler
from gaitsdk_train.backbones.checkpoints import (
    Checkpoint,
    load_weights,
    read_checkpoint,
    write_checkpoint,
)
from gaitsdk_train.default_embedder.background import fit_simulated_background
from gaitsdk_train.default_embedder.batches import PEOPLE_PER_SITE, WALKS_PER_PERSON, simulate_windows
from gaitsdk_train.default_embedder.harmonic_branch import HarmonicBranch
from gaitsdk_train.default_embedder.network import DIMENSION, OUTPUT_NAMES, WalkNetwork
from gaitsdk_train.default_embedder.sequence_network import SequenceNetwork
from gaitsdk_train.default_embedder.sequence_training import SequenceTrainer
from gaitsdk_train.export import export_onnx, serialize_with_metadata
from gaitsdk_train.progress import show_progress

_CHECKPOINT_INTERVAL_STEPS = 100
_WARM_UP_STEPS = 40
# The learning rate is constant until this last fraction of the steps.
_DECAY_FRACTION = 0.5


def train_sequence_network(
    path: Path, steps: int, sites_per_step: int, seed: int, device: torch.device
) -> SequenceNetwork:
    """Train the sequence branch, resuming from the checkpoint at `path` if there is one.

    Raises:
        ModelError: The checkpoint is corrupt or comes from a run with other settings.
    """
    settings = {"model": "default-embedder", "steps": steps, "sites_per_step": sites_per_step, "seed": seed}
    checkpoint = read_checkpoint(path) if path.exists() else Checkpoint(settings)
    if not settings.items() <= checkpoint.settings.items():
        raise ModelError(
            f"{str(path)!r} belongs to a run with the settings {checkpoint.settings}. "
            "Repeat them to resume it, or choose another output."
        )
    trainer = SequenceTrainer(sites_per_step, seed, device)
    if checkpoint.step:
        load_weights(trainer.network, checkpoint.weights, path)
        trainer.load_optimizer_states(checkpoint.optimizers)
    with show_progress("Training", steps, checkpoint.step) as advance:
        note = ""
        for step in range(checkpoint.step, steps):
            trainer.run_step(step, min((step + 1) / _WARM_UP_STEPS, 1, (1 - step / steps) / _DECAY_FRACTION))
            if (step + 1) % _CHECKPOINT_INTERVAL_STEPS == 0 or step + 1 == steps:
                weights = trainer.network.state_dict()
                write_checkpoint(
                    path, Checkpoint(settings, step + 1, weights, trainer.get_optimizer_states())
                )
                note = f"loss {trainer.mean_loss.item():.3f}"
            advance(note)
    return trainer.network.cpu().eval()


def fit_harmonic_branch(site_count: int, seed: int) -> HarmonicBranch:
    """Fit the harmonic branch to `site_count` simulated sites."""
    sampler = Sampler(seed)
    features = np.zeros((site_count, PEOPLE_PER_SITE * WALKS_PER_PERSON, FEATURE_COUNT), np.float32)
    with show_progress("Fitting harmonic features", site_count) as advance:
        for site_features in features:
            for row, keypoints in zip(site_features, simulate_windows(sampler, 1), strict=True):
                with contextlib.suppress(UnusableWalk):
                    row[:] = compute_gait_features(Walk(keypoints, SEQUENCE_FPS)).features[0]
            advance("")
    by_person = torch.from_numpy(features).unflatten(1, (PEOPLE_PER_SITE, WALKS_PER_PERSON))
    return HarmonicBranch(by_person, by_person.any(dim=-1))


def export_walk_network(
    network: WalkNetwork, path: str | os.PathLike[str], name: str | None, training: dict[str, Any]
) -> str:
    """Write `network` as an embedder, and return its name, which by default is a hash of the weights."""
    weights = b"".join(tensor.numpy().tobytes() for tensor in network.state_dict().values())
    name = name or f"walk-{hashlib.sha256(weights).hexdigest()[:12]}"
    metadata = {"name": name, "dimension": DIMENSION, "features": SEQUENCE_FEATURES, "training": training}
    examples = [compute_gait_features(walk) for (walk,) in simulate_walks(8, 1)]

    def create_inputs(batch_size: int) -> dict[str, Tensor]:
        features, keypoints = (
            torch.from_numpy(np.concatenate(part)) for part in zip(*examples[:batch_size], strict=True)
        )
        return dict(zip(Windows._fields, (features, keypoints[:, : 84 - 6 * batch_size]), strict=True))

    frame_axis = {"keypoints": {1: 2 * torch.export.Dim("frame_pairs")}}
    with tempfile.TemporaryDirectory() as directory:
        # The background model comes from the exported network's own embeddings.
        temporary_path = Path(directory, Path(path).name)
        export_onnx(network, create_inputs, OUTPUT_NAMES, temporary_path, MODEL_KIND, metadata, frame_axis)
        background = encode_background(fit_simulated_background(Embedder(temporary_path)))
        content = serialize_with_metadata(onnx.load(temporary_path), {"background": background})
    with write_atomically(path) as file:
        file.write(content)
    return name
