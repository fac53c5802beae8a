"""The paper's tables, and the numbers behind its figures, in Markdown."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from gaitsdk.errors import DataSetError
from gaitsdk.evaluation.scenarios import RATIOS, Counts
from gaitsdk_train.recognition import cross_view_accuracy
from gaitsdk_train.reproduction.runner import Results
from gaitsdk_train.reproduction.sources import Source
from gaitsdk_train.reproduction.trials import DEFAULT, Trial

_METRICS = {
    "f1": "F1",
    "roc_auc": "ROC-AUC",
    "average_precision": "AP",
    "roc_auc_of_decisions": "ROC-AUC (hard)",
    "average_precision_of_decisions": "AP (hard)",
    "mcc": "MCC",
}
_PRIOR_METRICS = {"mcc_at_even_odds": "MCC, even odds", "mcc_at_prior": "MCC, known prior"}
_PAPER_BACKBONE = ("gaitpt", 512)


def format_markdown_table(column_names: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [column_names, ["---"] * len(column_names), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def average_metric_by_seed(results: Results, trials: Sequence[Trial], metric: str) -> list[float]:
    """Return, for each seed, the mean of `metric` over `trials`."""
    runs = [[result[metric] for result in results[trial]] for trial in trials if results[trial]]
    return list(np.mean(runs, axis=0).tolist()) if runs else []


def format_mean_and_deviation(values: Sequence[float]) -> str:
    if len(values) < 2:
        return f"{values[0]:.3f}" if values else "too few people"
    return f"{np.mean(values):.3f} ± {np.std(values, ddof=1):.3f}"


def format_scenario_table(sources: Sequence[Source]) -> str:
    rows: dict[tuple[object, ...], None] = {}
    for source in sources:
        parts = {"Test": source.test} if source.test_only else {"Train": source.train, "Test": source.test}
        for ratio in RATIOS:
            for name, cohort in parts.items():
                counts = cohort.scenarios.count_rows(cohort.scenarios.draw(ratio, 1)[0])
                rows[source.data_set, name, ratio, *counts] = None
    count_names = [name.replace("_", " ").capitalize() for name in Counts._fields]
    return format_markdown_table(["Data set", "Split", "Ratio", *count_names], rows)


def format_recognition_table(sources: Sequence[Source]) -> str:
    def format_accuracy(source: Source) -> list[object]:
        try:
            result = cross_view_accuracy(source.unseen)
        except DataSetError:
            return ["needs two recordings", "", ""]
        return [f"{result.rank1:.3f}", f"{result.pooled_rank1:.3f}", result.identity_count]

    return format_markdown_table(
        ["Data set", "Backbone", "Dimension", "Rank-1", "Rank-1, other views pooled", "People"],
        (
            [source.data_set, source.backbone, source.dimension, *format_accuracy(source)]
            for source in sources
        ),
    )


def format_method_tables(trials: Sequence[Trial], results: Results) -> str:
    """Return one table for each source, starting with the backbone that is closest to the paper's."""
    sources = sorted(
        dict.fromkeys(trial.trained for trial in trials),
        key=lambda source: (
            source.backbone != _PAPER_BACKBONE[0],
            abs(source.dimension - _PAPER_BACKBONE[1]),
        ),
    )
    metrics, sections = _METRICS | _PRIOR_METRICS, []
    for source in sources:
        source_trials = [trial for trial in trials if trial.trained is source]
        groups = [(trial.method, str(trial.ratio), [trial]) for trial in source_trials]
        groups += [
            (method, "mean", group)
            for method, group in group_trials(source_trials, lambda trial: trial.method).items()
        ]
        rows = (
            [
                method,
                ratio,
                *(
                    format_mean_and_deviation(average_metric_by_seed(results, group, metric))
                    for metric in metrics
                ),
            ]
            for method, ratio, group in groups
        )
        table = format_markdown_table(["Method", "Ratio", *metrics.values()], rows)
        sections.append(f"### {source.data_set}, {source.model}\n\n{table}")
    return "\n\n".join(sections)


def format_transfer_table(trials: Sequence[Trial], results: Results) -> str:
    rows = (
        [
            f"{trial.trained.data_set}, {trial.trained.model}",
            f"{trial.tested.data_set}, {trial.tested.model}",
            *(
                format_mean_and_deviation(average_metric_by_seed(results, [trial], metric))
                for metric in _METRICS
            ),
            format_mean_and_deviation(
                average_metric_by_seed(results, [trial._replace(method=DEFAULT)], "mcc")
            ),
        ]
        for trial in trials
        if trial.method != DEFAULT
    )
    return format_markdown_table(
        ["Trained on", "Tested on", *_METRICS.values(), "MCC of the untuned default"], rows
    )


def format_variation_table(trials: Sequence[Trial], results: Results, field_name: str) -> str:
    """Return a table of MCC by source and method, with a column for each value of `field_name`."""
    groups = group_trials(
        trials, lambda trial: f"{trial.trained.data_set}, {trial.trained.model}, {trial.method}"
    )
    return format_markdown_table(
        [
            "MCC",
            *(
                f"{field_name} = {value}"
                for value in group_trials(trials, lambda trial: str(getattr(trial, field_name)))
            ),
        ],
        (
            [
                name,
                *(
                    format_mean_and_deviation(average_metric_by_seed(results, [trial], "mcc"))
                    for trial in group
                ),
            ]
            for name, group in groups.items()
        ),
    )


def group_trials(trials: Iterable[Trial], key: Callable[[Trial], str]) -> dict[str, list[Trial]]:
    groups: dict[str, list[Trial]] = {}
    for trial in trials:
        groups.setdefault(key(trial), []).append(trial)
    return groups
