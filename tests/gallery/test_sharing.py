"""Threads, processes and fork."""

import multiprocessing
import pickle
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from support.gallery_checks import dump_gallery, run_in_child_processes

from gaitsdk import Gallery, InvalidArgument, InvalidEmbedding, StoreUnavailable

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")


def assert_one_identity_each(decisions):
    """`decisions` has a list for each camera, of the same new people."""
    new_counts = [sum(decision.status == "new" for decision in same) for same in zip(*decisions, strict=True)]
    assert max(new_counts) == 1


def test_threads_that_see_one_new_person_create_one_identity(gallery, generator):
    views, start = [generator.draw(np.arange(100, 110)) for _ in range(4)], threading.Barrier(4)

    def enroll_in_lockstep(probes):
        return [gallery.enroll(probe) for probe in probes if start.wait() >= 0]

    with ThreadPoolExecutor(4) as pool:
        assert_one_identity_each(list(pool.map(enroll_in_lockstep, views)))


def test_processes_that_see_one_new_person_create_one_identity(store, open_gallery, generator):
    gallery = open_gallery(store)
    generator.fill(gallery, 20)
    views = [generator.draw(np.arange(100, 110)) for _ in range(4)]
    start = multiprocessing.get_context("fork").Barrier(4)
    decisions = run_in_child_processes(
        lambda n: [gallery.enroll(probe) for probe in views[n] if start.wait() >= 0], 4
    )
    assert_one_identity_each(decisions)
    assert sorted(d.sample_id for own_items in decisions for d in own_items) == list(range(81, 121))
    assert dump_gallery(gallery) == dump_gallery(open_gallery(store))


def test_readers_never_see_part_of_write(gallery, generator):
    done, pair, probe = threading.Event(), generator.draw([50, 51]), generator.draw(3)

    def read_until_done():
        seen = set()
        while not done.is_set():
            seen |= {len(gallery), len(gallery.search(probe, 100).sample_ids) - 60}
            assert gallery.identify(probe).identity == "3"
        return seen

    with ThreadPoolExecutor(2) as pool:
        readers = [pool.submit(read_until_done) for _ in range(2)]
        try:
            for _ in range(10):
                with gallery.transaction():
                    ids = gallery.add(pair[0], "ada") + gallery.add(pair[1], "bob")
                gallery.remove_samples(ids)
                gallery.remove_samples(gallery.add(pair, ["ada", "bob"]))
        finally:
            done.set()
    assert all(reader.result() <= {20, 22} for reader in readers)


def test_readers_run_in_parallel(gallery, generator, monkeypatch):
    barrier, decide = threading.Barrier(3, timeout=30), gallery._engine.decide
    monkeypatch.setattr(gallery._engine, "decide", lambda *arguments: (barrier.wait(), decide(*arguments))[1])
    with ThreadPoolExecutor(3) as pool:
        assert [d.identity for d in pool.map(gallery.identify, generator.draw([1, 2, 3]))] == ["1", "2", "3"]


def test_file_is_never_stale(sqlite, generator):
    with Gallery(sqlite) as reader:
        with Gallery(sqlite) as writer:
            generator.fill(writer, 20)
        probe = generator.draw(3)
        assert reader.identify(probe).identity == "3"
        run_in_child_processes(lambda _: Gallery(sqlite).rename("3", "ada"))
        assert reader.identify(probe).identity == "ada"


def test_dimension_that_another_writer_fixed_is_checked(store, open_gallery):
    late = [open_gallery(store), open_gallery(store)]
    open_gallery(store).add([1, 2, 3], "ada")
    for call in (late[0].identify, late[1].enroll):
        with pytest.raises(InvalidEmbedding, match="holds 3"):
            call([1, 2])


def test_processes_may_create_one_gallery_at_once(store, open_gallery, generator):
    start, vectors = multiprocessing.get_context("fork").Barrier(4), generator.draw(np.arange(4))
    run_in_child_processes(
        lambda n: start.wait() >= 0 and Gallery(store, embedder="mine").add(vectors[n], n), 4
    )
    assert sorted(open_gallery(store).identities()) == ["0", "1", "2", "3"]


