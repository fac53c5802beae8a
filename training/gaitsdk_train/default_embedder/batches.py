"""Training data, simulated on the training device. A site has its own estimator, cameras and people."""

import math

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from gaitsdk.poses.gait_features import SEQUENCE_FPS
from gaitsdk.walkers import PoseEstimator
from gaitsdk.walkers.sampling import Array, Sampler
from gaitsdk.walkers.sites import SiteLayout, simulate_sites

PEOPLE_PER_SITE = 32
WALKS_PER_PERSON = 4
WALKS_PER_SITE = PEOPLE_PER_SITE * WALKS_PER_PERSON
FRAME_COUNT = 64
_MIN_SECONDS = 0.9
_ESTIMATORS = PoseEstimator(degradation=(0.0, 1.3), diversity=1.0)
_VARIABILITY = (0.1, 1.0)
_FRAME_RATE_PROBABILITIES = {25: 0.5, 30: 0.25, 20: 0.04, 15: 0.08, 12: 0.03, 10: 0.05, 7.5: 0.03, 5: 0.02}


class TensorSampler(Sampler):
    """Draws tensors on `device`."""

    xp = torch

    def __init__(self, seed: int, device: torch.device) -> None:
        self._device = device
        self._generator = torch.Generator(device).manual_seed(seed)

    def to_array(self, values: ArrayLike | Tensor) -> Tensor:
        if not isinstance(values, Tensor):
            values = torch.from_numpy(np.array(values, np.float32))
        return values.to(self._device, torch.float32, non_blocking=True)

    def draw_normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self._generator, device=self._device)

    def draw_unit(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self._generator, device=self._device)


def simulate_windows(sampler: Sampler, site_count: int) -> Array:
    """Return keypoints (site_count * WALKS_PER_SITE, FRAME_COUNT, 17, 3) on the network's time grid.

    Frames that a window's duration or frame rate leaves empty are zeros.
    """
    xp, layout = sampler.xp, SiteLayout(site_count, PEOPLE_PER_SITE, WALKS_PER_PERSON)
    row_count = layout.row_count

    def draw_frame_rates(count: int) -> Array:
        chosen = sampler.draw_one_hot(list(_FRAME_RATE_PROBABILITIES.values()), count)
        return (chosen * sampler.to_array(list(_FRAME_RATE_PROBABILITIES))).sum(axis=1)

    fps = sampler.repeat_rows(draw_frame_rates(site_count), row_count)
    fps = xp.where(sampler.draw_unit(row_count) < 0.1, draw_frame_rates(row_count), fps)[:, None]
    grid = sampler.to_array(range(FRAME_COUNT)) / SEQUENCE_FPS
    times = xp.round(grid * fps) / fps
    has_frame = xp.abs(times - grid) <= 0.501 / SEQUENCE_FPS
    durations = _MIN_SECONDS + 2.1 * xp.sqrt(sampler.draw_unit(row_count, 1))
    keypoints = simulate_sites(
        sampler,
        layout,
        times=xp.where(has_frame, times, grid),
        fps=SEQUENCE_FPS,
        views=_draw_views(sampler, site_count, row_count),
        estimator=_ESTIMATORS,
        variability=_VARIABILITY,
    )
    return keypoints * (has_frame & (grid < durations))[:, :, None, None]


def _draw_views(sampler: Sampler, site_count: int, row_count: int) -> Array:
    """Half of the sites have a main path, which people follow in both directions and often side-on."""
    xp = sampler.xp
    paths = sampler.draw_uniform(0, 2 * math.pi, site_count)
    paths = xp.where(sampler.draw_unit(site_count) < 0.45, math.pi / 2, paths)
    views = sampler.repeat_rows(paths, row_count) + math.pi * sampler.draw_bernoulli(0.5, row_count)
    views = views + 0.1 * sampler.draw_normal(row_count)
    path_fraction = sampler.draw_bernoulli(0.5, site_count) * sampler.draw_uniform(0.6, 1.3, site_count)
    is_on_path = sampler.draw_unit(row_count) < sampler.repeat_rows(path_fraction, row_count)
    return xp.where(is_on_path, views, sampler.draw_uniform(0, 2 * math.pi, row_count))
