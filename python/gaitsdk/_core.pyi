"""The C++ core. Identities are referenced by id, and id 0 holds the unsure samples."""

from collections.abc import Callable, Generator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gaitsdk.results import Candidate, Decision, Status

_Floats = NDArray[np.float32]
_Ids = NDArray[np.int64]
# Sample ids, identity ids, whether the user assigned them, times, recording keys and source keys (0 for
# none).
_Columns = tuple[ArrayLike, ArrayLike, ArrayLike, ArrayLike, ArrayLike, ArrayLike]

MIN_DIMENSION: int
MAX_DIMENSION: int
MAX_NEIGHBOURS: int
TOKEN_COUNT: int
FEATURE_COUNT: int
GALLERY_FEATURE_INDICES: list[int]
BACKGROUND_STATISTIC_COUNT: int
TOKENS_VERSION: int
GAIT_FEATURE_COUNT: int
MIN_WALK_SECONDS: float
SEQUENCE_FPS: float
MIN_FRAME_COUNT: int

class UnusableVector(ValueError): ...

def compute_gait_features(keypoints: _Floats, fps: float, /) -> tuple[_Floats, _Floats, int]:
    """Return each window's features and its poses on the time grid, and the rejection reason if none."""

def correct_flips(keypoints: _Floats, fps: float, /) -> _Floats: ...
def find_visible_joints(keypoints: _Floats, /) -> NDArray[np.bool_]:
    """Return a (frames, 17) mask of the joints whose normalized confidence reaches the threshold."""

def count_valid_bones(keypoints: _Floats, limits: NDArray[np.float64], /) -> tuple[_Ids, _Ids, int, int]:
    """Return the fields of `BoneCounts` in cpp/poses/plausibility.h. A row of `limits` is a `BoneLimits`."""

def correlate_sides(keypoints: _Floats, first: int, second: int, min_frame_count: int, /) -> float: ...
def fit_ankle_gap(
    keypoints: _Floats, fps: float, frequencies: NDArray[np.float64], /
) -> tuple[NDArray[np.float64], float, float, int, int]:
    """Return the fields of `AnkleGapSpectrum` in cpp/poses/plausibility.h. `fps` is for correcting flips."""

def release_free_memory() -> None: ...
def list_simd_variants() -> list[str]:
    """Return the SIMD variants that this CPU supports, fastest first."""

def get_simd_variant() -> str: ...
def use_simd_variant(name: str, /) -> None: ...
def find_unusable_row(vectors: _Floats, dimension: int, /) -> int | None:
    """Return the index of the first row that is not finite or has a norm outside [1e-18, 1e18]."""

class GeneratorContext:
    """Like `contextlib.contextmanager`, but an error in the block closes the generator."""

    def __init__(self, generator: Generator[None], /) -> None: ...
    def __enter__(self) -> None: ...
    def __exit__(self, *exception: object) -> None: ...

class Shortlists:
    def get_identity_ids(self) -> _Ids:
        """Return each probe's candidate ids, in the order of their logits, padded with 0."""

class DecisionBuilder:
    def __init__(
        self, decision: type[Decision], candidate: type[Candidate], statuses: Sequence[Status], /
    ) -> None: ...
    def decide_probe(
        self,
        core: Core,
        probe: _Floats,
        bound_call: tuple[_Floats, _Floats, Callable[[], None]],
        known_threshold: float,
        new_threshold: float,
        names: dict[int, str],
        /,
    ) -> Decision:
        """Write one probe's tokens, run the model, and build the decision."""

    def build(
        self,
        shortlists: Shortlists,
        logits: _Floats,
        known_threshold: float,
        new_threshold: float,
        prior_logit: float,
        names: dict[int, str],
        /,
    ) -> list[Decision]: ...

class ProbeOptions:
    """How rows form probes. An empty sequence means the default.

    `group_sizes` has the number of consecutive rows in each probe. `weights` and `recordings` have a value
    for each row, and `sources` for each probe. With `match_unsure`, the candidates are unsure samples, and
    the shortlists hold sample ids. `excluded_samples` are unsure samples to ignore.
    """

    group_sizes: list[int]
    weights: list[float]
    recordings: list[int]
    sources: list[int]
    def __init__(
        self,
        group_sizes: Sequence[int] = (),
        weights: Sequence[float] = (),
        recordings: Sequence[int] = (),
        sources: Sequence[int] = (),
        match_unsure: bool = False,
        excluded_samples: Sequence[int] = (),
    ) -> None: ...