def test_fork_beside_busy_thread_gets_working_gallery(gallery, location, generator):
    done, probe = threading.Event(), generator.draw(3)

    def write_until_done():
        while not done.wait(0.001):
            gallery.identify(probe)
            gallery.add(probe, "3")

    with ThreadPoolExecutor(1) as pool:
        busy = pool.submit(write_until_done)
        try:
            for number in range(3):
                assert run_in_child_processes(
                    lambda _, name=f"child {number}": (gallery.add(-probe, name), name in gallery)[1]
                ) == [True]
        finally:
            done.set()
    busy.result()
    assert len(gallery) == (23 if location else 20)


def test_child_that_exits_leaves_its_parents_transaction_alone(store, open_gallery):
    script = """if True:
        import os, sys
        from gaitsdk import Gallery, GalleryClosed
        gallery = Gallery(sys.argv[1])
        with gallery.transaction():
            gallery.add([1, 2], "ada")
            if not os.fork():
                try:
                    gallery.add([2, 1], "eve")
                except GalleryClosed as error:
                    sys.exit(str(error))
            os.wait()
            gallery.add([1, 3], "bob")
    """
    result = subprocess.run([sys.executable, "-c", script, store], capture_output=True, text=True, check=True)
    assert "forked inside a transaction" in result.stderr
    assert open_gallery(store).identities() == ["ada", "bob"]


def test_spawned_worker_opens_gallery_again(store, open_gallery, generator):
    gallery = open_gallery(store, target_fpir=0.02)
    generator.fill(gallery, 20)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        decision = pool.apply(gallery.enroll, [generator.draw(3)])
    assert gallery.sample(decision.sample_id).identity == "3"
    with pytest.raises(InvalidArgument, match="in memory"):
        pickle.dumps(Gallery())


def test_idle_gallery_has_no_thread(store):
    if not (threads := Path("/proc/self/task")).is_dir():
        pytest.skip("Needs Linux")

    def count_new_threads(_):
        before = len(list(threads.iterdir()))
        gallery = Gallery(store)
        gallery.enroll_many(np.eye(8))
        gallery.identify(np.ones(8))
        return len(list(threads.iterdir())) - before

    Gallery().enroll([1, 0])
    assert run_in_child_processes(count_new_threads) == [0]


def test_writer_times_out_on_held_lock_and_readers_continue(store, open_gallery, generator):
    holder, waiter = open_gallery(store), open_gallery(store, timeout=0.1)
    generator.fill(holder, 20)
    with holder.transaction():
        with pytest.raises(StoreUnavailable, match="increase timeout"):
            waiter.enroll(generator.draw(3))
        assert waiter.identify(generator.draw(3)).identity == "3"
    assert waiter.enroll(generator.draw(3)).sample_id == 81


def test_closing_one_gallery_keeps_anothers_lock(sqlite, open_gallery):
    holder, other = open_gallery(sqlite), open_gallery(sqlite)
    script = "import sqlite3, sys; sqlite3.connect(sys.argv[1], 0).execute('BEGIN IMMEDIATE')"
    with holder.transaction():
        other.close()
        assert b"locked" in subprocess.run([sys.executable, "-c", script, sqlite], capture_output=True).stderr


def test_reader_answers_from_its_copy_while_file_is_locked(sqlite, open_gallery, generator):
    writer, tolerant, strict = (
        open_gallery(sqlite),
        open_gallery(sqlite, timeout=0.05),
        open_gallery(sqlite, timeout=0.05, max_staleness=0),
    )
    writer.add(generator.draw(0), "ada")
    with closing(sqlite3.connect(sqlite)) as database:
        database.execute("BEGIN EXCLUSIVE")
        assert len(tolerant) == 0
        with pytest.raises(StoreUnavailable, match="max_staleness"):
            len(strict)
    assert len(tolerant) == len(strict) == 1


def test_commit_that_times_out_changes_nothing(sqlite, open_gallery, generator):
    gallery = open_gallery(sqlite, timeout=0.05)
    generator.fill(gallery, 20)
    before = dump_gallery(gallery)
    with closing(sqlite3.connect(sqlite)) as reader:
        reader.executescript("BEGIN; SELECT * FROM gaitsdk_state")
        for write in (lambda: gallery.enroll(generator.draw(3)), lambda: gallery.remove("3")):
            with pytest.raises(StoreUnavailable):
                write()
    assert dump_gallery(gallery) == dump_gallery(open_gallery(sqlite)) == before
