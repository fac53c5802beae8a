"""`gaitsdk migrate`."""

from typing import Annotated

import typer

from gaitsdk.cli.galleries.options import GalleryArgument, JsonOption
from gaitsdk.cli.galleries.output import format_count, print_result, show_progress


def run_migrate(
    gallery: GalleryArgument,
    embedder: Annotated[
        str | None, typer.Option(help="The new embedder's .onnx or name. Default: the newest bundled one.")
    ] = None,
    output: Annotated[
        str | None,
        typer.Option("--output", "-o", help="The new gallery's file or URL. Default: replace the file."),
    ] = None,
    drop_missing: Annotated[
        bool, typer.Option("--drop-missing", help="Omit the samples that cannot be embedded again.")
    ] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the output if it exists.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Embed a gallery's stored poses with another embedder, keeping names, ids and labels."""
    from gaitsdk.embedder import DEFAULT_EMBEDDER, Embedder
    from gaitsdk.gallery.migration import migrate_gallery

    with show_progress("Migrating") as advance:
        report = migrate_gallery(
            gallery,
            output,
            embedder=Embedder(embedder or DEFAULT_EMBEDDER),
            drop_missing=drop_missing,
            overwrite=overwrite,
            on_sample=lambda: advance(1),
        )
    lines = [f"Embedded {format_count(report.sample_count, 'sample')} with {report.embedder!r}."]
    if report.dropped_sample_ids:
        lines.append(f"Dropped {format_count(len(report.dropped_sample_ids), 'sample')}.")
    lines += [f"Dropped {name!r}, who had no other sample." for name in report.dropped_identities]
    print_result(as_json, report, lines)
