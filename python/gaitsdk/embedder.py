"""Turning walks into embeddings with the default embedder, or a backbone that `gaitsdk-train` exported."""

import base64
import os
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import accumulate
from pathlib import Path

import numpy as np

from gaitsdk.background import BackgroundModel
from gaitsdk.errors import InvalidArgument, ModelError, UnusableWalk
from gaitsdk.inference import OnnxModel, Provider
from gaitsdk.poses import Preprocessing, Walk
from gaitsdk.poses.anatomy import check_anatomy
from gaitsdk.poses.gait_features import Windows, compute_gait_features
from gaitsdk.validation import FloatArray

# Galleries remember these names, so a bundled embedder is never changed or removed. The newest is last.
SHIPPED = ("gaitsdk-walk-1", "gaitsdk-walk-2")
DEFAULT_EMBEDDER = SHIPPED[-1]
_BUNDLED_PREFIX = "gaitsdk-walk-"
_MODEL_DIRECTORY = Path(__file__).parent / "models"

MODEL_KIND = "backbone"
INPUT_NAME = "keypoints"
OUTPUT_NAME = "embeddings"
# Values of the metadata's "features". A model of the first kind reads `Windows.features`. One of the second
# reads all of `Windows`, and its second output is each window's weight.
HARMONIC_FEATURES, SEQUENCE_FEATURES = 1, 2
# Bounds memory on long walks; larger batches are no faster on a CPU.
_BATCH_CLIP_COUNT = 16

Network = Callable[[FloatArray], FloatArray]


class Embedder:
    """Converts walks to embeddings.

    Args:
        model: The name of a bundled embedder, or the path of an ONNX file from `gaitsdk-train`.
            The default is the newest bundled embedder.
        providers: ONNX Runtime's execution providers in order of preference, each a name or a
            `(name, options)` pair.

    Attributes:
        name: Identifies the weights and preprocessing. Embeddings are comparable only under one name.
        dimension: The length of an embedding.
        is_default: Whether `model` was left out.

    Raises:
        ModelError: The model is missing, corrupt or not a backbone, or no provider is available.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | None = None,
        *,
        providers: Sequence[Provider] = ("CPUExecutionProvider",),
    ) -> None:
        self.is_default = model is None
        model = DEFAULT_EMBEDDER if model is None else model
        path = get_model_path(model)
        if str(model).startswith(_BUNDLED_PREFIX) and not path.exists():
            raise ModelError(
                f"This version of gaitsdk has no embedder named {str(model)!r}, "
                f"only {', '.join(SHIPPED)}. Upgrade gaitsdk, or give the path of an .onnx file."
            )
        self._model = OnnxModel(path, MODEL_KIND, providers)
        self._model.check_providers()
        metadata = self._model.metadata
        try:
            self.name = str(metadata["name"])
            self.dimension = int(metadata["dimension"])
            self._features = metadata.get("features")
            reads_windows = self._features in (HARMONIC_FEATURES, SEQUENCE_FEATURES)
            self._preprocessing = None if reads_windows else Preprocessing(**metadata["preprocessing"])
        except (KeyError, TypeError, ValueError) as error:
            raise ModelError(
                f"{str(model)!r} has metadata that this version cannot use ({error}). "
                "Export it again, or upgrade gaitsdk."
            ) from None

    @property
    def preprocessing(self) -> Preprocessing:
        """How a backbone's clips are made. Raises `ModelError` for an embedder that takes no clips."""
        if self._preprocessing is None:
            raise ModelError(f"{self.name!r} reads whole walks and has no clips. Use gaitsdk embed.")
        return self._preprocessing

    @cached_property
    def background(self) -> BackgroundModel | None:
        """The statistics of other people that a gallery of this embedder starts from, if the model has any.

        Raises:
            ModelError: The stored background model is corrupt.
        """
        if self.name == SHIPPED[0]:
            # That model file predates background models, and never changes.
            return BackgroundModel.load(_MODEL_DIRECTORY / f"{self.name}.background")
        if (text := self._model.metadata.get("background")) is None:
            return None
        try:
            return BackgroundModel.from_bytes(base64.b64decode(text))
        except (ModelError, TypeError, ValueError) as error:
            raise ModelError(f"{str(self._model.path)!r} has an unusable background model: {error}") from None

    def embed(self, walk: Walk) -> FloatArray:
        """Return a unit vector of shape (D,) for the whole walk.

        Raises:
            UnusableWalk: The walk is too short, is occluded, or does not show walking.
        """
        embedding: FloatArray = self._embed_prepared([self._prepare_input(walk)])[0][0]
        return embedding

    def embed_many(self, walks: Iterable[Walk]) -> FloatArray:
        """Return unit vectors of shape (N, D), one for each walk.

        Raises:
            UnusableWalk: A walk is refused. The message gives its index.
        """
        return self.embed_with_quality(walks)[0]

    def embed_with_quality(self, walks: Iterable[Walk]) -> tuple[FloatArray, FloatArray]:
        """Return the result of `embed_many`, and each walk's quality with shape (N,).

        A quality lies in (0, 1]. It is the embedding's weight in a mean of one person's embeddings, and is
        lower for short, noisy or occluded walks. It is 1 for a model that does not estimate it.

        Raises:
            UnusableWalk: A walk is refused. The message gives its index.
        """
        parts = [(np.empty((0, self.dimension), np.float32), np.empty(0, np.float32))]
        pending, row_count = [], 0
        for index, walk in enumerate(walks):
            try:
                pending.append(self._prepare_input(walk))
            except UnusableWalk as error:
                raise UnusableWalk(f"Walk {index}: {error}") from None
            row_count += len(pending[-1][0])
            if row_count >= _BATCH_CLIP_COUNT:
                parts.append(self._embed_prepared(pending))
                pending, row_count = [], 0
        if pending:
            parts.append(self._embed_prepared(pending))
        embeddings, qualities = zip(*parts, strict=True)
        return np.concatenate(embeddings), np.concatenate(qualities)

    def embed_clips(self, clips: FloatArray) -> FloatArray:
        """Run a backbone on a batch of clips from `preprocessing`, and return shape (clips, D)."""
        return self._model.run({INPUT_NAME: clips})[0]

    def _prepare_input(self, walk: Walk) -> tuple[FloatArray, ...]:
        if not isinstance(walk, Walk):
            raise InvalidArgument(
                f"Expected a Walk, not {type(walk).__name__}. Use read_walks(path)[0] or Walk(keypoints)."
            )
        check_anatomy(walk)
        return (
            compute_gait_features(walk) if self._preprocessing is None else (self._preprocessing.clips(walk),)
        )

    def _embed_prepared(self, walk_inputs: Sequence[tuple[FloatArray, ...]]) -> tuple[FloatArray, FloatArray]:
        """Return the embeddings and qualities for results of `_prepare_input`."""
        if self._features != SEQUENCE_FEATURES:
            network = self._embed_harmonic_features if self._preprocessing is None else self.embed_clips
            pooled = embed_and_pool([inputs[0] for inputs in walk_inputs], network)
            return pooled, np.ones(len(pooled), np.float32)
        embeddings, weights = run_on_windows(self._model, Windows(*_concatenate_columns(walk_inputs)))[:2]
        starts = _compute_starts([inputs[0] for inputs in walk_inputs])
        # The errors of one walk's windows are correlated, so their total weight saturates.
        qualities = -np.expm1(-np.add.reduceat(weights, starts))
        return _pool_rows(embeddings * weights[:, None], starts), qualities

    def _embed_harmonic_features(self, features: FloatArray) -> FloatArray:
        return self._model.run({"features": features})[0]

    def __repr__(self) -> str:
        return f"Embedder(name={self.name!r}, dimension={self.dimension})"


