"""The checks that every request passes before its body is read: host, origin, token, rate and size."""

import hmac
import ipaddress
import socket
import time
from collections.abc import Awaitable
from enum import Enum, auto

from starlette.exceptions import HTTPException
from starlette.requests import cookie_parser
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gaitsdk.server.page import PAGE_COOKIE, build_sign_in_response, derive_page_cookie, is_page_path
from gaitsdk.server.responses import build_error_response
from gaitsdk.server.settings import ServerSettings, Tokens

READINESS_PATH = "/ready"
_IDENTIFY_PATH_PREFIXES = ("/v1/identify", "/v1/verify")
_BURST_SECONDS = 10
_RESPONSE_HEADERS = [(b"cache-control", b"no-store"), (b"x-content-type-options", b"nosniff")]


class Role(Enum):
    """What a request's credentials allow. Each role has its own rate limit."""

    FULL = auto()
    IDENTIFY = auto()
    PAGE = auto()
    READINESS = auto()
    ANONYMOUS = auto()


class RateLimiter:
    """A token bucket that refills at `rate` requests a second."""

    def __init__(self, rate: float) -> None:
        self._rate, self._capacity = rate, max(1.0, rate * _BURST_SECONDS)
        self._level, self._update_time = self._capacity, time.monotonic()

    def try_acquire(self) -> bool:
        """Count a request, and return whether it is within the limit."""
        now = time.monotonic()
        self._level = min(self._capacity, self._level + (now - self._update_time) * self._rate)
        self._update_time = now
        if self._level < 1:
            return False
        self._level -= 1
        return True


class Guard:
    """ASGI middleware that denies by default, so that a new route cannot be left open by mistake."""

    def __init__(self, app: ASGIApp, settings: ServerSettings, tokens: Tokens) -> None:
        self._app, self._settings = app, settings
        self._credentials = list(zip(map(str.encode, tokens.get_values()), Role, strict=False))
        self._page_cookie = derive_page_cookie(tokens).encode()
        self._limiters = {role: RateLimiter(settings.rate_limit) for role in Role}
        self._proxy_hosts = {_parse_host_name(host.encode()) for host in settings.allowed_hosts}
        self._hosts = {b"localhost", b"127.0.0.1", b"::1", settings.host.lower().encode(), *self._proxy_hosts}
        if not settings.is_loopback:
            self._hosts.add(socket.gethostname().lower().encode())

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)

        def send_with_headers(message: Message) -> Awaitable[None]:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_RESPONSE_HEADERS]
            return send(message)

        path, headers, settings = scope["path"], dict(scope["headers"]), self._settings
        max_bytes = settings.max_video_bytes if path.endswith("/video") else settings.max_body_bytes
        if refusal := self._check_request(path, headers, max_bytes):
            return await refusal(scope, receive, send_with_headers)
        if b"transfer-encoding" in headers:
            receive = _limit_body(receive, max_bytes)
        try:
            return await self._app(scope, receive, send_with_headers)
        except HTTPException as error:  # From `_limit_body`, when middleware and not a route reads the body.
            return await build_error_response(error.status_code, error.detail)(
                scope, receive, send_with_headers
            )

    def _check_request(self, path: str, headers: dict[bytes, bytes], max_bytes: int) -> Response | None:
        host = headers.get(b"host", b"")
        if not self._is_allowed_host(host):
            return build_error_response(
                421, "The Host header is not allowed. Start the server with --allow-host."
            )
        if b"origin" in headers and not self._is_allowed_origin(headers[b"origin"], host):
            return build_error_response(403, "Requests from another origin are not allowed.")
        role = self._authenticate(path, headers)
        if not self._limiters[role].try_acquire():
            message = f"The limit is {self._settings.rate_limit:g} requests a second (--rate-limit)."
            return build_error_response(429, message, {"Retry-After": "1"})
        if role is Role.ANONYMOUS:
            if path in ("/", "/sign-in") and b"text/html" in headers.get(b"accept", b""):
                return build_sign_in_response()
            message = "Send a valid token in the header `Authorization: Bearer TOKEN`."
            return build_error_response(401, message, {"WWW-Authenticate": "Bearer"})
        if role is Role.IDENTIFY and not path.startswith(_IDENTIFY_PATH_PREFIXES):
            return build_error_response(403, "This token can only identify and verify.")
        if int(headers.get(b"content-length", 0)) > max_bytes:
            return build_error_response(413, _describe_size_limit(max_bytes))
        return None

    def _authenticate(self, path: str, headers: dict[bytes, bytes]) -> Role:
        if path == READINESS_PATH:
            return Role.READINESS
        scheme, _, presented = headers.get(b"authorization", b"").partition(b" ")
        if scheme.lower() == b"bearer":
            for token, role in self._credentials:
                if hmac.compare_digest(presented.strip(), token):
                    return role
        elif is_page_path(path):
            cookies = cookie_parser(headers.get(b"cookie", b"").decode("latin-1"))
            if hmac.compare_digest(cookies.get(PAGE_COOKIE, "").encode(), self._page_cookie):
                return Role.PAGE
        return Role.ANONYMOUS

    def _is_allowed_host(self, host: bytes) -> bool:
        name = _parse_host_name(host)
        # DNS rebinding needs a name, so a server on a network accepts every literal address.
        return name in self._hosts or (not self._settings.is_loopback and _is_ip_address(name))

    def _is_allowed_origin(self, origin: bytes, host: bytes) -> bool:
        scheme, _, authority = origin.lower().partition(b"://")
        # A proxy may replace Host with the server's own address.
        return authority == host.lower() or (
            scheme == b"https" and _parse_host_name(authority) in self._proxy_hosts
        )


def _parse_host_name(authority: bytes) -> bytes:
    """Return the lower-case name or address, without the port and the brackets of IPv6."""
    name = authority[1:].partition(b"]")[0] if authority.startswith(b"[") else authority.partition(b":")[0]
    return name.lower()


def _is_ip_address(name: bytes) -> bool:
    try:
        ipaddress.ip_address(name.decode())
    except ValueError:
        return False
    return True


def _limit_body(receive: Receive, max_bytes: int) -> Receive:
    """A chunked body declares no length, so it is counted as it arrives."""
    byte_count = 0

    async def receive_within_limit() -> Message:
        nonlocal byte_count
        message = await receive()
        byte_count += len(message.get("body", b""))
        if byte_count > max_bytes:
            raise HTTPException(413, _describe_size_limit(max_bytes))
        return message

    return receive_within_limit


def _describe_size_limit(max_bytes: int) -> str:
    return f"The body exceeds the limit of {max_bytes:,} bytes. Split it, or raise the server's limit."
