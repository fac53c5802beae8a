"""A gallery beside the baselines on the same scenarios, with confidence intervals over identities."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gaitsdk.decisions.models import load_model
from gaitsdk.embedding_files import EmbeddingSet
from gaitsdk.errors import DataSetError
from gaitsdk.evaluation.baselines import PAPER_K, FittedRegression, Regression, apply_oracle_thresholds
from gaitsdk.evaluation.cohort import (
    FINGERPRINTS_KEY,
    Cohort,
    GalleryDecisions,
    ModelPath,
    find_fingerprinted_identities,
)
from gaitsdk.evaluation.deployments import Outcomes, list_deployments, run_deployment
from gaitsdk.evaluation.metrics import UNRANKED, Mask, Metrics, Predictions, Values
from gaitsdk.evaluation.neighbours import Comparisons
from gaitsdk.evaluation.scenarios import Rows, Scenario
from gaitsdk.gallery import Gallery
from gaitsdk.results import Status, json_result

GALLERY_METHOD = "Gallery"
MIN_IDENTITY_COUNT = 4
MAX_PROBE_COUNT = 20_000
RESAMPLE_COUNT = 500
RANKS = (1, 5)
_FPIRS = (0.1, 0.01, 0.001)
_MIN_SCENARIO_COUNT, _MAX_SCENARIO_COUNT = 2, 20
_MAX_CMC_RANK = 10
_DET_POINT_COUNT = 200


@json_result
class Estimate(NamedTuple):
    """A value and the bounds of its 95% confidence interval."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.3f}±{max(self.value - self.low, self.high - self.value):.3f}"


@json_result
@dataclass(frozen=True)
class Evaluation:
    """The result of `evaluate`.

    Attributes:
        setup: The sizes and settings of the evaluation.
        metrics: The estimates, by method name and then metric name.
        decisions: The rate of each of the gallery's statuses, among mated and among non-mated probes.
        curves: The points of the DET, CMC and reliability curves, by method name.
        deployments: The same rates as `decisions`, for small galleries, groups and a held-out source.
    """

    setup: dict[str, Any]
    metrics: dict[str, dict[str, Estimate]]
    decisions: dict[str, Estimate]
    curves: dict[str, dict[str, list[float]]]
    deployments: dict[str, dict[str, Estimate]]


def select_unseen_identities(model: ModelPath, data: EmbeddingSet, source: str) -> EmbeddingSet:
    """Return the rows of the identities on which `model` was neither trained nor calibrated.

    Raises:
        DataSetError: Fewer than `MIN_IDENTITY_COUNT` identities remain. `source` names `data` in the message.
    """
    training_identities = find_fingerprinted_identities(
        data, () if model is None else load_model(model).onnx.metadata.get(FINGERPRINTS_KEY, ())
    )
    identity_count = len(np.unique(data.identity)) - len(training_identities)
    if identity_count < MIN_IDENTITY_COUNT:
        qualifier = (
            f" besides the {len(training_identities)} on which {str(model)!r} was trained"
            if len(training_identities)
            else ""
        )
        raise DataSetError(
            f"{source} has {identity_count} identities{qualifier}, "
            f"and an evaluation needs {MIN_IDENTITY_COUNT}."
        )
    return data.select(~np.isin(data.identity, training_identities)) if len(training_identities) else data


