"""Open-set metrics, with mated probes as the positive class.

Probes are sorted once, and every metric is a sum over their weights, which makes the bootstrap cheap.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.float64]
Mask = NDArray[np.bool_]

UNRANKED = 1 << 30
CALIBRATION_BIN_COUNT = 10


class Predictions(NamedTuple):
    """A method's output for N probes. Each array has shape (N,).

    Attributes:
        score: Higher for a probe that is more likely mated.
        accepted: Whether the method calls the probe mated.
        rank: The rank, from 1, of the probe's true identity, or `UNRANKED`.
        probability: That the probe is mated, at even prior odds, if the method provides one.
    """

    score: Values
    accepted: Mask
    rank: NDArray[np.intp]
    probability: Values | None = None

    @classmethod
    def from_log_odds(cls, log_odds: Values, rank: NDArray[np.intp], prior: float = 0.5) -> Self:
        """Convert log odds at even prior odds. Accept a probe that is more likely mated under `prior`."""
        probability = np.exp(-np.logaddexp(0, -log_odds))
        return cls(log_odds, log_odds >= np.log((1 - prior) / prior), rank, probability)


class Curves(NamedTuple):
    """The total weight of the accepted probes at each threshold, from accepting none to accepting all."""

    mated: Values
    non_mated: Values
    identified: Values
    """Mated probes whose true identity has rank 1."""


class Metrics:
    """The metrics of one method. In each method, `weights` gives a weight for each probe, by default 1.

    Args:
        enrolled: Whether each probe is mated, of shape (N,).
        predictions: The method's output for the same probes.
    """

    def __init__(self, enrolled: Mask, predictions: Predictions) -> None:
        self._enrolled, self._predictions = enrolled, predictions
        order = np.argsort(-predictions.score, kind="stable")
        sorted_scores = predictions.score[order]
        tie_ends = np.flatnonzero(np.r_[sorted_scores[1:] != sorted_scores[:-1], True])
        self._thresholds = np.r_[np.inf, sorted_scores[tie_ends]]
        # For each curve: its probes by descending score, and how many of them each threshold accepts.
        self._curve_probes = [
            (order[mask[order]], np.r_[0, np.cumsum(mask[order])[tie_ends]])
            for mask in (enrolled, ~enrolled, enrolled & (predictions.rank == 1))
        ]
        self._accepted_masks = np.array([enrolled, ~enrolled], float) * predictions.accepted
        self._rank_masks: dict[int, Values] = {}

    def compute_summary(
        self, weights: Values | None = None, fpirs: Sequence[float] = (), ranks: Sequence[int] = ()
    ) -> dict[str, float]:
        """Return every scalar metric by name, with the FNIR at each of `fpirs` and the CMC at `ranks`."""
        weights = self._resolve_weights(weights)
        curves = self.compute_curves(weights)
        mated, non_mated = curves.mated[-1], curves.non_mated[-1]
        true_positives, false_positives = self._accepted_masks @ weights
        decision_areas = _compute_areas(np.r_[0, true_positives, mated], np.r_[0, false_positives, non_mated])
        summary = {
            "mcc": _compute_mcc(true_positives, false_positives, mated, non_mated),
            "f1": 2 * true_positives / (true_positives + false_positives + mated),
            **_compute_areas(curves.mated, curves.non_mated),
            **{f"{name}_of_decisions": value for name, value in decision_areas.items()},
        }
        for fpir in fpirs:
            index = np.searchsorted(curves.non_mated, fpir * non_mated * (1 + 1e-9), "right") - 1
            summary[f"fnir_at_{fpir:g}"] = 1 - curves.identified[index] / mated
        for rank in ranks:
            if rank not in self._rank_masks:
                self._rank_masks[rank] = (self._enrolled & (self._predictions.rank <= rank)).astype(float)
            summary[f"rank_{rank}"] = weights @ self._rank_masks[rank] / mated
        if self._predictions.probability is not None:
            predicted, observed, fraction = self.compute_reliability(weights)
            summary["calibration_error"] = fraction @ np.abs(predicted - observed)
        return {name: float(value) for name, value in summary.items()}

    def compute_curves(self, weights: Values | None = None) -> Curves:
        """Return the cumulative weights at each distinct score."""
        weights, curves = self._resolve_weights(weights), list[Values]()
        for probes, accepted_counts in self._curve_probes:
            sums = np.zeros(len(probes) + 1)
            np.cumsum(weights.take(probes), out=sums[1:])
            curves.append(sums[accepted_counts])
        return Curves(*curves)

    def compute_reliability(self, weights: Values | None = None) -> tuple[Values, Values, Values]:
        """Return each non-empty bin's mean probability, fraction of mated probes, and fraction of all probes.

        Mated and non-mated probes get equal total weight, because the probability assumes even prior odds.
        """
        probability, enrolled = self._predictions.probability, self._enrolled
        assert probability is not None
        weights = self._resolve_weights(weights)
        balanced = weights / (2 * np.where(enrolled, weights @ enrolled, weights @ ~enrolled))
        bins = np.minimum(probability * CALIBRATION_BIN_COUNT, CALIBRATION_BIN_COUNT - 1).astype(np.intp)
        total, predicted, observed = (
            np.bincount(bins, balanced * term) for term in (1, probability, enrolled)
        )
        used = total > 0
        return predicted[used] / total[used], observed[used] / total[used], total[used].astype(np.float64)

    def find_oracle_threshold(self) -> float:
        """Return the lowest accepted score of the threshold that has the highest MCC on these probes."""
        mated, non_mated, _ = self.compute_curves()
        return float(self._thresholds[_compute_mcc(mated, non_mated, mated[-1], non_mated[-1]).argmax()])

    def _resolve_weights(self, weights: Values | None) -> Values:
        return np.ones(len(self._enrolled)) if weights is None else weights


def _compute_mcc(true_positives: Values, false_positives: Values, mated: float, non_mated: float) -> Values:
    accepted = true_positives + false_positives
    denominator = np.sqrt(accepted * (mated + non_mated - accepted) * mated * non_mated)
    numerator = true_positives * non_mated - false_positives * mated
    mcc: Values = numerator / np.where(denominator > 0, denominator, np.inf)
    return mcc


def _compute_areas(true_positives: Values, false_positives: Values) -> dict[str, float]:
    precision = true_positives[1:] / np.maximum(
        true_positives[1:] + false_positives[1:], np.finfo(float).tiny
    )
    doubled_roc_area = np.diff(false_positives) @ (true_positives[1:] + true_positives[:-1])
    return {
        "roc_auc": doubled_roc_area / (2 * true_positives[-1] * false_positives[-1]),
        "average_precision": np.diff(true_positives) @ precision / true_positives[-1],
    }
