"""The paper's Figures 3 to 6."""

from collections.abc import Sequence
from itertools import cycle
from pathlib import Path

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gaitsdk.evaluation.plots import COLOURS
from gaitsdk.io.atomic import write_atomically
from gaitsdk_train.reproduction.runner import Results
from gaitsdk_train.reproduction.tables import average_metric_by_seed, group_trials
from gaitsdk_train.reproduction.trials import DEFAULT, Trial

_AXIS_NAMES = {
    "ratio": "id:walk ratio",
    "k": "Neighbours (K)",
    "pairing": "Pairing",
    "galleries": "Training galleries",
}


def draw_figure(trials: Sequence[Trial], results: Results, field_name: str, path: Path) -> None:
    """Plot MCC against `field_name` to `path`, with a panel for each data set (and dimension, for K)."""

    def get_panel_title(trial: Trial) -> str:
        return trial.trained.data_set + (f", D = {trial.trained.dimension}" if field_name == "k" else "")

    panels = group_trials(trials, get_panel_title)
    column_count = min(len(panels), 3)
    row_count = -(-len(panels) // column_count)
    figure = Figure(figsize=(1.5 + 4.5 * column_count, 0.5 + 3.8 * row_count), layout="constrained")
    colours = dict(
        zip(group_trials(trials, lambda trial: trial.trained.backbone), cycle(COLOURS), strict=False)
    )
    legend: dict[str, Artist] = {}
    for panel_index, (title, panel_trials) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(
            row_count, column_count, panel_index, title=title, xlabel=_AXIS_NAMES[field_name], ylabel="MCC"
        )
        _draw_panel(axes, panel_trials, results, field_name, colours)
        legend |= {label: handle for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)}
    figure.legend(
        list(legend.values()), list(legend), loc="outside lower center", ncols=2 * column_count, frameon=False
    )
    with write_atomically(path) as file:
        figure.savefig(file, format="png", dpi=130)


def _draw_panel(
    axes: Axes, trials: Sequence[Trial], results: Results, field_name: str, colours: dict[str, str]
) -> None:
    def get_field_value(trial: Trial) -> str:
        return str(getattr(trial, field_name))

    values = list(group_trials(trials, get_field_value))
    series = group_trials(
        trials,
        lambda trial: trial.trained.backbone + (", untuned default" if trial.method == DEFAULT else ""),
    )
    for index, (name, group) in enumerate(series.items()):
        mccs = np.array(
            [
                average_metric_by_seed(results, same_value_trials, "mcc")
                for same_value_trials in group_trials(group, get_field_value).values()
            ]
        )
        deviation = mccs.std(axis=1, ddof=1) if mccs.shape[1] > 1 else None
        colour, offset = colours[group[0].trained.backbone], index - (len(series) - 1) / 2
        positions = np.arange(len(values))
        if field_name in ("ratio", "k"):
            line = "o--" if group[0].method == DEFAULT else "o-"
            axes.errorbar(
                positions + 0.02 * offset, mccs.mean(axis=1), deviation, fmt=line, color=colour, label=name
            )
        else:
            width = 0.8 / len(series)
            axes.bar(
                positions + width * offset, mccs.mean(axis=1), width, yerr=deviation, color=colour, label=name
            )
    axes.set_xticks(range(len(values)), values)
    axes.set_axisbelow(True)
    axes.grid(axis="y", alpha=0.3)
