"""KeyboardInterrupt at each line of each kind of write. `interrupt_trials` has the assertions."""

import json
import subprocess
import sys
from collections import defaultdict
from contextlib import suppress
from functools import partial
from pathlib import Path

import pytest
from support.interrupt_trials import (
    PROBES,
    TIME,
    TrialRunner,
    call_with_tracing,
    dump_samples,
    list_write_kinds,
)

from gaitsdk import Gallery

SCRIPT = Path(__file__).parents[2] / "benchmarks" / "interrupts.py"
STORE_KINDS = ("memory", "sqlite", "postgres")


def interrupt_at_line(target_line, line):
    if line == target_line:
        raise KeyboardInterrupt


@pytest.fixture(scope="module")
def tested_lines():
    """The lines that have been interrupted, by kind of store."""
    return defaultdict(set)


@pytest.mark.parametrize(
    ("store_kind", "write_kind"),
    [(store, write) for store in STORE_KINDS for write in list_write_kinds(store)],
)
def test_interrupt_at_each_line_is_atomic(store_kind, write_kind, tested_lines, tmp_path, request):
    server = request.getfixturevalue("server") if store_kind == "postgres" else None
    with TrialRunner(store_kind, write_kind, tmp_path, server) as runner:
        lines = []
        assert runner.run_trial(partial(call_with_tracing, lines.append)) == "completed"
        assert lines
        for line in dict.fromkeys(lines):
            # The write path is tested on every store, and the code that it calls on the first that runs it.
            is_write_path = Path(line[0]).name in ("transactions.py", "replication.py")
            tested = tested_lines[store_kind if is_write_path else "any"]
            if line in tested:
                continue
            tested.add(line)
            try:
                runner.run_trial(partial(call_with_tracing, partial(interrupt_at_line, line)))
            except Exception as error:
                error.add_note(f"The interrupt was injected at {line[0]}:{line[1]}.")
                raise


def test_transaction_continues_after_caught_interrupt():
    def run_transaction(on_line):
        with Gallery() as gallery:
            gallery.add(PROBES[:4], ["ada", "ada", "bob", "eve"], time=TIME, recording="clip")
            with gallery.transaction():
                gallery.merge("bob", into="ada")
                with suppress(KeyboardInterrupt):
                    call_with_tracing(on_line, lambda: gallery.remove("ada"))
                assert ("ada" in gallery) == ("bob" in gallery)
                if "ada" in gallery:
                    assert [sample.recording for sample in gallery.samples("bob")] == ["clip"] * 3
                    gallery.remove("ada")
            return dump_samples(gallery)

    lines = []
    expected_rows = run_transaction(lines.append)
    assert [row[1] for row in expected_rows] == ["eve"]
    for line in dict.fromkeys(lines):
        assert run_transaction(partial(interrupt_at_line, line)) == expected_rows, line


@pytest.mark.usefixtures("server")
def test_timer_interrupts_are_atomic():
    result = subprocess.run([sys.executable, SCRIPT, "--interrupts=45"], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert json.loads(result.stdout)["interrupts"] == 45
