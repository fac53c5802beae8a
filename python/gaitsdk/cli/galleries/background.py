"""`gaitsdk background fit`, `set` and `clear`."""

from pathlib import Path
from typing import Annotated

import typer

from gaitsdk.background import BackgroundModel
from gaitsdk.cli.galleries.deciding import KindOption, PartsOption
from gaitsdk.cli.galleries.options import BackboneOption, GalleryArgument, InputsArgument, JsonOption
from gaitsdk.cli.galleries.output import EXIT_SOME_REFUSED, add_exit_codes, format_count, print_result
from gaitsdk.cli.galleries.sources import StoredEmbedder, read_inputs
from gaitsdk.cli.pose_inputs import derive_identities
from gaitsdk.cli.pose_options import NameFromOption, add_read_options
from gaitsdk.errors import InvalidArgument
from gaitsdk.gallery import Gallery
from gaitsdk.gallery.exports import validate_output_path
from gaitsdk.poses.options import ReadOptions

app = typer.Typer(no_args_is_help=True, help="Fit and apply a model of what other people look like.")


@app.command("fit")
@add_exit_codes
@add_read_options
def run_fit(
    paths: InputsArgument,
    output: Annotated[Path, typer.Option("--output", "-o", help="The file to write.")],
    unlabelled: Annotated[
        bool, typer.Option("--unlabelled", help="Ignore names, and treat each sample as another person.")
    ] = False,
    other_site: Annotated[
        bool,
        typer.Option("--other-site", help="The people were recorded elsewhere, or trained the embedder."),
    ] = False,
    embedder: BackboneOption = None,
    kind: KindOption = None,
    parts: PartsOption = None,
    name_from: NameFromOption = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the output if it exists.")] = False,
    as_json: JsonOption = False,
    *,
    read_options: ReadOptions,
) -> None:
    """Fit a background model to at least 8 people. It holds statistics, and nobody's embedding."""
    output_path = validate_output_path(output, None, overwrite=overwrite)
    samples = read_inputs(paths, StoredEmbedder(), embedder, read_options, kind=kind, parts=parts)
    embedding_count = len(samples.origins) - len(samples.walks)
    names = (
        None
        if unlabelled
        else [*samples.identities[:embedding_count], *derive_identities(samples.walks, name_from)]
    )
    if names and None in names:
        raise InvalidArgument(
            f"{samples.origins[names.index(None)]!r} has no name.",
            parameter="unlabelled",
            value=True,
            remedy="Add an identity column, put each person's pose files in a directory, or pass {}.",
        )
    model = BackgroundModel.fit(
        samples.stack_embeddings(),
        None if names is None else [name for name in names if name],
        recordings=samples.recordings,
        sources=samples.sources,
        same_site=not other_site,
        embedder=samples.embedder if isinstance(samples.embedder, str | None) else samples.embedder.name,
    )
    model.save(output_path)
    result = {"path": str(output), "people": model.identity_count, "refused": samples.refused_count}
    summary = f"Fitted {format_count(model.identity_count, 'person', 'people')}, and wrote {output}."
    print_result(as_json, result, [summary])
    raise typer.Exit(EXIT_SOME_REFUSED if samples.refused_count else 0)


@app.command("set")
@add_exit_codes
def run_set(
    gallery: GalleryArgument,
    background: Annotated[Path, typer.Argument(help="A file from `gaitsdk background fit`.")],
    as_json: JsonOption = False,
) -> None:
    """Store a background model in a gallery, in place of the previous one."""
    model = BackgroundModel.load(background)
    with Gallery(gallery, create=False) as opened:
        opened.set_background(model)
    print_result(as_json, {"background": str(background)}, [f"The gallery now uses {background}."])


@app.command("clear")
@add_exit_codes
def run_clear(gallery: GalleryArgument, as_json: JsonOption = False) -> None:
    """Erase a gallery's own background model. It then uses its embedder's, if that has one."""
    with Gallery(gallery, create=False) as opened:
        opened.set_background(None)
    print_result(as_json, {"background": None}, ["The gallery has no background model of its own."])
