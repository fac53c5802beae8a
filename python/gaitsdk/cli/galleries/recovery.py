"""`gaitsdk check` and `repair`."""

from pathlib import Path
from typing import Annotated

import typer

from gaitsdk.cli.galleries.options import GalleryArgument, JsonOption
from gaitsdk.cli.galleries.output import format_count, print_result, show_progress
from gaitsdk.results import to_jsonable

EXIT_CORRUPT = 8
SchemaOption = Annotated[str | None, typer.Option(help="The PostgreSQL schema that holds the gallery.")]


def run_check(gallery: GalleryArgument, schema: SchemaOption = None, as_json: JsonOption = False) -> None:
    """Verify every row of a gallery, and change nothing. Exits with 8 if it is corrupt."""
    from gaitsdk.gallery.repair import check_gallery

    with show_progress("Checking"):
        result = check_gallery(gallery, schema=schema)
    summary = (
        f"The gallery is intact: {format_count(result.sample_count, 'sample')}, "
        f"format {result.format_version}."
        if result.is_intact
        else "The gallery is corrupt. "
        f"`gaitsdk repair` can recover {format_count(result.sample_count, 'sample')}."
    )
    print_result(as_json, result, [*result.problems, summary])
    if not result.is_intact:
        raise typer.Exit(EXIT_CORRUPT)


def run_repair(
    gallery: GalleryArgument,
    output: Annotated[Path, typer.Argument(help="The gallery file to write.")],
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the output if it exists.")] = False,
    schema: SchemaOption = None,
    as_json: JsonOption = False,
) -> None:
    """Recover every intact sample of a gallery into a new file. Exits with 8 if anything was lost."""
    from gaitsdk.gallery.repair import repair_gallery

    with show_progress("Repairing"):
        result = repair_gallery(gallery, output, overwrite=overwrite, schema=schema)
    summary = (
        f"Wrote {format_count(result.sample_count, 'sample')} of "
        f"{format_count(result.identity_count, 'identity', 'identities')} to {output}. "
        + ("Nothing was lost." if result.is_complete else "The recovery is incomplete.")
    )
    print_result(as_json, {"path": str(output)} | to_jsonable(result), [*result.problems, summary])
    if not result.is_complete:
        raise typer.Exit(EXIT_CORRUPT)
