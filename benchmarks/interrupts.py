"""Interrupt every kind of write, on every store, with a timer signal at a random moment.

    python benchmarks/interrupts.py --interrupts 10000

After each KeyboardInterrupt, the write must be atomic, memory must equal the store, a retry must work, a
saved copy must open, and no lock may be held. The embeddings are simulated. Exits with 1 on any failure.
"""

import argparse
import json
import random
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.interrupt_trials import TrialRunner, list_write_kinds
from support.postgres_server import Server

STORE_KINDS = ("memory", "sqlite", "postgres")


class TimerInterrupter:
    """Calls a function, and raises KeyboardInterrupt from SIGALRM at a uniformly random moment of it."""

    def __init__(self, rng):
        self._rng, self._max_delay_seconds, self._is_armed = rng, 0.002, False
        signal.signal(signal.SIGALRM, self._handle_signal)

    def _handle_signal(self, *_):
        if self._is_armed:
            raise KeyboardInterrupt

    def __call__(self, function):
        try:
            self._is_armed = True
            signal.setitimer(signal.ITIMER_REAL, self._rng.uniform(1e-5, self._max_delay_seconds))
            start_time = time.perf_counter()
            function()
            self._is_armed = False
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            # The range of delays grows until a call completes, so it follows the duration of the call.
            self._max_delay_seconds *= 1.03
        self._max_delay_seconds = 1.1 * (time.perf_counter() - start_time)


def run_trials(store_kind, write_kind, interrupt_count, server, rng):
    """Return the number of trials by outcome. After a failure, continue with a new gallery."""
    outcomes, interrupter = Counter(), TimerInterrupter(rng)

    def count_remaining():
        return interrupt_count - (outcomes.total() - outcomes["completed"])

    while count_remaining() > 0:
        try:
            with (
                tempfile.TemporaryDirectory() as directory,
                TrialRunner(store_kind, write_kind, directory, server) as runner,
            ):
                while count_remaining() > 0:
                    outcomes[runner.run_trial(interrupter)] += 1
        except Exception:
            outcomes["failed"] += 1
            print(f"{write_kind} on {store_kind}: {traceback.format_exc()}", file=sys.stderr)
    return outcomes


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--interrupts", type=int, default=10_000)
    parser.add_argument("--stores", nargs="+", choices=STORE_KINDS, default=STORE_KINDS)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    cases = [(store, write) for store in arguments.stores for write in list_write_kinds(store)]
    rng, outcomes = random.Random(arguments.seed), {store: Counter() for store in arguments.stores}
    with Server() as server:
        for index, (store_kind, write_kind) in enumerate(cases):
            interrupt_count = len(range(index, arguments.interrupts, len(cases)))
            outcomes[store_kind] += run_trials(store_kind, write_kind, interrupt_count, server, rng)
    totals = sum(outcomes.values(), Counter())
    summary = {"interrupts": totals.total() - totals["completed"], "failed": totals["failed"]}
    print(json.dumps(summary | outcomes))
    sys.exit(bool(totals["failed"]))


if __name__ == "__main__":
    main()
