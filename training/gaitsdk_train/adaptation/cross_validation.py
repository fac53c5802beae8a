"""Comparing the adapted embedder with the bundled one on people whom the fit has not seen."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gaitsdk import Gallery
from gaitsdk.validation import FloatArray, IndexArray
from gaitsdk_train.adaptation.site_walks import SiteWalks
from gaitsdk_train.adaptation.transform import PLACEMENT_COUNT, SiteTransform

_IDENTITY_FOLD_COUNT = 5
_RECORDING_FOLD_COUNT = 4


class Comparison(NamedTuple):
    """For each walk as a probe, whether its identity ranked first."""

    is_bundled_correct: NDArray[np.bool_]
    is_adapted_correct: NDArray[np.bool_]

    @property
    def is_improvement(self) -> bool:
        """Whether adapting corrects more probes than it breaks, by over half of the standard error."""
        difference = self.is_adapted_correct.astype(int) - self.is_bundled_correct
        return bool(difference.sum() > max(0.5 * np.sqrt(np.count_nonzero(difference)), 1))


def cross_validate(site: SiteWalks, fit: Callable[[SiteWalks], SiteTransform]) -> Comparison:
    """Probe with each fold of identities, under a map fitted to the others. Everyone is in the gallery."""
    identity_folds = np.unique(site.identities, return_inverse=True)[1] % _IDENTITY_FOLD_COUNT
    recording_folds = _assign_recording_folds(site)
    is_bundled_correct, is_adapted_correct = np.zeros((2, len(site.outputs)), bool)
    for fold in np.unique(identity_folds):
        is_held_out = identity_folds == fold
        adapted = fit(site.select_rows(np.flatnonzero(~is_held_out))).apply(site.outputs)
        is_adapted_correct |= _identify_probes(adapted, site.identities, recording_folds, is_held_out)
    embeddings, everyone = site.outputs[:, :-PLACEMENT_COUNT], np.ones(len(site.outputs), bool)
    is_bundled_correct |= _identify_probes(embeddings, site.identities, recording_folds, everyone)
    return Comparison(is_bundled_correct, is_adapted_correct)


def _assign_recording_folds(site: SiteWalks) -> IndexArray:
    """Use consecutive blocks, because recordings with adjacent names often share a day and clothes."""
    folds = np.zeros(len(site.outputs), np.int64)
    for identity in np.unique(site.identities):
        rows = site.identities == identity
        recordings, indices = np.unique(site.recordings[rows], return_inverse=True)
        folds[rows] = indices * min(_RECORDING_FOLD_COUNT, len(recordings)) // len(recordings)
    return folds


def _identify_probes(
    embeddings: FloatArray, identities: IndexArray, folds: IndexArray, is_probe: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    is_correct = np.zeros(len(embeddings), bool)
    for fold in np.unique(folds[is_probe]):
        gallery, rows = Gallery(), np.flatnonzero(is_probe & (folds == fold))
        gallery.add(embeddings[folds != fold], identities[folds != fold])
        first_ranked = [
            int(decision.candidates[0].identity) for decision in gallery.identify_many(embeddings[rows])
        ]
        is_correct[rows] = first_ranked == identities[rows]
    return is_correct
