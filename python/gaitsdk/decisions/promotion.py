"""Letting unsure samples that agree with one another become an identity."""

from collections.abc import Sequence

import numpy as np

from gaitsdk._core import ProbeOptions
from gaitsdk.decisions.engine import DecisionEngine
from gaitsdk.results import Status
from gaitsdk.validation import FloatArray

# Samples that agree become an identity if together they are less likely than this to be enrolled already.
_MAX_ENROLLED_PROBABILITY = 0.5


def find_promoted_samples(
    engine: DecisionEngine,
    rows: FloatArray,
    options: ProbeOptions,
    status: Status,
    excluded_ids: Sequence[int],
    fpir: float | None,
    prior_logit: float,
) -> list[int]:
    """Return the unsure samples that form a new identity together with a probe that is not `known`.

    Args:
        engine: The gallery's decision engine.
        rows: The samples of the probe, of shape (N, D).
        options: Those with which the probe was decided.
        status: The probe's own status.
        excluded_ids: Identities that the probe cannot be.
        fpir: Overrides the gallery's `target_fpir`.
        prior_logit: The log of the prior odds that the person is enrolled.
    """
    state = engine.state
    if not state.get_counts().unsure_samples:
        return []
    matching = ProbeOptions(
        [len(rows)], options.weights, options.recordings, options.sources, match_unsure=True
    )
    sample_ids = sorted(engine.match_unsure_samples(rows, matching, fpir))
    if not sample_ids or status is Status.NEW:
        return sample_ids
    # An enrolled person's unusual walks agree with one another too, so all are tested against the identities.
    weights = np.array(options.weights or [1] * len(rows))
    pooled = ProbeOptions(
        [len(rows) + len(sample_ids)],
        [*(weights / weights.mean()).tolist(), *[1] * len(sample_ids)],
        [*(options.recordings or [0] * len(rows)), *state.get_columns(sample_ids).recording_keys.tolist()],
        options.sources,
        excluded_samples=sample_ids,
    )
    all_excluded_ids = [*excluded_ids, *state.get_excluded_ids(sample_ids)]
    (decision,) = engine.decide(
        np.vstack([rows, state.get_vectors(sample_ids)]), all_excluded_ids, fpir, pooled, prior_logit
    )
    is_likely_new = decision.probability < _MAX_ENROLLED_PROBABILITY and not engine.is_ambiguous_start
    return sample_ids if is_likely_new or decision.status is Status.NEW else []
