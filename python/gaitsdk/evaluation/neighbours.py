"""Exact cosine comparisons of probes with a gallery, which are the input of the baselines."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from gaitsdk.evaluation.metrics import UNRANKED, Mask
from gaitsdk.evaluation.scenarios import Rows, Scenario
from gaitsdk.validation import FloatArray

_MAX_SIMILARITIES_PER_BATCH = 1 << 23


class Comparisons(NamedTuple):
    """Cosine comparisons, with one row for each probe.

    Attributes:
        probes: The probes' row indices.
        enrolled: Whether each probe is mated.
        neighbours: Row indices of shape (probes, k), nearest first. The last repeats in a gallery below k.
        similarities: The cosine similarity to each of `neighbours`.
        rank_by_sample: The rank of the true identity, when identities are ordered by their nearest sample.
        best_mean: The highest cosine similarity to an identity's mean.
        rank_by_mean: The rank of the true identity, when identities are ordered by their mean.
    """

    probes: Rows
    enrolled: Mask
    neighbours: Rows
    similarities: FloatArray
    rank_by_sample: Rows
    best_mean: FloatArray
    rank_by_mean: Rows

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """Concatenate the rows of `parts`."""
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def select(self, rows: NDArray[Any]) -> Self:
        """Return the subset given by `rows`, a boolean mask or indices."""
        return type(self)(*(column[rows] for column in self))


def normalize_rows(vectors: FloatArray) -> FloatArray:
    """Return `vectors`, of shape (N, D), with each row scaled to unit length."""
    norms = np.sqrt(np.einsum("ij,ij->i", vectors, vectors, dtype=np.float64))
    normalized = np.empty_like(vectors)
    np.divide(vectors, np.maximum(norms, 1e-300)[:, None], out=normalized)
    return normalized


def compare_probes(normalized: FloatArray, identity_indices: Rows, scenario: Scenario, k: int) -> Comparisons:
    """Compare each probe of `scenario` with its gallery.

    Args:
        normalized: Embeddings of unit length, of shape (N, D).
        identity_indices: The identity of each row, as integers of shape (N,).
        scenario: The gallery rows and the probe rows.
        k: The number of nearest samples to keep.
    """
    rows = scenario.gallery[np.argsort(identity_indices[scenario.gallery], kind="stable")]
    gallery_identities, starts = np.unique(identity_indices[rows], return_index=True)
    gallery_embeddings = normalized[rows]
    means = normalize_rows(np.add.reduceat(gallery_embeddings, starts))
    columns = np.minimum(np.arange(k), len(rows) - 1)

    def compare_batch(batch: Rows) -> Comparisons:
        probes, enrolled = scenario.probes[batch], scenario.enrolled[batch]
        true_columns = np.searchsorted(gallery_identities, identity_indices[probes]).clip(
            max=len(gallery_identities) - 1
        )[:, None]

        def compute_ranks(identity_similarities: FloatArray) -> Rows:
            ranks = (identity_similarities >= np.take_along_axis(identity_similarities, true_columns, 1)).sum(
                axis=1
            )
            return np.where(enrolled, ranks, UNRANKED)

        sample_similarities, mean_similarities = (
            normalized[probes] @ gallery_embeddings.T,
            normalized[probes] @ means.T,
        )
        nearest = np.argpartition(-sample_similarities, columns[-1], axis=1)[:, : columns[-1] + 1]
        order = np.argsort(-np.take_along_axis(sample_similarities, nearest, 1), axis=1)
        nearest = np.take_along_axis(nearest, order[:, columns], 1)
        return Comparisons(
            probes,
            enrolled,
            rows[nearest],
            np.take_along_axis(sample_similarities, nearest, 1),
            compute_ranks(np.maximum.reduceat(sample_similarities, starts, axis=1)),
            mean_similarities.max(axis=1),
            compute_ranks(mean_similarities),
        )

    probe_count = len(scenario.probes)
    batch_count = min(probe_count, probe_count * len(rows) // _MAX_SIMILARITIES_PER_BATCH + 1)
    return Comparisons.join(
        [compare_batch(batch) for batch in np.array_split(np.arange(probe_count), batch_count)]
    )
