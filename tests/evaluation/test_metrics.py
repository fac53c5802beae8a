import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gaitsdk.evaluation import neighbours
from gaitsdk.evaluation.metrics import UNRANKED, Metrics, Predictions
from gaitsdk.evaluation.scenarios import ScenarioBuilder

reference = pytest.importorskip("sklearn.metrics")


def generate_case(seed, count=60):
    """Scores are rounded, so that there are ties."""
    rng = np.random.default_rng(seed)
    enrolled = np.r_[True, False, rng.random(count) < 0.4]
    score = (rng.normal(size=len(enrolled)) + enrolled).round(1)
    rank = np.where(enrolled, rng.choice([1, 1, 2, 7], len(enrolled)), UNRANKED)
    return enrolled, Predictions.from_log_odds(score, rank), np.r_[1.0, 1, rng.integers(3, size=count)]


@given(st.integers(0, 1000))
def test_metrics_agree_with_scikit_learn(seed):
    enrolled, predictions, weights = generate_case(seed)
    result = Metrics(enrolled, predictions).compute_summary(weights)
    for name, function, reference_input in [
        ("mcc", reference.matthews_corrcoef, predictions.accepted),
        ("f1", reference.f1_score, predictions.accepted),
        ("roc_auc", reference.roc_auc_score, predictions.score),
        ("average_precision", reference.average_precision_score, predictions.score),
        ("roc_auc_of_decisions", reference.roc_auc_score, predictions.accepted),
        ("average_precision_of_decisions", reference.average_precision_score, predictions.accepted),
    ]:
        assert result[name] == pytest.approx(function(enrolled, reference_input, sample_weight=weights)), name


def test_hard_decisions_give_a_row_of_the_papers_table_3():
    enrolled = np.repeat([True, False], [84, 1320])
    score = np.repeat([1.0, -1, 1, -1], [77, 7, 7, 1313])
    result = Metrics(enrolled, Predictions.from_log_odds(score, np.ones(len(score), int))).compute_summary()
    names = ("f1", "roc_auc_of_decisions", "average_precision_of_decisions", "mcc")
    assert [result[name] for name in names] == pytest.approx([0.917, 0.956, 0.845, 0.911], abs=5e-4)


@given(st.integers(0, 1000))
def test_fnir_ranks_and_oracle_threshold_agree_with_brute_force(seed):
    enrolled, predictions, _ = generate_case(seed)
    metrics = Metrics(enrolled, predictions)
    result, thresholds = (
        metrics.compute_summary(fpirs=[0.1], ranks=[2]),
        [np.inf, *np.unique(predictions.score)],
    )
    allowed = min(
        threshold for threshold in thresholds if (predictions.score[~enrolled] >= threshold).mean() <= 0.1
    )
    identified = (predictions.score >= allowed) & (predictions.rank == 1)
    assert result["fnir_at_0.1"] == pytest.approx(1 - identified[enrolled].mean())
    assert result["rank_2"] == pytest.approx((predictions.rank[enrolled] <= 2).mean())

    def compute_mcc(threshold):
        return Metrics(
            enrolled, predictions._replace(accepted=predictions.score >= threshold)
        ).compute_summary()["mcc"]

    assert compute_mcc(metrics.find_oracle_threshold()) == pytest.approx(max(map(compute_mcc, thresholds)))


def test_true_likelihood_ratios_are_calibrated_at_any_class_balance():
    rng = np.random.default_rng(0)
    enrolled = rng.random(40_000) < 0.15
    log_odds = 2 * (rng.normal(size=len(enrolled)) + np.where(enrolled, 1, -1))

    def compute_calibration_error(values):
        return Metrics(enrolled, Predictions.from_log_odds(values, enrolled * 1)).compute_summary()[
            "calibration_error"
        ]

    assert compute_calibration_error(log_odds) < 0.01
    assert compute_calibration_error(log_odds + 2) > 0.15


@pytest.mark.parametrize("k", [3, 40])
def test_comparisons_agree_with_a_loop(k, monkeypatch):
    monkeypatch.setattr(neighbours, "_MAX_SIMILARITIES_PER_BATCH", 100)
    rng = np.random.default_rng(1)
    normalized = neighbours.normalize_rows(rng.normal(size=(48, 5)).astype(np.float32))
    builder = ScenarioBuilder(rng.permutation(np.repeat(np.arange(8), 6)))
    scenario, person = builder.build(0.5), builder.identity_indices
    result = neighbours.compare_probes(normalized, person, scenario, k)
    means = {
        identity: normalized[scenario.gallery[person[scenario.gallery] == identity]].mean(axis=0)
        for identity in range(4)
    }
    for index, probe in enumerate(scenario.probes):
        nearest = sorted(scenario.gallery, key=lambda row: -normalized[row] @ normalized[probe])
        assert result.neighbours[index].tolist() == (nearest + nearest[-1:] * k)[:k]
        cosines = {
            identity: mean @ normalized[probe] / np.linalg.norm(mean) for identity, mean in means.items()
        }
        assert result.best_mean[index] == pytest.approx(max(cosines.values()), abs=1e-5)
        for ranks, order in (
            (result.rank_by_sample, list(dict.fromkeys(person[nearest]))),
            (result.rank_by_mean, sorted(cosines, key=cosines.get, reverse=True)),
        ):
            assert ranks[index] == (order.index(person[probe]) + 1 if person[probe] in order else UNRANKED)
