"""Databases of each format, from the dumps in tests/data, and the migration from format 1."""

import multiprocessing
from pathlib import Path

import numpy as np
import psycopg
import pytest
from support.gallery_checks import dump_gallery, run_in_child_processes
from support.postgres_server import build_url, wait_until

from gaitsdk import Gallery, ReadOnlyGallery

DATA_DIRECTORY = Path(__file__).parents[1] / "data"
EMBEDDING = np.arange(16, dtype=np.float32)
TABLES_WITHOUT_PRIMARY_KEY = """
    SELECT relname FROM pg_class WHERE relnamespace = current_schema()::regnamespace AND relkind = 'r'
    AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = pg_class.oid AND indisprimary)
"""


def restore_dump(server, url, format_version=1):
    server.execute((DATA_DIRECTORY / f"format-{format_version}.sql").read_text("utf-8"), url)


def get_format_version(server, url):
    return server.execute("SELECT version FROM gaitsdk_format", url)[0][0]


@pytest.fixture
def expected_contents(open_gallery):
    return dump_gallery(open_gallery(DATA_DIRECTORY / "format-1.sqlite", read_only=True))


@pytest.fixture
def format_1_url(server, postgres):
    restore_dump(server, postgres)
    return postgres


@pytest.fixture
def database_url(server):
    """A separate database, because a publication FOR ALL TABLES covers every schema."""
    server.execute("CREATE DATABASE published")
    yield build_url(server.directory, database="published")
    server.execute("DROP DATABASE published WITH (FORCE)")


@pytest.mark.parametrize("format_version", [1, 2])
def test_dump_opens_completely_and_accepts_writes(
    server, postgres, open_gallery, expected_contents, format_version
):
    restore_dump(server, postgres, format_version)
    reader, writer = open_gallery(postgres, read_only=True), open_gallery(postgres)
    assert dump_gallery(reader) == dump_gallery(writer) == expected_contents
    assert (reader.embedder_name, reader.target_fpir) == ("simulated", 0.02)
    assert get_format_version(server, postgres) == format_version
    assert list(writer.add(EMBEDDING, "ada")) == [33]
    assert get_format_version(server, postgres) == 2
    assert "ada" in reader
    writer.remove_samples([33])
    assert dump_gallery(open_gallery(postgres)) == dump_gallery(reader) == expected_contents
    assert len(reader.samples("p8")) == 6


# The migration blocks on these tables before, during and after rewriting the rows.
@pytest.mark.parametrize("blocking_table", ["gaitsdk_samples", "gaitsdk_format", "gaitsdk_commits"])
def test_kill_during_migration_leaves_format_1(
    server, format_1_url, open_gallery, expected_contents, blocking_table
):
    writer = multiprocessing.get_context("fork").Process(
        target=lambda: Gallery(format_1_url, timeout=60).add(EMBEDDING, "ada")
    )
    with psycopg.connect(format_1_url) as blocker:
        blocker.execute(f"LOCK {blocking_table} IN SHARE MODE")
        writer.start()
        wait_until(lambda: server.execute("SELECT 1 FROM pg_locks WHERE NOT granted"))
        writer.kill()
        writer.join()
    gallery = open_gallery(format_1_url)
    assert (get_format_version(server, format_1_url), dump_gallery(gallery)) == (1, expected_contents)
    gallery.rename("p1", "ada")
    assert (get_format_version(server, format_1_url), len(open_gallery(format_1_url).samples("ada"))) == (
        2,
        2,
    )


def test_concurrent_first_writes_migrate_once(format_1_url, open_gallery, expected_contents):
    barrier = multiprocessing.get_context("fork").Barrier(4)

    def add_identity(index):
        with Gallery(format_1_url) as gallery:
            barrier.wait()
            gallery.add(EMBEDDING + index, f"new {index}")

    run_in_child_processes(add_identity, 4)
    contents = dump_gallery(open_gallery(format_1_url))
    assert [len(contents.pop(f"new {index}")) for index in range(4)] == [1] * 4
    assert contents == expected_contents


def test_migration_needs_owner_and_preserves_grants(server, format_1_url, open_gallery):
    schema = format_1_url.rpartition("%3D")[2]
    server.execute(
        f"CREATE ROLE enroller LOGIN PASSWORD 'secret'; GRANT USAGE ON SCHEMA {schema} TO enroller; "
        f"GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA {schema} TO enroller"
    )
    gallery = open_gallery(format_1_url.replace("owner@", "enroller:secret@"))
    with pytest.raises(ReadOnlyGallery, match="as role 'owner'"):
        gallery.remove("p1")
    open_gallery(format_1_url).add(EMBEDDING, "ada")
    gallery.remove("p1")
    assert ("ada" in gallery, "p1" in open_gallery(format_1_url)) == (True, False)
    sql = f"""
        SELECT count(*) FROM information_schema.table_privileges
        WHERE grantee = 'enroller' AND table_schema = '{schema}' GROUP BY table_name
    """
    assert server.execute(sql) == [(4,)] * 11


@pytest.mark.parametrize(
    ("is_format_1", "scope"), [(False, "ALL TABLES"), (True, "ALL TABLES"), (True, "TABLE gaitsdk_samples")]
)
def test_writes_succeed_under_publication(server, database_url, open_gallery, is_format_1, scope):
    if is_format_1:
        restore_dump(server, database_url)
    server.execute(f"CREATE PUBLICATION changes FOR {scope}", database_url)
    gallery = open_gallery(database_url)
    gallery.add([EMBEDDING, -EMBEDDING], ["ada", "bob"])
    gallery.remove("ada")
    assert ("ada" in open_gallery(database_url), "bob" in gallery) == (False, True)
    assert server.execute(TABLES_WITHOUT_PRIMARY_KEY, database_url) == []
    published = server.execute("SELECT tablename::text FROM pg_publication_tables", database_url)
    assert {("gaitsdk_samples",), ("gaitsdk_attachments",), ("gaitsdk_payloads",)} <= set(published)