def draw_default_scenarios(cohort: Cohort, ratio: float = 0.5, seed: int = 0) -> list[Scenario]:
    """Draw few scenarios of a large cohort and many of a small one, for about `MAX_PROBE_COUNT` probes."""
    scenario_count = int(
        np.clip(MAX_PROBE_COUNT // len(cohort.data), _MIN_SCENARIO_COUNT, _MAX_SCENARIO_COUNT)
    )
    return [
        scenario.subsample_probes(MAX_PROBE_COUNT // scenario_count)
        for scenario in cohort.scenarios.draw(ratio, scenario_count, seed)
    ]


def measure_gallery(cohort: Cohort, model: ModelPath = None) -> dict[str, float]:
    """Return the gallery's metrics and decision rates on the default scenarios, without intervals."""
    scenarios = draw_default_scenarios(cohort)
    enrolled = np.concatenate([scenario.enrolled for scenario in scenarios])
    gallery_decisions = _identify_probes(cohort, scenarios, model, None)
    rates = _build_rate_function(enrolled, gallery_decisions)(np.ones(len(enrolled)))
    return Metrics(enrolled, gallery_decisions.to_predictions()).compute_summary() | rates


def evaluate(
    cohort: Cohort,
    scenarios: Sequence[Scenario] | None = None,
    *,
    model: ModelPath = None,
    target_fpir: float | None = None,
) -> Evaluation:
    """Pool the probes of all `scenarios`, and score a `Gallery` and each baseline on them.

    Args:
        cohort: The labelled embeddings.
        scenarios: The default is `draw_default_scenarios(cohort)`.
        model: The path of a decision model. The default is the bundled one.
        target_fpir: The gallery's target. The default is 0.01.

    Returns:
        The metrics of each method, with 95% bootstrap intervals over identities.

    Raises:
        DataSetError: The cohort has no identity with two recordings.
        ModelError: `model` cannot be loaded.
    """
    scenarios = scenarios or draw_default_scenarios(cohort)
    with Gallery(target_fpir=target_fpir) as empty_gallery:
        target_fpir = empty_gallery.target_fpir
    gallery_decisions = _identify_probes(cohort, scenarios, model, target_fpir)
    comparisons = Comparisons.join([cohort.compare(scenario, PAPER_K) for scenario in scenarios])
    enrolled, identity_indices = comparisons.enrolled, cohort.scenarios.identity_indices[comparisons.probes]
    predictions = {
        GALLERY_METHOD: gallery_decisions.to_predictions(),
        **apply_oracle_thresholds(comparisons),
        **_cross_validate_regressions(cohort, comparisons),
    }
    metrics = {name: Metrics(enrolled, output) for name, output in predictions.items()}
    # An FPIR below one non-mated probe cannot be measured.
    non_mated = len(np.unique(comparisons.probes[~enrolled]))
    fpirs = sorted({fpir for fpir in (*_FPIRS, target_fpir) if fpir * non_mated >= 1}, reverse=True)
    compute_rates = _build_rate_function(enrolled, gallery_decisions)

    def compute_metrics(weights: Values) -> dict[str, dict[str, float]]:
        summaries = {name: method.compute_summary(weights, fpirs, RANKS) for name, method in metrics.items()}
        for name in list(summaries)[1:]:
            summaries[name]["gallery_mcc_lead"] = summaries[GALLERY_METHOD]["mcc"] - summaries[name]["mcc"]
        return summaries | {"decisions": compute_rates(weights)}

    estimates = _bootstrap_estimates(compute_metrics, identity_indices, enrolled)
    counts = [cohort.scenarios.count_rows(scenario) for scenario in scenarios]
    setup = {
        "embeddings": len(cohort.data),
        "dimension": cohort.normalized_embeddings.shape[1],
        "embedder": cohort.data.embedder,
        "people": cohort.scenarios.identity_count,
        "split": cohort.split.value,
        "scenarios": len(scenarios),
        "gallery_people": round(np.mean([count.gallery_people for count in counts])),
        "gallery_walks": round(np.mean([count.gallery_walks for count in counts])),
        "returning_probes": int(enrolled.sum()),
        "stranger_probes": int((~enrolled).sum()),
        "target_fpir": target_fpir,
        "resamples": RESAMPLE_COUNT,
    }
    decisions = estimates.pop("decisions")
    curves = {name: _sample_curves(metrics[name], output, enrolled) for name, output in predictions.items()}
    return Evaluation(setup, estimates, decisions, curves, _measure_deployments(cohort, model, target_fpir))


def _measure_deployments(
    cohort: Cohort, model: ModelPath, target_fpir: float
) -> dict[str, dict[str, Estimate]]:
    def estimate_rates(outcomes: Outcomes) -> dict[str, Estimate]:
        compute_rates = _build_rate_function(outcomes.is_mated, outcomes.decisions)
        return _bootstrap_estimates(lambda weights: {"": compute_rates(weights)}, *outcomes[:2])[""]

    return {
        deployment.format_name(): estimate_rates(outcomes)
        for deployment in list_deployments(cohort)
        if (outcomes := run_deployment(cohort, deployment, model, target_fpir))
    }


def _identify_probes(
    cohort: Cohort, scenarios: Sequence[Scenario], model: ModelPath, target_fpir: float | None
) -> GalleryDecisions:
    parts = [cohort.identify(scenario, model, target_fpir) for scenario in scenarios]
    return GalleryDecisions(*map(np.concatenate, zip(*parts, strict=True)))


def _cross_validate_regressions(cohort: Cohort, comparisons: Comparisons) -> dict[str, Predictions]:
    """Score each of two folds of identities with regressions that are fitted to the other fold."""
    identity_indices, enrolled = cohort.scenarios.identity_indices[comparisons.probes], comparisons.enrolled
    # Identities alternate in order of their mated probe count, so that both folds have both classes.
    fold = (np.argsort(np.argsort(np.bincount(identity_indices, enrolled), kind="stable")) % 2 == 0)[
        identity_indices
    ]
    if any(len(np.unique(enrolled[rows])) < 2 for rows in (fold, ~fold)):
        return {}
    predictions = {}
    for kind in Regression:
        log_odds, accepted = np.empty(len(fold)), np.empty(len(fold), bool)
        for rows in (fold, ~fold):
            fitted = FittedRegression(kind, cohort.normalized_embeddings, comparisons.select(~rows))
            log_odds[rows] = fitted.predict_log_odds(cohort.normalized_embeddings, comparisons.select(rows))
            accepted[rows] = Predictions.from_log_odds(
                log_odds[rows], identity_indices[rows], fitted.prior
            ).accepted
        predictions[kind.value] = Predictions.from_log_odds(log_odds, comparisons.rank_by_sample)._replace(
            accepted=accepted
        )
    return predictions


def _build_rate_function(
    enrolled: Mask, gallery_decisions: GalleryDecisions
) -> Callable[[Values], dict[str, float]]:
    known, unsure, new = (
        gallery_decisions.status == status.value for status in (Status.KNOWN, Status.UNSURE, Status.NEW)
    )
    cases = {
        "returning_named": (enrolled, known & (gallery_decisions.rank == 1)),
        "returning_misnamed": (enrolled, known & (gallery_decisions.rank != 1)),
        "returning_unsure": (enrolled, unsure),
        "returning_new": (enrolled, new),
        "strangers_known": (~enrolled, known),
        "strangers_unsure": (~enrolled, unsure),
        "strangers_new": (~enrolled, new),
    }
    return lambda weights: {
        name: float(weights @ (population & outcome) / (weights @ population))
        for name, (population, outcome) in cases.items()
    }


def _bootstrap_estimates(
    compute_metrics: Callable[[Values], dict[str, dict[str, float]]], identity_indices: Rows, enrolled: Mask
) -> dict[str, dict[str, Estimate]]:
    """Resample identities, not probes, because the probes of one identity are correlated."""
    identities, codes = np.unique(identity_indices, return_inverse=True)
    rng, count = np.random.default_rng(0), len(identities)
    resamples: list[dict[str, dict[str, float]]] = []
    while len(resamples) < RESAMPLE_COUNT:
        weights = np.bincount(rng.integers(count, size=count), minlength=count)[codes].astype(np.float64)
        if weights @ enrolled and weights @ ~enrolled:
            resamples.append(compute_metrics(weights))
    return {
        group: {
            name: Estimate(
                value,
                *np.quantile([resample[group][name] for resample in resamples], [0.025, 0.975]).tolist(),
            )
            for name, value in values.items()
        }
        for group, values in compute_metrics(np.ones(len(identity_indices))).items()
    }


def _sample_curves(metrics: Metrics, predictions: Predictions, enrolled: Mask) -> dict[str, list[float]]:
    mated, non_mated, identified = metrics.compute_curves()
    false_positives = np.unique(np.geomspace(1, non_mated[-1], _DET_POINT_COUNT).round())
    ranks = np.arange(1, 1 + _MAX_CMC_RANK)
    true_ranks = predictions.rank[enrolled]
    if (true_ranks == UNRANKED).any():
        # A decision lists only its first few candidates.
        ranks = ranks[ranks <= true_ranks[true_ranks < UNRANKED].max(initial=1)]
    curves = {
        "fpir": false_positives / non_mated[-1],
        "fnir": 1 - identified[np.searchsorted(non_mated, false_positives, "right") - 1] / mated[-1],
        "cmc": (true_ranks[:, None] <= ranks).mean(axis=0),
    }
    if predictions.probability is not None:
        curves |= zip(
            ("probability", "share_enrolled", "share_of_probes"), metrics.compute_reliability(), strict=True
        )
    return {name: values.tolist() for name, values in curves.items()}
