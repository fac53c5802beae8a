"""Running trials. Networks and results are cached under a digest of their inputs, so a run can resume."""

import hashlib
import json
from collections.abc import Callable, Iterable
from dataclasses import asdict
from itertools import islice
from pathlib import Path

import numpy as np
import torch

from gaitsdk.decisions.models import load_default_model
from gaitsdk.errors import DataSetError, ModelError
from gaitsdk.evaluation.baselines import FittedRegression, Regression
from gaitsdk.evaluation.metrics import UNRANKED, Metrics, Predictions, Values
from gaitsdk.evaluation.neighbours import Comparisons
from gaitsdk.evaluation.scenarios import Scenario
from gaitsdk.io.arrays import read_arrays, write_arrays
from gaitsdk.io.atomic import write_atomically
from gaitsdk_train.decision_model.fine_tuning import fine_tune
from gaitsdk_train.progress import show_progress
from gaitsdk_train.reproduction.settings import Settings
from gaitsdk_train.reproduction.trials import DEFAULT, FINE_TUNED, SET_TRANSFORMER, Trial
from gaitsdk_train.set_transformer.contexts import generate_training_scenarios
from gaitsdk_train.set_transformer.network import SetTransformer
from gaitsdk_train.set_transformer.recipe import EnrollerRecipe
from gaitsdk_train.set_transformer.training import fit_set_transformer, predict_log_odds

_REGRESSION_GALLERY_COUNT = 12

Results = dict[Trial, list[dict[str, float]]]
"""A trial's metrics for each seed. It is empty if the method cannot be fitted to so few people."""


def run_trials(trials: Iterable[Trial], settings: Settings, cache_directory: Path) -> Results:
    """Return the metrics of each trial for each seed, computing those that are not cached."""
    ordered = sorted(dict.fromkeys(trials), key=lambda trial: trial.method in (DEFAULT, FINE_TUNED))
    results: Results = {trial: [] for trial in ordered}
    with show_progress("Trials", len(ordered) * settings.seeds) as advance:
        for trial in ordered:
            for seed in range(settings.seeds):
                if metrics := _TrialRun(trial, seed, settings, cache_directory).get_metrics():
                    results[trial].append(metrics)
                advance(f"{trial.trained.data_set} {trial.trained.model}")
    return results


class _TrialRun:
    def __init__(self, trial: Trial, seed: int, settings: Settings, cache_directory: Path) -> None:
        self._trial, self._settings, self._cache_directory = trial, settings, cache_directory
        self._recipe = EnrollerRecipe(
            trial.k,
            trial.pairing,
            trial.galleries,
            (trial.ratio,),
            settings.split,
            steps=settings.steps,
            seed=seed,
        )
        dependencies = (
            [load_default_model().digest, settings.fine_tuning_galleries, seed]
            if trial.method in (DEFAULT, FINE_TUNED)
            else asdict(self._recipe)
        )
        self._model_key = [trial.method, trial.trained.digest, dependencies]

    def get_metrics(self) -> dict[str, float]:
        trial, settings = self._trial, self._settings
        test = [trial.tested.digest, trial.ratio, settings.split, settings.draws]
        path = self._get_cache_path([self._model_key, test], ".json")
        if not path.exists():
            measured = self._measure_metrics()
            with write_atomically(path) as file:
                file.write(json.dumps(measured).encode())
        try:
            return dict(json.loads(path.read_bytes()))
        except (ValueError, TypeError):
            raise DataSetError(f"{str(path)!r} is corrupt. Delete it, and run again.") from None

    def _measure_metrics(self) -> dict[str, float]:
        trial = self._trial
        scorer = self._create_scorer()
        if scorer is None:
            return {}
        prior = float(trial.trained.train.scenarios.build(trial.ratio).enrolled.mean())
        rows = []
        for scenario in trial.tested.test.scenarios.draw(
            trial.ratio, self._settings.draws, self._recipe.seed
        ):
            scores, ranks = scorer(scenario), np.full(len(scenario.probes), UNRANKED)
            at_even_odds, at_prior = (
                Metrics(
                    scenario.enrolled, Predictions.from_log_odds(scores, ranks, fraction)
                ).compute_summary()
                for fraction in (0.5, prior)
            )
            # The paper's methods learn the fraction of mated probes, whereas a gallery assumes even odds.
            reported = at_even_odds if trial.method in (DEFAULT, FINE_TUNED) else at_prior
            rows.append(
                {**reported, "mcc_at_even_odds": at_even_odds["mcc"], "mcc_at_prior": at_prior["mcc"]}
            )
        return {name: float(np.mean([row[name] for row in rows])) for name in rows[0]}

    def _create_scorer(self) -> Callable[[Scenario], Values] | None:
        method, test = self._trial.method, self._trial.tested.test
        if method == SET_TRANSFORMER:
            network = self._load_or_fit_network()
            return lambda scenario: predict_log_odds(network, test, scenario)
        if method in (DEFAULT, FINE_TUNED):
            try:
                model = self._load_or_fine_tune() if method == FINE_TUNED else None
            except DataSetError:
                return None
            return lambda scenario: test.identify(scenario, model).to_predictions().score
        # The baselines learn from the same kind of galleries as the SetTransformer.
        train = self._trial.trained.train
        scenarios = islice(generate_training_scenarios(train, self._recipe), _REGRESSION_GALLERY_COUNT)
        training = Comparisons.join([train.compare(scenario, self._recipe.k) for scenario in scenarios])
        regression = FittedRegression(Regression(method), train.normalized_embeddings, training)
        return lambda scenario: regression.predict_log_odds(
            test.normalized_embeddings, test.compare(scenario, self._recipe.k)
        )

    def _load_or_fit_network(self) -> SetTransformer:
        path, source = self._get_cache_path(self._model_key, ".npz"), self._trial.trained
        if not path.exists():
            weights = fit_set_transformer(source.train, self._recipe, visible=False).state_dict()
            write_arrays(path, {name: tensor.numpy() for name, tensor in weights.items()})
        network = SetTransformer(source.dimension, self._recipe)
        arrays = read_arrays(path, list(network.state_dict()), (), ModelError)
        network.load_state_dict({name: torch.from_numpy(array) for name, array in arrays.items()})
        return network.eval()

    def _load_or_fine_tune(self) -> Path:
        path = self._get_cache_path(self._model_key, ".onnx")
        if not path.exists():
            fine_tune(
                self._trial.trained.train.data, path, self._recipe.seed, self._settings.fine_tuning_galleries
            )
        return path

    def _get_cache_path(self, key: object, suffix: str) -> Path:
        return self._cache_directory / (hashlib.sha256(json.dumps(key).encode()).hexdigest()[:24] + suffix)
