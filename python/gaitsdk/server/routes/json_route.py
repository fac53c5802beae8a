"""Routes whose body is JSON."""

from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import Request, Response
from fastapi.routing import APIRoute
from pydantic_core import from_json

from gaitsdk.errors import InvalidArgument

RequestHandler = Callable[[Request], Coroutine[Any, Any, Response]]


class _ParsedRequest(Request):
    document: Any

    async def json(self) -> Any:
        return self.document


class JsonRoute(APIRoute):
    """Reads the body as JSON whatever its declared type, since `curl -d` declares a form.

    That is safe because a form on another site cannot send the bearer token.
    """

    def get_route_handler(self) -> RequestHandler:
        handle_parsed_request = super().get_route_handler()

        async def handle_request(request: Request) -> Response:
            headers = [header for header in request.scope["headers"] if header[0] != b"content-type"]
            request.scope["headers"] = [*headers, (b"content-type", b"application/json")]
            parsed = _ParsedRequest(request.scope, request.receive)
            try:
                # Faster than the standard parser, and it refuses deep nesting and lone surrogates.
                parsed.document = from_json(await parsed.body() or b"null")
            except ValueError as error:
                raise InvalidArgument(f"The body is not valid JSON: {error}.") from None
            return await handle_parsed_request(parsed)

        return handle_request
