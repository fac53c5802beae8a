"""Baselines for a decision model: oracle cosine thresholds, and the paper's three logistic regressions."""

from enum import StrEnum

import numpy as np
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from gaitsdk.evaluation.metrics import Metrics, Predictions, Values
from gaitsdk.evaluation.neighbours import Comparisons
from gaitsdk.validation import FloatArray

PAPER_K = 8
PCA_COMPONENTS = 64
# Bounds the time and memory of the regressions that read k + 1 embeddings for each probe.
_MAX_FEATURE_VALUES = 1 << 23


class Regression(StrEnum):
    """The paper's baselines. Each value is the name under which the baseline is reported."""

    DISTANCES = "Logistic regression on distances"
    EMBEDDINGS = "Logistic regression on embeddings"
    PCA = "PCA + logistic regression on embeddings"


class FittedRegression:
    """A logistic regression that predicts whether a probe is mated.

    Args:
        kind: The features to use.
        embeddings: Normalized embeddings of shape (N, D), which `training` indexes.
        training: The comparisons to fit, with both mated and non-mated probes.

    Attributes:
        prior: The fraction of the training probes that were mated.
    """

    def __init__(self, kind: Regression, embeddings: FloatArray, training: Comparisons) -> None:
        self._kind = kind
        k = training.neighbours.shape[1]
        feature_count = k if kind == Regression.DISTANCES else (1 + k) * embeddings.shape[1]
        self._batch_size = max(_MAX_FEATURE_VALUES // feature_count, 2)
        # A stratified sample: evenly spaced over the probes in class order.
        indices = np.linspace(0, len(training.probes) - 1, min(len(training.probes), self._batch_size))
        training = training.select(np.argsort(training.enrolled, kind="stable")[indices.round().astype(int)])
        steps = {
            Regression.DISTANCES: [StandardScaler()],
            Regression.EMBEDDINGS: [],
            Regression.PCA: [
                PCA(min(PCA_COMPONENTS, feature_count, len(indices)), svd_solver="randomized", random_state=0)
            ],
        }[kind]
        self._model = make_pipeline(*steps, LogisticRegression(max_iter=1000))
        self._model.fit(self._build_features(embeddings, training), training.enrolled)
        self.prior = float(training.enrolled.mean())

    def predict_log_odds(self, embeddings: FloatArray, comparisons: Comparisons) -> Values:
        """Return the log odds, at even prior odds, that each probe of `comparisons` is mated."""
        probe_count = len(comparisons.probes)
        batches = np.array_split(np.arange(probe_count), -(-probe_count // self._batch_size))
        scores = [
            self._model.decision_function(self._build_features(embeddings, comparisons.select(batch)))
            for batch in batches
        ]
        return np.concatenate(scores, dtype=np.float64) - float(np.log(self.prior / (1 - self.prior)))

    def _build_features(self, embeddings: FloatArray, comparisons: Comparisons) -> FloatArray:
        if self._kind == Regression.DISTANCES:
            return np.sqrt(np.maximum(2 - 2 * comparisons.similarities, 0))
        rows = np.column_stack([comparisons.probes, comparisons.neighbours])
        return embeddings[rows].reshape(len(rows), -1)


def apply_oracle_thresholds(comparisons: Comparisons) -> dict[str, Predictions]:
    """Return, by method name, the predictions of the cosine threshold with the best MCC on these probes."""
    predictions = {}
    for name, similarity, rank in (
        ("Best threshold on the nearest sample", comparisons.similarities[:, 0], comparisons.rank_by_sample),
        ("Best threshold on the nearest mean", comparisons.best_mean, comparisons.rank_by_mean),
    ):
        unthresholded = Predictions(similarity.astype(np.float64), np.ones(len(rank), bool), rank)
        threshold = Metrics(comparisons.enrolled, unthresholded).find_oracle_threshold()
        predictions[name] = unthresholded._replace(accepted=unthresholded.score >= threshold)
    return predictions
