"""Options and output helpers shared by the commands that read a data set."""

from pathlib import Path
from typing import Annotated

import typer

from gaitsdk.cli.terminal import console, escape_control_characters
from gaitsdk.errors import InvalidArgument
from gaitsdk_train.datasets import DataSet, Layout, select_identities
from gaitsdk_train.recognition import Recognition

DataArgument = Annotated[
    Path,
    typer.Argument(
        help="CASIA-B, PsyMo, KGBD, a packed .npz, or a directory with a subdirectory for each person."
    ),
]
LayoutOption = Annotated[
    Layout | None, typer.Option(help="The data set's layout. Default: detected from its files.")
]
FpsOption = Annotated[
    float | None, typer.Option(help="The data set's frame rate. Default: the layout's own.")
]
PeopleOption = Annotated[
    str | None, typer.Option(help="Names or numbers, such as 75-124,ada. Default: everyone.")
]


def filter_identities(data: DataSet, selection: str | None) -> DataSet:
    if selection is None:
        return data
    selected = select_identities(data.identities, selection, data.path)
    if not selected:
        raise InvalidArgument("--people selects no identity. Omit it to select all.")
    return data.select_identities(selected)


def check_output_path(output: Path, suffix: str, *inputs: Path) -> None:
    """Raise `InvalidArgument` if `output` lacks `suffix`, is a directory, or is one of `inputs`."""
    if output.suffix.lower() != suffix or output.is_dir():
        raise InvalidArgument(f"--output must be a file name that ends in {suffix}, not {str(output)!r}.")
    if output.exists() and any(path.exists() and output.samefile(path) for path in inputs):
        raise InvalidArgument(f"The output {str(output)!r} is also an input. Choose another name.")


def print_message(text: str) -> None:
    console.print(escape_control_characters(text), soft_wrap=True)


def format_recognition(result: Recognition) -> str:
    conditions = ", ".join(f"{name} {rank1:.3f}" for name, rank1 in result.by_condition.items())
    detail = f" ({conditions})" if len(result.by_condition) > 1 else ""
    if result.view_count > 1:
        detail += f" across views, {result.pooled_rank1:.3f} with the other views pooled"
    return f"rank-1 {result.rank1:.3f}{detail}; {result.probe_count} probes, {result.identity_count} people"
