"""Sampling training batches with several clips for each of several identities."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from gaitsdk.poses import Preprocessing
from gaitsdk.poses.preprocessing import compute_clip_indices
from gaitsdk.validation import FloatArray
from gaitsdk_train.backbones.augmentation import Augmentation
from gaitsdk_train.backbones.clips import prepare_usable_walks, select_usable_frames
from gaitsdk_train.datasets.data_set import DataSet

_Batch = TypeVar("_Batch")


class BatchSampler:
    """Draws augmented, preprocessed clips from the usable walks of a data set."""

    def __init__(self, data: DataSet, preprocessing: Preprocessing, augmentation: Augmentation) -> None:
        walks = list(prepare_usable_walks(data, lambda walk: select_usable_frames(walk, preprocessing)))
        self._frames = np.concatenate([frames for _, frames in walks])
        self._lengths = np.array([len(frames) for _, frames in walks])
        self._offsets = self._lengths.cumsum() - self._lengths
        identities = np.array([walk.identity for walk, _ in walks])
        self._walks_by_identity = [
            np.flatnonzero(identities == identity) for identity in np.unique(identities)
        ]
        self._is_3d, self._preprocessing, self._augmentation = data.is_3d, preprocessing, augmentation

    @property
    def identity_count(self) -> int:
        return len(self._walks_by_identity)

    def draw_batch(
        self, identity_count: int, clips_per_identity: int, rng: np.random.Generator
    ) -> FloatArray:
        """Return network inputs of distinct identities, as (identities, clips, frames, 17, channels)."""
        identity_indices = rng.permutation(self.identity_count)[:identity_count]
        # An identity's walks are sampled without replacement until all have been used.
        walks = np.concatenate(
            [
                np.resize(rng.permutation(self._walks_by_identity[identity]), clips_per_identity)
                for identity in identity_indices
            ]
        )
        lengths, frames = self._lengths[walks], self._preprocessing.frames
        speeds = self._augmentation.draw_speeds(len(identity_indices), clips_per_identity, rng)
        steps = (speeds[:, None] * np.arange(frames)).round().astype(np.int64)
        starts = rng.integers(np.maximum(lengths - steps[:, -1], 1))
        indices = np.take_along_axis(compute_clip_indices(starts, steps.max() + 1, lengths), steps, axis=1)
        raw_clips = self._frames[self._offsets[walks, None] + indices]
        augmented = self._augmentation.apply(raw_clips, len(identity_indices), self._is_3d, rng)
        clips = self._preprocessing.normalize(augmented)
        return clips.reshape(-1, clips_per_identity, *clips.shape[1:])


def prefetch_batches(
    prepare_batch: Callable[[int], _Batch], steps: Iterable[int], worker_count: int
) -> Generator[_Batch, None, None]:
    """Yield `prepare_batch(step)` in order, computed ahead by `worker_count` threads, or inline for 0.

    NumPy releases the interpreter lock, and threads need no main guard in the caller's script. Closing the
    generator joins them.
    """
    if not worker_count:
        yield from map(prepare_batch, steps)
        return
    with ThreadPoolExecutor(worker_count) as executor:
        pending: deque[Future[_Batch]] = deque()
        for step in steps:
            pending.append(executor.submit(prepare_batch, step))
            if len(pending) > 2 * worker_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
