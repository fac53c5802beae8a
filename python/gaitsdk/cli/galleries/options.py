"""Arguments that several gallery commands share."""

from pathlib import Path
from typing import Annotated

import typer

GalleryArgument = Annotated[str, typer.Argument(help="A gallery's file, or a postgresql:// URL.")]
InputsArgument = Annotated[
    list[Path],
    typer.Argument(help="Embeddings (.npy, .npz, .csv), pose files, videos, or directories of them."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
ModelOption = Annotated[
    str | None,
    typer.Option(help="A decision model's .onnx, or 'default'. Default: the gallery's."),
]
BackboneOption = Annotated[
    str | None,
    typer.Option(help="A backbone's .onnx, or its name. Default: the gallery's or the .npz's."),
]
FpirOption = Annotated[
    float | None,
    typer.Option(help="The target false positive identification rate. Default: the gallery's, or 0.01."),
]
