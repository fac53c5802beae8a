"""`gaitsdk embed`."""

from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from gaitsdk.cli.galleries.output import EXIT_SOME_REFUSED
from gaitsdk.cli.pose_inputs import derive_identities, embed_pose_inputs
from gaitsdk.cli.pose_options import EmbedderOption, EveryoneOption, NameFromOption, add_read_options
from gaitsdk.cli.terminal import console, error_console, escape_control_characters
from gaitsdk.cli.video_inputs import resolve_pose_model
from gaitsdk.embedding_files import EmbeddingSet, write_embeddings
from gaitsdk.errors import InvalidArgument, PoseFileError
from gaitsdk.poses.options import ReadOptions


@add_read_options
def run_embed(
    paths: Annotated[list[Path], typer.Argument(help="Pose files, videos, or directories of them.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The .npz to write.")],
    identity: Annotated[
        str | None, typer.Option(help="The identity of all walks. Default: from each path.")
    ] = None,
    embedder: EmbedderOption = None,
    name_from: NameFromOption = None,
    everyone: EveryoneOption = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the output if it exists.")] = False,
    *,
    read_options: ReadOptions,
) -> None:
    """Write the embeddings of walks to one .npz. Exits with 3 if some recordings were refused."""
    from gaitsdk.embedder import DEFAULT_EMBEDDER, Embedder  # Loads ONNX Runtime.

    if output.suffix.lower() != ".npz":
        raise InvalidArgument(f"The output's name must end in .npz, unlike {str(output)!r}.")
    if output.exists() and not overwrite:
        raise InvalidArgument(
            f"{str(output)!r} exists.", parameter="overwrite", remedy="Choose another name, or pass {}."
        )
    if everyone and identity is not None:
        raise InvalidArgument("--everyone includes bystanders, so it cannot be combined with --identity.")
    model = Embedder(embedder or DEFAULT_EMBEDDER)
    walks, refused_count = embed_pose_inputs(
        paths, model, resolve_pose_model(paths, read_options), everyone=everyone
    )
    if not walks:
        raise PoseFileError(
            "No walk could be embedded, so nothing was written. `gaitsdk show FILE` draws one."
        )
    pairs = list(zip(walks, derive_identities(walks, name_from), strict=True))
    if identity is None and any(walk.is_whole_recording and name is None for walk, name in pairs):
        error_console.print(
            "Some paths do not show whose walks they hold, so each such walk is its own identity. "
            "Pass --identity or --name-from to label them.",
            soft_wrap=True,
        )
    names = [identity or name or walk.origin for walk, name in pairs]
    embeddings = np.array([walk.embedding for walk in walks])
    # Object arrays, because NumPy would pad every string to the longest.
    identities = np.array(names, object)
    recordings = np.array([walk.origin for walk in walks], object)
    write_embeddings(output, EmbeddingSet(embeddings, identities, recordings, embedder=model.name))
    summary = f"Wrote {output}: {len(walks)} embedded with {model.name}, {refused_count} refused."
    console.print(escape_control_characters(summary), soft_wrap=True)
    if refused_count:
        raise typer.Exit(EXIT_SOME_REFUSED)
