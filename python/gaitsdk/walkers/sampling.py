"""Random arrays for the simulator, whose code runs on NumPy arrays and on training tensors alike."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

# A NumPy array or a torch tensor of float32, according to the Sampler in use.
Array = Any


class Sampler:
    """Draws float32 NumPy arrays. A subclass for another array library overrides `xp` and three methods.

    The simulator calls only those functions of `xp` that NumPy and PyTorch have in common.
    """

    xp: Any = np

    def __init__(self, seed: int | np.random.Generator = 0) -> None:
        self._rng = np.random.default_rng(seed)

    def to_array(self, values: ArrayLike) -> Array:
        return np.asarray(values, np.float32)

    def draw_normal(self, *shape: int) -> Array:
        return self._rng.standard_normal(shape, np.float32)

    def draw_unit(self, *shape: int) -> Array:
        """Draw uniformly from [0, 1)."""
        return self._rng.random(shape, np.float32)

    def draw_uniform(self, low: float, high: float, *shape: int) -> Array:
        return low + (high - low) * self.draw_unit(*shape)

    def draw_log_uniform(self, low: float, high: float, *shape: int) -> Array:
        return self.xp.exp(self.draw_uniform(math.log(low), math.log(high), *shape))

    def draw_bernoulli(self, probability: Array | float, *shape: int) -> Array:
        """Draw 1.0 with `probability`, otherwise 0.0."""
        return self.to_array(self.draw_unit(*shape) < probability)

    def draw_sign(self, *shape: int) -> Array:
        return 2 * self.draw_bernoulli(0.5, *shape) - 1

    def draw_one_hot(self, probabilities: Sequence[float], count: int) -> Array:
        """Draw `count` categories, as an array of shape (count, len(probabilities))."""
        edges = self.to_array(np.cumsum([0, *probabilities[:-1], 2]))
        draws = self.draw_unit(count, 1)
        return self.to_array((edges[:-1] <= draws) & (draws < edges[1:]))

    def draw_smooth_noise(self, period_frames: float, row_count: int, frame_count: int, *shape: int) -> Array:
        """Draw unit-variance noise (row_count, frame_count, *shape) that decorrelates in `period_frames`."""
        positions = np.arange(frame_count) / max(period_frames, 1.0) + 0.3
        indices = positions.astype(int).tolist()
        angles = self.to_array((positions % 1 * np.pi / 2).reshape(-1, *[1] * len(shape)))
        knots = self.draw_normal(row_count, indices[-1] + 2, *shape)
        return knots[:, indices] * self.xp.cos(angles) + knots[:, 1:][:, indices] * self.xp.sin(angles)

    def repeat_rows(self, values: Array, row_count: int) -> Array:
        """Repeat each row of `values` consecutively, so that there are `row_count` rows."""
        shape = (len(values), row_count // len(values), *values.shape[1:])
        return self.xp.broadcast_to(values[:, None], shape).reshape(row_count, *values.shape[1:])
