"""Check that a gallery file gives the same decisions on two machines, with simulated embeddings.

Run `compare_decisions.py record DIRECTORY` on one, copy the directory, and run `check` on the other.
"""

import argparse
import platform
import sys
from pathlib import Path

import numpy as np

from gaitsdk import Gallery

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.simulated_embeddings import EmbeddingGenerator

# One gallery is scanned in full, and the other is searched through its saved index.
IDENTITY_COUNTS = (100, 3000)
PROBE_COUNT = 400
# Enough that many probes fall near a threshold, where rounding could change a decision.
NOISE = 0.8
TOLERANCE = 1e-3


def identify_probes(path: Path, probes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    with Gallery(path, read_only=True) as gallery:
        decisions = gallery.identify_many(probes)
    outcomes = [f"{decision.status} {decision.identity}" for decision in decisions]
    return np.array(outcomes), np.array([decision.probability for decision in decisions])


def record_decisions(path: Path, identity_count: int) -> None:
    generator = EmbeddingGenerator(2 * identity_count, noise=NOISE)
    with Gallery(path) as gallery:
        generator.fill(gallery, identity_count)
    probes = generator.draw(generator.rng.integers(2 * identity_count, size=PROBE_COUNT))
    np.savez(path.with_suffix(".npz"), probes, *identify_probes(path, probes))


def check_decisions(path: Path, identity_count: int) -> None:
    probes, expected, expected_probabilities = np.load(path.with_suffix(".npz")).values()
    outcomes, probabilities = identify_probes(path, probes)
    changed_count, max_difference = (
        np.sum(outcomes != expected),
        np.abs(probabilities - expected_probabilities).max(),
    )
    print(
        f"{platform.machine()}, {identity_count} identities: "
        f"{changed_count} of {len(probes)} decisions differ, "
        f"and probabilities by at most {max_difference:.1e}"
    )
    if changed_count or max_difference > TOLERANCE:
        sys.exit("The two machines disagree.")


if __name__ == "__main__":
    steps = {"record": record_decisions, "check": check_decisions}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=steps)
    parser.add_argument("directory", type=Path)
    arguments = parser.parse_args()
    for identity_count in IDENTITY_COUNTS:
        steps[arguments.step](arguments.directory / f"{identity_count}.gallery", identity_count)
