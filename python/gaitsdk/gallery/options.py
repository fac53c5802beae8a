"""Reconciling the arguments of `Gallery` with the stored settings, and assembling its parts."""

import os
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from gaitsdk import validation
from gaitsdk.background import BackgroundModel
from gaitsdk.decisions.engine import DecisionEngine
from gaitsdk.errors import EmbedderMismatch, InvalidArgument, ModelError, ReadOnlyGallery
from gaitsdk.gallery.background import check_background
from gaitsdk.gallery.transactions import TransactionManager
from gaitsdk.state.gallery_state import GalleryState
from gaitsdk.state.retention import Retention
from gaitsdk.state.settings import DEFAULT_MODEL, Settings, check_same_embedder, check_same_pose_model
from gaitsdk.stores import Location, StoreOptions, open_store

if TYPE_CHECKING:
    from gaitsdk.decisions.models import DecisionModel
    from gaitsdk.embedder import Embedder


class NamedModel(Protocol):
    @property
    def name(self) -> str: ...


class GalleryOptions:
    """The remembered arguments of `Gallery`, validated before any file is created. None means as stored."""

    def __init__(
        self,
        model: str | os.PathLike[str] | None,
        embedder: "Embedder | str | None",
        background: BackgroundModel | None,
        target_fpir: float | None,
        retention: Retention | None,
        keep_poses: bool | None,
        pose_model: NamedModel | str | None,
    ) -> None:
        if not isinstance(keep_poses, bool | None):
            raise InvalidArgument(f"keep_poses must be True or False, not {keep_poses!r}.")
        self._keep_poses = keep_poses
        self._pose_model = _validate_label(getattr(pose_model, "name", pose_model), "pose_model")
        if retention is not None and not isinstance(retention, Retention):
            raise InvalidArgument(f"retention must be a Retention, not {retention!r}.")
        if not isinstance(model, str | os.PathLike | None):
            raise InvalidArgument(f"model must be the path of an .onnx file, not {model!r}.")
        self.embedder = None if isinstance(embedder, str) else embedder
        name = getattr(embedder, "name", None) if hasattr(embedder, "embed") else embedder
        self._embedder_name = _validate_label(name, "embedder")
        self._embedder_dimension = self.embedder.dimension if self.embedder else None
        self._target_fpir = None if target_fpir is None else validation.validate_fpir(target_fpir)
        self._retention, self._background = retention, background
        self._is_model_given = model is not None
        self.model = None if model is None or model == DEFAULT_MODEL else _load_model(model)
        if not getattr(self.embedder, "is_default", False):
            self._check_model(self._embedder_name, self._embedder_dimension)

    def merge_with(self, stored: Settings, dimension: int | None) -> Settings:
        """Return the settings to use from now on, and set `model` to the one that they name."""
        if getattr(self.embedder, "is_default", False):
            self._adopt_bundled_embedder(stored.embedder, dimension)
        check_same_pose_model(stored.pose_model, self._pose_model)
        embedder_name = self._embedder_name or stored.embedder
        check_same_embedder(stored.embedder, embedder_name)
        if self.embedder and dimension not in (None, self.embedder.dimension):
            raise EmbedderMismatch(
                f"The gallery holds embeddings of dimension {dimension}, and {embedder_name!r} produces "
                f"{self.embedder.dimension}. Use the backbone that filled it, or start a new gallery."
            )
        if not self._is_model_given:
            self.model = _load_stored_model(stored)
        self._check_model(embedder_name, dimension or self._embedder_dimension)
        return replace(
            stored,
            embedder=embedder_name,
            model=str(self.model.onnx.path.absolute()) if self.model else DEFAULT_MODEL,
            model_digest=self.model.digest if self.model else None,
            target_fpir=self._target_fpir or stored.target_fpir,
            retention=stored.retention if self._retention is None else self._retention,
            keep_poses=stored.keep_poses if self._keep_poses is None else self._keep_poses,
            pose_model=self._pose_model or stored.pose_model,
        )

    def _adopt_bundled_embedder(self, stored_name: str | None, dimension: int | None) -> None:
        """`Embedder()` names no model, so on an existing gallery it means the bundled one that filled it."""
        from gaitsdk.embedder import SHIPPED, Embedder

        assert self.embedder
        # An unnamed gallery is recognized by its dimension, which no two bundled embedders share.
        is_unnamed = stored_name is None and dimension not in (None, self.embedder.dimension)
        for name in SHIPPED:
            if name != self.embedder.name and (name == stored_name or is_unnamed):
                embedder = Embedder(name)
                if dimension in (None, embedder.dimension):
                    self.embedder, self._embedder_name = embedder, name
                    self._embedder_dimension = embedder.dimension
                    return

    def get_embedder_background(self, embedder_name: str | None) -> BackgroundModel | None:
        """Return the background of the embedder that was passed, or else of the named bundled one."""
        if self.embedder:
            return getattr(self.embedder, "background", None)
        return _load_bundled_background(embedder_name) if embedder_name else None

    def find_background_to_store(self, engine: DecisionEngine) -> BackgroundModel | None:
        """Return the embedder's background if the gallery could not find it again by the embedder's name."""
        if not self.embedder or _is_bundled(self.embedder.name) or engine.get_stored_background():
            return None
        return self.get_embedder_background(None)

    def _check_model(self, embedder_name: str | None, dimension: int | None) -> None:
        check_background(self._background, embedder_name, dimension)
        if not (model := self.model):
            return
        for label, expected, actual in (
            ("the embedder", model.embedder, embedder_name),
            ("dimension", model.dimension, dimension),
        ):
            if expected and actual and expected != actual:
                raise ModelError(
                    f"{str(model.onnx.path)!r} was trained for {label} {expected!r}, not {actual!r}.",
                    parameter="model",
                    value=DEFAULT_MODEL,
                    remedy="Train it again, or pass {}.",
                )


