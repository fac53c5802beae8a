"""The trials behind each of the paper's tables and figures."""

from collections.abc import Sequence
from itertools import permutations, product
from typing import NamedTuple

from gaitsdk.evaluation.baselines import PAPER_K, Regression
from gaitsdk.evaluation.scenarios import RATIOS
from gaitsdk_train.reproduction.settings import Part, Settings
from gaitsdk_train.reproduction.sources import Source
from gaitsdk_train.set_transformer.recipe import GalleryMode, Pairing

SET_TRANSFORMER = "SetTransformer"
DEFAULT = "Default model, untuned"
FINE_TUNED = "Default model, fine-tuned"
METHODS = (Regression.PCA, Regression.EMBEDDINGS, Regression.DISTANCES, SET_TRANSFORMER, DEFAULT, FINE_TUNED)
# The paper's chance-level rows in Tables 4 and 5 have the precision of this ratio's fraction of mated probes.
MIDDLE_RATIO = 0.5


class Trial(NamedTuple):
    """A method, fitted to one source's training people and tested on one source's test people."""

    method: str
    trained: Source
    tested: Source
    ratio: float = MIDDLE_RATIO
    k: int = PAPER_K
    pairing: Pairing = Pairing.PER_IDENTITY
    galleries: GalleryMode = GalleryMode.VARIABLE


def plan_trials(sources: Sequence[Source], settings: Settings) -> dict[Part, list[Trial]]:
    """Return the trials of each part in `settings.parts`."""
    trainable = [source for source in sources if not source.test_only]
    baseline_trials = [Trial(SET_TRANSFORMER, source, source) for source in trainable]
    pairs = [
        Trial(method, trained, tested)
        for trained, tested in permutations(sources, 2)
        for method in (SET_TRANSFORMER, DEFAULT)
        if not trained.test_only and trained.dimension == tested.dimension
    ]

    def build_ratio_trials(methods: Sequence[str]) -> list[Trial]:
        return [
            Trial(method, source, source, ratio)
            for source, ratio, method in product(trainable, RATIOS, methods)
        ]

    trials = {
        Part.TABLE_3: build_ratio_trials(METHODS),
        Part.TABLE_4: [trial for trial in pairs if trial.trained.backbone == trial.tested.backbone],
        Part.TABLE_5: [trial for trial in pairs if trial.trained.data_set == trial.tested.data_set],
        Part.FIGURE_3: build_ratio_trials([SET_TRANSFORMER, DEFAULT]),
        Part.FIGURE_4: [trial._replace(k=k) for trial in baseline_trials for k in sorted(set(settings.ks))],
        Part.FIGURE_5: [trial._replace(pairing=pairing) for trial in baseline_trials for pairing in Pairing],
        Part.FIGURE_6: [trial._replace(galleries=mode) for trial in baseline_trials for mode in GalleryMode],
    }
    return {part: part_trials for part, part_trials in trials.items() if part in settings.parts}
