"""Selecting the identities of an embedding set by name."""

from collections.abc import Sequence

import numpy as np

from gaitsdk.embedding_files import EmbeddingSet
from gaitsdk_train.datasets.data_set import get_natural_sort_key


def list_sorted_identities(data: EmbeddingSet) -> list[str]:
    """Return the distinct identities of `data` in natural order."""
    return sorted(np.unique(data.identity).astype(str).tolist(), key=get_natural_sort_key)


def select_identity_rows(data: EmbeddingSet, identities: Sequence[str]) -> EmbeddingSet:
    """Return the rows of `identities`, grouped by identity in the given order."""
    rank_by_identity = {identity: rank for rank, identity in enumerate(identities)}
    ranks = np.array([rank_by_identity.get(identity, -1) for identity in data.identity.astype(str).tolist()])
    return data.select(np.argsort(ranks, kind="stable")[(ranks < 0).sum() :])
