"""Rank-1 recognition accuracy across views, from labelled embeddings."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gaitsdk.embedding_files import EmbeddingSet
from gaitsdk.errors import DataSetError

# The suffixes of the gallery recordings, keyed by the data set's conditions.
_GALLERY_RECORDING_SUFFIXES = {
    frozenset({"nm", "bg", "cl"}): ("-nm-01", "-nm-02", "-nm-03", "-nm-04"),
    frozenset({"nm", "bg", "cl", "wss", "wsf", "txt", "ph"}): ("-nm-0",),
}
_MAX_CHUNK_SIMILARITIES = 1 << 22


@dataclass(frozen=True)
class Recognition:
    """Fractions of probes whose nearest gallery embedding, by cosine, has the probe's identity."""

    rank1: float
    """With a gallery of one view at a time: the mean over pairs of different views, then over conditions."""
    by_condition: dict[str, float]
    pooled_rank1: float
    """With all the other views in one gallery."""
    identity_count: int
    probe_count: int
    view_count: int


def cross_view_accuracy(embeddings: EmbeddingSet) -> Recognition:
    """Measure rank-1 accuracy, excluding identical views.

    CASIA-B's gallery is nm-01 to nm-04, and PsyMo's is the first normal round trip. For other data, each row
    is compared with all rows of other recordings. With no view labels or one view, no view is excluded.

    Args:
        embeddings: Embeddings of shape (N, D) with identity and recording labels.

    Returns:
        The rank-1 accuracies and the counts behind them.

    Raises:
        DataSetError: There are fewer than two identities, or no identity has two recordings.
    """
    identity, recording = _encode_labels(embeddings.identity), _encode_labels(embeddings.recording)
    view = np.zeros_like(identity) if embeddings.view is None else _encode_labels(embeddings.view)
    gallery, probes = _split_gallery_and_probes(embeddings)
    walk_key = identity * (recording.max() + 1) + recording
    vectors = embeddings.embeddings / np.linalg.norm(embeddings.embeddings, axis=1, keepdims=True)

    # For each probe and gallery view: the top similarity, whether it is mated, and whether a mate exists.
    max_similarity = np.full((len(probes), view.max() + 1), -np.inf, np.float32)
    is_correct, has_mate = np.zeros((2, *max_similarity.shape), bool)
    for gallery_view in np.unique(view[gallery]):
        gallery_rows = gallery[view[gallery] == gallery_view]
        rows = np.flatnonzero((view[probes] != gallery_view) | (view.max() == 0))
        for chunk in np.array_split(rows, len(rows) * len(gallery_rows) // _MAX_CHUNK_SIMILARITIES + 1):
            allowed = walk_key[probes[chunk], None] != walk_key[gallery_rows]
            is_mated = allowed & (identity[probes[chunk], None] == identity[gallery_rows])
            similarity = np.where(allowed, vectors[probes[chunk]] @ vectors[gallery_rows].T, -np.inf)
            nearest = np.arange(len(chunk)), similarity.argmax(axis=1)
            max_similarity[chunk, gallery_view], is_correct[chunk, gallery_view] = (
                similarity[nearest],
                is_mated[nearest],
            )
            has_mate[chunk, gallery_view] = is_mated.any(axis=1)

    is_counted = has_mate.any(axis=1)
    identity_count = len(np.unique(identity[gallery]))
    if identity_count < 2 or not is_counted.any():
        raise DataSetError(
            "Recognition needs at least two people, and someone with two recordings "
            "(from different views, if there are several)."
        )
    condition = np.full(len(identity), "all") if embeddings.condition is None else embeddings.condition
    by_condition = {}
    for name in np.unique(condition[probes[is_counted]]):
        rows = np.flatnonzero(condition[probes] == name)
        hits, attempts = np.zeros((2, max_similarity.shape[1], max_similarity.shape[1]))
        np.add.at(hits, view[probes[rows]], is_correct[rows])
        np.add.at(attempts, view[probes[rows]], has_mate[rows])
        by_condition[str(name)] = float((hits[attempts > 0] / attempts[attempts > 0]).mean())
    pooled = is_correct[np.arange(len(probes)), max_similarity.argmax(axis=1)][is_counted].mean()
    rank1 = float(np.mean(list(by_condition.values())))
    return Recognition(
        rank1, by_condition, float(pooled), identity_count, int(is_counted.sum()), max_similarity.shape[1]
    )


def _split_gallery_and_probes(embeddings: EmbeddingSet) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    conditions = frozenset(() if embeddings.condition is None else embeddings.condition.tolist())
    suffixes = _GALLERY_RECORDING_SUFFIXES.get(conditions, ())
    is_gallery = np.array([str(name).endswith(suffixes) for name in embeddings.recording])
    if is_gallery.any():
        return np.flatnonzero(is_gallery), np.flatnonzero(~is_gallery)
    return np.arange(len(is_gallery)), np.arange(len(is_gallery))


def _encode_labels(labels: NDArray[Any]) -> NDArray[np.intp]:
    return np.unique(labels, return_inverse=True)[1]
