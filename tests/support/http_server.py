"""Running `gaitsdk` commands that serve HTTP on a free loopback port, for tests and benchmarks."""

import os
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

TOKEN = "token-for-tests-0123456789"


@contextmanager
def run_server(*arguments, token=TOKEN, stderr=None):
    """Yield the process, its URL and its first line of output. Connections wait until it has started."""
    command = [sys.executable, "-c", "from gaitsdk.cli import main; main()", *map(str, arguments), "--port=0"]
    environment = os.environ | {"GAITSDK_TOKEN": token or "", "GAITSDK_IDENTIFY_TOKEN": ""}
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=stderr, text=True
    ) as process:
        try:
            line = process.stdout.readline()
            match = re.match(r"Listening on (\S+)\. ", line)
            assert match, f"The server did not start: {line!r}"
            yield SimpleNamespace(
                process=process, url=match[1], port=int(match[1].rpartition(":")[2]), line=line
            )
        finally:
            process.terminate()


def find_worker_ids(process):
    """Return the process ids of a server's workers, on Linux."""
    child_ids = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
    return [int(pid) for pid in child_ids if b"spawn_main" in Path(f"/proc/{pid}/cmdline").read_bytes()]
