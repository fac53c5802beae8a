"""The rules that turn a decision model's logits into thresholds and statuses."""

import math

import numpy as np
import pytest

from gaitsdk import Candidate, Decision, Status, _core
from gaitsdk.decisions.thresholds import NonMatedTail, Thresholds

# Half the square of the normal distribution's 1% quantile, plus the margin.
PRIOR_THRESHOLD = 2.3263479**2 / 2 + 0.4


def compute_threshold(measured_threshold, identity_count, labelled_fraction=1):
    tail = NonMatedTail(measured_threshold, scale=0, people=identity_count)
    return Thresholds(tail, identity_count, labelled_fraction).compute_known_threshold(0.01)


def test_known_threshold_equals_prior_without_measurements():
    assert compute_threshold(9, identity_count=0) == pytest.approx(PRIOR_THRESHOLD)


def test_known_threshold_rises_faster_than_it_falls():
    assert compute_threshold(PRIOR_THRESHOLD + 1, 20) == pytest.approx(PRIOR_THRESHOLD + 2 / 3)
    assert compute_threshold(PRIOR_THRESHOLD - 1, 20) == pytest.approx(PRIOR_THRESHOLD - 1 / 2)


def test_automatic_identities_cannot_lower_known_threshold():
    assert compute_threshold(-5, 1000, labelled_fraction=0) == pytest.approx(PRIOR_THRESHOLD)
    assert compute_threshold(4, 1000, labelled_fraction=0) > 3.9


def test_known_threshold_is_higher_until_automatic_identities_return():
    tail = NonMatedTail(PRIOR_THRESHOLD, scale=0, people=50)
    thresholds = [Thresholds(tail, count, 0).compute_known_threshold(0.01) for count in (0, 15, 30)]
    assert thresholds == pytest.approx(PRIOR_THRESHOLD + np.array([1.2, 0.6, 0]))


def test_known_threshold_is_bounded():
    assert compute_threshold(-50, 1000) == 0
    assert compute_threshold(50, 1000) == pytest.approx(1 + math.log(100))


def test_tail_fit_recovers_exponential_distribution():
    logits = 2 * np.random.default_rng(0).exponential(size=50_000)
    assert NonMatedTail.fit(logits, 500) == pytest.approx((2 * math.log(10), 2, 500), rel=0.03)


@pytest.mark.parametrize(
    ("mated_count", "labelled_fraction", "expected"), [(0, 1, 1), (0, 0, 0), (3, 0, 0.25), (50, 0, 1)]
)
def test_new_threshold_scale_grows_until_cold_start_ends(mated_count, labelled_fraction, expected):
    assert (
        Thresholds(NonMatedTail(people=5), mated_count, labelled_fraction).compute_new_threshold_scale()
        == expected
    )


def decide_from_logits(logits, known_threshold=3, new_threshold=-1):
    """`logits` are for "enrolled, but no candidate", then for the candidates "a" and "b"."""
    core, vectors = _core.Core(2), np.eye(2, dtype=np.float32)
    core.add(vectors, ([1, 2], [1, 2], [1, 1], [0, 0], [0, 0], [0, 0]))
    tokens = np.empty((1, 7, 128), np.float32)
    shortlists = core.write_tokens(vectors[0], (), tokens)
    builder = _core.DecisionBuilder(Decision, Candidate, list(Status))
    padded = np.array([[*logits, 99, 99, 99, 99]], np.float32)
    return builder.build(shortlists, padded, known_threshold, new_threshold, 0, {1: "a", 2: "b"})[0]


@pytest.mark.parametrize(
    ("logits", "status", "identity"),
    [
        ((-30, 3.1, -30), "known", "a"),
        ((-30, -30, 3.1), "known", "b"),
        ((-30, 2.9, -30), "unsure", None),
        ((-30, 8, 8 - math.log(6.1)), "known", "a"),
        ((-30, 8, 8 - math.log(5.9)), "unsure", None),
        ((8 - math.log(5.9), 8, -30), "unsure", None),
        ((-30, -1.1, -30), "new", None),
        ((-30, -1.1, -1.1), "unsure", None),
    ],
)
def test_status_follows_thresholds_and_winner_margin(logits, status, identity):
    assert decide_from_logits(logits)[:2] == (status, identity)


def test_probabilities_are_softmax_against_non_mated():
    decision = decide_from_logits(np.log([1, 2, 4]))
    assert decision.probability == pytest.approx(7 / 8)
    assert [c[:2] for c in decision.candidates] == [("b", pytest.approx(4 / 8)), ("a", pytest.approx(2 / 8))]


def test_non_finite_logit_is_rejected():
    with pytest.raises(ValueError, match="not finite"):
        decide_from_logits((0, math.nan, 0))
