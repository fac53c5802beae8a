"""Generating examples in worker processes. The result depends on the seeds, and not on the worker count."""

import multiprocessing
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from gaitsdk_train.decision_model.examples import Examples
from gaitsdk_train.decision_model.labelled_galleries import simulate_labelled_galleries
from gaitsdk_train.decision_model.streams import simulate_stream

_TASK_SIZE = 20

Seed = tuple[int, ...]


class SimulationResult(NamedTuple):
    decision_examples: Examples
    link_examples: list[Examples]


class Simulator:
    """Each method queues its work at once, and returns an iterator that waits for the results in order."""

    def __init__(self, seed: int, worker_count: int) -> None:
        self._seed = seed
        context = multiprocessing.get_context("spawn")
        self._pool = ProcessPoolExecutor(worker_count, context) if worker_count > 1 else ThreadPoolExecutor(1)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown(cancel_futures=True)

    def submit_labelled_galleries(self, stage: int, count: int) -> Iterator[SimulationResult]:
        return self._submit(_run_labelled_galleries, (stage, 0), count)

    def submit_streams(
        self, stage: int, count: int, model: Path, linker: Path | None
    ) -> Iterator[SimulationResult]:
        return self._submit(partial(_run_streams, model, linker), (stage, 1), count)

    def _submit(
        self, run_task: Callable[[Sequence[Seed]], SimulationResult], key: Seed, count: int
    ) -> Iterator[SimulationResult]:
        seeds = [(self._seed, *key, index) for index in range(count)]
        return self._pool.map(
            run_task, [seeds[start : start + _TASK_SIZE] for start in range(0, count, _TASK_SIZE)]
        )


def _run_labelled_galleries(seeds: Sequence[Seed]) -> SimulationResult:
    return SimulationResult(
        Examples.concatenate([simulate_labelled_galleries(np.random.default_rng(seed)) for seed in seeds]), []
    )


def _run_streams(model: Path, linker: Path | None, seeds: Sequence[Seed]) -> SimulationResult:
    decisions, links = zip(
        *(simulate_stream(np.random.default_rng(seed), model, linker) for seed in seeds), strict=True
    )
    link_parts = [part for part in links if part]
    return SimulationResult(
        Examples.concatenate(decisions), [Examples.concatenate(link_parts)] if link_parts else []
    )
