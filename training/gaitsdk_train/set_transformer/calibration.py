"""Calibrating the SetTransformer's binary output into candidate logits and thresholds."""

from typing import NamedTuple

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor, nn

from gaitsdk.decisions.thresholds import NEW_THRESHOLD, NonMatedTail
from gaitsdk.evaluation.cohort import Cohort
from gaitsdk.evaluation.scenarios import Scenario
from gaitsdk_train.set_transformer.contexts import ScenarioGallery
from gaitsdk_train.set_transformer.network import MASKED, SetTransformer
from gaitsdk_train.set_transformer.recipe import EnrollerRecipe

# Calibration galleries for each ratio.
_DRAWS_PER_RATIO = 4
_MAX_PROBES_PER_GALLERY = 1000
_MAX_MATED_NEW_RATE = 0.05
# Keeps the weights finite when the held-out people are perfectly separated.
_RIDGE_PENALTY = 1e-5


class CalibratedEnroller(nn.Module):
    """Outputs the logits of `gaitsdk.decisions.models`, whose odds sum to the network's rescaled odds.

    The SetTransformer does not rank candidates, so its odds are distributed by a softmax over the candidates'
    similarities to the probe and a constant for "no match".
    """

    def __init__(self, network: SetTransformer) -> None:
        super().__init__()
        self.network = network
        self.slope, self.offset = 1.0, 0.0
        self.sharing = nn.Parameter(torch.zeros(3))

    def forward(self, probe: Tensor, neighbours: Tensor, means: Tensor, codes: Tensor) -> Tensor:
        enrolled: Tensor = self.slope * self.network(probe, neighbours, means, codes) + self.offset
        return enrolled[:, None] + self.compute_log_fractions(
            compute_candidate_similarities(probe, neighbours, means, codes)
        )

    def compute_log_fractions(self, similarities: Tensor) -> Tensor:
        scores = torch.where(similarities[..., 0] > MASKED, similarities @ self.sharing[:2], MASKED)
        no_match_score = self.sharing[2:].expand(scores.shape[0], 1)
        return torch.cat([no_match_score, scores], dim=1).log_softmax(dim=1)


def compute_candidate_similarities(probe: Tensor, neighbours: Tensor, means: Tensor, codes: Tensor) -> Tensor:
    """Return (probes, k, 2): the cosine to each candidate's nearest sample and mean, or `MASKED`."""
    directions = torch.stack([neighbours, nn.functional.normalize(means, dim=-1)], dim=2)
    cosines = (directions * probe[:, None, None]).sum(dim=-1)
    is_candidate = codes[:, None, :, None] == torch.arange(codes.shape[1])[:, None, None]
    return torch.where(is_candidate, cosines[:, None], MASKED).amax(dim=2)


class Calibration(NamedTuple):
    """A calibrated model. `mean_gallery_size` is in identities, over the galleries behind `tail`."""

    model: CalibratedEnroller
    tail: NonMatedTail
    new_threshold: float
    mean_gallery_size: float


def calibrate_network(network: SetTransformer, held_out: Cohort, full_cohort: Cohort) -> Calibration:
    """Calibrate `network` on `held_out`. `full_cohort` has the training identities first."""
    scenarios = _draw_scenarios(held_out, network.recipe)
    raw_log_odds, similarities, is_mated = _score_scenarios(network, held_out, scenarios)
    enrolled = torch.from_numpy(np.concatenate([scenario.enrolled for scenario in scenarios]))
    model = CalibratedEnroller(network).eval()
    platt = LogisticRegression(class_weight="balanced").fit(
        raw_log_odds[:, None].double().numpy(), enrolled.numpy()
    )
    # A negative slope would invert the scores of an uninformative network.
    if platt.coef_.item() > 0:
        model.slope, model.offset = platt.coef_.item(), platt.intercept_.item()
    else:
        model.slope = 0.0
    targets = torch.where(is_mated.any(dim=1), 1 + is_mated.int().argmax(dim=1), 0)
    _fit_candidate_weights(model, similarities[enrolled], targets[enrolled])
    new_threshold = min(
        NEW_THRESHOLD,
        model.slope * float(raw_log_odds[enrolled].quantile(_MAX_MATED_NEW_RATE)) + model.offset,
    )
    tail, mean_gallery_size = _fit_non_mated_tail(model, full_cohort, held_out.scenarios.identity_count)
    return Calibration(model, tail, new_threshold, mean_gallery_size)


