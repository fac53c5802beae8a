"""Labelled embeddings, and running scenarios on them."""

import hashlib
import os
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from gaitsdk.embedding_files import EmbeddingSet
from gaitsdk.evaluation.metrics import UNRANKED, Predictions
from gaitsdk.evaluation.neighbours import Comparisons, compare_probes, normalize_rows
from gaitsdk.evaluation.scenarios import Scenario, ScenarioBuilder, SplitBy
from gaitsdk.gallery import Gallery
from gaitsdk.results import Decision
from gaitsdk.validation import FloatArray

FINGERPRINTS_KEY = "trained_on"

ModelPath = str | os.PathLike[str] | None


class GalleryDecisions(NamedTuple):
    """For each probe: `Decision.probability`, `Decision.status`, and the true identity's rank."""

    probability: NDArray[np.float64]
    status: NDArray[np.str_]
    rank: NDArray[np.intp]

    @classmethod
    def from_decisions(cls, decisions: Sequence[Decision], identity_indices: Sequence[int]) -> Self:
        """`identity_indices` are the probes' true identities, which the gallery names by index."""
        ranks = [
            next(
                (rank for rank, c in enumerate(decision.candidates, 1) if c.identity == str(index)), UNRANKED
            )
            for decision, index in zip(decisions, identity_indices, strict=True)
        ]
        return cls(
            np.array([decision.probability for decision in decisions]),
            np.array([decision.status.value for decision in decisions]),
            np.array(ranks),
        )

    def to_predictions(self) -> Predictions:
        """Return the probabilities as predictions, accepted from 0.5."""
        probability = self.probability.clip(np.finfo(float).tiny, 1 - np.finfo(float).epsneg)
        return Predictions.from_log_odds(np.log(probability) - np.log1p(-probability), self.rank)


class Cohort:
    """Labelled embeddings, and the builder of their scenarios.

    Args:
        data: The embeddings and their labels.
        split: The unit that is never both stored and a probe: "recording" or "walk".
        source: The name of the embeddings in error messages.
    """

    def __init__(self, data: EmbeddingSet, split: SplitBy, source: str = "the embeddings") -> None:
        self.data, self.split = data, SplitBy(split)
        recording = data.recording if self.split == SplitBy.RECORDING else None
        self.scenarios = ScenarioBuilder(data.identity, recording, source)

    @cached_property
    def normalized_embeddings(self) -> FloatArray:
        """The embeddings at unit length, of shape (N, D)."""
        return normalize_rows(self.data.embeddings)

    def compare(self, scenario: Scenario, k: int) -> Comparisons:
        """Compare each probe of `scenario` with its gallery, and keep the `k` nearest samples."""
        return compare_probes(self.normalized_embeddings, self.scenarios.identity_indices, scenario, k)

    def identify(
        self, scenario: Scenario, model: ModelPath = None, target_fpir: float | None = None
    ) -> GalleryDecisions:
        """Fill a `Gallery` with the scenario's gallery rows, and identify its probes."""
        data, identity_indices, gallery_rows = self.data, self.scenarios.identity_indices, scenario.gallery
        # A split by walk treats every row as independent.
        recording = None
        if self.split == SplitBy.RECORDING:
            recording = np.unique(data.recording[gallery_rows], return_inverse=True)[1]
        with Gallery(model=model, embedder=data.embedder, target_fpir=target_fpir) as gallery:
            gallery.add(data.embeddings[gallery_rows], identity_indices[gallery_rows], recording=recording)
            decisions = gallery.identify_many(data.embeddings[scenario.probes])
        return GalleryDecisions.from_decisions(decisions, identity_indices[scenario.probes].tolist())


def compute_fingerprints(data: EmbeddingSet) -> list[str]:
    """Return a hash of one embedding of each identity. A model stores them, so evaluations can skip those."""
    return sorted(_hash_rows(data.embeddings[np.unique(data.identity, return_index=True)[1]]))


def find_fingerprinted_identities(data: EmbeddingSet, fingerprints: Iterable[str]) -> NDArray[np.str_]:
    """Return the identities of `data` that have an embedding whose hash is in `fingerprints`."""
    fingerprint_set = set(fingerprints)
    rows = (
        [digest in fingerprint_set for digest in _hash_rows(data.embeddings)]
        if fingerprint_set
        else np.zeros(len(data), bool)
    )
    return np.unique(data.identity[rows])


def _hash_rows(embeddings: FloatArray) -> list[str]:
    return [hashlib.sha256(row.astype("<f4").tobytes()).hexdigest()[:16] for row in embeddings]
