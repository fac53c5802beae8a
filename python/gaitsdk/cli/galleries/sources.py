"""Combining the embedding files and pose files of a command, before any gallery is created or changed."""

import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gaitsdk.cli.galleries.output import show_progress
from gaitsdk.cli.pose_inputs import EmbeddedWalk, embed_pose_inputs
from gaitsdk.cli.video_inputs import resolve_pose_model
from gaitsdk.embedding_files.columns import SampleColumns, read_columns
from gaitsdk.embedding_files.kinds import InputKind, detect_input_kind
from gaitsdk.errors import GalleryNotFound, InvalidArgument, PoseFileError
from gaitsdk.poses.options import ReadOptions
from gaitsdk.state.settings import check_same_embedder
from gaitsdk.stores import StoreOptions, open_store
from gaitsdk.validation import FloatArray

if TYPE_CHECKING:
    from gaitsdk.embedder import Embedder
    from gaitsdk.poses import Walk


class StoredEmbedder(NamedTuple):
    """The embedder name and the dimension that a gallery has stored, if any, and two of its settings."""

    name: str | None = None
    dimension: int | None = None
    keeps_poses: bool = False
    pose_model: str | None = None


@dataclass
class InputSamples:
    """The samples of a command's files. Most lists have one entry for each.

    Attributes:
        origins: The file and the row or person of each sample, for output.
        walks: The rows that come from pose files, which are the last.
        concurrent_rows: For a row, the rows of the other people in view at the same time.
        refused_count: The number of pose recordings that could not be embedded.
        embedder: The value with which to open the gallery.
        pose_model: The name of the pose model, if videos were read.
    """

    embedding_blocks: list[FloatArray] = field(default_factory=list)
    origins: list[str] = field(default_factory=list)
    identities: list[str | None] = field(default_factory=list)
    recordings: list[str | None] = field(default_factory=list)
    times: list[float] = field(default_factory=list)
    metadata: list[dict[str, Any] | None] = field(default_factory=list)
    sources: list[str | None] = field(default_factory=list)
    walks: list[EmbeddedWalk] = field(default_factory=list)
    concurrent_rows: dict[int, list[int]] = field(default_factory=dict)
    refused_count: int = 0
    embedder: "Embedder | str | None" = None
    pose_model: str | None = None

    def stack_embeddings(self) -> FloatArray:
        """Return all embeddings, of shape (N, D)."""
        return np.concatenate(self.embedding_blocks)

    def get_poses(self) -> "list[Walk | None]":
        """Return the walk behind each row, where it was kept."""
        return [*[None] * (len(self.origins) - len(self.walks)), *(walk.walk for walk in self.walks)]

    def append_columns(self, path: Path, columns: SampleColumns) -> None:
        """Append the rows of the embedding file at `path`."""
        row_count = len(columns.embeddings)
        self.embedding_blocks.append(columns.embeddings)
        self.origins += [f"{path}, row {row}" for row in range(row_count)] if row_count > 1 else [str(path)]
        self.identities += columns.identities
        self.recordings += columns.recordings
        self.sources += columns.sources
        self.times += columns.times
        self.metadata += columns.metadata

    def append_walks(self, walks: list[EmbeddedWalk]) -> None:
        """Append a row for each walk."""
        offset, self.walks = len(self.origins), walks
        for row, walk in enumerate(walks, offset):
            if walk.concurrent_indices:
                self.concurrent_rows[row] = [offset + index for index in walk.concurrent_indices]
            self.embedding_blocks.append(walk.embedding[None])
            self.origins.append(walk.origin)
            self.identities.append(None)
            self.sources.append(None)
            self.recordings.append(None)
            self.times.append(walk.start_time or time.time())
            self.metadata.append(None)


