"""Time exported backbones in ONNX Runtime on one thread, relative to the first file.

Usage: python benchmarks/backbones.py gaitpt.onnx compact.onnx ...
With no files, it exports the four architectures with random weights, which run equally fast.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from rich.table import Table

from gaitsdk import Embedder
from gaitsdk.cli.terminal import console
from gaitsdk_train.backbones import ARCHITECTURE_REGISTRY, export_backbone
from gaitsdk_train.backbones.timing import measure_seconds_per_clip

BATCH_SIZE = 16


def export_untrained_models(directory: Path) -> list[Path]:
    paths = [directory / f"{architecture}.onnx" for architecture in ARCHITECTURE_REGISTRY]
    for path, specification in zip(paths, ARCHITECTURE_REGISTRY.values(), strict=True):
        export_backbone(specification.build_network(), specification.body_input, path)
    return paths[::-1]


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        paths = [Path(argument) for argument in sys.argv[1:]] or export_untrained_models(Path(directory))
        embedders, sizes = [Embedder(path) for path in paths], [path.stat().st_size for path in paths]
    single_times, batched_times = (
        1e3 * np.array(measure_seconds_per_clip(embedders, size)) for size in (1, BATCH_SIZE)
    )
    table = Table("Model", "MB", "One clip (ms)", f"In a batch of {BATCH_SIZE} (ms)", "Speed-up", box=None)
    for path, size, single_time, batched_time in zip(paths, sizes, single_times, batched_times, strict=True):
        speed_up = f"{single_times[0] / single_time:.1f}x, {batched_times[0] / batched_time:.1f}x"
        table.add_row(path.stem, f"{size / 1e6:.2f}", f"{single_time:.2f}", f"{batched_time:.2f}", speed_up)
    console.print(table)


if __name__ == "__main__":
    main()
