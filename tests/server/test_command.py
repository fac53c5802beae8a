import os
import shutil
import signal
import socket
import ssl
import stat
import subprocess
import sys
from importlib.util import find_spec

import httpx2
import pytest
from support.http_server import TOKEN, find_worker_ids, run_server
from support.postgres_server import Server, find_binaries, wait_until
from typer.testing import CliRunner

from gaitsdk import Gallery, InvalidArgument
from gaitsdk.cli import app, serve
from gaitsdk.server import runner
from gaitsdk.server.tokens import load_token_file


def create_http_client(url, token=TOKEN, **options):
    headers = {"Authorization": f"Bearer {token}", "Connection": "close"}
    return httpx2.Client(base_url=url, headers=headers, timeout=120, trust_env=False, **options)


def test_serve_needs_no_setup_and_prints_no_token(tmp_path):
    path = tmp_path / "site.gallery"
    with (tmp_path / "log").open("w") as log, run_server("serve", path, token=None, stderr=log) as server:
        token_path = tmp_path / "site.gallery.tokens"
        tokens = load_token_file(token_path)
        assert server.url.startswith("http://127.0.0.1:") and str(token_path) in server.line
        assert stat.S_IMODE(token_path.stat().st_mode) == 0o600
        with create_http_client(server.url, tokens.full) as client:
            assert client.post("/v1/add", json={"embedding": [1, 2, 3], "identity": "ada"}).status_code == 200
        # The refusal arrives although no byte of the declared body is sent.
        with socket.create_connection(("127.0.0.1", server.port), timeout=60) as connection:
            headers = f"Host: localhost\r\nAuthorization: Bearer {tokens.full}\r\nContent-Length: {2**24 + 1}"
            connection.sendall(f"POST /v1/add HTTP/1.1\r\n{headers}\r\n\r\n".encode())
            assert connection.recv(12) == b"HTTP/1.1 413"
        server.process.send_signal(signal.SIGINT)
        output = server.line + server.process.communicate(timeout=60)[0] + (tmp_path / "log").read_text()
    assert server.process.returncode == 0 and "/v1/add succeeded" in output
    assert tokens.full not in output and tokens.identify not in output
    assert (load_token_file(token_path), Gallery(path).identities()) == (tokens, ["ada"])


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_killed_workers_are_replaced_and_keep_keys_and_metrics_on_postgres():
    if not (find_binaries() and find_spec("psycopg")):
        pytest.skip("PostgreSQL or psycopg is not installed")
    with (
        Server() as database,
        run_server("serve", database.create_schema_url(), "--workers=2") as server,
        create_http_client(server.url) as client,
    ):
        request = {"json": {"embedding": [1, 2, 3], "identity": "ada"}, "headers": {"Idempotency-Key": "a"}}
        assert client.post("/v1/add", **request).json() == {"sample_ids": [1]}
        wait_until(lambda: 'route="/v1/add"} 1.0' in client.get("/metrics").text)
        killed_ids = find_worker_ids(server.process)
        for worker_id in killed_ids:
            os.kill(worker_id, signal.SIGKILL)
        wait_until(lambda: not set(killed_ids) & set(find_worker_ids(server.process)))
        assert (len(killed_ids), client.post("/v1/add", **request).json()) == (2, {"sample_ids": [1]})
        wait_until(lambda: 'count{code="200",route="/v1/add"} 2.0' in client.get("/metrics").text)


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_serve_with_tls(tmp_path):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    options = "-newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(
        ["openssl", "req", "-x509", *options.split(), "-out", certificate, "-keyout", key], check=True
    )
    with (
        run_server(
            "serve", tmp_path / "site.gallery", "--tls-certificate", certificate, "--tls-key", key
        ) as server,
        create_http_client(server.url, verify=ssl.create_default_context(cafile=certificate)) as client,
    ):
        assert server.url.startswith("https://") and client.get("/v1/gallery").json()["sample_count"] == 0


def test_invalid_options_give_one_error_and_open_no_socket(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(runner, "_open_listener", lambda *_: pytest.fail("A socket was opened."))
    monkeypatch.setattr(runner, "_build_log_config", lambda _: None)
    (tmp_path / "notes.txt").write_text("not a gallery" * 20)
    for arguments, cause in {
        "a.gallery --host 0.0.0.0": "pass --behind-proxy if",
        "a.gallery --tls-key key.pem": "Pass --tls-certificate",
        "a.gallery --read-only": "no gallery",
        "notes.txt": "'notes.txt'",
        "a.gallery --tls-certificate notes.txt": "Cannot load the TLS certificate",
    }.items():
        result = CliRunner().invoke(app, ["serve", *arguments.split()], catch_exceptions=False)
        assert result.exit_code and cause in result.stderr, result.output
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]
    monkeypatch.setattr(serve, "find_spec", lambda name: None)
    assert "[serve] extra" in CliRunner().invoke(app, ["serve", "a.gallery"]).stderr


def test_port_in_use_is_reported(tmp_path, monkeypatch):
    monkeypatch.setattr(runner, "_build_log_config", lambda _: None)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        result = CliRunner().invoke(
            app, ["serve", str(tmp_path / "a.gallery"), f"--port={listener.getsockname()[1]}"]
        )
    assert "already in use" in result.stderr and "--port" in result.stderr


def test_token_file_that_others_can_read_is_refused(tmp_path):
    load_token_file(path := tmp_path / "tokens")
    path.chmod(0o644)
    with pytest.raises(InvalidArgument, match="Other users"):
        load_token_file(path)