@torch.no_grad()
def _fit_non_mated_tail(
    model: CalibratedEnroller, full_cohort: Cohort, held_out_count: int
) -> tuple[NonMatedTail, float]:
    """Fit the tail of non-mated scores, with held-out identities probing galleries of training identities.

    The held-out set alone is too small to contain similar identities.
    """
    builder, recipe = full_cohort.scenarios, model.network.recipe
    rng, train_count = np.random.default_rng(recipe.seed), builder.identity_count - held_out_count
    scenarios = []
    for ratio in recipe.ratios * _DRAWS_PER_RATIO:
        # The last identities in `order` are not enrolled.
        order = np.r_[rng.permutation(train_count), train_count + rng.permutation(held_out_count)]
        full_scenario = builder.build(ratio, int(rng.integers(2**63)), order)
        is_non_mated = ~full_scenario.enrolled & (
            builder.identity_indices[full_scenario.probes] >= train_count
        )
        scenarios.append(
            Scenario(
                full_scenario.gallery,
                full_scenario.probes[is_non_mated],
                full_scenario.enrolled[is_non_mated],
            ).subsample_probes(_MAX_PROBES_PER_GALLERY)
        )
    raw_log_odds, similarities, _ = _score_scenarios(model.network, full_cohort, scenarios)
    top_log_odds = (
        model.slope * raw_log_odds
        + model.offset
        + model.compute_log_fractions(similarities)[:, 1:].amax(dim=1)
    )
    sizes = [builder.count_rows(scenario).gallery_people for scenario in scenarios]
    # The network's output saturates, so a tail fitted to lower quantiles would overestimate it.
    # Each identity counts once for each gallery draw.
    return NonMatedTail.fit_quantiles(
        top_log_odds.numpy(), 0.1, 0.01, held_out_count * _DRAWS_PER_RATIO
    ), float(np.mean(sizes))


def _draw_scenarios(cohort: Cohort, recipe: EnrollerRecipe) -> list[Scenario]:
    drawn = (cohort.scenarios.draw(ratio, 2 * _DRAWS_PER_RATIO, recipe.seed) for ratio in recipe.ratios)
    return [
        scenario.subsample_probes(_MAX_PROBES_PER_GALLERY) for scenarios in drawn for scenario in scenarios
    ]


@torch.no_grad()
def _score_scenarios(network: SetTransformer, cohort: Cohort, scenarios: list[Scenario]) -> list[Tensor]:
    """Return each probe's raw log odds, candidate similarities and mated-candidate mask."""
    outputs = [
        (network(**context), compute_candidate_similarities(**context), torch.from_numpy(is_mated))
        for scenario in scenarios
        for context, is_mated in ScenarioGallery(cohort, scenario).generate_contexts(network.recipe.k)
    ]
    return list(map(torch.cat, zip(*outputs, strict=True)))


def _fit_candidate_weights(model: CalibratedEnroller, similarities: Tensor, targets: Tensor) -> None:
    optimizer = torch.optim.LBFGS([model.sharing], max_iter=100, line_search_fn="strong_wolfe")
    # The penalty is in units of the cosines' spread, which is tiny for some backbones.
    deviation = similarities[similarities > MASKED].std().clamp(min=1e-3)

    def compute_loss() -> Tensor:
        optimizer.zero_grad()
        value = nn.functional.nll_loss(model.compute_log_fractions(similarities), targets)
        value = value + _RIDGE_PENALTY * (deviation * model.sharing).square().sum()
        value.backward()
        return value

    optimizer.step(compute_loss)
