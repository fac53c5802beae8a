"""Time the HTTP server on loopback, on simulated embeddings.

    python benchmarks/server.py identify    # requests a second, beside an empty FastAPI route
    python benchmarks/server.py page        # the requests of the review page, at 100,000 samples

Both servers run one uvicorn worker with the same options. Rounds alternate, and figures are medians.
"""

import argparse
import json
import re
import selectors
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from itertools import cycle
from pathlib import Path

from measurement import measure_seconds, print_header, print_row, simulate_workload

# isort: split
import httpx2
import numpy as np
from support.anonymous_samples import store_anonymous_samples
from support.http_server import TOKEN, run_server

from gaitsdk import Gallery

EMPTY_SERVER = """
import socket, uvicorn
from fastapi import FastAPI
from pydantic import BaseModel

class Body(BaseModel):
    embedding: list[float]

app = FastAPI()

@app.post("/v1/identify")
async def identify(body: Body):
    return {}

listener = socket.create_server(("127.0.0.1", 0))
listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
print(listener.getsockname()[1], flush=True)
options = dict(access_log=False, proxy_headers=False, server_header=False, ws="none", log_level="warning")
uvicorn.Server(uvicorn.Config(app, **options)).run([listener])
"""


@contextmanager
def run_empty_server():
    with subprocess.Popen([sys.executable, "-c", EMPTY_SERVER], stdout=subprocess.PIPE) as process:
        try:
            yield int(process.stdout.readline())
        finally:
            process.terminate()


def encode_request(probe):
    body = json.dumps({"embedding": probe.tolist()})
    headers = f"Host: localhost\r\nAuthorization: Bearer {TOKEN}\r\nContent-Type: application/json"
    return f"POST /v1/identify HTTP/1.1\r\n{headers}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()


def measure_request_rate(port, requests, connection_count, seconds):
    """Keep one request in flight on each connection. An HTTP library would be slower than the servers."""
    with ExitStack() as stack:
        selector, requests = stack.enter_context(selectors.DefaultSelector()), cycle(requests)
        for _ in range(connection_count):
            connection = stack.enter_context(socket.create_connection(("127.0.0.1", port)))
            selector.register(connection, selectors.EVENT_READ, bytearray())
            connection.sendall(next(requests))
        response_count, start_time = 0, time.perf_counter()
        while selector.get_map():
            for key, _ in selector.select():
                connection, response = key.fileobj, key.data
                response += connection.recv(65536)
                head, _, body = response.partition(b"\r\n\r\n")
                assert head.startswith(b"HTTP/1.1 200"), response
                if len(body) == int(re.search(rb"content-length: (\d+)", head)[1]):
                    response.clear()
                    response_count += 1
                    if time.perf_counter() < start_time + seconds:
                        connection.sendall(next(requests))
                    else:
                        selector.unregister(connection)
        return response_count / (time.perf_counter() - start_time)


def benchmark_identify(path, arguments):
    workload = simulate_workload(arguments.samples or 10_000)
    with Gallery(path) as gallery:
        gallery.add(workload.samples, workload.identities)
    requests = list(map(encode_request, workload.probes))
    print(workload.label)
    print_header("Connections", "Empty route, requests/s", "identify, requests/s", "Ratio")
    with (
        run_empty_server() as empty_port,
        run_server("serve", path, "--rate-limit=1e9", "--log-level=warning") as server,
    ):
        for connection_count in (1, 16):
            rates = np.array(
                [
                    [
                        measure_request_rate(port, requests, connection_count, 0.25)
                        for port in (empty_port, server.port)
                    ]
                    for _ in range(1 + arguments.rounds)
                ]
            )[1:]
            medians = (f"{rate:,.0f}" for rate in np.median(rates, axis=0))
            print_row(connection_count, *medians, f"{np.median(rates[:, 1] / rates[:, 0]):.0%}")


def benchmark_page(path, arguments):
    """A tenth of the samples are unsure, and a fiftieth belong to automatic identities."""
    workload = simulate_workload(arguments.samples or 100_000)
    samples, identities = workload.samples, workload.identities
    is_automatic, is_unsure = identities % 50 == 0, np.arange(len(samples)) % 10 == 1
    automatic = [samples[identities == identity] for identity in np.unique(identities[is_automatic])]
    with Gallery(path) as gallery:
        gallery.add(samples[~is_automatic & ~is_unsure], identities[~is_automatic & ~is_unsure])
        unsure = samples[is_unsure & ~is_automatic]
        store_anonymous_samples(gallery, unsure[:-50], automatic)
        unsure_ids = iter(store_anonymous_samples(gallery, unsure[-50:])[0])
    print(workload.label)
    print_header("Request", "Milliseconds")
    with (
        run_server("serve", path, "--log-level=warning") as server,
        httpx2.Client(
            base_url=f"{server.url}/v1",
            headers={"Authorization": f"Bearer {TOKEN}"},
            timeout=600,
            trust_env=False,
        ) as client,
    ):
        client.get("gallery")
        for name, send_request in {
            "Review queue, 100 items": lambda: client.get("review"),
            "People, 100": lambda: client.get("identities"),
            "Search for a name": lambda: client.get("identities?search=12"),
            "Timeline": lambda: client.get("timeline?identity=1"),
            "Name a sample": lambda: client.post(
                "assign", json={"sample_ids": [next(unsure_ids)], "identity": "1"}
            ),
            "Preview an erasure": lambda: client.post("remove", json={"identity": "2", "dry_run": True}),
            "Health and advice": lambda: client.get("health"),
        }.items():
            seconds = [measure_seconds(lambda send=send_request: send().raise_for_status()) for _ in range(3)]
            print_row(name, f"{1000 * np.median(seconds):,.0f}")


def main():
    benchmarks = {"identify": benchmark_identify, "page": benchmark_page}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("--samples", type=int)
    parser.add_argument("--rounds", type=int, default=11)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        benchmarks[arguments.benchmark](Path(directory) / "benchmark.gallery", arguments)


if __name__ == "__main__":
    main()
