"""Interrupt a write, then check the gallery. Shared by test_interrupts.py and benchmarks/interrupts.py."""

import itertools
import re
import shutil
import sys
import threading
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path

import numpy as np

import gaitsdk
from gaitsdk import Gallery, Retention
from support.gallery_checks import enroll_unsure_sample
from support.simulated_embeddings import EmbeddingGenerator

PACKAGE_DIRECTORY = str(Path(gaitsdk.__file__).parent)
FORMAT_1_FILE = Path(__file__).parents[1] / "data" / "format-1.sqlite"
IDENTITY_COUNT, SAMPLES_PER_IDENTITY = 8, 3
TIME = 1_700_000_000
LOCK_TIMEOUT_SECONDS = 20

_generator = EmbeddingGenerator(20, dimension=16, rank=16, noise=0.15)
# Row i is a sample of identity i. The initial state contains the first IDENTITY_COUNT identities.
PROBES = _generator.draw(np.arange(20))


class RollbackRequest(Exception):
    """An ordinary error, raised by the caller's code inside a transaction."""


def dump_samples(gallery):
    """Return every sample of `gallery` as a tuple that starts with its id and identity."""
    samples = [*gallery.unsure(), *(s for name in gallery.identities() for s in gallery.samples(name))]
    return [
        (s.id, s.identity, s.embedding.tobytes(), s.time, s.metadata, s.recording, s.labelled_by_user)
        for s in samples
    ]


def strip_ids(rows):
    """Return `rows` without sample ids and automatic identity numbers, which differ between trials."""
    return sorted((re.sub(r"^person-\d+$", "person", row[1] or ""), repr(row[2:])) for row in rows)


def get_sample_ids(gallery, identity):
    return [sample.id for sample in gallery.samples(identity)]


def call_in_thread(function):
    """Return `function()` from a new thread. Raise `TimeoutError` if it blocks on a leaked lock."""
    future = Future()

    def run_function():
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run_function, daemon=True).start()
    return future.result(LOCK_TIMEOUT_SECONDS)


def call_with_tracing(on_line, function):
    """Call `function`, and `on_line((path, line_number))` before each line of gaitsdk that it executes."""

    def trace_frame(frame, event, _):
        if not frame.f_code.co_filename.startswith(PACKAGE_DIRECTORY):
            return None
        if event == "line":
            on_line((frame.f_code.co_filename, frame.f_lineno))
        return trace_frame

    previous_trace = sys.gettrace()
    sys.settrace(trace_frame)
    try:
        function()
    finally:
        sys.settrace(previous_trace)


def add_samples(gallery):
    gallery.add(PROBES[[0, 10]], ["0", "ada"], time=TIME, metadata={"door": 1}, recording="clip")


def run_nested_transactions(gallery):
    with gallery.transaction():
        gallery.add(PROBES[10], "ada", time=TIME)
        with gallery.transaction():
            gallery.rename("1", "bob")
        with suppress(RollbackRequest), gallery.transaction():
            gallery.remove("2")
            raise RollbackRequest
        gallery.merge("3", into="ada")


def roll_back_transaction(gallery):
    with suppress(RollbackRequest), gallery.transaction():
        add_samples(gallery)
        gallery.merge("1", into="2")
        gallery.remove("3")
        raise RollbackRequest


def add_format_1_samples(gallery):
    gallery.add(PROBES[:2], ["p1", "ada"], time=TIME)


# Each function makes one atomic write. "import" is added by `TrialRunner`, which has its file.
WRITES = {
    "add": add_samples,
    "enroll": lambda gallery: gallery.enroll(PROBES[11], time=TIME, exclude=gallery.identities()),
    "enroll_many": lambda gallery: gallery.enroll_many(
        PROBES[12:14], time=TIME, exclude=gallery.identities()
    ),
    "transaction": run_nested_transactions,
    "rollback": roll_back_transaction,
    "assign": lambda gallery: gallery.assign(get_sample_ids(gallery, "0"), "ada"),
    "merge": lambda gallery: gallery.merge("0", into="1"),
    "rename": lambda gallery: gallery.rename("0", "ada"),
    # The unsure sample clearly belongs to "late". For another identity, its erasure would vary with the ids.
    "remove": lambda gallery: gallery.remove("late"),
    "remove_samples": lambda gallery: gallery.remove_samples(get_sample_ids(gallery, "0")[:2]),
    "resolve": lambda gallery: gallery.resolve(),
    "retention": lambda gallery: gallery.add(PROBES[[7] * 4], "7", time=TIME + 1),
    "first_write": add_samples,
    "synchronize": add_samples,
    "migration": add_format_1_samples,
}


def list_write_kinds(store_kind):
    """Return the names of the writes that apply to "memory", "sqlite" or "postgres"."""
    excluded = {"memory": {"synchronize", "migration"}, "sqlite": set(), "postgres": {"migration"}}
    return [kind for kind in [*WRITES, "import"] if kind not in excluded[store_kind]]


