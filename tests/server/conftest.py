from contextlib import ExitStack

import pytest
from support.http_server import TOKEN
from support.simulated_embeddings import EmbeddingGenerator

from gaitsdk import Gallery
from gaitsdk.server.settings import ServerSettings, Tokens

pytest.importorskip("fastapi")


@pytest.fixture
def generator():
    return EmbeddingGenerator(200, noise=0.2)


@pytest.fixture
def gallery(tmp_path, generator):
    """The served file, opened separately, with identities "0" to "19" and samples 1 to 80."""
    with Gallery(tmp_path / "site.gallery") as gallery:
        generator.fill(gallery, 20)
        yield gallery


@pytest.fixture
def create_client(tmp_path):
    """Return a function that starts the application in this process, with the given settings."""
    from fastapi.testclient import TestClient

    from gaitsdk.server.app import create_app

    def start_application(**settings):
        tokens = Tokens(TOKEN, f"identify-{TOKEN}")
        app = create_app(ServerSettings(str(tmp_path / "site.gallery"), **settings), tokens)
        headers = {"Authorization": f"Bearer {TOKEN}"}
        return stack.enter_context(TestClient(app, "http://127.0.0.1:8080", headers=headers))

    with ExitStack() as stack:
        yield start_application


@pytest.fixture
def client(gallery, create_client):
    return create_client()
