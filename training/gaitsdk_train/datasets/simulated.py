"""A data set of simulated walkers, for pretraining."""

from pathlib import Path

import numpy as np

from gaitsdk.walkers import simulate_walks
from gaitsdk_train.datasets.data_set import DataSet, LabelledWalk, Layout

# Each call of the simulator draws one population, with its own mean body and gait.
_IDENTITIES_PER_POPULATION = 100


def simulate_data_set(
    identity_count: int, walks_per_identity: int, seconds: float, fps: float, seed: int
) -> DataSet:
    """Return simulated 2D walks from random views. The same arguments always give the same walks."""
    rng, walks = np.random.default_rng(seed), []
    for first in range(0, identity_count, _IDENTITIES_PER_POPULATION):
        count = min(_IDENTITIES_PER_POPULATION, identity_count - first)
        population = simulate_walks(count, walks_per_identity, seconds=seconds, fps=fps, seed=rng)
        walks += [
            LabelledWalk(walk, str(identity), f"{identity}-{index}", f"simulated walk {identity}-{index}")
            for identity, identity_walks in enumerate(population, first)
            for index, walk in enumerate(identity_walks)
        ]
    return DataSet(Path("simulated walkers"), Layout.FOLDERS, tuple(walks))