class TrialRunner:
    """Runs one kind of write repeatedly, each time from the same initial state.

    Trials reuse one gallery where the write allows it, so that latent corruption fails a later trial.
    """

    def __init__(self, store_kind, write_kind, directory, server=None):
        self._store_kind, self._write_kind, self._server = store_kind, write_kind, server
        self._directory, self._file_numbers = Path(directory), itertools.count()
        self._gallery = self._location = self._expected_rows = None
        self._write_exports()
        self._write = WRITES.get(write_kind) or (
            lambda gallery: gallery.import_from(self._directory / "imported.npz")
        )

    def __enter__(self):
        """Record the result of an uninterrupted write."""
        initial_rows = self._prepare_gallery()
        self._write(self._gallery)
        self._expected_rows = strip_ids(dump_samples(self._gallery))
        assert (self._expected_rows == strip_ids(initial_rows)) == (self._write_kind == "rollback")
        return self

    def __exit__(self, error_type, *_):
        # After a failure, close() could block on a leaked lock.
        if error_type is None:
            self._gallery.close()

    def run_trial(self, call_with_interrupt):
        """Run the write through `call_with_interrupt(function)`, and assert every guarantee.

        Return "completed" if no KeyboardInterrupt was raised, or else "committed" or "rolled back".
        """
        initial_rows, gallery, interrupt = self._prepare_gallery(), self._gallery, None
        try:
            call_with_interrupt(lambda: self._write(gallery))
        except KeyboardInterrupt as error:
            # The traceback stays alive, as in an interactive session, so no finalizer can release a lock.
            interrupt = error

        # The interrupted thread makes no call until the others have shown that it holds no lock.
        with self._open_store() as other:
            with suppress(RollbackRequest), other.transaction():
                raise RollbackRequest
            rows = call_in_thread(lambda: dump_samples(gallery))
            assert self._location is None or rows == dump_samples(other), "Memory differs from the store."
            took_effect = rows != initial_rows
            assert not took_effect or strip_ids(rows) == self._expected_rows, "The write is partly applied."
            self._check_copy_and_index(rows)

            if interrupt and not took_effect:
                self._write(gallery)
            rows = dump_samples(gallery)
            assert strip_ids(rows) == self._expected_rows, "The write, or its retry, had the wrong result."
            if self._location:
                assert rows == dump_samples(other), "The retry differs from the store."
                other.add(PROBES[18], "other connection", time=TIME)
        call_in_thread(lambda: gallery.add(PROBES[19], "other thread", time=TIME))
        assert ("other connection" in gallery) == bool(self._location)
        return "completed" if interrupt is None else "committed" if took_effect else "rolled back"

    def _check_copy_and_index(self, rows):
        copy_path = self._directory / "copy.gallery"
        self._gallery.save(copy_path, overwrite=True)
        with Gallery(copy_path, read_only=True) as copy:
            assert dump_samples(copy) == rows, "The saved copy differs from memory."
        indexed_ids = self._gallery.search(PROBES[0], 1000).sample_ids.tolist()
        assert sorted(indexed_ids) == sorted(row[0] for row in rows if row[1]), "The index differs."

    def _open_store(self, **options):
        return Gallery(self._location, refresh_interval=0, timeout=LOCK_TIMEOUT_SECONDS / 2, **options)

    def _prepare_gallery(self):
        """Restore the initial state, and return its rows."""
        starts_fresh = self._write_kind in ("first_write", "migration")
        if self._gallery is None or starts_fresh:
            self._create_gallery()
        if not starts_fresh:
            with self._gallery.transaction():
                self._gallery.remove_samples([row[0] for row in dump_samples(self._gallery)])
                self._gallery.import_from(self._directory / "initial.npz")
        if self._write_kind != "synchronize":
            return dump_samples(self._gallery)
        with self._open_store() as other:
            other.add(PROBES[15], "eve", time=TIME)
            other.merge("4", into="5")
            other.remove_samples([sample.id for sample in other.samples("6")])
            return dump_samples(other)

    def _create_gallery(self):
        if self._gallery is not None:
            self._gallery.close()
        if self._store_kind == "postgres":
            self._location = self._server.create_schema_url()
        elif self._store_kind == "sqlite":
            self._location = self._directory / f"{self._write_kind}-{next(self._file_numbers)}.gallery"
            if self._write_kind == "migration":
                shutil.copy(FORMAT_1_FILE, self._location)
        retention = Retention(max_samples=5, include_labelled=True)
        self._gallery = self._open_store(retention=retention if self._write_kind == "retention" else None)

    def _write_exports(self):
        generator = EmbeddingGenerator(20, dimension=16, rank=16, noise=0.15)
        with Gallery() as gallery:
            identities = np.repeat(np.arange(IDENTITY_COUNT), SAMPLES_PER_IDENTITY)
            gallery.add(generator.draw(identities), identities, time=TIME)
            # An unsure sample with labelled near-duplicates, which resolve() assigns.
            unsure = gallery.sample(enroll_unsure_sample(gallery, PROBES[0], PROBES[16], time=TIME))
            noise = generator.rng.normal(0, 0.1, (SAMPLES_PER_IDENTITY, 16))
            gallery.add(unsure.embedding + noise, "late", time=TIME)
            gallery.export(self._directory / "initial.npz", overwrite=True)
        with Gallery() as gallery:
            gallery.add(PROBES[[10, 14]], ["ada", "bob"], time=TIME, metadata={"door": 2})
            gallery.merge("bob", into="ada")
            gallery.export(self._directory / "imported.npz", overwrite=True)
