"""`gaitsdk rename`, `merge`, `assign`, `resolve` and `remove`."""

from contextlib import nullcontext
from typing import Annotated

import typer

from gaitsdk.cli.galleries.options import GalleryArgument, JsonOption, ModelOption
from gaitsdk.cli.galleries.output import format_count, print_result, show_progress
from gaitsdk.gallery import Gallery
from gaitsdk.results import Removal, to_jsonable


def run_rename(
    gallery: GalleryArgument,
    old: Annotated[str, typer.Argument(help="The current name.")],
    new: Annotated[str, typer.Argument(help="The new name.")],
    merge: Annotated[bool, typer.Option("--merge", help="Merge the two if the new name exists.")] = False,
    model: ModelOption = None,
    as_json: JsonOption = False,
) -> None:
    """Rename an identity."""
    with Gallery(gallery, model=model, create=False) as opened:
        opened.rename(old, new, merge=merge)
    print_result(as_json, {"old": old, "new": new}, [f"Renamed {old!r} to {new!r}."])


def run_merge(
    gallery: GalleryArgument,
    sources: Annotated[list[str], typer.Argument(help="The identities to merge.")],
    into: Annotated[str, typer.Option(help="The identity that remains.")],
    model: ModelOption = None,
    as_json: JsonOption = False,
) -> None:
    """Merge identities. The merged names become aliases of the remaining identity."""
    with Gallery(gallery, model=model, create=False) as opened, opened.transaction():
        for source in sources:
            opened.merge(source, into)
    print_result(
        as_json, {"merged": sources, "into": into}, (f"Merged {name!r} into {into!r}." for name in sources)
    )


def run_assign(
    gallery: GalleryArgument,
    sample_ids: Annotated[list[int], typer.Argument(help="As `gaitsdk list` shows them.")],
    to: Annotated[str, typer.Option(help="The identity, which is created if absent.")],
    model: ModelOption = None,
    as_json: JsonOption = False,
) -> None:
    """Assign samples, including unsure ones, to an identity."""
    with Gallery(gallery, model=model, create=False) as opened:
        opened.assign(sample_ids, to)
    summary = f"Assigned {format_count(len(set(sample_ids)), 'sample')} to {to!r}."
    print_result(as_json, {"sample_ids": sample_ids, "identity": to}, [summary])


def run_resolve(gallery: GalleryArgument, model: ModelOption = None, as_json: JsonOption = False) -> None:
    """Decide again on the unsure samples, and merge duplicate automatic identities."""
    with show_progress("Resolving"), Gallery(gallery, model=model, create=False) as opened:
        resolution, unsure = opened.resolve(), len(opened.unsure())
    lines = [
        *(f"Merged {name!r} into {canonical_name!r}." for name, canonical_name in resolution.merged.items()),
        f"Samples assigned: {len(resolution.assigned):,}. New identities: {len(resolution.created):,}. "
        f"Unsure: {unsure:,}.",
    ]
    print_result(as_json, to_jsonable(resolution) | {"unsure": unsure}, lines)


def run_remove(
    gallery: GalleryArgument,
    identities: Annotated[list[str] | None, typer.Argument(help="The identities to erase.")] = None,
    sample: Annotated[
        list[int] | None, typer.Option(help="A single sample to erase. May be repeated.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only report what would be erased.")] = False,
    model: ModelOption = None,
    as_json: JsonOption = False,
) -> None:
    """Erase samples, or people with the anonymous data that is plausibly theirs, permanently."""
    if not (identities or sample):
        raise typer.BadParameter("Name an identity, or pass --sample.")
    sample_ids, names = sorted(set(sample or ())), list(dict.fromkeys(identities or ()))
    with (
        Gallery(gallery, model=model, create=False, read_only=dry_run) as opened,
        nullcontext() if dry_run else opened.transaction(),
    ):
        # Erasing one argument can erase another, so all are looked up first, and those gone are then skipped.
        for name in names:
            opened.samples(name)
        for sample_id in sample_ids:
            opened.sample(sample_id)
        if not dry_run:
            opened.remove_samples(sample_ids)
        removals = [opened.remove(name, dry_run=dry_run) for name in names if name in opened]
    verb = "Would erase" if dry_run else "Erased"
    lines = [f"{verb} {format_count(len(sample_ids), 'sample')}."] if sample_ids else []
    result = {"removed": removals, "sample_ids": sample_ids, "dry_run": dry_run}
    print_result(as_json, result, [*lines, *(f"{verb} {_format_removal(removal)}" for removal in removals)])


def _format_removal(removal: Removal) -> str:
    sample_count, unsure_count = len(removal.sample_ids), len(removal.unsure_sample_ids)
    text = f"{removal.identity!r}: {format_count(sample_count, 'sample')}, and {unsure_count} unsure."
    if removal.automatic_identities:
        names = ", ".join(map(repr, removal.automatic_identities))
        text += f" Also {names}, with {format_count(len(removal.automatic_sample_ids), 'sample')}."
    if removal.likely_duplicates:
        names = ", ".join(map(repr, removal.likely_duplicates))
        text += f" Probably the same person, and not erased because you labelled them: {names}."
    return text
