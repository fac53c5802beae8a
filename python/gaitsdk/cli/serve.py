"""`gaitsdk serve`."""

import hashlib
import sys
from enum import StrEnum
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated
from urllib.parse import quote

import typer

from gaitsdk.cli.galleries.options import BackboneOption, FpirOption, GalleryArgument, ModelOption
from gaitsdk.cli.pose_options import PoseModelOption
from gaitsdk.cli.terminal import console, escape_control_characters
from gaitsdk.errors import GaitError
from gaitsdk.server.settings import MIB, ServerSettings, Tokens
from gaitsdk.server.tokens import FULL_TOKEN_VARIABLE, load_token_file, read_environment_tokens

_SERVE_MODULES = ("fastapi", "uvicorn", "prometheus_client")

PortOption = Annotated[int, typer.Option(min=0, max=65535, help="The TCP port; 0 selects a free one.")]


class LogLevel(StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"


def run_serve(
    gallery: GalleryArgument,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = ServerSettings.host,
    port: PortOption = ServerSettings.port,
    workers: Annotated[int, typer.Option(min=1, max=256, help="Processes that share the gallery.")] = 1,
    token_file: Annotated[
        Path | None, typer.Option(help="Where generated tokens are stored. Default: GALLERY.tokens.")
    ] = None,
    tls_certificate: Annotated[str | None, typer.Option(help="A PEM certificate chain.")] = None,
    tls_key: Annotated[str | None, typer.Option(help="The certificate's PEM key.")] = None,
    behind_proxy: Annotated[
        bool, typer.Option("--behind-proxy", help="A proxy provides TLS, so allow any --host without it.")
    ] = False,
    allow_host: Annotated[
        list[str] | None, typer.Option(help="A DNS name by which clients reach the server. May be repeated.")
    ] = None,
    rate_limit: Annotated[
        float, typer.Option(min=0.01, help="Requests a second, for each token and worker.")
    ] = ServerSettings.rate_limit,
    max_body_mib: Annotated[int, typer.Option(min=1, help="The size limit of a JSON body.")] = (
        ServerSettings.max_body_bytes // MIB
    ),
    max_video_mib: Annotated[int, typer.Option(min=1, help="The size limit of a video.")] = (
        ServerSettings.max_video_bytes // MIB
    ),
    read_only: Annotated[bool, typer.Option("--read-only", help="Refuse every change.")] = False,
    embedder: BackboneOption = None,
    model: ModelOption = None,
    pose_model: PoseModelOption = None,
    target_fpir: FpirOption = None,
    keep_poses: Annotated[
        bool | None, typer.Option(help="Store each walk's poses. Default: as the gallery does.")
    ] = None,
    log_level: Annotated[LogLevel, typer.Option(help="debug logs every request.")] = LogLevel.INFO,
) -> None:
    """Serve the HTTP API and the review page. Creates the gallery if it does not exist."""
    settings = ServerSettings(
        gallery,
        host=host,
        port=port,
        workers=workers,
        allowed_hosts=tuple(allow_host or ()),
        tls_certificate=tls_certificate,
        tls_key=tls_key,
        behind_proxy=behind_proxy,
        rate_limit=rate_limit,
        max_body_bytes=max_body_mib * MIB,
        max_video_bytes=max_video_mib * MIB,
        embedder=embedder,
        model=model,
        pose_model=pose_model,
        target_fpir=target_fpir,
        keep_poses=keep_poses,
        read_only=read_only,
        log_level=log_level.value,
    )
    check_serve_extra()
    from gaitsdk.server.runner import check_startup, run_server

    check_startup(settings)
    if tokens := None if token_file else read_environment_tokens():
        origin = f"The token is ${FULL_TOKEN_VARIABLE}."
    else:
        token_file = token_file or _get_default_token_path(gallery)
        tokens, origin = load_token_file(token_file), f"The tokens are in {token_file}."
    settings.check_tokens(tokens)

    def print_address(url: str) -> None:
        console.print(escape_control_characters(f"Listening on {url}. {origin}"), soft_wrap=True)
        # Output that is not a terminal may be a log.
        if sys.stdout.isatty():
            console.print(f"Review page: {build_sign_in_url(url, tokens)}", soft_wrap=True)

    run_server(settings, tokens, print_address)


def check_serve_extra() -> None:
    """Raise GaitError unless the packages of the [serve] extra are installed."""
    if missing := [module for module in _SERVE_MODULES if find_spec(module) is None]:
        raise GaitError(
            f"The server needs the [serve] extra ({', '.join(missing)} not found). "
            'Install it from your clone of gaitsdk with: pip install ".[serve]"'
        )


def build_sign_in_url(url: str, tokens: Tokens) -> str:
    """Return the link that opens the review page. The token is in the fragment, which is never sent."""
    return f"{url}/sign-in#token={quote(tokens.full, safe='')}"


def _get_default_token_path(location: str) -> Path:
    if "://" not in location:
        return Path(f"{location}.tokens").expanduser()
    # The URL's password is left out, so that changing it keeps the tokens and the name reveals nothing.
    digest = hashlib.sha256(location.rpartition("@")[2].encode()).hexdigest()[:16]
    return Path(typer.get_app_dir("gaitsdk")) / f"{digest}.tokens"
