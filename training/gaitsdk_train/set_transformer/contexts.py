"""Training galleries and their contexts, built by the same core code as at inference."""

from collections.abc import Iterator
from itertools import cycle

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gaitsdk import _core
from gaitsdk.evaluation.cohort import Cohort
from gaitsdk.evaluation.scenarios import Rows, Scenario
from gaitsdk_train.set_transformer.recipe import EnrollerRecipe, GalleryMode

INPUT_NAMES = ("probe", "neighbours", "means", "codes")
_MIN_IDENTITY_FRACTION = 0.3
_MIN_IDENTITY_COUNT = 4
_MAX_CHUNK_VALUES = 1 << 19

Context = dict[str, Tensor]


class ScenarioGallery:
    """A core that holds the gallery rows of one scenario."""

    def __init__(self, cohort: Cohort, scenario: Scenario) -> None:
        self.scenario, self._cohort = scenario, cohort
        rows, self._core = scenario.gallery, _core.Core(cohort.normalized_embeddings.shape[1])
        zeros = np.zeros(len(rows))
        self._core.add(
            cohort.normalized_embeddings[rows],
            (rows + 1, cohort.scenarios.identity_indices[rows] + 1, zeros, zeros, zeros, zeros),
        )

    def build_context(self, probes: Rows, k: int) -> tuple[Context, NDArray[np.bool_]]:
        """Return the network's input for `probes`, and a (probes, k) mask of the mated candidates."""
        arrays, shortlists = self._core.build_neighbour_context(
            self._cohort.normalized_embeddings[probes], (), k
        )
        is_mated = shortlists.get_identity_ids() == self._cohort.scenarios.identity_indices[probes, None] + 1
        return {name: torch.from_numpy(arrays[name]) for name in INPUT_NAMES}, is_mated

    def generate_contexts(self, k: int) -> Iterator[tuple[Context, NDArray[np.bool_]]]:
        """Yield `build_context` for all the scenario's probes, in chunks."""
        probes, chunk_size = self.scenario.probes, max(1, _MAX_CHUNK_VALUES // (k * self._core.dimension))
        return (
            self.build_context(probes[start : start + chunk_size], k)
            for start in range(0, len(probes), chunk_size)
        )


def generate_training_scenarios(cohort: Cohort, recipe: EnrollerRecipe) -> Iterator[Scenario]:
    """Yield scenarios without end, cycling through `recipe.ratios`."""
    builder, rng = cohort.scenarios, np.random.default_rng([recipe.seed, 1])
    if recipe.galleries == GalleryMode.FIXED:
        yield from cycle([builder.draw(ratio, 1, recipe.seed)[0] for ratio in recipe.ratios])
    min_count = min(
        builder.identity_count,
        max(_MIN_IDENTITY_COUNT, round(_MIN_IDENTITY_FRACTION * builder.identity_count)),
    )
    for ratio in cycle(recipe.ratios):
        order = rng.permutation(builder.identity_count)
        # The subset must include an identity that can supply a mated probe.
        order = np.roll(order, -builder.can_be_mated(order).argmax())
        yield builder.build(ratio, int(rng.integers(2**63)), order[: rng.integers(min_count, len(order) + 1)])
