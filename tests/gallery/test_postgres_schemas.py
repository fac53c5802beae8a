"""Schema selection and privileges, directly and through PgBouncer in transaction pooling mode."""

import os
from urllib.parse import quote

import psycopg
import pytest
from support.postgres_relay import Relay
from support.postgres_server import PORT, PgBouncer, find_pgbouncer

from gaitsdk import Gallery, GalleryNotFound, InvalidArgument, StoreError, StoreUnavailable


@pytest.fixture
def pooler(server):
    if not find_pgbouncer():
        (pytest.fail if os.environ.get("GAITSDK_REQUIRE_POSTGRES") else pytest.skip)("PgBouncer is missing")
    with PgBouncer(server) as pooler:
        yield pooler


@pytest.fixture
def schema(postgres):
    return postgres.rpartition("%3D")[2]


def test_galleries_share_pooled_connections(pooler, schema, open_gallery, generator):
    galleries = [open_gallery(pooler.url, schema=schema) for _ in range(3)]
    for index in range(30):
        galleries[index % 3].add(generator.draw([index] * (1 + index % 2)), index)
        assert [len(gallery) for gallery in galleries] == [index + 1] * 3
    galleries[0].remove("3")
    assert "3" not in galleries[1]


@pytest.mark.parametrize(
    "query",
    [
        "schema={}",
        "options=-csearch_path%3D{}",
        "options=-c%20search_path%3D{},public",
        "options=--search-path%3D{}",
    ],
)
def test_schema_in_url_separates_pooled_galleries(server, pooler, open_gallery, generator, query):
    urls = [server.create_schema_url() for _ in range(2)]
    for url, name in zip(urls, ["ada", "bob"], strict=True):
        open_gallery(f"{pooler.url}&{query.format(url.rpartition('%3D')[2])}").add(generator.draw(1), name)
    assert [open_gallery(url).identities() for url in urls] == [["ada"], ["bob"]]


def test_search_path_from_environment_applies_through_pooler(
    pooler, postgres, schema, open_gallery, generator, monkeypatch
):
    monkeypatch.setenv("PGOPTIONS", f"-c search_path={schema.upper()}")
    open_gallery(pooler.url).add(generator.draw(1), "ada")
    assert open_gallery(postgres).identities() == ["ada"]


def test_session_state_of_another_client_is_ignored(server, postgres, schema, open_gallery, generator):
    open_gallery(postgres).add(generator.draw(1), "ada")
    with PgBouncer(server, pool_size=1) as pooler:
        server.execute(f"SET search_path = {schema}", pooler.url)
        with pytest.raises(GalleryNotFound):
            Gallery(pooler.url, create=False)


def test_abandoned_transaction_ends_without_terminating_other_clients(
    server, pooler, schema, open_gallery, generator
):
    with Relay(pooler.directory / f".s.PGSQL.{PORT}") as relay:
        gallery = open_gallery(f"postgresql://owner@127.0.0.1:{relay.port}/postgres", schema=schema)
        gallery.add(generator.draw(1), "ada")
        relay.commit_fault = (False, "up")
        with pytest.raises(StoreUnavailable):
            gallery.remove("ada")
        gallery.add(generator.draw(2), "bob")

        # The commit succeeds, so the pooler gives its backend to another client.
        gallery = open_gallery(
            f"postgresql://owner@127.0.0.1:{relay.port}/postgres", schema=schema, timeout=0.1
        )
        relay.commit_fault = (True, "down")
        with pytest.raises(StoreUnavailable):
            gallery.remove("ada")
        relay.state = "up"
        with psycopg.connect(pooler.url) as other_client:
            backend = other_client.execute("SELECT pg_backend_pid()").fetchall()
            gallery.add(generator.draw(3), "cy")
            assert other_client.execute("SELECT pg_backend_pid()").fetchall() == backend
        assert gallery.identities() == ["bob", "cy"]


@pytest.mark.parametrize("name", ["Door 1", 'a"; DROP TABLE x; --', "50%?\\$1", "Süd'😀"])
def test_schema_is_created_under_its_exact_name(server, open_gallery, generator, name, tmp_path):
    gallery = open_gallery(server.url, schema=name)
    generator.fill(gallery, 3)
    gallery.remove("1")
    assert (name,) in server.execute("SELECT schemaname::text FROM pg_tables")
    copy = open_gallery()
    copy.import_from(f"{server.url}&schema={quote(name, safe='')}")
    assert copy.identities() == ["0", "2"]


@pytest.mark.parametrize(
    ("query", "schema_argument"),
    [
        ("&schema=a", "b"),
        ("&schema=a&schema=b", None),
        ("&options=-csearch_path%3Da", "b"),
        ("&schema=a&options=-csearch_path%3Db", None),
        ("&schema=", None),
        ("", "x" * 64),
        ("", "a\0b"),
        ("", 7),
    ],
)
def test_open_rejects_conflicting_or_invalid_schema(server, query, schema_argument):
    with pytest.raises(InvalidArgument, match="schema"):
        Gallery(server.url + query, schema=schema_argument)


def test_missing_schema_is_not_created_without_create(server):
    with pytest.raises(GalleryNotFound, match="misspelled"):
        Gallery(server.url, schema="misspelled", create=False)


@pytest.mark.parametrize("create", [False, True])
def test_error_names_missing_privilege(server, postgres, schema, open_gallery, create):
    open_gallery(postgres)
    role = f"role_{schema}"
    server.execute(f"CREATE ROLE {role} LOGIN PASSWORD 'secret'")
    url = postgres.replace("owner@", f"{role}:secret@")
    with pytest.raises(StoreError, match=f"{role}.*USAGE.*{schema}") as raised:
        Gallery(url, create=create)
    assert not isinstance(raised.value, GalleryNotFound)
    server.execute(f"GRANT USAGE ON SCHEMA {schema} TO {role}")
    with pytest.raises(StoreError, match=r"permission denied.*SELECT"):
        Gallery(url, create=create)
