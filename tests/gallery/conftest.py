"""One contract for every store: a test that takes `gallery` runs in memory, on SQLite and on PostgreSQL."""

import os
from contextlib import ExitStack
from importlib.util import find_spec

import pytest
from support.postgres_server import Server, find_binaries
from support.simulated_embeddings import EmbeddingGenerator

from gaitsdk import Gallery


@pytest.fixture(scope="session")
def server():
    if not (find_binaries() and find_spec("psycopg")):
        stop = pytest.fail if os.environ.get("GAITSDK_REQUIRE_POSTGRES") else pytest.skip
        stop("PostgreSQL or psycopg is not installed")
    with Server() as server:
        yield server


@pytest.fixture
def memory():
    return None


@pytest.fixture
def sqlite(tmp_path):
    return tmp_path / "people.gallery"


@pytest.fixture
def postgres(server):
    return server.create_schema_url()


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def location(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["sqlite", "postgres"])
def store(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def open_gallery():
    """`Gallery`, closed after the test, and never behind other writers unless asked."""
    with ExitStack() as stack:
        yield lambda *location, **options: stack.enter_context(
            Gallery(*location, **{"refresh_interval": 0} | options)
        )


@pytest.fixture
def empty_gallery(location, open_gallery):
    return open_gallery(location)


@pytest.fixture
def generator():
    return EmbeddingGenerator(200, noise=0.2)


@pytest.fixture
def gallery(empty_gallery, generator):
    """People "0" to "19", with samples 1 to 80."""
    generator.fill(empty_gallery, 20)
    return empty_gallery
