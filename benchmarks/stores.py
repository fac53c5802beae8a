"""Time the SQLite and PostgreSQL stores against a gallery in memory, on simulated embeddings.

    python benchmarks/stores.py calls                     # enroll, identify and search
    python benchmarks/stores.py reopen --samples 1000000
    python benchmarks/stores.py replace --samples 40000   # Linux only

The stores are interleaved, so that load affects all equally. Times are medians.
"""

import argparse
import mmap
import sqlite3
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np

from gaitsdk import Gallery
from gaitsdk.stores.sqlite import CONNECTION_PRAGMAS, CREATION_PRAGMAS

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.postgres_server import Server, find_binaries
from support.simulated_embeddings import EmbeddingGenerator

DIMENSION, SAMPLES_PER_IDENTITY = 128, 8


def time_interleaved(functions, probes, batch_size):
    """Return microseconds per call by name: the median of the means over batches of `batch_size` probes."""
    times = {name: [] for name in functions}
    for start in range(0, len(probes), batch_size):
        batch = list(probes[start : start + batch_size])
        for name, function in functions.items():
            start_time = time.perf_counter()
            for probe in batch:
                function(probe)
            times[name].append((time.perf_counter() - start_time) / len(batch))
    return {name: 1e6 * float(np.median(results)) for name, results in times.items()}


def prepare_bare_commit(database):
    for pragma in (*CREATION_PRAGMAS, *CONNECTION_PRAGMAS):
        database.execute(f"PRAGMA {pragma}")
    database.execute("CREATE TABLE vectors (id INTEGER PRIMARY KEY, vector BLOB)")
    return lambda probe: database.execute("INSERT INTO vectors (vector) VALUES (?)", [probe.tobytes()])


def time_calls(directory, sample_count):
    identity_count = sample_count // SAMPLES_PER_IDENTITY
    with ExitStack() as stack:
        locations = {"memory": None, "SQLite": directory / "people.gallery"}
        if find_binaries():
            locations["PostgreSQL"] = stack.enter_context(Server(durable=True)).create_schema_url()
        galleries = {name: stack.enter_context(Gallery(location)) for name, location in locations.items()}
        for gallery in galleries.values():
            generator = EmbeddingGenerator(identity_count + identity_count // 10, DIMENSION)
            generator.fill(gallery, identity_count, SAMPLES_PER_IDENTITY)
        # One probe in eleven is non-mated.
        probes = generator.draw(generator.rng.integers(len(generator.centres), size=100_000))
        for method in ("identify", "search"):
            # A batch outlasts refresh_interval, so each includes the cost of a refresh.
            results = time_interleaved(
                {name: getattr(g, method) for name, g in galleries.items()}, probes, 10_000
            )
            for name, microseconds in results.items():
                print(
                    f"{method:9}{name:12}{microseconds:8.1f} us  "
                    f"{microseconds / results['memory']:.2f}x memory"
                )
        database = stack.enter_context(closing(sqlite3.connect(directory / "bare.db", isolation_level=None)))
        functions = {name: g.enroll for name, g in galleries.items()} | {
            "bare commit": prepare_bare_commit(database)
        }
        results = time_interleaved(functions, probes[:2000], 20)
        for name, microseconds in results.items():
            print(f"{'enroll':9}{name:12}{microseconds:8.1f} us")
        ratio = results["SQLite"] / (results["memory"] + results["bare commit"])
        print(f"SQLite over memory plus a bare commit: {ratio:.2f}x")


def time_hnswlib_loading(path, vectors):
    """A node has a fixed size, so the quality of the links does not matter, and they are built quickly."""
    import hnswlib

    index = hnswlib.Index("ip", DIMENSION)
    index.init_index(len(vectors), M=16, ef_construction=1)
    index.add_items(vectors)
    index.save_index(str(path))
    index = hnswlib.Index("ip", DIMENSION)
    start_time = time.perf_counter()
    index.load_index(str(path))
    return time.perf_counter() - start_time


def time_reopening(directory, sample_count):
    path, generator = (
        directory / "people.gallery",
        EmbeddingGenerator(sample_count // SAMPLES_PER_IDENTITY, DIMENSION),
    )
    identities = np.arange(sample_count) // SAMPLES_PER_IDENTITY
    vectors, probes = generator.draw(identities), generator.draw(generator.rng.choice(identities, 1000))
    start_time = time.perf_counter()
    with Gallery(path) as gallery:
        gallery.add(vectors, identities)
        build_seconds = time.perf_counter() - start_time
        decisions_before = gallery.identify_many(probes)
    load_index_seconds = time_hnswlib_loading(directory / "hnswlib.bin", vectors)
    del vectors
    start_time = time.perf_counter()
    with Gallery(path) as gallery:
        gallery.identify(probes[0])
        reopen_seconds = time.perf_counter() - start_time
        unchanged_fraction = np.mean(
            [a[:2] == b[:2] for a, b in zip(decisions_before, gallery.identify_many(probes), strict=True)]
        )
        start_time = time.perf_counter()
        gallery.remove(0)
        removal_seconds = time.perf_counter() - start_time
    print(
        f"{sample_count:,} samples in {path.stat().st_size / 1e6:.0f} MB: one add took {build_seconds:.2f} s"
    )
    print(
        f"reopening and a first decision took {reopen_seconds:.2f} s, "
        f"{reopen_seconds / load_index_seconds:.1f}x hnswlib's load_index ({load_index_seconds:.2f} s)"
    )
    print(
        f"{unchanged_fraction:.1%} of decisions are unchanged; "
        f"removing an identity took {1000 * removal_seconds:.0f} ms"
    )


def measure_turnover(directory, sample_count):
    identity_count, path = sample_count // SAMPLES_PER_IDENTITY, directory / "people.gallery"
    generator, step = EmbeddingGenerator(11 * identity_count, DIMENSION), identity_count // 10
    with Gallery(path) as gallery:
        ids, max_file_bytes = generator.fill(gallery, identity_count, SAMPLES_PER_IDENTITY), 0
        for start in range(0, 100 * step + 1, step):
            max_file_bytes = max(max_file_bytes, path.stat().st_size)
            if start in (0, 10 * step, 100 * step):
                stored = np.array([gallery.sample(sample).embedding for sample in ids])
                stored /= np.linalg.norm(stored, axis=1, keepdims=True)
                probes = generator.draw(start + generator.rng.integers(identity_count, size=500))
                results = [gallery.search(p, 1).sample_ids[0] == ids[(stored @ p).argmax()] for p in probes]
                del stored
                resident = int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE
                print(
                    f"replaced {start / identity_count:.0f} times: "
                    f"nearest sample found {np.mean(results):.1%}, "
                    f"process {resident / 1e6:.0f} MB, file at most {max_file_bytes / 1e6:.0f} MB"
                )
            if start < 100 * step:
                identities = np.repeat(np.arange(step) + start + identity_count, SAMPLES_PER_IDENTITY)
                gallery.remove_samples(ids[: len(identities)])
                ids = ids[len(identities) :] + gallery.add(generator.draw(identities), identities)


MODES = {"calls": time_calls, "reopen": time_reopening, "replace": measure_turnover}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("mode", choices=MODES)
    parser.add_argument("--samples", type=int, default=10_000)
    parser.add_argument("--directory", help="A directory on the disk to measure. Default: the temporary one.")
    arguments = parser.parse_args()
    # Load the model before any timing.
    Gallery().enroll([1, 0])
    with tempfile.TemporaryDirectory(dir=arguments.directory) as directory:
        MODES[arguments.mode](Path(directory), arguments.samples)


if __name__ == "__main__":
    main()
