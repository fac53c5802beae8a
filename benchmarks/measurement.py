"""Workloads, timers and table output. Import this first: it limits the numeric libraries to one thread."""

import os
import sys
import time
from pathlib import Path
from typing import NamedTuple

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", ORT_DISABLE_TELEMETRY="1")
sys.path.append(str(Path(__file__).parent.parent / "tests"))

import numpy as np
from support.simulated_embeddings import EmbeddingGenerator

PROBE_COUNT = 400
CHUNK_SIZE = 10_000


class Workload(NamedTuple):
    """Normalized vectors. Probes at odd indices are mated."""

    label: str
    samples: np.ndarray
    identities: np.ndarray
    probes: np.ndarray


def normalize_rows(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def simulate_workload(sample_count, samples_per_identity=10, dimension=128, rank=40):
    identity_count = max(sample_count // samples_per_identity, 1)
    generator = EmbeddingGenerator(identity_count + PROBE_COUNT, dimension, rank, noise=0.5)
    identities = generator.rng.permutation(sample_count) % identity_count
    probe_identities = np.where(
        np.arange(PROBE_COUNT) % 2,
        generator.rng.integers(identity_count, size=PROBE_COUNT),
        identity_count + np.arange(PROBE_COUNT),
    )
    samples = np.empty((sample_count, dimension), np.float32)
    for start in range(0, sample_count, CHUNK_SIZE):
        chunk = slice(start, start + CHUNK_SIZE)
        samples[chunk] = normalize_rows(generator.draw(identities[chunk]))
    label = f"{sample_count:,} x {dimension}, {samples_per_identity} per identity, rank {rank}"
    return Workload(label, samples, identities, normalize_rows(generator.draw(probe_identities)))


def load_workload(path):
    """Read an embeddings file. Every tenth identity is withheld from the samples, for non-mated probes."""
    rng, arrays = np.random.default_rng(0), np.load(path)
    vectors = normalize_rows(arrays["embeddings"].astype(np.float32))
    identities = np.unique(arrays["identity"], return_inverse=True)[1]
    is_enrolled, pair_count = identities % 10 > 0, min(PROBE_COUNT // 2, len(vectors) // 20)
    mated_rows = rng.choice(np.flatnonzero(is_enrolled), pair_count)
    non_mated_rows = rng.choice(np.flatnonzero(~is_enrolled), pair_count)
    sample_rows = np.setdiff1d(np.flatnonzero(is_enrolled), mated_rows)
    probes = vectors[np.column_stack([non_mated_rows, mated_rows]).ravel()]
    label = f"{Path(path).stem} ({len(sample_rows):,} x {vectors.shape[1]})"
    return Workload(label, vectors[sample_rows], identities[sample_rows], probes)


def measure_seconds(function, *arguments):
    start_time = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start_time


def measure_microseconds_per_item(functions, items, round_count=5):
    """Return each function's median time per item. Rounds are interleaved, so load affects all equally."""

    def call_on_all_items(function):
        for item in items:
            function(item)

    seconds = [[measure_seconds(call_on_all_items, f) for f in functions] for _ in range(round_count)]
    return np.median(seconds, axis=0) / len(items) * 1e6


def print_row(*fields):
    """Print a row of a Markdown table."""
    print("|", " | ".join(map(str, fields)), "|", flush=True)


def print_header(*column_names):
    print()
    print_row(*column_names)
    print("|" + "---|" * len(column_names))
