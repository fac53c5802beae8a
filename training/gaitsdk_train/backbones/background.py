"""Fitting the `BackgroundModel` that an exported backbone carries."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from gaitsdk.background import MIN_IDENTITY_COUNT, BackgroundModel
from gaitsdk.embedder import Network
from gaitsdk.poses import Preprocessing
from gaitsdk_train.backbones.clips import generate_clip_groups
from gaitsdk_train.backbones.embedding import embed_groups
from gaitsdk_train.datasets import DataSet
from gaitsdk_train.datasets.simulated import simulate_data_set

_MAX_IDENTITY_COUNT = 100
_SIMULATED_IDENTITY_COUNT = 40
_WALKS_PER_IDENTITY = 4


def fit_background(network: Network, preprocessing: Preprocessing, data: DataSet | None) -> BackgroundModel:
    """Fit a background model to a few walks of each of the first 100 identities in `data.walks`.

    Simulated walkers replace `data` if it is None or has fewer than 8 identities with a usable walk.
    """
    rng = np.random.default_rng(0)
    groups = [] if data is None else list(generate_clip_groups(_sample_walks(data, rng), preprocessing))
    # A 3D walk gives a group for each view. One random view of each walk is kept.
    groups = list({groups[index][0].source: groups[index] for index in rng.permutation(len(groups))}.values())
    if len({walk.identity for walk, _ in groups}) < MIN_IDENTITY_COUNT:
        seconds = preprocessing.frames / preprocessing.fps
        simulated = simulate_data_set(
            _SIMULATED_IDENTITY_COUNT, _WALKS_PER_IDENTITY, seconds, preprocessing.fps, seed=0
        )
        groups = list(generate_clip_groups(simulated, preprocessing))
    rows = embed_groups(groups, network)
    return BackgroundModel.fit(rows.embeddings, rows.identity, recordings=rows.recording, same_site=False)


def _sample_walks(data: DataSet, rng: np.random.Generator) -> DataSet:
    walks_by_identity = defaultdict(list)
    for walk in data.walks:
        walks_by_identity[walk.identity].append(walk)
    sampled = (
        walks[index]
        for walks in list(walks_by_identity.values())[:_MAX_IDENTITY_COUNT]
        for index in rng.permutation(len(walks))[:_WALKS_PER_IDENTITY]
    )
    return replace(data, walks=tuple(sampled))
