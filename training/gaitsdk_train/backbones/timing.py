"""Timing exported backbones against each other."""

import time
from collections.abc import Sequence

import numpy as np

from gaitsdk.embedder import Embedder
from gaitsdk_train.backbones.exporting import create_example_input

_ROUND_COUNT = 15


def measure_seconds_per_clip(embedders: Sequence[Embedder], batch_size: int = 1) -> list[float]:
    """Return each embedder's median time per clip. Runs are interleaved, so load affects all equally."""
    batches = [create_example_input(embedder.preprocessing, batch_size).numpy() for embedder in embedders]
    times = np.empty((_ROUND_COUNT, len(embedders)))
    for round_index, index in np.ndindex(times.shape):
        embedders[index].embed_clips(batches[index])  # Warms the CPU cache with this model's weights.
        start = time.perf_counter()
        embedders[index].embed_clips(batches[index])
        times[round_index, index] = time.perf_counter() - start
    return [float(median) / batch_size for median in np.median(times, axis=0)]
