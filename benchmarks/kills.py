"""Check that no acknowledged change is lost when writers are killed, or PostgreSQL crashes or fails over.

    python benchmarks/kills.py sqlite --rounds 1000
    python benchmarks/kills.py postgres --rounds 20
    python benchmarks/kills.py failover --rounds 20

Writers add, enroll and remove simulated samples, and log each call before and after making it.
"""

import argparse
import json
import multiprocessing
import random
import sqlite3
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np

from gaitsdk import Gallery, StoreUnavailable

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.postgres_server import CANCEL_REPLICATION_WAITS, Server, build_url
from support.simulated_embeddings import EmbeddingGenerator

FORK = multiprocessing.get_context("fork")
IDENTITY_COUNT, DIMENSION = 30, 64
ROUNDS_PER_FILE = 25


def generate_embedding(key):
    """Return an embedding that depends only on `key`, so that a stored sample can be verified."""
    rng = np.random.default_rng(key)
    return CENTROIDS[key % IDENTITY_COUNT] + 0.2 * rng.standard_normal(DIMENSION, np.float32)


CENTROIDS = EmbeddingGenerator(IDENTITY_COUNT, DIMENSION).draw(np.arange(IDENTITY_COUNT))


def run_writer(location, log_path, seed, stop):
    """Write until `stop` is set. A call that raises StoreUnavailable is retried, as an application would."""
    rng, sample_ids = random.Random(seed), {}
    keys = iter(range(seed << 24, (seed + 1) << 24))
    with (
        Gallery(location, timeout=rng.choice([0.2, 10]) if stop else 60) as gallery,
        log_path.open("ab", 0) as log,
    ):

        def call_with_retry(action, batch, function):
            log.write(json.dumps(["begun", action, batch]).encode() + b"\n")
            while True:
                try:
                    result = function()
                    break
                except StoreUnavailable:
                    log.write(b'["retried", null, []]\n')
            log.write(json.dumps(["done", action, batch]).encode() + b"\n")
            return result

        def remove_batch(batch):
            with gallery.transaction():
                present = {sample.id for sample in list_samples(gallery)}
                gallery.remove_samples(present & {sample_ids[key] for key in batch})

        while not (stop and stop.is_set()):
            batch = [next(keys) for _ in range(rng.choice([1, 1, 1, 5, 30]))]
            vectors, metadata = (
                np.array([generate_embedding(key) for key in batch]),
                [{"key": key} for key in batch],
            )
            if (choice := rng.random()) < 0.15 and sample_ids:
                batch = rng.sample(sorted(sample_ids), min(len(sample_ids), 3 * len(batch)))
                call_with_retry("remove", batch, partial(remove_batch, batch))
                sample_ids = {key: sample for key, sample in sample_ids.items() if key not in batch}
            elif choice < 0.45:
                names = [key % IDENTITY_COUNT for key in batch]
                ids = call_with_retry("add", batch, partial(gallery.add, vectors, names, metadata=metadata))
                sample_ids.update(zip(batch, ids, strict=True))
            elif len(batch) == 1:
                sample_ids[batch[0]] = call_with_retry(
                    "add", batch, partial(gallery.enroll, vectors, metadata=metadata[0])
                ).sample_id
            else:
                decisions = call_with_retry(
                    "add", batch, partial(gallery.enroll_many, vectors, metadata=metadata)
                )
                sample_ids.update(zip(batch, (decision.sample_id for decision in decisions), strict=True))


def list_samples(gallery):
    return [*gallery.unsure(), *(sample for name in gallery.identities() for sample in gallery.samples(name))]


def verify_gallery(location, logs, expected, counts):
    """Reopen the gallery, and compare it with the calls that the writers logged as acknowledged."""
    with Gallery(location, create=False) as gallery:
        samples = list_samples(gallery)
        gallery.identify(generate_embedding(0))
    stored_keys = {sample.metadata["key"] for sample in samples}
    counts["duplicated"] += len(samples) - len(stored_keys)
    counts["altered"] += sum(
        not np.array_equal(s.embedding, generate_embedding(s.metadata["key"])) for s in samples
    )
    for log in logs:
        # A kill may truncate the last line.
        events = [json.loads(line) for line in log.read_bytes().split(b"\n")[:-1]]
        counts["calls retried"] += sum(stage == "retried" for stage, _, _ in events)
        for line_number, (stage, action, batch) in enumerate(events, 1):
            if stage == "begun" and line_number == len(events):
                counts["calls interrupted"] += 1
                counts["partially applied"] += 0 < len(stored_keys.intersection(batch)) < len(batch)
                action = "add" if batch[0] in stored_keys else "remove"
            elif stage != "done":
                continue
            counts["calls acknowledged"] += stage == "done"
            (expected.update if action == "add" else expected.difference_update)(batch)
    counts["lost"] += len(expected - stored_keys)
    counts["unexpected"] += len(stored_keys - expected)
    expected.intersection_update(stored_keys)
    expected.update(stored_keys)


