"""Outages, timeouts, lost replies and authentication on a single PostgreSQL server."""

import re
import threading
import time
import traceback

import pytest
from support.gallery_checks import dump_gallery
from support.postgres_relay import Relay
from support.postgres_server import wait_until

from gaitsdk import Gallery, InvalidArgument, ReadOnlyGallery, StoreError, StoreUnavailable, UncertainWrite


@pytest.fixture
def relay(server):
    with Relay(server.socket) as relay:
        yield relay


@pytest.fixture
def direct_gallery(postgres, open_gallery, generator):
    gallery = open_gallery(postgres)
    generator.fill(gallery, 20)
    return gallery


@pytest.fixture
def open_through_relay(relay, postgres, direct_gallery, open_gallery):
    url = f"postgresql://owner@127.0.0.1:{relay.port}/postgres?{postgres.rpartition('&')[2]}"
    return lambda **options: open_gallery(url, **{"timeout": 0.3} | options)


def test_open_accepts_both_url_schemes(direct_gallery, postgres, open_gallery):
    assert len(open_gallery(postgres.replace("postgresql://", "postgres://"))) == 20


def test_decisions_poll_at_refresh_interval_and_listings_always_poll(
    direct_gallery, postgres, open_gallery, generator
):
    slow, fast, probe = (
        open_gallery(postgres, refresh_interval=200),
        open_gallery(postgres, refresh_interval=0.05),
        generator.draw(3),
    )
    direct_gallery.rename("3", "ada")
    time.sleep(0.05)
    assert (slow.identify(probe).identity, fast.identify(probe).identity) == ("3", "ada")
    assert ("ada" in slow, slow.identify(probe).identity) == (True, "ada")


@pytest.mark.parametrize("state", ["down", "unresponsive"])
def test_outage_allows_reads_and_rejects_writes(direct_gallery, open_through_relay, relay, generator, state):
    gallery, probe = open_through_relay(), generator.draw(3)
    relay.state = state
    assert (gallery.identify(probe).identity, len(gallery)) == ("3", 20)
    with pytest.raises(StoreUnavailable, match="Cannot reach"):
        gallery.enroll(probe)
    direct_gallery.remove("3")
    relay.state = "up"
    wait_until(lambda: gallery.identify(probe).identity != "3")
    assert gallery.enroll(generator.draw(4)).sample_id == 81


def test_read_raises_past_max_staleness(open_through_relay, relay, generator):
    gallery, probe = open_through_relay(max_staleness=0.1, refresh_interval=60), generator.draw(3)
    relay.state = "down"
    time.sleep(0.1)
    for _ in range(2):
        with pytest.raises(StoreUnavailable, match="past max_staleness"):
            gallery.identify(probe)
    relay.state = "up"
    assert gallery.identify(probe).identity == "3"


def test_blocked_writer_allows_reads_and_retries_after_restart(open_through_relay, relay, generator):
    gallery = open_through_relay(timeout=60)
    relay.state = "down"
    writer = threading.Thread(target=gallery.add, args=(generator.draw(50), "ada"))
    writer.start()
    time.sleep(0.1)
    assert (gallery.identify(generator.draw(3)).identity, writer.is_alive()) == ("3", True)
    relay.state = "up"
    writer.join()
    assert "ada" in gallery


def test_commit_with_lost_reply_is_resolved(direct_gallery, open_through_relay, relay, generator):
    gallery, relay.commit_fault = open_through_relay(timeout=5), (True, "up")
    assert gallery.enroll(generator.draw(3)).sample_id == 81
    assert dump_gallery(gallery) == dump_gallery(direct_gallery)


def test_undelivered_commit_fails_and_releases_lock(direct_gallery, open_through_relay, relay, generator):
    gallery, before, relay.commit_fault = (
        open_through_relay(timeout=5),
        dump_gallery(direct_gallery),
        (False, "up"),
    )
    with pytest.raises(StoreUnavailable) as raised:
        gallery.remove("3")
    assert not isinstance(raised.value, UncertainWrite)
    assert dump_gallery(gallery) == before
    assert direct_gallery.enroll(generator.draw(3)).sample_id == 81


@pytest.mark.parametrize("is_delivered", [True, False])
@pytest.mark.parametrize("method", ["add", "enroll", "enroll_many"])
def test_repeating_uncertain_write_stores_it_once(
    direct_gallery, open_through_relay, relay, generator, method, is_delivered
):
    gallery, rows = open_through_relay(), generator.draw([100] if method == "enroll" else [3, 100])
    arguments = (rows, "ada") if method == "add" else (rows,)
    relay.commit_fault = (is_delivered, "down")
    with pytest.raises(UncertainWrite, match="Repeat the call"):
        getattr(gallery, method)(*arguments)
    relay.state = "up"
    getattr(gallery, method)(*arguments)
    assert sum(map(len, dump_gallery(direct_gallery).values())) == 80 + len(rows)
    assert dump_gallery(gallery) == dump_gallery(direct_gallery)


def test_gallery_reloads_restored_database(direct_gallery, server, postgres, open_gallery, generator):
    rows = server.execute("SELECT tablename FROM pg_tables WHERE schemaname = current_schema()", postgres)
    tables = [table for (table,) in rows]
    for table in tables:
        server.execute(f"CREATE TABLE saved_{table} AS TABLE {table}", postgres)
    direct_gallery.add(generator.draw(50), "lost")
    for table in tables:
        server.execute(f"TRUNCATE {table}; INSERT INTO {table} TABLE saved_{table}", postgres)
    other = open_gallery(postgres)
    for name in ("ada", "bob"):
        other.add(generator.draw(51), name)
    assert dump_gallery(direct_gallery) == dump_gallery(other)


def test_open_rejects_newer_format(direct_gallery, server, postgres):
    server.execute("UPDATE gaitsdk_format SET version = 3", postgres)
    with pytest.raises(StoreError, match=r"format 3.*Upgrade"):
        Gallery(postgres)


def test_read_only_role_cannot_write_and_password_is_hidden(
    direct_gallery, server, postgres, open_gallery, generator
):
    schema = postgres.rpartition("%3D")[2]
    server.execute(
        f"CREATE ROLE reader LOGIN PASSWORD 'hunter2@/'; GRANT USAGE ON SCHEMA {schema} TO reader; "
        f"GRANT SELECT ON ALL TABLES IN SCHEMA {schema} TO reader"
    )
    gallery = open_gallery(postgres.replace("owner@", "reader:hunter2%40%2F@"))
    assert gallery.identify(generator.draw(3)).identity == "3"
    with pytest.raises(ReadOnlyGallery) as raised:
        gallery.enroll(generator.draw(3))
    assert "reader@" in repr(gallery)
    assert "hunter2" not in f"{gallery!r} {raised.value!r}"


@pytest.mark.parametrize(
    ("login", "query", "error"),
    [
        ("nobody:hunter2@", "", StoreError),
        ("nobody@", "&password=hunter2", StoreError),
        ("nobody:hunter2@", "&nonsense=1", InvalidArgument),
        ("nobody:hunter2%zz@", "", InvalidArgument),
        ("nobody:x@hunter2@", "", InvalidArgument),
        ("nobody:x/hunter2@", "", InvalidArgument),
    ],
)
def test_errors_omit_password(postgres, login, query, error):
    url = postgres.replace("owner@", login) + query
    with pytest.raises(error) as raised:
        Gallery(url)
    assert not re.search("hunter2", "".join(traceback.format_exception(raised.value)))
