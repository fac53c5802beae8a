"""A site's walks, as the bundled embedder sees them."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from gaitsdk.embedder import run_on_windows
from gaitsdk.errors import UnusableWalk
from gaitsdk.inference import OnnxModel
from gaitsdk.poses import Walk
from gaitsdk.poses.anatomy import check_anatomy
from gaitsdk.poses.gait_features import compute_gait_features
from gaitsdk.validation import FloatArray, IndexArray


class SiteWalks(NamedTuple):
    """One row for each usable walk."""

    outputs: FloatArray
    """The weighted mean of the walk's windows: the embedding, then the placement."""
    identities: IndexArray
    recordings: IndexArray
    """Equal for walks that must stay on one side of a gallery/probe split."""

    def select_rows(self, rows: IndexArray) -> Self:
        return type(self)(self.outputs[rows], self.identities[rows], self.recordings[rows])


def embed_site_walks(
    model: OnnxModel, walks: Sequence[Walk], identities: Sequence[int], recordings: Sequence[int]
) -> SiteWalks:
    """Run `model` on the usable walks, and keep the identities that have two or more recordings."""
    outputs, labels = [], []
    for walk, identity, recording in zip(walks, identities, recordings, strict=True):
        try:
            check_anatomy(walk)
            embeddings, weights, placement = run_on_windows(model, compute_gait_features(walk))
        except UnusableWalk:
            continue
        outputs.append(weights @ np.hstack([embeddings, placement]) / weights.sum())
        labels.append((identity, recording))
    pairs = np.array(labels, np.int64).reshape(-1, 2)
    names, recording_counts = np.unique(np.unique(pairs, axis=0)[:, 0], return_counts=True)
    site = SiteWalks(np.array(outputs, np.float32), pairs[:, 0], pairs[:, 1])
    return site.select_rows(np.flatnonzero(np.isin(site.identities, names[recording_counts > 1])))


def split_track(walk: Walk) -> tuple[Walk, Walk]:
    """Return the two halves of a track of at least two frames."""
    middle = len(walk) // 2
    return Walk(walk.keypoints[:middle], walk.fps), Walk(walk.keypoints[middle:], walk.fps)
