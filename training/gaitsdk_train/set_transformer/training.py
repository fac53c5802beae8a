"""Fitting the paper's model to one backbone's embeddings."""

from collections.abc import Iterator
from functools import lru_cache, partial

import numpy as np
import torch
from torch import Tensor, nn

from gaitsdk.errors import ModelError
from gaitsdk.evaluation.cohort import Cohort
from gaitsdk.evaluation.metrics import Values
from gaitsdk.evaluation.scenarios import Scenario
from gaitsdk_train.progress import show_progress
from gaitsdk_train.recipes import compute_learning_rate_factor
from gaitsdk_train.set_transformer.contexts import Context, ScenarioGallery, generate_training_scenarios
from gaitsdk_train.set_transformer.network import SetTransformer
from gaitsdk_train.set_transformer.recipe import EnrollerRecipe

_WEIGHT_DECAY = 0.05
# A gallery is reused for one step per this many data rows, so that building it never dominates.
_ROWS_PER_STEP = 2000


def fit_set_transformer(cohort: Cohort, recipe: EnrollerRecipe, visible: bool = True) -> SetTransformer:
    """Return a trained network. Half of each batch is mated, so it outputs log odds at a prior of 0.5."""
    torch.manual_seed(recipe.seed)
    network = SetTransformer(cohort.normalized_embeddings.shape[1], recipe)
    network.fit_input(torch.from_numpy(cohort.normalized_embeddings))
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=_WEIGHT_DECAY, fused=True)
    with show_progress("Training", recipe.steps, visible=visible) as advance:
        for step, (context, enrolled) in zip(
            range(recipe.steps), _generate_batches(cohort, recipe), strict=False
        ):
            loss = nn.functional.binary_cross_entropy_with_logits(network(**context), enrolled)
            optimizer.zero_grad()
            loss.backward()
            if not nn.utils.clip_grad_norm_(network.parameters(), 1.0, foreach=True).isfinite():
                raise ModelError(
                    f"Training diverged at step {step + 1}.", parameter="learning_rate", remedy="Lower {}."
                )
            optimizer.param_groups[0]["lr"] = recipe.learning_rate * compute_learning_rate_factor(
                step, recipe.steps
            )
            optimizer.step()
            advance(f"loss {loss.item():.3f}")
    return network.eval()


@torch.no_grad()
def predict_log_odds(network: SetTransformer, cohort: Cohort, scenario: Scenario) -> Values:
    """Return the log odds that each of the scenario's probes is enrolled."""
    contexts = ScenarioGallery(cohort, scenario).generate_contexts(network.recipe.k)
    return torch.cat([network(**context) for context, _ in contexts]).double().numpy()


def _generate_batches(cohort: Cohort, recipe: EnrollerRecipe) -> Iterator[tuple[Context, Tensor]]:
    rng, half_batch = np.random.default_rng([recipe.seed, 2]), recipe.batch // 2
    labels = torch.cat([torch.ones(half_batch), torch.zeros(half_batch)])
    # Fixed galleries repeat, so they are cached.
    get_gallery = lru_cache(len(recipe.ratios))(partial(ScenarioGallery, cohort))
    for scenario in generate_training_scenarios(cohort, recipe):
        probe_groups = scenario.probes[scenario.enrolled], scenario.probes[~scenario.enrolled]
        for _ in range(max(1, min(len(cohort.normalized_embeddings) // _ROWS_PER_STEP, recipe.steps // 100))):
            probes = np.concatenate([rng.choice(group, half_batch) for group in probe_groups])
            yield get_gallery(scenario).build_context(probes, recipe.k)[0], labels
