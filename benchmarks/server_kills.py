"""Kill the workers of a loopback server under mixed load, then audit the gallery. Linux only.

    python benchmarks/server_kills.py --seconds 600 [--postgres]

Clients repeat a request under its idempotency key until it is answered. One write in ten is also repeated
after its answer. Each sample carries a unique tag, by which the audit finds lost and duplicated writes.
"""

import argparse
import os
import random
import signal
import sys
import tempfile
import threading
import time
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

from measurement import print_header, print_row

# isort: split
import httpx2
from support.http_server import TOKEN, find_worker_ids, run_server
from support.postgres_server import Server
from support.simulated_embeddings import EmbeddingGenerator

from gaitsdk import Gallery, check_gallery

CLIENT_COUNT, WORKER_COUNT, IDENTITY_COUNT = 4, 2, 200
OPERATION_WEIGHTS = {
    "identify": 10,
    "enroll": 4,
    "add/batch": 2,
    "assign": 1,
    "remove/samples": 1,
    "gallery": 1,
}
MAX_ATTEMPT_COUNT = 100


class LoadClient:
    """`stored` maps each acknowledged tag to its sample id, and `assigned` to its last assignment."""

    def __init__(self, url, index, write_started):
        headers = {"Authorization": f"Bearer {TOKEN}"}
        self._client = httpx2.Client(base_url=f"{url}/v1", headers=headers, timeout=300, trust_env=False)
        self._generator = EmbeddingGenerator(IDENTITY_COUNT)
        self._random, self._write_started = random.Random(index), write_started
        self.stored, self.assigned, self.counts = {}, {}, Counter()

    def run(self, deadline, rate):
        with self._client:
            while time.monotonic() < deadline:
                self._send_operation(
                    *self._random.choices(list(OPERATION_WEIGHTS), OPERATION_WEIGHTS.values())
                )
                time.sleep(self._random.expovariate(rate))
        return self

    def _send_operation(self, path):
        identity = self._random.randrange(IDENTITY_COUNT)
        embeddings, tags = self._generator.draw([identity] * 3).tolist(), [uuid.uuid4().hex for _ in range(3)]
        if path == "gallery":
            self._send(path)
        elif path == "identify":
            self._send(path, {"embedding": embeddings[0]})
        elif path == "enroll":
            self.stored[tags[0]] = self._write(path, embedding=embeddings[0], metadata={"tag": tags[0]})[
                "sample_id"
            ]
        elif path == "add/batch":
            metadata = [{"tag": tag} for tag in tags]
            result = self._write(path, embeddings=embeddings, identities=str(identity), metadata=metadata)
            self.stored.update(zip(tags, result["sample_ids"], strict=True))
        elif self.stored and path == "assign":
            tag = next(reversed(self.stored))
            self._write(path, sample_ids=[self.stored[tag]], identity=f"named {identity}")
            self.assigned[tag] = f"named {identity}"
        elif self.stored:
            tag, sample_id = self.stored.popitem()
            self._write(path, sample_ids=[sample_id])
            self.assigned.pop(tag, None)

    def _write(self, path, **body):
        headers = {"Idempotency-Key": str(uuid.uuid4())}
        self._write_started.set()
        result = self._send(path, body, headers)
        self.counts["Acknowledged writes"] += 1
        if self._random.random() < 0.1:
            repeated = self._send(path, body, headers)
            assert all(repeated.get(name) == result.get(name) for name in ("sample_id", "sample_ids"))
            self.counts["Writes repeated after their answer"] += 1
        return result

    def _send(self, path, body=None, headers=None):
        for _ in range(MAX_ATTEMPT_COUNT):
            with suppress(httpx2.TransportError):
                response = self._client.request("POST" if body else "GET", path, json=body, headers=headers)
                if response.status_code != 503:
                    self.counts["Answered requests"] += 1
                    return response.raise_for_status().json()
            self.counts["Interrupted writes" if headers else "Interrupted reads"] += 1
            time.sleep(0.1)
        raise TimeoutError(f"{path} failed {MAX_ATTEMPT_COUNT} times.")


def kill_workers(process, deadline, interval_seconds, write_started):
    """Kill the oldest worker a few milliseconds into a write, and return the number of kills."""
    kill_count = 0
    while time.monotonic() + interval_seconds < deadline:
        time.sleep(interval_seconds)
        worker_ids = find_worker_ids(process)
        write_started.clear()
        if worker_ids and write_started.wait(max(0, deadline - time.monotonic())):
            time.sleep(random.uniform(0.001, 0.02))
            os.kill(worker_ids[0], signal.SIGKILL)
            kill_count += 1
    return kill_count


def audit_gallery(location, clients):
    stored = {tag: sample_id for client in clients for tag, sample_id in client.stored.items()}
    assigned = {tag: name for client in clients for tag, name in client.assigned.items()}
    with Gallery(location, read_only=True) as gallery:
        samples = [
            *gallery.unsure(),
            *(sample for name in gallery.identities() for sample in gallery.samples(name)),
        ]
    by_tag = {sample.metadata["tag"]: sample for sample in samples}
    return {
        "Lost samples": sum(tag not in by_tag or by_tag[tag].id != i for tag, i in stored.items()),
        "Lost assignments": sum(
            tag not in by_tag or by_tag[tag].identity != name for tag, name in assigned.items()
        ),
        "Lost erasures": len(by_tag.keys() - stored.keys()),
        "Samples stored twice": len(samples) - len(by_tag),
        "Integrity problems": len(check_gallery(location).problems),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--rate", type=float, default=20, help="requests a second")
    parser.add_argument("--kill-interval", type=float, default=15, help="seconds")
    parser.add_argument("--postgres", action="store_true")
    arguments = parser.parse_args()
    with ExitStack() as stack:
        location = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "load.gallery"
        if arguments.postgres:
            location = stack.enter_context(Server()).create_schema_url()
        with (
            run_server("serve", location, f"--workers={WORKER_COUNT}", "--log-level=warning") as server,
            ThreadPoolExecutor(CLIENT_COUNT) as pool,
        ):
            httpx2.get(f"{server.url}/ready", timeout=300, trust_env=False).raise_for_status()
            deadline, write_started = time.monotonic() + arguments.seconds, threading.Event()
            futures = [
                pool.submit(
                    LoadClient(server.url, index, write_started).run, deadline, arguments.rate / CLIENT_COUNT
                )
                for index in range(CLIENT_COUNT)
            ]
            kill_count = kill_workers(server.process, deadline, arguments.kill_interval, write_started)
            clients = [future.result() for future in futures]
        faults = audit_gallery(location, clients)
    print_header("Event", "Count")
    counts = sum((client.counts for client in clients), Counter({"Workers killed": kill_count}))
    for name, count in (dict(counts) | faults).items():
        print_row(name, f"{count:,}")
    sys.exit(any(faults.values()) or not kill_count)


if __name__ == "__main__":
    main()
