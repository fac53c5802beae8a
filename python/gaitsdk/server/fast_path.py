"""Answering the most frequent request, `identify` on one embedding, without routing or a thread switch.

FastAPI's routing and dependency resolution take several times as long as a decision.
"""

from types import SimpleNamespace

from pydantic import ValidationError
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gaitsdk.errors import GaitError
from gaitsdk.server.bodies import IdentifyBody
from gaitsdk.server.routes.deciding import identify_sample
from gaitsdk.server.service import GalleryService

_ROUTE = SimpleNamespace(path="/v1/identify")
# A larger body takes long enough to parse that it would delay other requests.
_MAX_BODY_BYTES = 64 * 1024


class IdentifyFastPath:
    """ASGI middleware that calls the route's function on the event loop, or else passes the request on."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("path") != _ROUTE.path or scope["method"] != "POST":
            return await self._app(scope, receive, send)
        messages: list[Message] = []
        content = b""
        while not messages or (messages[-1].get("more_body") and len(content) <= _MAX_BODY_BYTES):
            messages.append(await receive())
            content += messages[-1].get("body", b"")
        is_complete = messages[-1]["type"] == "http.request" and len(content) <= _MAX_BODY_BYTES
        if is_complete and (response := _try_identify(content, scope["app"].state.service)):
            scope["route"] = _ROUTE
            return await response(scope, receive, send)

        async def replay_body() -> Message:
            return messages.pop(0) if messages else await receive()

        return await self._app(scope, replay_body, send)


def _try_identify(content: bytes, service: GalleryService) -> Response | None:
    """Return None if it might wait for a lock, or if it fails. The route then reports the error."""
    if service.active_call_count:
        return None
    try:
        body = IdentifyBody.model_validate_json(content)
        return None if body.has_walks() else identify_sample(body, service)
    except (ValidationError, GaitError):
        return None
