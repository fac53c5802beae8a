"""`gaitsdk export` and `import`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from gaitsdk.cli.galleries.options import GalleryArgument, JsonOption, ModelOption
from gaitsdk.cli.galleries.output import format_count, print_result, show_progress
from gaitsdk.errors import GalleryNotFound
from gaitsdk.gallery import Gallery
from gaitsdk.gallery.exports import Export, read_export, validate_output_path, write_export
from gaitsdk.stores import StoreOptions, open_store


def run_export(
    gallery: GalleryArgument,
    output: Annotated[Path, typer.Argument(help="The .npz to write.")],
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the output if it exists.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Write everything in a gallery to one .npz."""
    with show_progress("Exporting"), open_store(gallery, StoreOptions(read_only=True)) as store:
        target = validate_output_path(output, store.location, overwrite=overwrite)
        export = Export(*store.read_record(with_payloads=True))
        write_export(target, export)
    sample_count = len(export.record.samples.ids) if export.record.samples else 0
    print_result(
        as_json,
        {"path": str(output), "samples": sample_count},
        [f"Wrote {format_count(sample_count, 'sample')} to {output}."],
    )


def run_import(
    gallery: GalleryArgument,
    source: Annotated[str, typer.Argument(help="An export, or another gallery's file or URL.")],
    merge: Annotated[
        bool, typer.Option("--merge", help="Merge identities of the same name, and skip duplicate samples.")
    ] = False,
    model: ModelOption = None,
    as_json: JsonOption = False,
) -> None:
    """Add everything from an export or another gallery. A new gallery takes its settings too."""
    with show_progress("Importing"):
        export = read_export(source)
        settings: dict[str, Any] = {"model": model}
        if _is_new_gallery(gallery):
            source_settings = export.settings
            settings = {
                "embedder": source_settings.embedder,
                "model": model or source_settings.model,
                "target_fpir": source_settings.target_fpir,
                "retention": source_settings.retention,
                "keep_poses": source_settings.keep_poses,
                "pose_model": source_settings.pose_model,
            }
        with Gallery(gallery, **settings) as opened:
            ids, identity_count = opened.import_from(export, merge=merge), len(opened)
    summary = (
        f"Imported {format_count(len(ids), 'sample')}. "
        f"The gallery has {format_count(identity_count, 'person', 'people')}."
    )
    print_result(as_json, {"sample_ids": ids, "people": identity_count}, [summary])


def _is_new_gallery(gallery: str) -> bool:
    try:
        with open_store(gallery, StoreOptions(read_only=True)) as store:
            return store.read_state().revision == 0
    except GalleryNotFound:
        return True
