"""Listening on a socket, and running the application in one process or in several."""

import os
import socket
import ssl
import tempfile
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from typing import Any

import uvicorn
from uvicorn.supervisors import Multiprocess

from gaitsdk.errors import GaitError, InvalidArgument
from gaitsdk.server.app import create_app
from gaitsdk.server.metrics import MULTIPROCESS_VARIABLE, Metrics
from gaitsdk.server.service import GalleryService
from gaitsdk.server.settings import ServerSettings, Tokens

_SHUTDOWN_TIMEOUT_SECONDS = 30
# A worker answers no health check while it imports its modules, which is slow on a small or busy machine.
_WORKER_HEALTH_TIMEOUT_SECONDS = 60


def check_startup(settings: ServerSettings) -> None:
    """Load the certificate and open or create the gallery, so that errors arise here and not in a worker."""
    _check_certificate(settings)
    GalleryService(settings, Metrics()).close()


def run_server(settings: ServerSettings, tokens: Tokens, on_listening: Callable[[str], None]) -> None:
    """Serve until SIGINT or SIGTERM. A worker that dies is replaced.

    Args:
        settings: The server's options.
        tokens: The tokens that clients must present.
        on_listening: Called with the server's URL once connections are accepted.

    Raises:
        GaitError: The address cannot be used, or the server failed to start.
    """
    config = uvicorn.Config(
        partial(create_app, settings, tokens),
        factory=True,
        workers=settings.workers,
        lifespan="on",
        ws="none",
        ssl_certfile=settings.tls_certificate,
        ssl_keyfile=settings.tls_key,
        proxy_headers=False,
        server_header=False,
        # Its lines hold query strings, and therefore names.
        access_log=False,
        log_config=_build_log_config(settings.log_level),
        timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_SECONDS,
        timeout_worker_healthcheck=_WORKER_HEALTH_TIMEOUT_SECONDS,
    )
    with closing(_open_listener(settings, config.backlog)) as listener, suppress(KeyboardInterrupt):
        on_listening(_build_url(settings, listener.getsockname()[1]))
        if settings.workers == 1:
            server = uvicorn.Server(config)
            server.run([listener])
            if not server.started:
                raise GaitError("The server failed to start. The log gives the cause.")
            return
        with tempfile.TemporaryDirectory(prefix="gaitsdk-metrics-") as metrics_directory:
            os.environ[MULTIPROCESS_VARIABLE] = metrics_directory
            Multiprocess(config, sockets=[listener]).run()


def _check_certificate(settings: ServerSettings) -> None:
    if settings.tls_certificate:
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(
                settings.tls_certificate, settings.tls_key
            )
        except OSError as error:
            raise InvalidArgument(
                f"Cannot load the TLS certificate {settings.tls_certificate!r} and its key ({error}). "
                "Both must be readable PEM files."
            ) from None


def _open_listener(settings: ServerSettings, backlog: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        listener = socket.create_server((settings.host, settings.port), family=family, backlog=backlog)
    except OSError as error:
        raise InvalidArgument(
            f"Cannot listen: {error.strerror}.", parameter="port", remedy="Check the host and {}."
        ) from None
    # Accepted sockets inherit it. Without it, a response's body waits for the acknowledgement of its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _build_url(settings: ServerSettings, port: int) -> str:
    host = "localhost" if settings.host in ("0.0.0.0", "::", "") else settings.host
    return (
        f"{'https' if settings.tls_certificate else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"
    )


def _build_log_config(level: str) -> dict[str, Any]:
    return {
        "version": 1,
        "disable_existing_loggers": False,
        "formatters": {"plain": {"format": "%(asctime)s %(levelname)s %(name)s: %(message)s"}},
        "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "plain"}},
        "root": {"handlers": ["stderr"], "level": "WARNING"},
        "loggers": {"gaitsdk": {"level": level.upper()}, "uvicorn.error": {"level": level.upper()}},
    }
