"""An evaluation as text, as JSON and as one HTML page."""

import base64
import json
from html import escape
from typing import NamedTuple

from gaitsdk.evaluation.plots import render_plots
from gaitsdk.evaluation.protocol import GALLERY_METHOD, Estimate, Evaluation

_DETECTION_COLUMNS = {"mcc": "MCC", "roc_auc": "ROC-AUC", "f1": "F1", "average_precision": "AP"}
_DEPLOYMENT_KEYS = ("returning_named", "returning_new", "strangers_known", "strangers_new")
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2430; max-width: 1150px }
body { margin: 2em auto; padding: 0 1em }
h1 { font-size: 1.6em; overflow-wrap: anywhere } h2 { font-size: 1.15em; margin: 1.8em 0 .2em }
p { margin: .2em 0 .7em; max-width: 60em } .wide { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .35em .9em; border-bottom: 1px solid #d9dee5; text-align: right; white-space: nowrap }
th:first-child { text-align: left; padding-left: 0 } tbody th { font-weight: normal }
small { color: #5b6675; display: block } .ours { background: #eaf2fb } .ours th { font-weight: bold }
.plots { display: grid; grid-template-columns: repeat(auto-fit, minmax(320px, 1fr)); gap: 1em }
figure { margin: 0 } img { width: 100% } figcaption { color: #5b6675; font-size: .9em }
"""


class Table(NamedTuple):
    """A table of estimates, with rows by name. A cell is None where a method lacks that metric."""

    title: str
    note: str
    column_names: list[str]
    rows: dict[str, list[Estimate | None]]


def format_summary(evaluation: Evaluation) -> str:
    """Return a paragraph that describes the data and the scenarios."""
    return (
        "{embeddings:,} embeddings of {people:,} identities, split by {split}. {scenarios} galleries of "
        "about {gallery_people:,} identities and {gallery_walks:,} samples got {returning_probes:,} mated "
        "probes (enrolled people) and {stranger_probes:,} non-mated probes (others). "
        "Ranges are 95% intervals over identities."
    ).format(**evaluation.setup)


def build_tables(evaluation: Evaluation) -> list[Table]:
    """Return the tables of the report, in display order."""

    def build_method_table(title: str, note: str, columns: dict[str, str]) -> Table:
        rows = {method: [values.get(key) for key in columns] for method, values in evaluation.metrics.items()}
        return Table(title, note, list(columns.values()), rows)

    gallery_metrics, rates = evaluation.metrics[GALLERY_METHOD], evaluation.decisions
    fnir_columns = {
        key: f"FNIR at {100 * float(key.split('_')[-1]):g}% FPIR"
        for key in gallery_metrics
        if key.startswith("fnir")
    }
    rank_columns = {key: key.replace("rank_", "Rank-") for key in gallery_metrics if key.startswith("rank")}
    return [
        Table(
            f"The gallery's decisions at target_fpir = {evaluation.setup['target_fpir']:g}",
            "Fractions of each kind of probe. A non-mated probe that is known counts toward the FPIR.",
            ["Known, correct", "Known, incorrect", "Unsure", "New"],
            {
                "Mated probes": [rates[f"returning_{key}"] for key in ("named", "misnamed", "unsure", "new")],
                "Non-mated probes": [
                    None,
                    *(rates[f"strangers_{key}"] for key in ("known", "unsure", "new")),
                ],
            },
        ),
        Table(
            "Small galleries, groups and sources",
            "Each row draws many galleries of so many identities, with up to so many samples each. A group "
            "is several samples of one person as one probe. A held-out source is absent from the gallery.",
            ["Mated: identified", "Mated: new", "Non-mated: known", "Non-mated: new"],
            {name: [row[key] for key in _DEPLOYMENT_KEYS] for name, row in evaluation.deployments.items()},
        ),
        build_method_table(
            "Enrolled or not",
            "The gallery accepts from a probability of 0.5. The thresholds are oracles, chosen on these "
            "probes, and the regressions were fitted to the probes of other identities.",
            _DETECTION_COLUMNS,
        ),
        build_method_table(
            "Lead and calibration",
            "The lead is resampled in pairs, so it can be significant where the ranges above overlap. "
            "Calibration error is the mean difference between a probability and the observed frequency.",
            {"gallery_mcc_lead": "Gallery's lead in MCC", "calibration_error": "Calibration error"},
        ),
        build_method_table(
            "False negatives",
            "FNIR is the fraction of mated probes that are not correctly identified, at the threshold that "
            "accepts the given fraction of non-mated probes (FPIR).",
            fnir_columns,
        ),
        build_method_table(
            "Rank", "The fraction of mated probes whose identity is among the first candidates.", rank_columns
        ),
    ]


def format_json(evaluation: Evaluation) -> str:
    """Return every estimate and curve as a JSON document."""

    def convert_estimates(estimates: dict[str, Estimate]) -> dict[str, dict[str, float]]:
        return {name: estimate._asdict() for name, estimate in estimates.items()}

    document = {
        "setup": evaluation.setup,
        "decisions": convert_estimates(evaluation.decisions),
        "metrics": {method: convert_estimates(values) for method, values in evaluation.metrics.items()},
        "deployments": {name: convert_estimates(rates) for name, rates in evaluation.deployments.items()},
        "curves": evaluation.curves,
    }
    return json.dumps(document, indent=1, allow_nan=False) + "\n"


def format_html(evaluation: Evaluation, title: str) -> str:
    """Return a self-contained page, with no scripts and no identity names."""
    figures = "".join(
        f'<figure><img alt="{name}" src="data:image/svg+xml;base64,{base64.b64encode(svg).decode()}">'
        f"<figcaption>{caption}</figcaption></figure>\n"
        for name, caption, svg in render_plots(evaluation)
    )
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{escape(title)}</title><style>{_STYLE}</style></head>\n"
        f"<body><h1>{escape(title)}</h1><p>{format_summary(evaluation)}</p>\n"
        f"{''.join(map(_format_html_table, build_tables(evaluation)))}"
        f'<h2>Curves</h2><div class="plots">\n{figures}</div></body></html>\n'
    )


def _format_html_table(table: Table) -> str:
    def format_cell(estimate: Estimate | None) -> str:
        if estimate is None:
            return "<td></td>"
        return f"<td>{estimate.value:.3f}<small>{estimate.low:.3f} to {estimate.high:.3f}</small></td>"

    column_names = "".join(f"<th>{column_name}</th>" for column_name in ["", *table.column_names])
    rows = "".join(
        ('<tr class="ours">' if name == GALLERY_METHOD else "<tr>")
        + f"<th>{name}</th>{''.join(map(format_cell, row))}</tr>\n"
        for name, row in table.rows.items()
    )
    return (
        f'<h2>{table.title}</h2><p>{table.note}</p><div class="wide"><table>'
        f"<thead><tr>{column_names}</tr></thead><tbody>\n{rows}</tbody></table></div>\n"
    )
