"""Time how long GaitFormer and GaitPT take to pass the rank-1 of release 91dbac3 on KGBD, on one CPU thread.

Usage: python benchmarks/backbone_training.py kgbd/ [-a gaitpt] [--baseline DIRECTORY]

DIRECTORY holds that release (`pip install --target`). Its run takes hours on some CPUs, so its time is the
median of a few steps times its step count, without its validations. Times are CPU seconds.
"""

import argparse
import logging
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import torch

from gaitsdk_train.backbones import ARCHITECTURE_REGISTRY, train_backbone
from gaitsdk_train.datasets import read_data_set, split_data_set


class Baseline(NamedTuple):
    """A run of the release, and its rank-1 on people 101-164 with the other views pooled."""

    steps: int
    batch_people: int
    batch_clips: int
    rank1: float


BASELINES = {"gaitformer": Baseline(1200, 32, 4, 0.364), "gaitpt": Baseline(700, 16, 2, 0.306)}
SHORT_RECIPES = {
    "gaitformer": {"steps": 300},
    "gaitpt": {"steps": 120, "batch_clips": 2, "frame_stride": 8},
}
# Runs under the release, so it uses that release's names.
BASELINE_PROGRAM = """
import statistics, sys, time
from gaitsdk_train.backbones import DESIGNS, Recipe, train_backbone
from gaitsdk_train.datasets import read_data_set

design, data, times = DESIGNS[sys.argv[1]], read_data_set(sys.argv[2]), []
network, recipe = design.build(), Recipe(*map(int, sys.argv[4:]))

@network.register_forward_pre_hook
def record_step(module, inputs):
    if module.training:
        times.append(time.process_time())
    if len(times) == 5:
        print(statistics.median(end - start for start, end in zip(times[1:], times[2:])))
        sys.exit()

preprocessing = design.preprocessing(data)
train_backbone(network, data, sys.argv[3], preprocessing=preprocessing, recipe=recipe, device="cpu")
"""


class ValidationTimer(logging.Handler):
    """Records when the last validation ended, which excludes the export and the test."""

    def emit(self, record: logging.LogRecord) -> None:
        self.end_time = time.process_time()


def measure_baseline_step(architecture: str, data_path: Path, site: Path, output: Path) -> float:
    arguments = [architecture, data_path, output, *BASELINES[architecture][:3]]
    command = [sys.executable, "-c", BASELINE_PROGRAM, *map(str, arguments)]
    environment = os.environ | {"PYTHONPATH": str(site), "OMP_NUM_THREADS": "1"}
    return float(subprocess.check_output(command, env=environment))


def measure_training(architecture: str, data_path: Path, output: Path) -> tuple[float, float]:
    """Return the seconds of a short training run, and its rank-1."""
    spec, data, timer = ARCHITECTURE_REGISTRY[architecture], read_data_set(data_path), ValidationTimer()
    logger = logging.getLogger("gaitsdk_train")
    logger.setLevel(logging.INFO)
    logger.handlers = [timer]
    start_time = time.process_time()
    trained = train_backbone(
        spec.build_network(),
        data,
        output,
        split=split_data_set(data, train="1-100", test="101-164"),
        preprocessing=spec.get_preprocessing(data),
        recipe=replace(spec.recipe, validations=1, **SHORT_RECIPES[architecture]),
        device="cpu",
    )
    return timer.end_time - start_time, trained.test.pooled_rank1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("-a", "--architecture", choices=BASELINES, action="append")
    parser.add_argument("--baseline", type=Path)
    options = parser.parse_args()
    torch.set_num_threads(1)
    for architecture in options.architecture or BASELINES:
        baseline = BASELINES[architecture]
        with tempfile.TemporaryDirectory() as directory:
            seconds, rank1 = measure_training(architecture, options.data, Path(directory, "current.onnx"))
            print(f"{architecture}: rank-1 {rank1:.3f} in {seconds:.0f} s", flush=True)
            if options.baseline:
                output = Path(directory, "baseline.onnx")
                step_seconds = measure_baseline_step(architecture, options.data, options.baseline, output)
                total = step_seconds * baseline.steps
                print(
                    f"  release: {baseline.rank1:.3f} in {total:.0f} s; time ratio {seconds / total:.3f}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