def start_writers(location, directory, seeds, stop=None):
    """Start one writer for each seed, and return when each has begun a call."""
    logs = [directory / f"{seed}.log" for seed in seeds]
    writers = [
        FORK.Process(target=run_writer, args=(location, log, seed, stop), daemon=True)
        for log, seed in zip(logs, seeds, strict=True)
    ]
    for writer, log in zip(writers, logs, strict=True):
        log.touch()
        writer.start()
    while not all(log.stat().st_size for log in logs):
        assert all(writer.is_alive() for writer in writers), "A writer failed."
        time.sleep(0.001)
    return writers, logs


def kill_writers(directory, round_count, counts):
    rng = random.Random(0)
    for round_index in range(round_count):
        if round_index % ROUNDS_PER_FILE == 0:
            path, expected = directory / f"{round_index}.gallery", set()
        (writer,), logs = start_writers(path, directory, [round_index])
        # Independent of disk speed: wait for some calls, then kill at a random time within about two more.
        started, call_count = time.monotonic(), rng.randint(1, 8)
        while logs[0].read_bytes().count(b"done") < call_count and writer.is_alive():
            time.sleep(0.001)
        time.sleep(rng.uniform(0, 2) * (time.monotonic() - started) / call_count)
        assert writer.is_alive(), "The writer failed."
        writer.kill()
        writer.join()
        counts["journals left"] += Path(f"{path}-journal").exists()
        verify_gallery(path, logs, expected, counts)
        with closing(sqlite3.connect(path)) as database:
            counts["corrupt"] += database.execute("PRAGMA integrity_check").fetchall() != [("ok",)]


def crash_server(directory, round_count, counts):
    rng = random.Random(0)
    with Server(durable=True) as server:
        for round_index in range(round_count):
            url, stop = server.create_schema_url(), FORK.Event()
            writers, logs = start_writers(url, directory, range(4 * round_index, 4 * round_index + 4), stop)
            time.sleep(rng.uniform(0.1, 0.4))
            server.crash()
            time.sleep(rng.uniform(0, 0.5))
            server.start()
            time.sleep(0.4)
            stop_writers(writers, stop)
            verify_gallery(url, logs, set(), counts)


def fail_over(directory, round_count, counts):
    """Under four writers: stall the synchronous standby, crash the primary, and promote the standby."""
    rng = random.Random(0)
    for round_index in range(round_count):
        with Server() as primary, Server(primary=primary) as standby:
            primary.require_synchronous_standby()
            url = build_url(primary.directory, standby.directory) + "&target_session_attrs=read-write"
            stop = FORK.Event()
            writers, logs = start_writers(url, directory, range(4 * round_index, 4 * round_index + 4), stop)
            time.sleep(rng.uniform(0.2, 0.5))
            with primary.suspend_replication() as sender_pid:
                # Rounds alternate: waits are cancelled, time out, or are still running at the crash.
                stall_end = time.monotonic() + (0.5, 2.5, 0.05)[round_index % 3]
                while time.monotonic() < stall_end:
                    if round_index % 3 == 0:
                        primary.execute(CANCEL_REPLICATION_WAITS)
                    time.sleep(0.05)
                primary.crash_with_suspended_sender(sender_pid)
            standby.promote()
            time.sleep(0.4)
            stop_writers(writers, stop)
            verify_gallery(url, logs, set(), counts)


def stop_writers(writers, stop):
    stop.set()
    for writer in writers:
        writer.join()
        assert writer.exitcode == 0, "A writer failed."


MODES = {"sqlite": kill_writers, "postgres": crash_server, "failover": fail_over}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("mode", choices=MODES)
    parser.add_argument("--rounds", type=int, default=20)
    arguments = parser.parse_args()
    # Load the model once, not in every writer.
    Gallery().enroll(generate_embedding(0))
    counts = Counter(rounds=arguments.rounds)
    with tempfile.TemporaryDirectory() as directory:
        MODES[arguments.mode](Path(directory), arguments.rounds, counts)
    print(json.dumps(counts))
    sys.exit(
        any(
            counts[fault]
            for fault in ("lost", "unexpected", "duplicated", "altered", "partially applied", "corrupt")
        )
    )


if __name__ == "__main__":
    main()
