"""The review page's files, and signing a browser in.

A browser cannot add a header to a navigation, so a cookie unlocks the page's static files. It unlocks nothing
else: cookies reach every port of a host, and accompany forged requests. The API needs the bearer token.
"""

import base64
import hashlib
import re
from functools import cache
from pathlib import Path

from fastapi import APIRouter, HTTPException, Request, Response

from gaitsdk.server.settings import Tokens

PAGE_COOKIE = "gaitsdk_page"
_STATIC_DIRECTORY = Path(__file__).parent / "static"
# Not from `mimetypes`, which reads the Windows registry.
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_BASE_POLICY = (
    "default-src 'none'; connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'"
)
_PAGE_POLICY = f"{_BASE_POLICY}; script-src 'self'; style-src 'self'; img-src 'self' blob:"

router = APIRouter(include_in_schema=False)


def is_page_path(path: str) -> bool:
    """Return whether `path` names a static file."""
    return path == "/" or path.startswith("/static/")


def derive_page_cookie(tokens: Tokens) -> str:
    """Return the cookie's value, from which the token cannot be recovered."""
    return hashlib.pbkdf2_hmac("sha256", tokens.full.encode(), PAGE_COOKIE.encode(), 1000).hex()


def build_sign_in_response() -> Response:
    """Return the 401 response for a browser: a self-contained form that asks for the token."""
    content, policy = _read_static_files()["sign-in.html"], f"{_BASE_POLICY}; img-src data:"
    for element, source in re.findall(rb"<(script|style)>(.*?)</\1>", content, re.DOTALL):
        policy += (
            f"; {element.decode()}-src 'sha256-{base64.b64encode(hashlib.sha256(source).digest()).decode()}'"
        )
    return Response(
        content, 401, {"Content-Security-Policy": policy, "WWW-Authenticate": "Bearer"}, "text/html"
    )


@router.post("/session", status_code=204)
async def create_session(request: Request) -> Response:
    response, is_secure = Response(status_code=204), request.headers.get("origin", "").startswith("https:")
    value = derive_page_cookie(request.app.state.tokens)
    response.set_cookie(PAGE_COOKIE, value, secure=is_secure, httponly=True, samesite="strict")
    return response


@router.get("/")
async def get_index() -> Response:
    return await get_static_file("index.html")


@router.get("/static/{name}")
async def get_static_file(name: str) -> Response:
    if (content := _read_static_files().get(name)) is None:
        raise HTTPException(404)
    return Response(content, 200, {"Content-Security-Policy": _PAGE_POLICY}, _MEDIA_TYPES[Path(name).suffix])


@cache
def _read_static_files() -> dict[str, bytes]:
    paths = (path for path in _STATIC_DIRECTORY.iterdir() if path.suffix in _MEDIA_TYPES)
    # Read as text, because a browser hashes an inline script after normalizing its line endings.
    return {path.name: path.read_text("utf-8").encode() for path in paths}