def read_stored_embedder(location: str, *, must_exist: bool) -> StoredEmbedder:
    """Read a gallery's embedder name and dimension without loading its samples.

    Raises:
        GalleryNotFound: There is no gallery at `location`, and `must_exist` is true.
    """
    try:
        with open_store(location, StoreOptions(read_only=True)) as store:
            state = store.read_state()
            settings = store.decode_settings(state)
            return StoredEmbedder(
                settings.embedder, state.dimension, settings.keep_poses, settings.pose_model
            )
    except GalleryNotFound:
        if must_exist:
            raise
        return StoredEmbedder()


def read_inputs(
    paths: list[Path],
    stored: StoredEmbedder,
    requested_embedder: str | None,
    read_options: ReadOptions,
    *,
    kind: InputKind | None = None,
    parts: int | None = None,
    source: str | None = None,
    everyone: bool = False,
    keep_walks: bool = False,
) -> InputSamples:
    """Read embedding files, and embed pose files.

    Args:
        paths: The command's file and directory arguments.
        stored: What the gallery has stored.
        requested_embedder: The value of `--embedder`.
        read_options: How to read pose files.
        kind: What all the files hold. By default it is detected for each.
        parts: The number of parts in a part-based embedding.
        source: The camera or sensor of the samples whose file names none.
        everyone: Take every usable walk of a recording, not only its subject.
        keep_walks: Keep the poses in `walks`.

    Raises:
        InvalidArgument: A file could be of either kind.
        EmbeddingFileError: An embedding file is invalid.
        EmbedderMismatch: The gallery, the option and the files do not name the same embedder.
        PoseFileError: There is no sample, because every recording was refused.
    """
    (name, dimension, *_), samples = stored, InputSamples(embedder=requested_embedder)
    is_pose = {path: (kind or detect_input_kind(path)) is InputKind.POSES for path in dict.fromkeys(paths)}
    pose_paths = [path for path in is_pose if is_pose[path]]
    if pose_paths or (requested_embedder and requested_embedder.lower().endswith(".onnx")):
        samples.embedder = embedder = load_embedder(requested_embedder, stored)
        requested_embedder, dimension = embedder.name, dimension or embedder.dimension
    check_same_embedder(name, requested_embedder)
    with show_progress("Reading", len(is_pose) - len(pose_paths)) as advance:
        for path in is_pose:
            if not is_pose[path]:
                columns = read_columns(path, dimension, parts)
                check_same_embedder(name := name or requested_embedder, columns.embedder)
                name, dimension = name or columns.embedder, columns.embeddings.shape[1]
                samples.append_columns(path, columns)
                advance(1)
    if pose_paths:
        read_options = resolve_pose_model(pose_paths, read_options, stored.pose_model)
        samples.pose_model = getattr(read_options.pose_model, "name", None)
        walks, samples.refused_count = embed_pose_inputs(
            pose_paths, embedder, read_options, everyone=everyone, keep_walks=keep_walks
        )
        samples.append_walks(walks)
    if source is not None:
        samples.sources = [row_source or source for row_source in samples.sources]
    if not samples.origins:
        raise PoseFileError("No walk could be embedded. `gaitsdk show FILE` draws one.")
    samples.embedder = samples.embedder or name
    return samples


def load_embedder(requested_embedder: str | None, stored: StoredEmbedder) -> "Embedder":
    """Load the requested embedder, else the gallery's bundled one, else the default.

    Raises:
        InvalidArgument: None was requested, and the gallery's embedder is not bundled.
    """
    from gaitsdk.embedder import DEFAULT_EMBEDDER, SHIPPED, Embedder  # Loads ONNX Runtime.

    name, dimension = stored.name, stored.dimension
    if requested_embedder is None and name not in SHIPPED and (name or dimension):
        raise InvalidArgument(
            f"The gallery's embeddings come from {repr(name) if name else 'an unnamed embedder'}.",
            parameter="embedder",
            remedy="Pass {} with its .onnx file.",
        )
    return Embedder(requested_embedder or name or DEFAULT_EMBEDDER)
