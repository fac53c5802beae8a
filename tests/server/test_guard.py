import asyncio
import re

import pytest
from support.http_server import TOKEN

from gaitsdk import InvalidArgument
from gaitsdk.server.guard import Guard
from gaitsdk.server.settings import ServerSettings, Tokens

PAGE_PATHS = ["/", "/static/app.js", "/static/sign-in.html"]


def list_operations(client):
    documented = [
        (method.upper(), re.sub(r"\{\w+\}", "1", path))
        for path, operations in client.get("/openapi.json").json()["paths"].items()
        for method in operations
    ]
    other_paths = [*PAGE_PATHS, "/sign-in", "/openapi.json", "/docs", "/absent"]
    return [*documented, ("POST", "/session"), *(("GET", path) for path in other_paths)]


def call_guard(settings, headers, path="/v1/add"):
    """Return the status code for one request, with no socket. Reading its body fails the test."""
    messages = []

    async def respond(scope, receive, send):
        await send({"type": "http.response.start", "status": 200, "headers": []})

    async def record_message(message):
        messages.append(message)

    headers = {"host": "localhost", "authorization": f"Bearer {TOKEN}"} | headers
    scope = {"type": "http", "path": path, "headers": [(k.encode(), v.encode()) for k, v in headers.items()]}
    asyncio.run(Guard(respond, settings, Tokens(TOKEN))(scope, pytest.fail, record_message))
    return messages[0]["status"]


def test_only_readiness_answers_without_a_valid_token(client):
    operations = list_operations(client)
    assert len(operations) > 35
    for authorization in ("", "Bearer", f"Bearer {TOKEN}x", f"Basic {TOKEN}"):
        headers = {"Authorization": authorization, "Accept": "text/html"}
        answered = [
            path
            for method, path in operations
            if client.request(method, path, headers=headers).status_code != 401
        ]
        assert answered == ["/ready"]


def test_identify_token_can_only_identify_and_verify(client, generator):
    headers = {"Authorization": f"Bearer identify-{TOKEN}"}
    allowed = {
        path
        for method, path in list_operations(client)
        if client.request(method, path, headers=headers).status_code != 403
    }
    assert {re.sub("/(batch|group|video)$", "", path) for path in allowed} == {
        "/v1/identify",
        "/v1/verify",
        "/ready",
    }
    response = client.post("/v1/identify", json={"embedding": generator.draw(3).tolist()}, headers=headers)
    assert (response.json()["identity"], response.headers["cache-control"]) == ("3", "no-store")


def test_cookie_unlocks_only_the_static_files(client):
    operations = list_operations(client)
    cookie = client.post("/session").headers["set-cookie"]
    assert "HttpOnly" in cookie and "SameSite=strict" in cookie and TOKEN not in cookie
    del client.headers["Authorization"]
    answered = [path for method, path in operations if client.request(method, path).status_code != 401]
    assert answered == ["/ready", *PAGE_PATHS]
    assert client.get("/static/..%2Fapp.py").status_code == 404


@pytest.mark.parametrize(
    ("options", "headers", "expected"),
    [
        ({}, {"host": "[::1]:8080"}, 200),
        ({}, {"host": "LOCALHOST:8080", "origin": "http://localhost:8080"}, 200),
        ({}, {"host": ""}, 421),
        ({}, {"host": "localhost.example"}, 421),
        ({}, {"host": "192.0.2.1"}, 421),
        ({}, {"host": "localhost:8080", "origin": "http://localhost:3000"}, 403),
        ({}, {"origin": "null"}, 403),
        ({"allowed_hosts": ("gait.example",)}, {"host": "gait.example:443"}, 200),
        ({"allowed_hosts": ("gait.example",)}, {"origin": "https://gait.example"}, 200),
        ({"allowed_hosts": ("gait.example",)}, {"origin": "https://other.example"}, 403),
        ({"host": "0.0.0.0", "behind_proxy": True}, {"host": "192.0.2.1:8080"}, 200),
        ({"host": "0.0.0.0", "behind_proxy": True}, {"host": "other.example"}, 421),
        ({"max_body_bytes": 10}, {"content-length": "10"}, 200),
        ({"max_body_bytes": 10}, {"content-length": "11"}, 413),
    ],
)
def test_guard_checks_headers_without_reading_the_body(options, headers, expected):
    assert call_guard(ServerSettings("unused", **options), headers) == expected


def test_video_has_its_own_size_limit():
    settings = ServerSettings("unused", max_body_bytes=10, max_video_bytes=20)
    assert [call_guard(settings, {"content-length": size}, "/v1/add/video") for size in ("20", "21")] == [
        200,
        413,
    ]


def test_chunked_body_is_limited(create_client):
    client = create_client(max_body_bytes=100)
    for path in ("/v1/identify", "/v1/add"):
        assert client.post(path, content=iter([b" " * 60] * 2)).status_code == 413


def test_each_role_has_its_own_rate_limit(create_client):
    client = create_client(rate_limit=0.01)
    assert [client.get("/v1/gallery", headers={"Authorization": ""}).status_code for _ in range(2)] == [
        401,
        429,
    ]
    assert [client.get("/v1/gallery").status_code for _ in range(2)] == [200, 429]
    assert (client.get("/v1/gallery").headers["retry-after"], client.get("/ready").status_code) == ("1", 200)


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "gait.example", "localhost.example"])
def test_settings_refuse_another_address_without_tls(host):
    with pytest.raises(InvalidArgument, match="not a loopback address"):
        ServerSettings("unused", host=host)
    for options in ({"behind_proxy": True}, {"tls_certificate": "site.pem"}):
        with pytest.raises(InvalidArgument, match="16 or more"):
            ServerSettings("unused", host=host, **options).check_tokens(Tokens("short"))
