"""A worker's open gallery, and the dependencies through which routes reach it."""

import asyncio
import hashlib
import logging
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from fastapi import Depends, Header, Request, Response

from gaitsdk.errors import InvalidArgument
from gaitsdk.gallery import Gallery
from gaitsdk.gallery.idempotency import MAX_KEY_LENGTH
from gaitsdk.poses.estimation import require_video_extra
from gaitsdk.server.metrics import Metrics
from gaitsdk.server.responses import ResultResponse
from gaitsdk.server.settings import ServerSettings
from gaitsdk.stores import StoreOptions, open_store

if TYPE_CHECKING:
    from gaitsdk.embedder import Embedder
    from gaitsdk.poses.estimation.model import PoseModel

_logger = logging.getLogger(__name__)


class GalleryService:
    """Opens the gallery of `settings`, and raises what `Gallery` raises.

    Attributes:
        active_call_count: The requests that may hold the gallery's lock. Only the event loop changes it.
        video_lock: Held while a video is decoded, so that uploads cannot occupy every thread.
    """

    def __init__(self, settings: ServerSettings, metrics: Metrics) -> None:
        self.settings, self.metrics, self.active_call_count = settings, metrics, 0
        self._open_galleries, self._reopen_lock = ExitStack(), threading.Lock()
        self.video_lock = asyncio.Lock()
        self._pose_model = _load_pose_model(settings.pose_model, None) if settings.pose_model else None
        self.gallery = self._open_gallery(_load_embedder(settings.embedder))

    def get_gallery_for_walks(self, *, stores_samples: bool) -> Gallery:
        """Return a gallery that accepts walks.

        A new gallery has no embedder, since clients may bring their own embeddings. The first stored walk
        gives it the default one, in this worker or in another.

        Raises:
            InvalidArgument: The gallery's embedder is not bundled, and the settings do not give it.
        """
        with self._reopen_lock:
            if self.gallery.embedder_name is None:
                from gaitsdk.embedder import Embedder

                if self._has_stored_embedder():
                    self.gallery = self._open_gallery(None)
                elif self.gallery.dimension is None:
                    if not stores_samples:
                        return Gallery(embedder=Embedder())
                    self.gallery = self._open_gallery(Embedder())
            if self.gallery.embedder is None:
                raise InvalidArgument(
                    "This gallery's embedder is not loaded, so it accepts embeddings but no walks.",
                    parameter="embedder",
                    remedy="Pass {}, with the .onnx file.",
                )
            return self.gallery

    def get_pose_model(self) -> "PoseModel":
        """Return the pose model of the settings, or else load the gallery's. May raise `ModelError`."""
        self._pose_model = self._pose_model or _load_pose_model(None, self.gallery.pose_model)
        return self._pose_model

    def close(self) -> None:
        """Close the gallery, and any earlier instance that requests may still have been using."""
        self._open_galleries.close()

    def _open_gallery(self, embedder: "Embedder | str | None") -> Gallery:
        settings = self.settings
        gallery = Gallery(
            settings.location,
            embedder=embedder,
            model=settings.model,
            target_fpir=settings.target_fpir,
            keep_poses=settings.keep_poses,
            pose_model=self._pose_model,
            read_only=settings.read_only,
        )
        return self._open_galleries.enter_context(gallery)

    def _has_stored_embedder(self) -> bool:
        with open_store(self.settings.location, StoreOptions(read_only=True)) as store:
            return store.decode_settings(store.read_state()).embedder is not None


@dataclass(frozen=True)
class WriteRequest:
    """A request that changes the gallery, with its idempotency key if the client sent one."""

    route: str
    key: str | None
    digest: bytes

    def run(self, gallery: Gallery, write: Callable[[], object]) -> Response:
        """Call `write`, unless the key has been committed before, and respond with its result."""
        result = write() if self.key is None else gallery.run_once(self.key, write, request=self.digest)
        _logger.info("%s succeeded", self.route)
        return ResultResponse({} if result is None else result)


IdempotencyKey = Annotated[
    str | None,
    Header(
        min_length=1,
        max_length=MAX_KEY_LENGTH,
        description="A random string. For 24 hours, a request with the same key returns the first result.",
    ),
]


def build_write_request(request: Request, key: str | None, body_digest: bytes) -> WriteRequest:
    """Describe a request, given the SHA-256 of its body."""
    route = request.scope["route"].path
    return WriteRequest(route, key, b"\0".join((route.encode(), request.scope["query_string"], body_digest)))


async def _use_service(request: Request) -> AsyncIterator[GalleryService]:
    service: GalleryService = request.app.state.service
    service.active_call_count += 1
    try:
        yield service
    finally:
        service.active_call_count -= 1


async def _describe_write(request: Request, idempotency_key: IdempotencyKey = None) -> WriteRequest:
    return build_write_request(request, idempotency_key, hashlib.sha256(await request.body()).digest())


def _load_embedder(name: str | None) -> "Embedder | str | None":
    """Load an `.onnx` or a bundled embedder. Any other value only names the clients' backbone."""
    if name is None:
        return None
    from gaitsdk.embedder import SHIPPED, Embedder  # Loads ONNX Runtime.

    return Embedder(name) if name in SHIPPED or name.lower().endswith(".onnx") else name


def _load_pose_model(reference: str | None, stored_name: str | None) -> "PoseModel":
    require_video_extra()
    from gaitsdk.poses.estimation.model import load_pose_model

    return load_pose_model(reference, stored_name)


Service = Annotated[GalleryService, Depends(_use_service)]
Write = Annotated[WriteRequest, Depends(_describe_write)]
