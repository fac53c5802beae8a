"""Open-set gait enrollment: does this walk belong to someone known, or to a new person?"""

from importlib import import_module
from typing import TYPE_CHECKING

from gaitsdk.background import BackgroundModel
from gaitsdk.errors import (
    Conflict,
    EmbedderMismatch,
    GaitError,
    GalleryClosed,
    GalleryNotFound,
    InvalidArgument,
    InvalidEmbedding,
    InvalidName,
    ModelError,
    NotFound,
    PoseFileError,
    ReadOnlyGallery,
    StoreError,
    StoreUnavailable,
    UncertainWrite,
    UnusableWalk,
)
from gaitsdk.gallery import Gallery
from gaitsdk.gallery.sightings import Sighting
from gaitsdk.results import Candidate, Decision, Neighbours, Removal, Resolution, Sample, Status, Verification
from gaitsdk.results.serialization import to_jsonable
from gaitsdk.state.retention import Retention

if TYPE_CHECKING:
    from gaitsdk.embedder import Embedder
    from gaitsdk.gallery.migration import MigrationReport, migrate_gallery
    from gaitsdk.gallery.repair import CheckReport, RepairReport, check_gallery, repair_gallery
    from gaitsdk.live import LiveTracks
    from gaitsdk.poses import Walk, read_walks

__all__ = [
    "BackgroundModel",
    "Candidate",
    "CheckReport",
    "Conflict",
    "Decision",
    "Embedder",
    "EmbedderMismatch",
    "GaitError",
    "Gallery",
    "GalleryClosed",
    "GalleryNotFound",
    "InvalidArgument",
    "InvalidEmbedding",
    "InvalidName",
    "LiveTracks",
    "MigrationReport",
    "ModelError",
    "Neighbours",
    "NotFound",
    "PoseFileError",
    "ReadOnlyGallery",
    "Removal",
    "RepairReport",
    "Resolution",
    "Retention",
    "Sample",
    "Sighting",
    "Status",
    "StoreError",
    "StoreUnavailable",
    "UncertainWrite",
    "UnusableWalk",
    "Verification",
    "Walk",
    "check_gallery",
    "migrate_gallery",
    "read_walks",
    "repair_gallery",
    "to_jsonable",
]

# An application that brings its own embeddings never loads these.
_LOADED_ON_USE = {
    "Embedder": "embedder",
    "LiveTracks": "live",
    "Walk": "poses",
    "read_walks": "poses",
    "MigrationReport": "gallery.migration",
    "migrate_gallery": "gallery.migration",
    "CheckReport": "gallery.repair",
    "RepairReport": "gallery.repair",
    "check_gallery": "gallery.repair",
    "repair_gallery": "gallery.repair",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _LOADED_ON_USE:
            raise AttributeError(f"module 'gaitsdk' has no attribute {name!r}")
        return getattr(import_module(f"gaitsdk.{_LOADED_ON_USE[name]}"), name)
