"""`BackgroundModel`: what other people look like under one embedder."""

import os
import zlib
from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from gaitsdk import _core, validation
from gaitsdk.errors import InvalidArgument, ModelError
from gaitsdk.io.atomic import write_atomically
from gaitsdk.validation import FloatArray, IndexArray, Name

MIN_IDENTITY_COUNT = 8
# A fit reads a random subsample of this size. Without identities, each row counts as one.
_MAX_IDENTITY_COUNT, _MAX_SAMPLES_PER_IDENTITY, _MAX_UNLABELLED_COUNT = 200, 32, 800
_MAX_RANK = 512
_SIGNATURE, _FORMAT = b"gaitsdk background\n", 1
_MAX_FILE_BYTES = 4 * (_MAX_RANK + 2) * _core.MAX_DIMENSION
# No statistic of normalized embeddings is larger. The bound keeps a crafted file from overflowing float32.
_MAX_MAGNITUDE = 1e9


class _Content(msgspec.Struct, frozen=True):
    """The stored form. The arrays are little-endian float32."""

    embedder: str | None
    same_site: bool
    identity_count: int
    centre: bytes
    scatter: bytes
    statistics: bytes


class BackgroundModel:
    """Statistics of other people's embeddings, which let a small gallery decide like a large one.

    It holds a mean, a scatter matrix and score distributions, and no embedding. Create one with `fit`, `load`
    or `from_bytes`, and pass it to `Gallery(background=...)`. It is immutable.
    """

    def __init__(self, content: _Content) -> None:
        self._content = content

    @classmethod
    def fit(
        cls,
        embeddings: ArrayLike,
        identities: Iterable[Name] | None = None,
        *,
        recordings: Iterable[Name | None] | None = None,
        sources: Iterable[Name | None] | None = None,
        same_site: bool = True,
        embedder: str | None = None,
    ) -> Self:
        """Fit a model to at least 8 people, and ideally 100 with 4 samples each. None need be enrolled.

        Args:
            embeddings: Real numbers of shape (N, D).
            identities: N labels. Without them, the model cannot learn how one person varies, and helps less.
            recordings: N names, equal for samples that are not independent.
            sources: N names of cameras or sites. The differences between those are then discounted.
            same_site: False if the people were recorded elsewhere, or the embedder was trained on them.
                Galleries then expect their own embeddings to differ, and decide more cautiously.
            embedder: The name of the embedder. A gallery of another embedder then refuses the model.

        Returns:
            The model. The same arguments give the same model.

        Raises:
            InvalidEmbedding: A row has the wrong shape, is not finite, or is zero.
            InvalidArgument: A column's length is not N, or there are fewer than 8 distinct identities.
        """
        vectors = validation.validate_matrix(embeddings, None)
        validation.check_vectors(vectors)
        row_count = len(vectors)
        labels = np.arange(1, row_count + 1)
        if identities is not None:
            labels = _encode_column(identities, row_count, validation.validate_name, "identities")
        recording_keys = _encode_column(recordings, row_count, validation.validate_recording, "recordings")
        source_keys = _encode_column(sources, row_count, validation.validate_source, "sources")
        rows = _choose_rows(labels, _MAX_UNLABELLED_COUNT if identities is None else _MAX_IDENTITY_COUNT)
        core, ones = _core.Core(vectors.shape[1]), np.ones(len(rows))
        core.add(vectors[rows], (rows + 1, labels[rows], ones, ones, recording_keys[rows], source_keys[rows]))
        centre, scatter_rows, statistics, identity_count = core.fit_background()
        if identity_count < MIN_IDENTITY_COUNT:
            raise InvalidArgument(
                f"A background model needs at least {MIN_IDENTITY_COUNT} distinct identities, "
                f"but the embeddings hold {identity_count}."
            )
        arrays = (
            array.astype("<f4").tobytes() for array in (centre, _compress_scatter(scatter_rows), statistics)
        )
        name = None if embedder is None else validation.validate_name(embedder)
        return cls(_Content(name, bool(same_site), identity_count, *arrays))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a file that `save` wrote.

        Raises:
            ModelError: The file is unreadable, corrupt, or not a background model.
        """
        try:
            with Path(path).open("rb") as file:
                return cls.from_bytes(file.read(_MAX_FILE_BYTES))
        except OSError as error:
            raise ModelError(f"Cannot read the background model {str(path)!r}: {error.strerror}.") from None
        except ModelError as error:
            raise ModelError(f"{str(path)!r}: {error}") from None

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Decode the result of `to_bytes`.

        Raises:
            ModelError: The bytes are corrupt, or not a background model.
        """
        if not data.startswith(_SIGNATURE):
            raise ModelError("The data is not a background model. Create one with BackgroundModel.fit.")
        try:
            version, checksum, body = msgspec.msgpack.decode(
                data[len(_SIGNATURE) :], type=tuple[int, int, bytes]
            )
            if version != _FORMAT:
                raise ModelError(
                    f"The background model has format {version}, not {_FORMAT}. Upgrade gaitsdk."
                )
            if zlib.crc32(body) != checksum:
                raise ValueError("its checksum differs")
            model = cls(msgspec.msgpack.decode(body, type=_Content))
            model._decode_arrays()
        except (msgspec.DecodeError, ValueError) as error:
            raise ModelError(f"The background model is corrupt ({error}). Copy or fit it again.") from None
        return model

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model atomically, readable only by its owner.

        Raises:
            OSError: The write failed, and `path` is unchanged.
        """
        with write_atomically(path) as file:
            file.write(self.to_bytes())

    def to_bytes(self) -> bytes:
        """Return the content of the file that `save` writes."""
        body = msgspec.msgpack.encode(self._content)
        return _SIGNATURE + msgspec.msgpack.encode((_FORMAT, zlib.crc32(body), body))

    @property
    def dimension(self) -> int:
        """The length of the embeddings."""
        return len(self._content.centre) // 4

    @property
    def identity_count(self) -> int:
        """The number of identities that the fit used."""
        return self._content.identity_count

    @property
    def same_site(self) -> bool:
        """The argument of `fit`."""
        return self._content.same_site

    @property
    def embedder(self) -> str | None:
        """The argument of `fit`."""
        return self._content.embedder

    @cached_property
    def native(self) -> _core.Background:
        """The core's form of the model, which all galleries that use it share. For gaitsdk's own use."""
        return _core.Background(*self._decode_arrays(), self.same_site, 1 + zlib.crc32(self.to_bytes()))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, BackgroundModel) and self._content == other._content

    def __hash__(self) -> int:
        return hash(self._content)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).from_bytes, (self.to_bytes(),)

    def __repr__(self) -> str:
        return f"BackgroundModel(dimension={self.dimension}, identity_count={self.identity_count})"

    def _decode_arrays(self) -> tuple[FloatArray, FloatArray, FloatArray]:
        content = self._content
        centre, scatter, statistics = (
            np.frombuffer(field, "<f4").astype(np.float32)
            for field in (content.centre, content.scatter, content.statistics)
        )
        if not _core.MIN_DIMENSION <= len(centre) <= _core.MAX_DIMENSION:
            raise ValueError(f"its dimension is {len(centre)}")
        scatter = scatter.reshape(-1, len(centre))
        if len(scatter) > _MAX_RANK or len(statistics) != _core.BACKGROUND_STATISTIC_COUNT:
            raise ValueError("an array has the wrong length")
        if not all((np.abs(array) < _MAX_MAGNITUDE).all() for array in (centre, scatter, statistics)):
            raise ValueError("a value is out of range")
        return centre, scatter, statistics


def _encode_column(
    values: object, row_count: int, validate: Callable[[object], str | None], parameter: str
) -> IndexArray:
    """Return a positive number for each distinct name, and 0 for None."""
    codes: dict[str | None, int] = {None: 0}
    names = validation.broadcast_argument(values, row_count, validate, parameter)
    return np.array([codes.setdefault(name, len(codes)) for name in names], np.int64)


def _choose_rows(labels: IndexArray, max_identity_count: int) -> IndexArray:
    rng = np.random.default_rng(0)
    chosen = rng.permutation(np.unique(labels))[:max_identity_count]
    rows = rng.permutation(np.flatnonzero(np.isin(labels, chosen)))
    rows = rows[np.argsort(labels[rows], kind="stable")]
    ranks = np.arange(len(rows)) - np.searchsorted(labels[rows], labels[rows])
    return np.sort(rows[ranks < _MAX_SAMPLES_PER_IDENTITY])


def _compress_scatter(rows: FloatArray) -> FloatArray:
    """Return the scaled principal axes of `rows`: the same scatter matrix, without the individual rows."""
    matrix = rows.astype(float)
    if len(matrix) < matrix.shape[1]:
        variances, vectors = np.linalg.eigh(matrix @ matrix.T)
        axes = vectors.T @ matrix
    else:
        variances, vectors = np.linalg.eigh(matrix.T @ matrix)
        axes = np.sqrt(np.maximum(variances, 0))[:, None] * vectors.T
    # The metric adds the identity matrix, beside which a smaller variance is negligible.
    return np.asarray(axes[variances > 0.01][-_MAX_RANK:], np.float32)