class Background:
    """The first three arguments are those that `Core.fit_background` returns."""

    def __init__(
        self, centre: _Floats, scatter: _Floats, statistics: _Floats, same_site: bool, checksum: int, /
    ) -> None: ...

class Core:
    """Vectors must be contiguous float32. Every call releases the GIL, and readers run in parallel."""

    def __init__(
        self,
        dimension: int,
        max_scanned_samples: int = ...,
        max_scanned_identities: int = ...,
        max_scanned_clusters: int = ...,
    ) -> None: ...
    @property
    def dimension(self) -> int: ...
    def get_search_method(self) -> str: ...
    def contains(self, sample_id: int, /) -> bool: ...
    def get_counts(self) -> tuple[int, int, int]:
        """Return the counts of identities, assigned samples and unsure samples."""

    def get_sample_ids(self, identity_id: int | None = None) -> _Ids: ...
    def count_samples(self, identity_ids: ArrayLike, /) -> list[int]: ...
    def get_columns(
        self, sample_ids: ArrayLike, /
    ) -> tuple[_Ids, _Ids, NDArray[np.bool_], NDArray[np.float64], _Ids, _Ids]: ...
    def get_vectors(self, sample_ids: ArrayLike, /) -> _Floats: ...
    def get_mean(self, identity_id: int, /) -> _Floats: ...
    def add(self, vectors: _Floats, columns: _Columns, /) -> None: ...
    def move(self, sample_ids: ArrayLike, identity_ids: ArrayLike, by_user: ArrayLike, /) -> None: ...
    def remove(self, sample_ids: ArrayLike, /) -> None: ...
    def load(self, vectors: _Floats, columns: _Columns, saved_index: bytes, /) -> bool:
        """Fill an empty core, and return whether `saved_index` was valid. It may predate the samples."""

    def serialize_index(self) -> bytes:
        """Return the sample ids of each cluster, without any vector."""

    def refit(self, warm: bool = False) -> tuple[_Floats, Shortlists]:
        """Refit the statistics, and return the tokens of the non-mated cross-validation probes."""

    def get_fit_summary(self) -> tuple[float, float]:
        """Return the last fit's count of mated identities and fraction of user-labelled identities."""

    def serialize_statistics(self) -> bytes:
        """Return the fitted statistics. They derive from the samples, so they are biometric data."""

    def restore_statistics(self, saved: bytes, /) -> bool: ...
    def search(self, probe: _Floats, k: int, /) -> tuple[_Ids, _Floats]: ...
    def write_tokens(
        self, probes: _Floats, excluded: Sequence[int], tokens: _Floats, options: ProbeOptions | None = None
    ) -> Shortlists:
        """Fill `tokens`, of shape (probes, TOKEN_COUNT, FEATURE_COUNT), with the default model's input."""

    def compute_identity_tokens(self, identity_ids: ArrayLike, /) -> tuple[_Floats, Shortlists]:
        """Return the tokens of each identity's samples as one probe, against all other identities."""

    def set_background(self, background: Background | None, /) -> None:
        """Set the background that the next `refit` or `restore_statistics` uses."""

    def fit_background(self) -> tuple[_Floats, _Floats, _Floats, int]:
        """Return the centre, the scatter rows, the statistics and the count of distinct identities."""

    def build_neighbour_context(
        self, probes: _Floats, excluded: Sequence[int], k: int, options: ProbeOptions | None = None
    ) -> tuple[dict[str, NDArray[Any]], Shortlists]:
        """The paper's context: `probe` (B, D), `neighbours` and `means` (B, k, D), and `codes` (B, k).

        Vectors are normalized, and a mean is that of an identity's normalized samples. A code is the index of
        the neighbour's identity among the candidates, by first appearance, or -1 for a missing neighbour.
        """

    def reset_lock(self) -> None: ...
