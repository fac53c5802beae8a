"""The tokens, thresholds and probabilities of one small simulated gallery.

Only a deliberate change to the decision model may alter them. Run this file to record the new values.
"""

from pathlib import Path

import numpy as np
import pytest

from gaitsdk import Gallery, _core

EXPECTED_PATH = Path(__file__).parents[1] / "data" / "pinned_decisions.npz"
TARGET_FPIRS = (0.2, 0.01, 0.001)


def draw_embeddings(identity_indices, seed):
    """Sums of integers, which are the same on every platform."""
    centres = np.random.default_rng(0).integers(-8, 9, (40, 24))
    noise = np.random.default_rng(seed).integers(-7, 8, (len(identity_indices), 24))
    return (centres[identity_indices] + noise).astype(np.float32)


def compute_outputs():
    labels = np.repeat(np.arange(12), 4)
    vectors, probes = draw_embeddings(labels, seed=1), draw_embeddings(np.arange(24), seed=2)
    core, zeros = _core.Core(24), np.zeros(len(labels))
    core.add(vectors, (np.arange(1, len(labels) + 1), labels + 1, zeros + 1, zeros, zeros, zeros))
    core.refit()
    tokens = np.empty((len(probes), 7, 128), np.float32)
    core.write_tokens(probes, (), tokens)

    gallery = Gallery()
    gallery.add(vectors, labels)
    decisions = [gallery.identify_many(probes, target_fpir=fpir) for fpir in TARGET_FPIRS]
    thresholds = [gallery._engine.thresholds.compute_known_threshold(fpir) for fpir in TARGET_FPIRS]
    enrolled = gallery.enroll_many(draw_embeddings(np.arange(60) % 20, seed=3))
    gallery.resolve()
    return {
        "tokens": tokens,
        "known_thresholds": np.array(thresholds),
        "probabilities": np.array([[d.probability, d.candidates[0].probability] for d in decisions[1]]),
        "statuses": np.array([[str(d.status) for d in row] for row in decisions]),
        "enrolled_names": np.array([str(d.identity) for d in enrolled]),
        "resolved_names": np.array([str(gallery.sample(d.sample_id).identity) for d in enrolled]),
    }


@pytest.fixture(scope="module")
def outputs():
    return compute_outputs()


@pytest.mark.parametrize("name", ["tokens", "known_thresholds", "probabilities"])
def test_values_match_recorded_values(outputs, name):
    with np.load(EXPECTED_PATH) as expected:
        np.testing.assert_allclose(outputs[name], expected[name], atol=2e-3)


@pytest.mark.parametrize("name", ["statuses", "enrolled_names", "resolved_names"])
def test_decisions_match_recorded_decisions(outputs, name):
    with np.load(EXPECTED_PATH) as expected:
        assert outputs[name].tolist() == expected[name].tolist()


if __name__ == "__main__":
    np.savez_compressed(EXPECTED_PATH, **compute_outputs())