def encode_background(background: BackgroundModel) -> str:
    """Return the value of "background" in a model's metadata."""
    return base64.b64encode(background.to_bytes()).decode()


def get_model_path(model: str | os.PathLike[str]) -> Path:
    """Return the file of a bundled embedder's name, or else `model` itself."""
    return _MODEL_DIRECTORY / f"{model}.onnx" if model in SHIPPED else Path(model)


def run_on_windows(model: OnnxModel, windows: Windows) -> list[FloatArray]:
    """Return the outputs of a model with `SEQUENCE_FEATURES`, each with a row for each window."""
    outputs = []
    for start in range(0, len(windows.features), _BATCH_CLIP_COUNT):
        features, keypoints = (array[start : start + _BATCH_CLIP_COUNT] for array in windows)
        # Trailing empty frames do not change the result. The network takes frames in pairs.
        frame_count = np.flatnonzero(keypoints.any(axis=(0, 2, 3)))[-1] // 2 * 2 + 2
        outputs.append(model.run(Windows(features, keypoints[:, :frame_count])._asdict()))
    return _concatenate_columns(outputs)


def embed_and_pool(clips_of_walks: Sequence[FloatArray], network: Network) -> FloatArray:
    """Return the normalized mean embedding of each walk's clips, shape (walks, D)."""
    clips = np.concatenate(clips_of_walks)
    embeddings = np.concatenate(
        [
            network(clips[start : start + _BATCH_CLIP_COUNT])
            for start in range(0, len(clips), _BATCH_CLIP_COUNT)
        ]
    )
    return _pool_rows(embeddings, _compute_starts(clips_of_walks))


def _concatenate_columns(rows: Sequence[Sequence[FloatArray]]) -> list[FloatArray]:
    return list(rows[0]) if len(rows) == 1 else [np.concatenate(column) for column in zip(*rows, strict=True)]


def _compute_starts(groups: Sequence[FloatArray]) -> list[int]:
    return list(accumulate(map(len, groups[:-1]), initial=0))


def _pool_rows(embeddings: FloatArray, starts: list[int]) -> FloatArray:
    sums = np.add.reduceat(embeddings, starts)
    norms = np.linalg.norm(sums, axis=1, keepdims=True)
    if not (np.isfinite(norms) & (norms > 0)).all():
        raise ModelError(
            "The backbone gave an embedding that is zero or not finite. Train or export it again."
        )
    pooled: FloatArray = sums / norms
    return pooled
