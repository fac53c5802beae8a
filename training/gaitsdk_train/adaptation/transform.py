"""The affine map that adapts embeddings to a site.

A few hundred walks cannot retrain a network, but they do show in which directions one person's walks vary
on this site's cameras. The map shrinks those directions, and appends the cues that a fixed camera provides.
"""

from typing import NamedTuple

import numpy as np
import scipy.linalg
import scipy.stats

from gaitsdk.validation import FloatArray, IndexArray
from gaitsdk_train.adaptation.site_walks import SiteWalks

# The columns of the model's placement output that make up each cue.
CUE_COLUMNS = {"apparent height": slice(0, 3), "walking speed": slice(3, 4)}
PLACEMENT_COUNT = 4
# What one walk's scatter adds to the identity matrix, in units of its squared length.
_WITHIN_WEIGHT = 0.6
_BETWEEN_WEIGHT = 0.3
_UNLABELLED_TOTAL_WEIGHT = 0.4
# More walks than this are averaged, not added: the bundled metric must keep some weight.
_MAX_EFFECTIVE_WALK_COUNT = 400
_MAX_CUE_P_VALUE = 0.001
# A fully reliable cue's within-person standard deviation, relative to that of the whole embedding.
_CUE_SCALE = 0.2
_CUE_LIMIT_STDS = 3.5


class SiteTransform(NamedTuple):
    """Maps outputs to `(outputs - mean) @ matrix`, whose last columns are the cues."""

    mean: FloatArray
    matrix: FloatArray
    limits: FloatArray
    """A result that reaches its column's limit becomes zero. A moved camera then disables a cue, which would
    otherwise dominate every embedding and make all people look alike."""
    cue_names: tuple[str, ...]
    """The cues whose columns are not zero."""

    def apply(self, outputs: FloatArray) -> FloatArray:
        adapted: FloatArray = (outputs - self.mean) @ self.matrix
        return adapted * (np.abs(adapted) < self.limits)


def fit_transform(site: SiteWalks, is_labelled: bool, use_cues: bool) -> SiteTransform:
    """Fit the map. Without labels, the identities of `site` are tracks, and no cue is used.

    Within one track, anything about the camera's view of it is constant, and would look like identity.
    """
    outputs = site.outputs.astype(np.float64)
    mean = outputs.mean(axis=0)
    between, within = _split_variation(outputs - mean, site.identities)
    dimension = len(mean) - PLACEMENT_COUNT
    projection = _compute_scatter_power(_WITHIN_WEIGHT, within[:, :dimension], -0.5)
    if is_labelled:
        means = between[np.unique(site.identities, return_index=True)[1], :dimension]
        projection = projection @ _compute_scatter_power(_BETWEEN_WEIGHT, means @ projection, 0.5)
    else:
        # Tracks differ most by view and direction, which the halves of one track share.
        projection = projection @ _compute_scatter_power(
            _UNLABELLED_TOTAL_WEIGHT, between[:, :dimension] @ projection, -0.5
        )
    matrix = np.zeros((len(mean), dimension + len(CUE_COLUMNS)))
    matrix[:dimension, :dimension] = projection
    within_norm = np.linalg.norm(within[:, :dimension] @ projection) / np.sqrt(len(outputs))
    cue_names = []
    for index, (name, columns) in enumerate(CUE_COLUMNS.items() if is_labelled and use_cues else ()):
        cue_between, cue_within = (part[:, dimension:][:, columns] for part in (between, within))
        direction = _fit_cue(cue_between, cue_within, len(np.unique(site.identities)))
        if direction is not None:
            matrix[dimension:, dimension + index][columns] = _CUE_SCALE * within_norm * direction
            cue_names.append(name)
    limits = np.full(matrix.shape[1], np.inf, np.float32)
    limits[dimension:] = _CUE_LIMIT_STDS * (outputs @ matrix[:, dimension:]).std(axis=0)
    return SiteTransform(mean.astype(np.float32), matrix.astype(np.float32), limits, tuple(cue_names))


def _split_variation(rows: np.ndarray, identities: IndexArray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's identity mean, and its residual from that."""
    _, indices, counts = np.unique(identities, return_inverse=True, return_counts=True)
    sums = np.zeros((len(counts), rows.shape[1]))
    np.add.at(sums, indices, rows)
    means = (sums / counts[:, None])[indices]
    return means, rows - means


def _compute_scatter_power(weight: float, rows: np.ndarray, exponent: float) -> np.ndarray:
    """Return the identity plus the normalized scatter of `rows`, to the power `exponent`."""
    scatter = rows.T @ rows
    scatter *= weight * min(len(rows), _MAX_EFFECTIVE_WALK_COUNT) / max(np.trace(scatter), 1e-12)
    values, vectors = np.linalg.eigh(scatter)
    power: np.ndarray = (vectors * (1 + values) ** exponent) @ vectors.T
    return power


def _fit_cue(between: np.ndarray, within: np.ndarray, identity_count: int) -> np.ndarray | None:
    """Return the combination of columns that best separates identities, or None if none does."""
    row_count, column_count = within.shape
    between_freedom, within_freedom = identity_count - 1, row_count - identity_count
    scales = np.sqrt((between**2 + within**2).mean(axis=0)) + 1e-12
    between, within = between / scales, within / scales
    regularized = within.T @ within / within_freedom + 1e-4 * np.eye(column_count)
    ratios, directions = scipy.linalg.eigh(between.T @ between / between_freedom, regularized)
    # Choosing the best of several columns inflates the F statistic, by at most their number.
    if scipy.stats.f.sf(ratios[-1] / column_count**0.5, between_freedom, within_freedom) > _MAX_CUE_P_VALUE:
        return None
    variance_ratio = (ratios[-1] - 1) * identity_count / row_count
    direction: np.ndarray = directions[:, -1] / scales * np.sqrt(variance_ratio / (0.5 + variance_ratio))
    return direction
