"""Detecting that part of a gallery was recorded under other conditions than the rest."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gaitsdk.results import json_result
from gaitsdk.state.gallery_state import GalleryState, SampleColumns
from gaitsdk.state.records import UNASSIGNED_ID
from gaitsdk.validation import FloatArray, IndexArray

_MAX_SAMPLE_COUNT = 20_000
_MAX_SOURCE_COUNT = 64
_TIME_SPLIT_COUNT = 16
# Each side needs this many identities or unsure samples, or its mean would be a few people's traits.
_MIN_GROUP_COUNT = 6
_MIN_MAGNITUDE = 0.5
# The squared distance between the two means must be this many times its expected value under no shift.
_MIN_SIGNIFICANCE = 5


@json_result
class Shift(NamedTuple):
    """Samples whose embeddings are displaced together, as a new camera or a moved one causes.

    Attributes:
        source: The source that differs from the others, or None if the samples were told apart by time.
        since: If `source` is None, the time of the first displaced sample, in seconds since 1970.
        sample_count: How many of the examined samples are displaced.
        magnitude: The length of the displacement, relative to the spread of the embeddings.
    """

    source: str | None
    since: float | None
    sample_count: int
    magnitude: float


def find_shifts(state: GalleryState) -> tuple[Shift, ...]:
    """Return the sources that differ from the rest, largest first; or else the clearest change over time."""
    all_ids = state.get_sample_ids()
    if len(all_ids) < 2 * _MIN_GROUP_COUNT:
        return ()
    columns = state.get_columns(all_ids[:: len(all_ids) // _MAX_SAMPLE_COUNT + 1])
    vectors = state.get_vectors(columns.ids)
    vectors /= np.linalg.norm(vectors.astype(float), axis=1, keepdims=True)
    group_keys = np.where(columns.identity_ids == UNASSIGNED_ID, -columns.ids, columns.identity_ids)
    shifts = []
    keys, first_rows, counts = np.unique(columns.source_keys, return_index=True, return_counts=True)
    for index in np.argsort(-counts)[:_MAX_SOURCE_COUNT]:
        if keys[index] and (found := _compare_parts(vectors, group_keys, columns.source_keys == keys[index])):
            source = state.details[int(columns.ids[first_rows[index]])].source
            shifts.append(Shift(source, None, int(counts[index]), found[1]))
    if shifts:
        return tuple(sorted(shifts, key=lambda shift: -shift.magnitude))
    changes = [
        (found[0], Shift(None, float(columns.times[is_later].min()), int(is_later.sum()), found[1]))
        for is_later in _split_by_time(columns)
        if (found := _compare_parts(vectors, group_keys, is_later))
    ]
    return (max(changes, key=lambda change: change[0])[1],) if changes else ()


def _split_by_time(columns: SampleColumns) -> Iterator[NDArray[np.bool_]]:
    """Yield masks of the later samples. Their counts are spaced geometrically, to detect a change early."""
    ranks = np.argsort(np.argsort(columns.times, kind="stable"))
    later_counts = np.geomspace(_MIN_GROUP_COUNT, len(ranks) - _MIN_GROUP_COUNT, _TIME_SPLIT_COUNT).astype(
        int
    )
    starts = set((len(ranks) - later_counts).tolist())
    if columns.by_user.any():
        starts.add(int(ranks[columns.by_user].max()) + 1)
    return (ranks >= start for start in sorted(starts))


def _compare_parts(
    vectors: FloatArray, group_keys: IndexArray, mask: NDArray[np.bool_]
) -> tuple[float, float] | None:
    """Return the significance and the magnitude of the shift between `mask` and the rest, if there is one."""
    means, variances, noise = [], [], 1e-12
    for rows in (np.flatnonzero(mask), np.flatnonzero(~mask)):
        _, groups, sizes = np.unique(group_keys[rows], return_inverse=True, return_counts=True)
        if len(sizes) < _MIN_GROUP_COUNT:
            return None
        # Each identity counts once, however often it came.
        weights = np.zeros(len(vectors), np.float32)
        weights[rows] = 1 / (sizes[groups] * len(sizes))
        means.append(weights @ vectors)
        variances.append(max(1 - float(means[-1] @ means[-1]), 1e-6) * len(sizes) / (len(sizes) - 1))
        noise += variances[-1] / len(sizes)
    squared_distance = float(np.square(means[0] - means[1]).sum())
    magnitude = (max(squared_distance - noise, 0) / max(variances)) ** 0.5
    is_shifted = magnitude >= _MIN_MAGNITUDE and squared_distance >= _MIN_SIGNIFICANCE * noise
    return (squared_distance / noise, magnitude) if is_shifted else None
