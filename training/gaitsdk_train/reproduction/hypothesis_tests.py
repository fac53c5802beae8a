"""Paired tests of the paper's claims on the results of a reproduction."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from scipy.stats import t as student

from gaitsdk_train.reproduction.runner import Results
from gaitsdk_train.reproduction.settings import Part
from gaitsdk_train.reproduction.tables import format_markdown_table
from gaitsdk_train.reproduction.trials import Trial
from gaitsdk_train.set_transformer.recipe import GalleryMode, Pairing


def format_hypothesis_table(trials: Mapping[Part, Sequence[Trial]], results: Results) -> str | None:
    """Return a table of each claim's mean gain in MCC and 95% margin, or None if no claim was tested."""
    rows = []
    for hypothesis, part, field_name, better, worse in _generate_hypotheses(trials):
        gains = np.array(
            [
                treatment["mcc"] - control["mcc"]
                for trial in trials[part]
                if getattr(trial, field_name) == better
                for treatment, control in zip(
                    results[trial], results[trial._replace(**{field_name: worse})], strict=True
                )
            ]
        )
        mean, run_count = gains.mean(), len(gains)
        margin = (
            student.ppf(0.975, run_count - 1) * gains.std(ddof=1) / run_count**0.5
            if run_count > 1
            else np.inf
        )
        outcome = "held" if mean > margin else "reversed" if mean < -margin else "not shown"
        rows.append(
            [hypothesis, f"{mean:+.3f} ± {margin:.3f}", f"{(gains > 0).sum()} of {run_count}", outcome]
        )
    column_names = ["Finding", "Gain in MCC, with its 95% margin", "Runs with a gain", "Verdict"]
    return format_markdown_table(column_names, rows) if rows else None


def _generate_hypotheses(trials: Mapping[Part, Sequence[Trial]]) -> Iterator[tuple[str, Part, str, Any, Any]]:
    ks = sorted({trial.k for trial in trials.get(Part.FIGURE_4, ())})
    if len(ks) > 1:
        yield f"K = {ks[-1]} beats K = {ks[0]}", Part.FIGURE_4, "k", ks[-1], ks[0]
    if Part.FIGURE_5 in trials:
        for other in (Pairing.ADDITIVE, Pairing.PER_INSTANCE):
            yield f"Per-identity pairing beats {other}", Part.FIGURE_5, "pairing", Pairing.PER_IDENTITY, other
    if Part.FIGURE_6 in trials:
        hypothesis = "Variable galleries beat a fixed one"
        yield hypothesis, Part.FIGURE_6, "galleries", GalleryMode.VARIABLE, GalleryMode.FIXED
