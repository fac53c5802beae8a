"""The arguments that identification and enrollment share."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any, NamedTuple

from numpy.typing import ArrayLike

from gaitsdk import validation
from gaitsdk._core import ProbeOptions
from gaitsdk.errors import InvalidArgument
from gaitsdk.gallery.base import (
    GalleryBase,
    Names,
)
from gaitsdk.state.gallery_state import compute_name_keys
from gaitsdk.state.records import SampleDetails
from gaitsdk.validation import FloatArray, Name


class Query(NamedTuple):
    """The validated arguments that apply to every probe of a call."""

    excluded_names: Sequence[str] = ()
    fpir: float | None = None
    prior_logit: float = 0.0


_DEFAULT_QUERY = Query()


class QueryMethods(GalleryBase):
    def _to_group(self, embeddings: Any, weights: ArrayLike | None) -> tuple[FloatArray, list[float]]:
        """Return the rows, and their weights, or no weights if they are equal."""
        if (
            weights is None
            and isinstance(embeddings, list | tuple)
            and embeddings
            and hasattr(embeddings[0], "keypoints")
        ):
            embeddings, weights = self._require_embedder().embed_with_quality(embeddings)
        rows = self._to_matrix(embeddings)
        if not len(rows):
            raise InvalidArgument("embeddings is empty, but a group needs at least one sample.")
        validation.check_vectors(rows)
        if weights is None:
            return rows, []
        values = validation.broadcast_argument(weights, len(rows), _validate_weight, "weights")
        largest = max(values)
        return rows, [value / largest for value in values]


def validate_query(exclude: Names, target_fpir: float | None, prior: float | None) -> Query:
    if target_fpir is None and prior is None and type(exclude) is tuple and not exclude:
        return _DEFAULT_QUERY
    if prior is not None and not (isinstance(prior, Real) and 0 < prior < 1):
        raise InvalidArgument(f"prior must be a probability above 0 and below 1, not {prior!r}.")
    return Query(
        validation.validate_list(exclude, validation.validate_name),
        None if target_fpir is None else validation.validate_fpir(target_fpir),
        0.0 if prior is None else math.log(prior) - math.log1p(-prior),
    )


def _validate_weight(value: object) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise InvalidArgument(f"A weight must be a finite number above 0, not {value!r}.")
    return float(value)


def build_source_options(source: Name | None) -> ProbeOptions:
    return ProbeOptions((), (), (), compute_name_keys([validation.validate_source(source)]))


def build_group_options(details: Sequence[SampleDetails], weights: Sequence[float]) -> ProbeOptions:
    """A group from several sources has none."""
    sources = list({fields.source for fields in details})
    recording_keys = compute_name_keys([fields.recording for fields in details])
    return ProbeOptions(
        (len(details),), weights, recording_keys, compute_name_keys(sources) if len(sources) == 1 else ()
    )
