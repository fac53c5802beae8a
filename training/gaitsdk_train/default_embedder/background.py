"""The background model of an embedder, from simulated walkers."""

import contextlib

import numpy as np

from gaitsdk.background import BackgroundModel
from gaitsdk.embedder import Embedder
from gaitsdk.errors import UnusableWalk
from gaitsdk.poses import Walk
from gaitsdk.walkers import PoseEstimator, simulate_walks

# Few, because a larger simulated background outweighs a real gallery's own statistics and lowers rank-1.
_SITE_COUNT, _PEOPLE_PER_SITE, _WALKS_PER_PERSON = 3, 8, 4
# Not among the training seeds.
_SEED = 2**40


def simulate_background_walks() -> tuple[list[Walk], list[int], list[int]]:
    """Return walks, with the identity and the site of each. A site has one two-way path."""
    rng = np.random.default_rng(_SEED)
    walks = []
    for _ in range(_SITE_COUNT):
        view = rng.uniform(0, 180)
        for person_walks in simulate_walks(
            _PEOPLE_PER_SITE,
            _WALKS_PER_PERSON,
            seconds=rng.uniform(1.8, 3.2),
            views=[view, view + 180],
            estimator=PoseEstimator(degradation=(0, 1.2), diversity=1),
            variability=rng.uniform(0.2, 1),
            seed=rng,
        ):
            walks += person_walks
    identities = [row // _WALKS_PER_PERSON for row in range(len(walks))]
    return walks, identities, [identity // _PEOPLE_PER_SITE for identity in identities]


def fit_simulated_background(embedder: Embedder) -> BackgroundModel:
    """Fit a background model to `simulate_background_walks`."""
    rows = []
    for walk, identity, site in zip(*simulate_background_walks(), strict=True):
        with contextlib.suppress(UnusableWalk):
            rows.append((embedder.embed(walk), identity, str(site)))
    embeddings, identities, sites = zip(*rows, strict=True)
    return BackgroundModel.fit(embeddings, identities, sources=sites, same_site=False, embedder=embedder.name)
