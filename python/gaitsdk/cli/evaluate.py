"""`gaitsdk evaluate`."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer
from rich import box
from rich.table import Table

from gaitsdk.cli.terminal import console, escape_control_characters
from gaitsdk.embedding_files import read_embeddings
from gaitsdk.errors import GaitError, InvalidArgument
from gaitsdk.evaluation.scenarios import SplitBy
from gaitsdk.io.atomic import write_atomically

_EVAL_PACKAGES = {"sklearn": "scikit-learn", "matplotlib": "matplotlib"}


def run_evaluate(
    embeddings: Annotated[Path, typer.Argument(help="An .npz with embeddings, identity and recording.")],
    html: Annotated[Path | None, typer.Option(help="Write a report with plots, as one .html file.")] = None,
    json: Annotated[Path | None, typer.Option(help="Write every figure and curve to a .json file.")] = None,
    model: Annotated[Path | None, typer.Option(help="A decision model. Default: the bundled one.")] = None,
    target_fpir: Annotated[
        float | None, typer.Option(help="The target false positive identification rate. Default: 0.01.")
    ] = None,
    ratio: Annotated[
        float | None,
        typer.Option(help="Fraction of walks stored, and of identities not enrolled. Default: 0.5."),
    ] = None,
    split: Annotated[
        SplitBy,
        typer.Option(help="The unit that is never both stored and a probe. The paper splits by walk."),
    ] = SplitBy.RECORDING,
    seed: Annotated[int, typer.Option(min=0, max=2**32)] = 0,
    scenarios: Annotated[Path | None, typer.Option(help="Use saved scenarios instead of drawing.")] = None,
    save_scenarios: Annotated[Path | None, typer.Option(help="Write the scenarios to an .npz.")] = None,
) -> None:
    """Measure decisions on your labelled embeddings, beside thresholds and logistic regressions."""
    if missing := [package for module, package in _EVAL_PACKAGES.items() if find_spec(module) is None]:
        raise GaitError(
            f"gaitsdk evaluate needs the [eval] extra ({', '.join(missing)} not found). "
            'Install it from your clone of gaitsdk with: pip install ".[eval]"'
        )
    from gaitsdk.evaluation import protocol, report
    from gaitsdk.evaluation.cohort import Cohort

    for path, suffix in ((html, ".html"), (json, ".json"), (save_scenarios, ".npz")):
        if path and (path.suffix.lower() != suffix or path.is_dir()):
            raise InvalidArgument(f"{str(path)!r} must be a file whose name ends in {suffix}.")
    if save_scenarios and save_scenarios.exists():
        raise InvalidArgument(f"{str(save_scenarios)!r} exists. Choose another name for the scenarios.")
    if scenarios and ratio is not None:
        raise InvalidArgument("Saved scenarios have their own ratio. Omit --ratio.")

    source, data = repr(str(embeddings)), read_embeddings(embeddings)
    cohort = Cohort(protocol.select_unseen_identities(model, data, source), split, source)
    if scenarios:
        selected_scenarios = cohort.scenarios.load(scenarios)
    else:
        selected_scenarios = protocol.draw_default_scenarios(cohort, 0.5 if ratio is None else ratio, seed)
    evaluation = protocol.evaluate(cohort, selected_scenarios, model=model, target_fpir=target_fpir)

    if excluded_count := len(data) - len(cohort.data):
        console.print(f"Excluded {excluded_count:,} embeddings of the model's training identities.")
    console.print(report.format_summary(evaluation))
    for title, note, column_names, rows in report.build_tables(evaluation):
        table = Table("", box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        for column_name in column_names:
            table.add_column(column_name, justify="right", width=12)
        for name, row in rows.items():
            table.add_row(name, *(str(cell) if cell else "" for cell in row))
        console.print(f"\n{title}", style="bold")
        console.print(note, table)

    if save_scenarios:
        cohort.scenarios.save(save_scenarios, selected_scenarios)
    if json:
        _write_text(json, report.format_json(evaluation))
    if html:
        title = f"Evaluation of {embeddings.name}" + (f" with {model.name}" if model else "")
        _write_text(html, report.format_html(evaluation, escape_control_characters(title)))


def _write_text(path: Path, text: str) -> None:
    with write_atomically(path) as file:
        file.write(text.encode())
    console.print(escape_control_characters(f"Wrote {path}."), soft_wrap=True)
