"""Simulated walkers: varied bodies, gaits and cameras, with a pose estimator's errors."""

from collections.abc import Sequence

import numpy as np

from gaitsdk.poses.walk import DEFAULT_FPS, Walk
from gaitsdk.walkers.estimator import PoseEstimator
from gaitsdk.walkers.sampling import Sampler
from gaitsdk.walkers.sites import SiteLayout, simulate_sites

__all__ = ["PoseEstimator", "simulate_walks"]


def simulate_walks(
    people: int,
    walks_each: int,
    *,
    seconds: float = 3.0,
    fps: float = DEFAULT_FPS,
    views: Sequence[float] | None = None,
    estimator: PoseEstimator | None = None,
    variability: float = 0.0,
    seed: int | np.random.Generator = 0,
) -> list[list[Walk]]:
    """Simulate several walks of several people.

    Args:
        people: The number of people.
        walks_each: The number of walks of each.
        seconds: The duration of each walk.
        fps: The frame rate.
        views: Camera azimuths to choose from, in degrees from the front. The default is uniform.
        estimator: The simulated pose estimator. The default is a typical one.
        variability: From 0 to 1: how often people change their pace or clothes, carry things, turn or stop.
        seed: A seed or a generator. The same seed gives the same walks.

    Returns:
        A list of walks for each person.
    """
    rng = np.random.default_rng(seed)
    layout = SiteLayout(1, people, walks_each)
    # The views have their own generator, so that their number does not change the people.
    (view_rng,) = rng.spawn(1)
    row_count = layout.row_count
    degrees = view_rng.uniform(0, 360, row_count) if views is None else view_rng.choice(views, row_count)
    times = np.arange(max(round(seconds * fps), 1), dtype=np.float32) / np.float32(fps)
    keypoints = simulate_sites(
        Sampler(rng),
        layout,
        times=np.tile(times, (row_count, 1)),
        fps=fps,
        views=np.radians(degrees).astype(np.float32),
        estimator=estimator or PoseEstimator.typical(),
        variability=(variability, variability),
    )
    return [
        [Walk(walk, fps) for walk in person_keypoints]
        for person_keypoints in keypoints.reshape(people, walks_each, *keypoints.shape[1:])
    ]
