"""`gaitsdk-train quantize`."""

from pathlib import Path
from typing import Annotated

import typer
from rich.table import Table

from gaitsdk.cli.pose_options import AspectRatioOption, LastColumnOption
from gaitsdk.cli.terminal import console
from gaitsdk_train.backbones.quantizing import quantize_backbone
from gaitsdk_train.commands.data_options import (
    DataArgument,
    FpsOption,
    LayoutOption,
    check_output_path,
    print_message,
)
from gaitsdk_train.datasets import read_data_set, split_data_set


def run_quantize_command(
    model: Annotated[Path, typer.Argument(help="A backbone's .onnx.")],
    data: DataArgument,
    output: Annotated[Path, typer.Option("--output", "-o", help="The .onnx to write.")],
    test: Annotated[
        str | None,
        typer.Option(help="People to measure on; the rest calibrate. Default: as for the backbone command."),
    ] = None,
    layout: LayoutOption = None,
    fps: FpsOption = None,
    aspect_ratio: AspectRatioOption = None,
    last_column: LastColumnOption = None,
) -> None:
    """Make an int8 backbone, and report the change in size, speed and accuracy."""
    check_output_path(output, ".onnx", model)
    walks = read_data_set(data, layout, fps, aspect_ratio=aspect_ratio, last_column=last_column)
    split = split_data_set(walks, test=test)
    test_identities = split.test or split.validation
    result = quantize_backbone(
        model, output, walks.select_identities(split.train), walks.select_identities(test_identities)
    )
    before, after = result.before, result.after
    table = Table("", "float32", "int8", "Change", box=None)
    for title, old, new in (
        ("Size (MB)", before.size_bytes / 1e6, after.size_bytes / 1e6),
        ("One clip (ms)", before.seconds_per_clip * 1e3, after.seconds_per_clip * 1e3),
    ):
        table.add_row(title, f"{old:.3f}", f"{new:.3f}", f"{new / old - 1:+.0%}")
    accuracies = [("Rank-1", before.recognition.rank1, after.recognition.rank1)]
    if before.recognition.view_count > 1:
        accuracies.append(("Pooled rank-1", before.recognition.pooled_rank1, after.recognition.pooled_rank1))
    for title, old, new in accuracies:
        table.add_row(title, f"{old:.3f}", f"{new:.3f}", f"{new - old:+.3f}")
    console.print(table)
    print_message(
        f"Measured on {len(test_identities)} people. "
        f"The models agree to a mean cosine of {result.agreement:.4f}."
    )
    print_message(f"Wrote {output}. It has its own name, so it needs its own gallery.")
