"""`gaitsdk-train reproduce`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from gaitsdk.errors import InvalidArgument
from gaitsdk.evaluation.scenarios import SplitBy
from gaitsdk_train.backbones import Architecture, Scaling
from gaitsdk_train.commands.data_options import print_message
from gaitsdk_train.reproduction.pipeline import reproduce_paper
from gaitsdk_train.reproduction.settings import PRESETS, Part, Preset
from gaitsdk_train.reproduction.sources import gather_sources


def _create_override_option(help_text: str, *names: str, **limits: Any) -> Any:
    return typer.Option(*names, help=help_text, rich_help_panel="Preset overrides", **limits)


def run_reproduce_command(
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The directory for the report and the cache.")
    ],
    data: Annotated[
        list[str] | None, typer.Option(help="PATH or NAME=PATH: a data set to train backbones on.")
    ] = None,
    embeddings: Annotated[
        list[str] | None, typer.Option(help="NAME=FILE or NAME:BACKBONE=FILE: embeddings of a data set.")
    ] = None,
    test_only: Annotated[
        list[str] | None, typer.Option(help="The NAME of a data set that nothing is trained on.")
    ] = None,
    preset: Preset = Preset.PAPER,
    only: Annotated[list[Part] | None, _create_override_option("The tables and figures to write.")] = None,
    split: Annotated[SplitBy | None, _create_override_option("What a scenario keeps on one side.")] = None,
    seeds: Annotated[int | None, _create_override_option("Runs of each trial.", min=1)] = None,
    draws: Annotated[int | None, _create_override_option("Test galleries for each run.", min=1)] = None,
    k: Annotated[
        list[int] | None, _create_override_option("The neighbours of Figure 4.", "--k", "-k")
    ] = None,
    steps: Annotated[int | None, _create_override_option("Of each SetTransformer.", min=1)] = None,
    fine_tuning_galleries: Annotated[
        int | None, _create_override_option("Of the default model.", min=1)
    ] = None,
    architecture: Annotated[list[Architecture] | None, _create_override_option("Backbones to train.")] = None,
    dimension: Annotated[list[int] | None, _create_override_option("Their sizes.", min=2, max=4096)] = None,
    scaling: Annotated[Scaling | None, _create_override_option("Their input.")] = None,
    backbone_steps: Annotated[int | None, _create_override_option("Of each backbone.", min=1)] = None,
    device: Annotated[str | None, typer.Option(help="For the backbones. Default: CUDA if present.")] = None,
) -> None:
    """Write the paper's Tables 1 to 5 and Figures 3 to 6. Run it again to resume. Lists repeat an option."""
    if output.exists() and not output.is_dir():
        raise InvalidArgument(f"--output must be a directory, but {str(output)!r} is a file.")
    lists: dict[str, Any] = {"parts": only, "ks": k, "architectures": architecture, "dimensions": dimension}
    overrides: dict[str, Any] = {
        **{name: tuple(dict.fromkeys(values)) for name, values in lists.items() if values},
        "split": split,
        "seeds": seeds,
        "draws": draws,
        "steps": steps,
        "fine_tuning_galleries": fine_tuning_galleries,
        "scaling": scaling,
        "backbone_steps": backbone_steps,
        "device": device,
    }
    settings = replace(PRESETS[preset], **{name: value for name, value in overrides.items() if value})
    sources = gather_sources(data or [], embeddings or [], test_only or [], settings, output)
    print_message(f"Wrote {reproduce_paper(sources, settings, output)}.")
