"""Short runs of benchmarks/kills.py, which fails if anything is lost, repeated or half done."""

import json
import subprocess
import sys
from pathlib import Path

SCRIPT = Path(__file__).parents[2] / "benchmarks" / "kills.py"


def run_kill_benchmark(store, rounds):
    result = subprocess.run(
        [sys.executable, SCRIPT, store, f"--rounds={rounds}"], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return json.loads(result.stdout)


def test_killed_writers_lose_nothing():
    assert run_kill_benchmark("sqlite", 20)["calls acknowledged"] >= 20


def test_server_crash_under_four_writers_loses_nothing(server):
    assert run_kill_benchmark("postgres", 1)["calls acknowledged"] >= 4


def test_failover_under_four_writers_loses_no_acknowledged_write(server):
    assert run_kill_benchmark("failover", 1)["calls acknowledged"] >= 4
