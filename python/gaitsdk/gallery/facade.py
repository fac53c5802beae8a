"""`Gallery`: the identities known so far, and the decision whether a walk belongs to one of them."""

import os
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from gaitsdk.background import BackgroundModel
from gaitsdk.errors import InvalidArgument
from gaitsdk.gallery.advice import AdviceMethods
from gaitsdk.gallery.background import BackgroundMethods
from gaitsdk.gallery.backup import BackupMethods
from gaitsdk.gallery.browsing import BrowsingMethods
from gaitsdk.gallery.corrections import CorrectionMethods
from gaitsdk.gallery.enrollment import EnrollmentMethods
from gaitsdk.gallery.erasure import ErasureMethods
from gaitsdk.gallery.idempotency import IdempotencyMethods
from gaitsdk.gallery.identification import IdentificationMethods
from gaitsdk.gallery.options import GalleryOptions, NamedModel, open_transaction_manager
from gaitsdk.gallery.review import ReviewMethods
from gaitsdk.gallery.sightings import SightingMethods
from gaitsdk.state.retention import Retention
from gaitsdk.stores import Location, StoreOptions
from gaitsdk.validation import validate_count

if TYPE_CHECKING:
    from gaitsdk.embedder import Embedder


class Gallery(
    IdentificationMethods,
    EnrollmentMethods,
    CorrectionMethods,
    ErasureMethods,
    BackgroundMethods,
    SightingMethods,
    BrowsingMethods,
    ReviewMethods,
    AdviceMethods,
    IdempotencyMethods,
    BackupMethods,
):
    """Identities and their samples: in memory, in one SQLite file, or in PostgreSQL.

    Threads may share a gallery, and processes may share a file or a database. A call that has returned is
    durable. A stored gallery remembers the arguments from `model` to `pose_model`, so None there means "as
    stored".

    Args:
        path: A file's path, a `postgresql://` URL, or None for a gallery in memory.
        model: The path of a decision model from `gaitsdk-train`, or "default", which suits any backbone.
        embedder: An `Embedder`, which lets methods take walks, or only a name for your own backbone.
            `Embedder()` with no model gives way to the bundled embedder that filled the gallery.
        background: What other people look like, which a small gallery needs. By default, the embedder's.
        target_fpir: The fraction of non-mated probes that may be called known. It is 0.01 at first.
        retention: When to erase samples automatically. At first, never.
        keep_poses: Store the poses of each walk with its sample, for review and `migrate_gallery`. It is
            false at first.
        pose_model: The pose model that fills the gallery, or its name. Another one is then refused.
        parts: The number of parts in each embedding, such as 16 for OpenGait's (256, 16). It is not stored.
        create: If false, refuse to start a new gallery.
        read_only: If true, refuse every change.
        timeout: Seconds that a write waits for a lock or a server.
        refresh_interval: With PostgreSQL, seconds between checks for other devices' changes.
        max_staleness: Seconds for which decisions continue from memory while the store cannot be read.
        schema: The PostgreSQL schema of the gallery's tables. The default is the first in the search path.

    Raises:
        GalleryNotFound: There is no gallery at `path`, and none may be created.
        StoreError: The file or database is corrupt, unreachable, or not a gallery.
        EmbedderMismatch: The gallery or `background` is for another embedder or pose model.
        ModelError: The decision model is missing, has changed, or was trained for another embedder.
    """

    def __init__(
        self,
        path: Location | None = None,
        *,
        model: str | os.PathLike[str] | None = None,
        embedder: "Embedder | str | None" = None,
        background: BackgroundModel | None = None,
        target_fpir: float | None = None,
        retention: Retention | None = None,
        keep_poses: bool | None = None,
        pose_model: NamedModel | str | None = None,
        parts: int | None = None,
        create: bool = StoreOptions.create,
        read_only: bool = StoreOptions.read_only,
        timeout: float = StoreOptions.timeout,
        refresh_interval: float = StoreOptions.refresh_interval,
        max_staleness: float = StoreOptions.max_staleness,
        schema: str | None = None,
    ) -> None:
        self._parts = None if parts is None else validate_count(parts, "parts")
        self._store_options = StoreOptions(
            read_only, create, timeout, refresh_interval, max_staleness, schema
        )
        options = GalleryOptions(model, embedder, background, target_fpir, retention, keep_poses, pose_model)
        self._manager = open_transaction_manager(path, options, self._store_options)
        self._engine, self._state = self._manager.engine, self._manager.state
        self._embedder, self._model = options.embedder, options.model
        try:
            if background := background or options.find_background_to_store(self._engine):
                self._adopt_background(background)
        except BaseException:
            self.close()
            raise

    @property
    def model(self) -> str:
        """The decision model's path, or "default"."""
        return self._manager.settings.model

    @property
    def target_fpir(self) -> float:
        """The fraction of non-mated probes that may be called known."""
        return self._engine.target_fpir

    @property
    def retention(self) -> Retention:
        """The policy in force, which another process may have changed."""
        return self._manager.read_latest(lambda: self._manager.settings.retention)

    @property
    def keep_poses(self) -> bool:
        """Whether new samples are stored with their poses. Another process may have changed it."""
        return self._manager.read_latest(lambda: self._manager.settings.keep_poses)

    @property
    def pose_model(self) -> str | None:
        """The name of the pose model that fills the gallery, if it has been told one."""
        return self._manager.settings.pose_model

    def close(self) -> None:
        """Release the store and the memory. Further calls raise `GalleryClosed`.

        Raises:
            Conflict: This thread is inside `transaction()`.
        """
        self._manager.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        location = f"{self._manager.name}, " if self._manager.name else ""
        return (
            f"Gallery({location}people={self._state.count_identities()}, dimension={self._state.dimension})"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """Unpickling opens the same store again."""
        if self._manager.location is None:
            raise InvalidArgument("A gallery in memory cannot be pickled. Open one with a path, or save it.")
        options = asdict(self._store_options)
        options.update(create=False, parts=self._parts, model=self.model, target_fpir=self.target_fpir)
        options.update(
            embedder=self._embedder or self.embedder_name, background=self._engine.fixed_background
        )
        return partial(Gallery, self._manager.location, **options), ()
