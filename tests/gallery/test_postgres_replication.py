"""Commits that wait for a synchronous standby, failover, and readers on a standby."""

import threading
import time
from contextlib import contextmanager

import pytest
from support.postgres_server import CANCEL_REPLICATION_WAITS, Server, build_url, wait_until

from gaitsdk import NotFound, ReadOnlyGallery, StoreUnavailable, UncertainWrite

TERMINATE_REPLICATION_WAITS = CANCEL_REPLICATION_WAITS.replace("cancel", "terminate")


@pytest.fixture(scope="module")
def cluster(server):
    with Server() as primary, Server(primary=primary) as standby:
        primary.require_synchronous_standby()
        yield primary, standby


@pytest.fixture
def primary(cluster):
    return cluster[0]


@pytest.fixture
def standby(cluster):
    return cluster[1]


@pytest.fixture
def url(primary, open_gallery, generator):
    url = primary.create_schema_url()
    generator.fill(open_gallery(url), 5)
    return url


@pytest.fixture
def open_standby_reader(url, primary, standby, open_gallery):
    standby.wait_for_replay()
    return lambda **options: open_gallery(url.replace(primary.url, standby.url), **options)


@contextmanager
def interrupt_replication_waits(primary, statement=CANCEL_REPLICATION_WAITS):
    """Suspend replication, and release each commit that waits for it without a confirmation."""
    stop = threading.Event()

    def run_statement():
        while not stop.wait(0.03):
            primary.execute(statement)

    thread = threading.Thread(target=run_statement)
    with primary.suspend_replication():
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()


def test_commit_is_uncertain_and_invisible_while_standby_is_stalled(primary, url, open_gallery, generator):
    gallery, embedding = open_gallery(url, timeout=0.2), generator.draw(50)
    with primary.suspend_replication():
        for _ in range(2):
            with pytest.raises(UncertainWrite, match="synchronous standby"):
                gallery.add(embedding, "ada")
        assert "ada" not in open_gallery(url)
    wait_until(lambda: "ada" in gallery)
    gallery.add(embedding, "ada")
    assert len(gallery.samples("ada")) == 1


@pytest.mark.parametrize(
    "statement", [CANCEL_REPLICATION_WAITS, TERMINATE_REPLICATION_WAITS], ids=["cancel", "terminate"]
)
def test_repeated_write_is_uncertain_until_commit_is_confirmed(primary, url, open_gallery, statement):
    gallery, other_gallery = open_gallery(url), open_gallery(url)
    with interrupt_replication_waits(primary, statement):
        for writer in (gallery, gallery, other_gallery, open_gallery(url)):
            with pytest.raises(UncertainWrite):
                writer.remove("3")
        for writer in (gallery, other_gallery):
            with pytest.raises(UncertainWrite), writer.transaction():
                assert "3" not in writer
            with pytest.raises(UncertainWrite), writer.transaction():
                writer.remove("3")
    for writer in (gallery, other_gallery):
        with pytest.raises(NotFound):
            writer.remove("3")


def test_transaction_keeps_its_lock_after_caught_error(url, open_gallery, generator):
    gallery, other_gallery = open_gallery(url), open_gallery(url, timeout=0.05)
    with gallery.transaction():
        with pytest.raises(NotFound):
            gallery.remove("missing")
        with pytest.raises(StoreUnavailable, match="busy"):
            other_gallery.remove("3")
        gallery.add(generator.draw(50), "ada")
    assert "ada" in other_gallery


@pytest.mark.parametrize(
    "setting", ["synchronous_commit%3Dlocal", "synchronous_commit%3Doff", "client_min_messages%3Derror"]
)
def test_session_settings_do_not_weaken_commit(primary, url, open_gallery, generator, setting):
    gallery = open_gallery(f"{url}%20-c{setting}")
    with interrupt_replication_waits(primary), pytest.raises(UncertainWrite):
        gallery.add(generator.draw(50), "ada")


def test_failover_keeps_acknowledged_writes_and_allows_retry(server, open_gallery, generator):
    with Server() as primary, Server(primary=primary) as standby:
        primary.require_synchronous_standby()
        url = build_url(primary.directory, standby.directory) + "&target_session_attrs=read-write"
        gallery = open_gallery(url, timeout=0.2)
        generator.fill(gallery, 5)
        with primary.suspend_replication() as sender_pid:
            with pytest.raises(UncertainWrite):
                gallery.remove("3")
            primary.crash_with_suspended_sender(sender_pid)
        standby.promote()
        assert open_gallery(url).identities() == ["0", "1", "2", "3", "4"]
        gallery.remove("3")
        assert open_gallery(url).identities() == gallery.identities() == ["0", "1", "2", "4"]


def test_reader_on_idle_standby_stays_current(open_standby_reader, standby, url, open_gallery, generator):
    reader = open_standby_reader(max_staleness=0.1)
    time.sleep(0.3)
    assert len(reader) == len(open_standby_reader(max_staleness=0)) == 5
    open_gallery(url).remove("3")
    wait_until(lambda: "3" not in reader)
    with pytest.raises(ReadOnlyGallery, match="primary"):
        reader.add(generator.draw(50), "ada")


def test_reader_on_paused_standby_becomes_stale(open_standby_reader, standby, url, open_gallery, generator):
    reader, tolerant_reader = open_standby_reader(max_staleness=0.3), open_standby_reader()
    standby.execute("SELECT pg_wal_replay_pause()")
    try:
        open_gallery(url).remove("3")
        time.sleep(0.3)
        for read in (
            lambda: reader.identify(generator.draw(3)),
            lambda: open_standby_reader(max_staleness=0.3),
        ):
            with pytest.raises(StoreUnavailable, match="replay is paused"):
                read()
        assert len(tolerant_reader) == 5
    finally:
        standby.execute("SELECT pg_wal_replay_resume()")
    standby.wait_for_replay()
    assert "3" not in reader


def test_unprivileged_reader_on_disconnected_standby_becomes_stale(primary, standby, url, open_gallery):
    schema = url.rpartition("%3D")[2]
    primary.execute(
        f"CREATE ROLE reader LOGIN PASSWORD 'secret'; GRANT USAGE ON SCHEMA {schema} TO reader; "
        f"GRANT SELECT ON ALL TABLES IN SCHEMA {schema} TO reader"
    )
    standby.wait_for_replay()
    reader = open_gallery(standby.url.replace("owner@", "reader:secret@"), schema=schema, max_staleness=0.2)
    time.sleep(0.2)
    assert len(reader) == 5
    standby.set_parameter("primary_conninfo", f"host={standby.directory}/missing")
    try:
        time.sleep(0.2)
        with pytest.raises(StoreUnavailable, match="not streaming"):
            len(reader)
    finally:
        standby.set_parameter("primary_conninfo", primary.url)
    standby.wait_for_replay()
    assert len(reader) == 5
