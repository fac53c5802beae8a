"""Embedding every walk of a data set."""

from collections.abc import Iterable, Sequence
from itertools import islice
from typing import cast

import numpy as np

from gaitsdk.embedder import Embedder, Network, embed_and_pool
from gaitsdk.embedding_files import EmbeddingSet
from gaitsdk.poses import Walk
from gaitsdk.validation import FloatArray
from gaitsdk_train.backbones.clips import generate_clip_groups, prepare_usable_walks
from gaitsdk_train.datasets import DataSet, LabelledWalk

_GROUPS_PER_CHUNK = 64


def embed_data_set(data: DataSet, embedder: Embedder, clips: int | None = None) -> EmbeddingSet:
    """Embed every usable walk of a data set. A 3D walk is embedded from each of the 11 test views.

    Args:
        data: The walks.
        embedder: The model.
        clips: The number of separate clips for each walk and view, or 0 to pool the whole walk. The default
            is 0 for 2D data and 1 for 3D data.

    Returns:
        Embeddings of shape (rows, dimension), with their labels.

    Raises:
        DataSetError: No walk is usable.
        InvalidArgument: `clips` is negative.
    """
    if data.is_3d or clips:
        return embed_groups(
            generate_clip_groups(data, embedder.preprocessing, clips), embedder.embed_clips, embedder.name
        )
    walks, embeddings = zip(
        *prepare_usable_walks(data, lambda walk: embedder.embed(cast(Walk, walk))), strict=True
    )
    return _build_embedding_set(np.stack(embeddings), walks, embedder.name)


def embed_groups(
    groups: Iterable[tuple[LabelledWalk, FloatArray]], network: Network, embedder: str | None = None
) -> EmbeddingSet:
    """Return one embedding for each item of `generate_clip_groups`."""
    walks, parts, remaining = [], [], iter(groups)
    while chunk := list(islice(remaining, _GROUPS_PER_CHUNK)):
        walks += [walk for walk, _ in chunk]
        parts.append(embed_and_pool([clips for _, clips in chunk], network))
    return _build_embedding_set(np.concatenate(parts), walks, embedder)


def _build_embedding_set(
    embeddings: FloatArray, walks: Sequence[LabelledWalk], embedder: str | None
) -> EmbeddingSet:
    return EmbeddingSet(
        embeddings,
        np.array([walk.identity for walk in walks]),
        np.array([walk.recording for walk in walks]),
        None if walks[0].view is None else np.array([walk.view for walk in walks]),
        None if walks[0].condition is None else np.array([walk.condition for walk in walks]),
        embedder,
    )
