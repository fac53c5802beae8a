"""Results and errors as HTTP responses."""

import json
import logging
from collections.abc import Mapping
from dataclasses import dataclass
from http import HTTPStatus

import msgspec
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from gaitsdk import errors
from gaitsdk.results import json_result, to_jsonable

_logger = logging.getLogger(__name__)

# The first match applies.
_STATUS_CODES = {
    errors.NotFound: 404,
    errors.Conflict: 409,
    errors.ModelError: 409,
    errors.ReadOnlyGallery: 403,
    errors.StoreUnavailable: 503,
    errors.GalleryClosed: 503,
    errors.StoreError: 500,
    errors.GaitError: 422,
}
_SERVER_OPTIONS = ("embedder", "model", "pose_model")


@json_result
@dataclass(frozen=True)
class ErrorBody:
    """`error` is the name of the gaitsdk exception or of the HTTP status, and `message` gives the cause."""

    error: str
    message: str


class ResultResponse(Response):
    """A result, converted by `to_jsonable`."""

    media_type = "application/json"

    def render(self, content: object) -> bytes:
        document = to_jsonable(content)
        try:
            return msgspec.json.encode(document)
        except UnicodeEncodeError:  # Metadata may hold lone surrogates, which only an escape can express.
            return json.dumps(document).encode()


def build_error_response(
    status_code: int, message: str, headers: Mapping[str, str] | None = None
) -> Response:
    """Return an error that is named after its HTTP status."""
    name = HTTPStatus(status_code).phrase.replace(" ", "")
    return ResultResponse(ErrorBody(name, message), status_code, headers)


def add_error_handlers(app: FastAPI) -> None:
    """Make every expected error an `ErrorBody`."""
    for error_type in (errors.GaitError, RequestValidationError, HTTPException, ClientDisconnect):
        app.add_exception_handler(error_type, _handle_error)


async def _handle_error(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return build_error_response(error.status_code, error.detail, error.headers)
    if isinstance(error, RequestValidationError):
        # The default response would echo the input, which may be an embedding.
        first = error.errors()[0]
        location = ".".join(str(part)[:80] for part in first["loc"])
        return ResultResponse(ErrorBody("InvalidArgument", f"{location}: {first['msg']}."), 422)
    if not isinstance(error, errors.GaitError):
        return build_error_response(400, "The connection closed before the body was complete.")
    status_code = next(code for error_type, code in _STATUS_CODES.items() if isinstance(error, error_type))
    if status_code >= 500:
        _logger.error("%s: %s", type(error).__name__, error)
    body = ErrorBody(type(error).__name__, error.format_message(_format_parameter))
    return ResultResponse(body, status_code, {"Retry-After": "1"} if status_code == 503 else None)


def _format_parameter(parameter: str, value: object) -> str | None:
    if parameter in _SERVER_OPTIONS:
        return f"--{parameter.replace('_', '-')} to `gaitsdk serve`"
    if parameter == "timeout":
        return None
    return f'"{parameter}"' if value is None else f'"{parameter}": {json.dumps(value)}'
