"""One resumable run that writes the paper's tables and figures."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

from gaitsdk.decisions.models import load_default_model
from gaitsdk.io.atomic import write_atomically
from gaitsdk_train.reproduction import tables
from gaitsdk_train.reproduction.assumptions import format_assumptions
from gaitsdk_train.reproduction.figures import draw_figure
from gaitsdk_train.reproduction.hypothesis_tests import format_hypothesis_table
from gaitsdk_train.reproduction.runner import Results, run_trials
from gaitsdk_train.reproduction.settings import Part, Settings
from gaitsdk_train.reproduction.sources import Source
from gaitsdk_train.reproduction.trials import Trial, plan_trials

_TRANSFERS = {
    Part.TABLE_4: ("Table 4: another data set", "one backbone's embeddings of two data sets"),
    Part.TABLE_5: ("Table 5: another backbone", "two backbones of one dimension on one data set"),
}
_FIGURES = {
    Part.FIGURE_3: ("Figure 3: the id:walk ratio", "ratio"),
    Part.FIGURE_4: ("Figure 4: the number of neighbours", "k"),
    Part.FIGURE_5: ("Figure 5: pairing", "pairing"),
    Part.FIGURE_6: ("Figure 6: fixed and variable galleries", "galleries"),
}


def reproduce_paper(sources: Sequence[Source], settings: Settings, output_directory: Path) -> Path:
    """Write `report.md`, its figures and `results.json` in `output_directory`. Return the report's path."""
    trials = plan_trials(sources, settings)
    results = run_trials(
        (trial for part_trials in trials.values() for trial in part_trials),
        settings,
        output_directory / "cache",
    )
    for part in _FIGURES.keys() & trials.keys():
        draw_figure(trials[part], results, _FIGURES[part][1], output_directory / f"{part}.png")
    record = {
        "settings": asdict(settings),
        "load_default_model": load_default_model().digest,
        "trials": [_describe_trial(trial) | {"seeds": seeds} for trial, seeds in results.items()],
    }
    report = output_directory / "report.md"
    for path, text in (
        (output_directory / "results.json", json.dumps(record, indent=1)),
        (report, "\n\n".join(_generate_report_sections(sources, settings, trials, results))),
    ):
        with write_atomically(path) as file:
            file.write(text.encode() + b"\n")
    return report


def _describe_trial(trial: Trial) -> dict[str, object]:
    trial_sources = {"trained": trial.trained, "tested": trial.tested}
    return trial._asdict() | {
        role: {"data_set": source.data_set, "backbone": source.backbone, "dimension": source.dimension}
        for role, source in trial_sources.items()
    }


def _generate_report_sections(
    sources: Sequence[Source], settings: Settings, trials: Mapping[Part, Sequence[Trial]], results: Results
) -> Iterator[str]:
    yield "# Database-Agnostic Gait Enrollment using SetTransformers: a reproduction"
    yield (
        f"Scenarios are split by {settings.split}. Each figure is a mean ± its standard deviation over "
        f"{settings.seeds} seeds, and each seed is tested on {settings.draws} galleries of the test people."
    )
    if Part.TABLE_1 in settings.parts:
        yield from ("## Table 1: scenarios", tables.format_scenario_table(sources))
    if Part.TABLE_2 in settings.parts:
        yield from ("## Table 2: recognition", tables.format_recognition_table(sources))
    if Part.TABLE_3 in trials:
        yield "## Table 3: methods"
        yield (
            "The paper's table is of gaitpt-512 on CASIA-B. As here, K is 8. Its methods decide at the "
            "fraction of enrolled probes that they saw in training, and the default model at even odds. "
            "The last two columns use the same prior for every method."
        )
        yield tables.format_method_tables(trials[Part.TABLE_3], results)
    for part, (title, requirement) in _TRANSFERS.items():
        if part in trials:
            yield f"## {title}"
            yield (
                tables.format_transfer_table(trials[part], results)
                if trials[part]
                else f"Not run: it needs {requirement}."
            )
    for part, (title, field_name) in _FIGURES.items():
        if part in trials:
            yield from (f"## {title}", f"![{title}]({part}.png)")
            yield tables.format_variation_table(trials[part], results, field_name)
    if hypothesis_table := format_hypothesis_table(trials, results):
        yield "## The paper's findings"
        yield "Runs are paired by backbone and seed. They share test people, so margins are optimistic."
        yield hypothesis_table
    yield "## What the paper leaves open"
    yield format_assumptions(settings)
