"""The linker's input: a group's samples as the probe, and how its candidates' own candidates overlap."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from gaitsdk import _core
from gaitsdk.validation import FloatArray, IndexArray

LINK_FEATURE_COUNT = _core.FEATURE_COUNT + 6
_CANDIDATE_COUNT = _core.TOKEN_COUNT - 1
_RANK_WEIGHTS = 1 / np.arange(1, _CANDIDATE_COUNT + 1, dtype=np.float32)


class ReturnRate(NamedTuple):
    """The fraction of the automatically assigned samples that joined an earlier sample, and their number.

    Where nobody returns, two similar samples are two similar people.
    """

    fraction: float
    sample_count: int

    @classmethod
    def measure(cls, core: _core.Core) -> Self:
        _, identity_ids, by_user, *_ = core.get_columns(core.get_sample_ids())
        automatic_ids = identity_ids[~by_user & (identity_ids > 0)]
        first_visit_count = len(np.setdiff1d(automatic_ids, identity_ids[by_user]))
        return cls((len(automatic_ids) - first_visit_count) / max(len(automatic_ids), 1), len(automatic_ids))


class LinkTokenBuilder:
    """Builds tokens from a core that does not change meanwhile."""

    def __init__(self, core: _core.Core, return_rate: ReturnRate) -> None:
        self._core = core
        fraction, count = return_rate
        self._stream_features = np.array(
            [np.log(fraction + 1 / (count + 2)) / 2 + 1, np.log1p(count) / 4], np.float32
        )
        # The id 0 stands for a missing candidate.
        self._candidates: dict[int, IndexArray] = {0: np.zeros(_CANDIDATE_COUNT, np.int64)}

    def build(self, identity_ids: Sequence[int]) -> tuple[FloatArray, IndexArray]:
        """Return the tokens of each identity, and the ids of its candidates."""
        tokens, candidates = self._compare(identity_ids)
        distinct_ids, positions = np.unique(candidates, return_inverse=True)
        if missing_ids := [i for i in distinct_ids.tolist() if i not in self._candidates]:
            self._compare(missing_ids)
        second_candidates = np.array([self._candidates[i] for i in distinct_ids.tolist()])[
            positions.reshape(candidates.shape)
        ]
        overlap = _compute_overlap(np.array(identity_ids), candidates, second_candidates)
        parts = [tokens, self._stream_features * tokens[..., :1], overlap]
        return np.concatenate(parts, axis=2, dtype=np.float32), candidates

    def _compare(self, identity_ids: Sequence[int]) -> tuple[FloatArray, IndexArray]:
        tokens, shortlists = self._core.compute_identity_tokens(list(identity_ids))
        candidates = shortlists.get_identity_ids()
        self._candidates.update(zip(identity_ids, candidates, strict=True))
        return tokens, candidates


def _compute_overlap(
    identity_ids: IndexArray, candidates: IndexArray, second_candidates: IndexArray
) -> FloatArray:
    """Parts of one person list each other and the same others, which chance neighbours seldom do.

    For each candidate: how highly it ranks the group, the candidates they share, those weighted by rank, and
    how highly the other candidates rank it. The group's own token has the means.
    """
    # By group, candidate, that candidate's rank for an identity, and the group's rank for it.
    is_shared = (second_candidates[..., None] == candidates[:, None, None]) & (
        second_candidates[..., None] > 0
    )
    shared = is_shared.astype(np.float32)
    pairs = shared.reshape(*candidates.shape, -1)
    features = [
        (second_candidates == identity_ids[:, None, None]) @ _RANK_WEIGHTS,
        pairs.sum(axis=2) / 3,
        pairs @ np.sqrt(np.outer(_RANK_WEIGHTS, _RANK_WEIGHTS)).ravel(),
        _RANK_WEIGHTS @ shared.sum(axis=1) / 2,
    ]
    stacked = np.stack(features, axis=2)
    return np.concatenate([stacked.mean(axis=1, keepdims=True), stacked], axis=1, dtype=np.float32)
