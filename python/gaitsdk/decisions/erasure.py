"""Finding the anonymous data that plausibly belongs to a person who is being erased.

It is scored in a small reference gallery without the other anonymous data. In the gallery itself, the parts
of a split person would explain one another, and none would point to the person.
"""

import math
from typing import NamedTuple

import numpy as np

from gaitsdk._core import Core, ProbeOptions
from gaitsdk.decisions.engine import DecisionEngine
from gaitsdk.decisions.models import load_default_model
from gaitsdk.state.gallery_state import GalleryState
from gaitsdk.state.records import UNASSIGNED_ID
from gaitsdk.validation import FloatArray, IndexArray

# Data is erased if it is at least this likely to be the person's, among at least _MIN_POPULATION people.
_MIN_PROBABILITY, _MIN_POPULATION = 0.002, 100
# Data with these odds describes the person in the next round.
_MIN_CONFIDENT_LOGIT, _ROUND_COUNT = 0.0, 3
_REFERENCE_COUNT, _MAX_REFERENCE_SAMPLES = 24, 16
_MAX_GROUP_SIZE = 64
# In a larger gallery, only the automatic identities among this many nearest samples are examined.
_MAX_EXAMINED_COUNT = 4096
_BATCH_SIZE = 256


class RelatedData(NamedTuple):
    """`protected_ids` are related automatic identities to which the user has assigned a sample."""

    unsure_sample_ids: list[int]
    automatic_ids: list[int]
    protected_ids: list[int]


def find_related_data(engine: DecisionEngine, identity_id: int) -> RelatedData:
    """Return the unsure samples and automatic identities that are plausibly this identity's person."""
    state = engine.state
    automatic_ids, reference_ids = _partition_identities(state, identity_id)
    groups = {i: state.get_sample_ids(i) for i in automatic_ids}
    # Negative keys stand for unsure samples.
    groups |= {-i: np.array([i]) for i in state.get_sample_ids(UNASSIGNED_ID).tolist()}
    excluded_by_subject = state.get_excluded_ids(state.get_sample_ids(identity_id).tolist())
    groups = {
        key: sample_ids
        for key, sample_ids in groups.items()
        if key not in excluded_by_subject and identity_id not in state.get_excluded_ids(sample_ids.tolist())
    }
    related = sorted(_find_related_keys(engine, identity_id, reference_ids, groups)) if groups else []
    protected_ids = [key for key in related if key > 0 and state.get_columns(groups[key]).by_user.any()]
    return RelatedData(
        sorted(-key for key in related if key < 0),
        sorted(set(filter(lambda key: key > 0, related)).difference(protected_ids)),
        protected_ids,
    )


def _partition_identities(state: GalleryState, subject_id: int) -> tuple[list[int], list[int]]:
    """Return the automatic identities to examine, and the other people of the reference gallery."""
    assert state.core
    automatic_ids = state.automatic_ids - {subject_id}
    reference_ids = [i for i in state.get_identity_ids() if i != subject_id and i not in automatic_ids]
    reference_ids = reference_ids[-_REFERENCE_COUNT:]
    mean = state.core.get_mean(subject_id)
    if not automatic_ids or not mean.any():
        return sorted(automatic_ids), reference_ids
    nearest_ids = state.get_columns(state.search(mean, _MAX_EXAMINED_COUNT).sample_ids).identity_ids.tolist()
    ranked_ids = [i for i in dict.fromkeys(nearest_ids) if i in automatic_ids]
    remaining_ids = sorted(automatic_ids.difference(ranked_ids))
    if len(automatic_ids) <= _MAX_EXAMINED_COUNT:
        ranked_ids, remaining_ids = ranked_ids + remaining_ids, []
    # Where the user has named few people, the least similar automatic identities stand in for them.
    missing_count = _REFERENCE_COUNT - len(reference_ids)
    reference_ids += remaining_ids[:missing_count]
    substitute_count = (
        min(_REFERENCE_COUNT - len(reference_ids), len(ranked_ids) // 3) if len(reference_ids) < 5 else 0
    )
    return ranked_ids[: len(ranked_ids) - substitute_count], reference_ids + ranked_ids[
        len(ranked_ids) - substitute_count :
    ]


def _find_related_keys(
    engine: DecisionEngine, subject_id: int, reference_ids: list[int], groups: dict[int, IndexArray]
) -> set[int]:
    state = engine.state
    references = [state.get_sample_ids(i)[-_MAX_REFERENCE_SAMPLES:] for i in reference_ids]
    columns = state.get_columns(np.concatenate([state.get_sample_ids(subject_id), *references]))
    core = Core(state.get_vectors(columns.ids[:1]).shape[1])
    core.add(state.get_vectors(columns.ids), columns)
    core.set_background(engine.background.native if engine.background else None)
    # The model's logits assume that each identity of the reference gallery is equally likely.
    population = max(state.count_identities(), _MIN_POPULATION)
    min_logit = math.log(_MIN_PROBABILITY * population / (len(reference_ids) + 1))
    related: set[int] = set()
    keys = list(groups)
    for _ in range(_ROUND_COUNT):
        core.refit()
        logits = np.concatenate(
            [
                _compute_subject_logits(
                    state, core, subject_id, [groups[key] for key in keys[start : start + _BATCH_SIZE]]
                )
                for start in range(0, len(keys), _BATCH_SIZE)
            ]
        )
        related.update(key for key, logit in zip(keys, logits, strict=True) if logit >= min_logit)
        is_confident = logits >= _MIN_CONFIDENT_LOGIT + math.log(population / _MIN_POPULATION)
        if is_confident.all() or not is_confident.any():
            break
        added = state.get_columns(
            np.concatenate([groups[keys[index]] for index in np.flatnonzero(is_confident)])
        )
        core.add(
            state.get_vectors(added.ids), added._replace(identity_ids=np.full(len(added.ids), subject_id))
        )
        keys = [keys[index] for index in np.flatnonzero(~is_confident)]
    return related


def _compute_subject_logits(
    state: GalleryState, core: Core, subject_id: int, groups: list[IndexArray]
) -> FloatArray:
    """Return the subject's logit for each group of samples, or -inf where the subject is no candidate."""
    groups = [sample_ids[-_MAX_GROUP_SIZE:] for sample_ids in groups]
    columns, sizes = state.get_columns(np.concatenate(groups)), list(map(len, groups))
    source_keys = columns.source_keys[np.cumsum(sizes) - 1].tolist()
    options = ProbeOptions(sizes, (), columns.recording_keys.tolist(), source_keys)
    shortlists, outputs = load_default_model().compute_logits(
        core, state.get_vectors(columns.ids), (), options
    )
    logits: FloatArray = np.where(
        shortlists.get_identity_ids() == subject_id, outputs[:, 1:, 0], -np.inf
    ).max(axis=1)
    return logits
