"""The thresholds for `known` and `new`, on the scale of a decision model's logits."""

import math
from statistics import NormalDist
from typing import NamedTuple, Self

import numpy as np

from gaitsdk.validation import FloatArray

# Odds of three to one against being enrolled.
NEW_THRESHOLD = -1.1
# During an ambiguous start, `new` requires odds of 20 to 1.
AMBIGUOUS_NEW_THRESHOLD, _MAX_AMBIGUOUS_UNSURE_COUNT = -3.0, 12
# Added to the threshold for `known`, where real embeddings have more similar people than simulated ones.
GROUP_MARGIN, SAME_SITE_BACKGROUND_MARGIN = 0.4, 0.6
_TAIL_FRACTION = 0.1
# The prior's weight, in identities. It is smaller when the measured threshold is higher, because a low
# threshold exceeds `target_fpir`.
_PRIOR_WEIGHT_WHEN_RAISING, _PRIOR_WEIGHT_WHEN_LOWERING = 10, 20
# The cold start ends at this many identities with a mated probe.
_WARM_COUNT = 12
# Real embeddings have heavier tails than the normal distribution.
_PRIOR_MARGIN = 0.4
# Added to the threshold where no automatic identity has returned. It falls to zero as this fraction have.
_SINGLE_VISIT_MARGIN, _SUFFICIENT_MATED_FRACTION, _MIN_IDENTITIES_FOR_MARGIN = 1.2, 0.6, 8


def compute_prior_threshold(fpir: float) -> float:
    """Return the threshold that holds `fpir` at any separation, for normal log likelihood ratios."""
    return NormalDist().inv_cdf(fpir) ** 2 / 2 + _PRIOR_MARGIN


def is_ambiguous_start(identity_count: int, unsure_count: int, has_background: bool) -> bool:
    """Return whether one person who returns cannot yet be told from several people in a narrow cone."""
    return identity_count == 1 and unsure_count < _MAX_AMBIGUOUS_UNSURE_COUNT and not has_background


class NonMatedTail(NamedTuple):
    """An exponential tail of the best candidate's logit among non-mated probes.

    A tenth of them exceed `level`, and each further `scale` divides that fraction by e. `people` is the
    number of identities measured. The field names are stored in ONNX metadata.
    """

    level: float = 0.0
    scale: float = 1.0
    people: int = 0

    @classmethod
    def fit(cls, best_logits: FloatArray, identity_count: int) -> Self:
        if not len(best_logits):
            return cls()
        # The highest logits are excluded: a wrong label or a duplicate identity appears there as non-mated.
        far_fraction = min(max(2 / identity_count, 0.02), _TAIL_FRACTION)
        return cls.fit_quantiles(best_logits, 0.25, far_fraction, identity_count)

    @classmethod
    def fit_quantiles(
        cls, best_logits: FloatArray, near_fraction: float, far_fraction: float, identity_count: int
    ) -> Self:
        """Return the tail that is exact at these two fractions of non-mated probes."""
        sorted_logits = np.sort(best_logits)
        quantiles = np.linspace(0, 1, len(sorted_logits))
        low, high = np.interp([1 - near_fraction, 1 - far_fraction], quantiles, sorted_logits).tolist()
        scale = (high - low) / math.log(near_fraction / far_fraction)
        return cls(low + scale * math.log(near_fraction / _TAIL_FRACTION), scale, identity_count)


class Thresholds(NamedTuple):
    """`mated_identity_count` identities have a mated probe, and the user labelled `labelled_fraction`."""

    tail: NonMatedTail
    mated_identity_count: float = 0
    labelled_fraction: float = 0
    margin: float = 0

    def compute_known_threshold(self, fpir: float) -> float:
        prior = compute_prior_threshold(fpir)
        level, scale, identity_count = self.tail
        measured = level + scale * math.log(_TAIL_FRACTION / fpir)
        if measured > prior:
            weight = identity_count / (identity_count + _PRIOR_WEIGHT_WHEN_RAISING)
        else:
            # Automatic identities were enrolled for resembling nobody, so they underestimate the tail.
            weight = self.labelled_fraction * identity_count / (identity_count + _PRIOR_WEIGHT_WHEN_LOWERING)
        # By Markov's inequality, at most 1 non-mated probe in r has a true likelihood ratio of r.
        return (
            min(max(prior + weight * (measured - prior), 0.0), 1 - math.log(fpir))
            + self._compute_margin()
            + self.margin
        )

    def _compute_margin(self) -> float:
        """Automatic identities that came once show neither how a person varies nor how alike two can be."""
        if self.tail.people < _MIN_IDENTITIES_FOR_MARGIN:
            return 0
        shortfall = max(1 - self.mated_identity_count / self.tail.people / _SUFFICIENT_MATED_FRACTION, 0)
        return _SINGLE_VISIT_MARGIN * shortfall * (1 - self.labelled_fraction)

    def compute_new_threshold_scale(self) -> float:
        """Return the factor in [0, 1] that multiplies the threshold for `new`; at 0 that is even odds.

        During the cold start no probe is clearly new, since the gallery cannot yet measure its embeddings. It
        must enroll identities to do so, and `resolve` can join those that it enrolled twice.
        Labelled identities get no such allowance, since a split of one of those is permanent.
        """
        return min(self.labelled_fraction + self.mated_identity_count / _WARM_COUNT, 1)
