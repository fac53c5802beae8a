"""Assembling the ASGI application."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from typing import Any

from fastapi import FastAPI
from fastapi.concurrency import run_in_threadpool

from gaitsdk.errors import GaitError
from gaitsdk.server import page
from gaitsdk.server.fast_path import IdentifyFastPath
from gaitsdk.server.guard import Guard
from gaitsdk.server.metrics import Metrics, RequestObserver
from gaitsdk.server.responses import ErrorBody, add_error_handlers
from gaitsdk.server.routes import browsing, correcting, deciding, operating, sightings, videos
from gaitsdk.server.service import GalleryService
from gaitsdk.server.settings import ServerSettings, Tokens

_logger = logging.getLogger(__name__)

_RETENTION_INTERVAL_SECONDS = 60.0


class _Application(FastAPI):
    def openapi(self) -> dict[str, Any]:
        """Declare the bearer token, which `Guard` checks outside FastAPI's view."""
        document = super().openapi()
        document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        document["security"] = [{"token": []}]
        return document


def create_app(settings: ServerSettings, tokens: Tokens) -> FastAPI:
    """Return the application. It opens the gallery at startup, and closes it at shutdown."""
    metrics = Metrics()

    @asynccontextmanager
    async def run_lifespan(app: FastAPI) -> AsyncIterator[None]:
        with closing(GalleryService(settings, metrics)) as service:
            app.state.service = service
            task = asyncio.create_task(_enforce_retention(service))
            yield
            task.cancel()

    app = _Application(
        title="gaitsdk",
        version="1",
        summary="Open-set gait enrollment",
        lifespan=run_lifespan,
        # The interactive pages load scripts from a CDN.
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        responses={"4XX": {"model": ErrorBody, "description": "The request was refused."}},
        generate_unique_id_function=lambda route: route.name,
        # FastAPI's telemetry would record validation errors, which hold request bodies.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.state.tokens = tokens
    for module in (deciding, videos, correcting, browsing, sightings, operating, page):
        app.include_router(module.router)
    add_error_handlers(app)
    # The last is the outermost.
    app.add_middleware(IdentifyFastPath)
    app.add_middleware(Guard, settings, tokens)
    app.add_middleware(RequestObserver, metrics)
    return app


async def _enforce_retention(service: GalleryService) -> None:
    """The library erases expired samples when it writes, and a server may go for weeks without a write."""

    def erase_expired_samples() -> None:
        if service.gallery.retention.max_age is not None:
            service.gallery.apply_retention()

    while not service.settings.read_only:
        await asyncio.sleep(_RETENTION_INTERVAL_SECONDS)
        service.active_call_count += 1
        try:
            await run_in_threadpool(erase_expired_samples)
        except GaitError as error:
            _logger.warning("The retention policy could not be applied: %s", error)
        finally:
            service.active_call_count -= 1