def open_transaction_manager(
    location: Location | None, options: GalleryOptions, store_options: StoreOptions
) -> TransactionManager:
    def create_engine(settings: Settings) -> DecisionEngine:
        get_background = partial(options.get_embedder_background, settings.embedder)
        return DecisionEngine(
            GalleryState(), options.model, settings.target_fpir, get_default_background=get_background
        )

    if location is None:
        if not store_options.create or store_options.schema is not None:
            raise InvalidArgument(
                "read_only=True, create=False and schema need the path or URL of a gallery."
            )
        settings = options.merge_with(Settings(), None)
        return TransactionManager(create_engine(settings), settings)

    from gaitsdk.gallery.replication import ReplicatingTransactionManager  # Loads the store code.

    store = open_store(location, store_options)
    try:
        settings = store.update_settings(options.merge_with)
        manager = ReplicatingTransactionManager(create_engine(settings), settings, store)
        if manager.retention:
            with suppress(ReadOnlyGallery):
                manager.apply_retention()
    except BaseException:
        store.close()
        raise
    return manager


def _validate_label(name: object, parameter: str) -> str | None:
    if name is None or (isinstance(name, str) and name.strip() and name.isprintable()):
        return name
    raise InvalidArgument(f"{parameter} must be a loaded model or its name, not {name!r}.")


def _is_bundled(embedder_name: str) -> bool:
    from gaitsdk.embedder import SHIPPED  # Loads ONNX Runtime.

    return embedder_name in SHIPPED


@cache
def _load_bundled_background(embedder_name: str) -> BackgroundModel | None:
    from gaitsdk.embedder import Embedder

    return Embedder(embedder_name).background if _is_bundled(embedder_name) else None


def _load_model(path: str | os.PathLike[str]) -> "DecisionModel":
    from gaitsdk.decisions.models import load_model  # Loads ONNX Runtime.

    return load_model(path)


def _load_stored_model(settings: Settings) -> "DecisionModel | None":
    if settings.model == DEFAULT_MODEL:
        return None
    model = _load_model(settings.model) if Path(settings.model).is_file() else None
    if model is None or model.digest != settings.model_digest:
        raise ModelError(
            f"The gallery uses the decision model {settings.model!r}, which "
            f"{'has changed' if model else 'does not exist'}.",
            parameter="model",
            remedy="Pass {} with its path, or with another model or 'default' to use that from now on.",
        )
    return model
