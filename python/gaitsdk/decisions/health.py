"""How well a gallery's embeddings separate its identities, estimated from the gallery alone."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gaitsdk._core import Core
from gaitsdk.decisions.engine import DecisionEngine
from gaitsdk.decisions.link_tokens import ReturnRate
from gaitsdk.decisions.linking import find_links, load_default_linker
from gaitsdk.decisions.shifts import Shift, find_shifts
from gaitsdk.results import Decision, json_result
from gaitsdk.state.gallery_state import SampleColumns
from gaitsdk.state.records import UNASSIGNED_ID
from gaitsdk.validation import IndexArray

_FOLD_COUNT = 4
# Bounds the time taken on a large gallery.
MAX_EXAMINED_SAMPLES = 10_000
_MAX_LINKED_IDENTITIES, _BATCH_SIZE = 5_000, 256


@json_result
class Duplicate(NamedTuple):
    """Two identities, and the probability that they are one person."""

    first: str
    second: str
    probability: float


@json_result
class Mislabelled(NamedTuple):
    """A sample of `identity` that would be `known` as `likely_identity`, with this probability."""

    sample_id: int
    identity: str
    likely_identity: str
    probability: float


@json_result
@dataclass(frozen=True)
class Health:
    """The result of `Gallery.health`.

    Attributes:
        people: The number of identities.
        samples: The number of samples that have an identity.
        unsure: The number of unsure samples.
        examined: How many samples were decided on as probes, each with its recording held out.
        rank1: The fraction of those whose best candidate was their own identity. It is None until there are
            two identities and one has two recordings.
        expected_miss_rate: The fraction that were not `known` as their own identity, or None likewise.
        likely_duplicates: Pairs of identities that are probably one person.
        likely_mislabelled: Samples that probably belong to another identity.
        shifts: Parts of the gallery that were recorded under other conditions, such as by a second camera.
    """

    people: int
    samples: int
    unsure: int
    examined: int
    rank1: float | None
    expected_miss_rate: float | None
    likely_duplicates: tuple[Duplicate, ...]
    likely_mislabelled: tuple[Mislabelled, ...]
    shifts: tuple[Shift, ...] = ()

    @property
    def separation(self) -> str:
        """One of "good" (below 10% missed), "fair" (below 50%), "weak" and "unknown"."""
        if self.expected_miss_rate is None:
            return "unknown"
        return (
            "good" if self.expected_miss_rate < 0.1 else "fair" if self.expected_miss_rate < 0.5 else "weak"
        )


def measure_health(engine: DecisionEngine) -> Health:
    counts, shifts = engine.state.get_counts(), find_shifts(engine.state)
    if counts.identities < 2:
        return Health(*counts, 0, None, None, (), (), shifts)
    duplicates, results = _find_duplicates(engine), _cross_validate(engine)
    if not results:
        return Health(*counts, 0, None, None, duplicates, (), shifts)
    mislabelled = (
        Mislabelled(sample_id, name, decision.identity, decision.candidates[0].probability)
        for sample_id, name, decision in results
        if decision.identity not in (None, name)
    )
    return Health(
        *counts,
        examined=len(results),
        rank1=sum(decision.candidates[0].identity == name for _, name, decision in results) / len(results),
        expected_miss_rate=sum(decision.identity != name for _, name, decision in results) / len(results),
        likely_duplicates=duplicates,
        likely_mislabelled=tuple(sorted(mislabelled, key=lambda sample: -sample.probability)),
        shifts=shifts,
    )


def _find_duplicates(engine: DecisionEngine) -> tuple[Duplicate, ...]:
    """Return the pairs that are more likely one person than two, and that were never seen together."""
    state = engine.state
    assert state.core

    def excludes(identity_id: int, other_id: int) -> bool:
        return other_id in state.get_excluded_ids(state.get_sample_ids(identity_id).tolist())

    identity_ids = state.get_identity_ids()[-MAX_EXAMINED_SAMPLES:]
    if len(identity_ids) > _MAX_LINKED_IDENTITIES:
        identity_ids = _select_closest_identities(state.core, identity_ids)
    links = find_links(state.core, identity_ids, load_default_linker(), ReturnRate.measure(state.core))
    return tuple(
        Duplicate(state.names[first_id], state.names[second_id], float(1 / (1 + np.exp(-logit))))
        for logit, first_id, second_id in links
        if logit > 0 and not (excludes(first_id, second_id) or excludes(second_id, first_id))
    )


def _select_closest_identities(core: Core, identity_ids: list[int]) -> list[int]:
    """Return those that best match another identity. Linking one costs up to seven times this comparison."""
    from gaitsdk.decisions.models import load_default_model

    best_scores = []
    for start in range(0, len(identity_ids), _BATCH_SIZE):
        tokens, _ = core.compute_identity_tokens(identity_ids[start : start + _BATCH_SIZE])
        best_scores.append(load_default_model().run(tokens)[:, 1:, 1].max(axis=1))
    selected = np.argsort(np.concatenate(best_scores))[-_MAX_LINKED_IDENTITIES:]
    return [identity_ids[index] for index in np.sort(selected)]


def _cross_validate(engine: DecisionEngine) -> list[tuple[int, str, Decision]]:
    """Return the id, the identity and the decision of each sample that was held out."""
    state = engine.state
    columns = state.get_columns(state.get_sample_ids())
    folds, trial = _assign_folds(columns), engine.create_scratch_copy(columns)
    core = trial.state.core
    assert core
    results: list[tuple[int, str, Decision]] = []
    for fold in np.unique(folds[folds >= 0]):
        held_out = state.get_columns(columns.ids[folds == fold])
        vectors = state.get_vectors(held_out.ids)
        core.remove(held_out.ids)
        trial.refit()
        names = [state.names[i] for i in held_out.identity_ids]
        decisions = trial.decide_many(vectors, source_keys=held_out.source_keys.tolist())
        results += zip(held_out.ids.tolist(), names, decisions, strict=True)
        core.add(vectors, held_out)
    return results


def _assign_folds(columns: SampleColumns) -> IndexArray:
    """Return each sample's fold, or -1. Consecutive samples share a fold, since they may be near copies."""
    identity_ids = columns.identity_ids
    order = np.argsort(identity_ids, kind="stable")
    folds, examined_count = np.full(len(identity_ids), -1), 0
    bounds = np.r_[0, np.flatnonzero(np.diff(identity_ids[order])) + 1, len(order)]
    for index in np.flatnonzero(np.diff(bounds) > 1)[::-1]:
        if examined_count >= MAX_EXAMINED_SAMPLES:
            break
        rows = order[bounds[index] : bounds[index + 1]]
        identity_id = identity_ids[rows[0]]
        if identity_id != UNASSIGNED_ID:
            keys = [
                key or -row
                for row, key in zip(rows.tolist(), columns.recording_keys[rows].tolist(), strict=True)
            ]
            ranks = {key: rank for rank, key in enumerate(dict.fromkeys(keys))}
            if len(ranks) > 1:
                folds[rows] = [
                    (ranks[key] * _FOLD_COUNT // len(ranks) + identity_id) % _FOLD_COUNT for key in keys
                ]
                examined_count += len(rows)
    return folds
