"""Deciding again on unsure samples, and joining automatic identities that are one person."""

import math
from collections.abc import Callable

import numpy as np

from gaitsdk._core import Core, ProbeOptions
from gaitsdk.decisions.engine import DecisionEngine
from gaitsdk.decisions.link_tokens import ReturnRate
from gaitsdk.decisions.linking import Group, find_links, join_groups, load_default_linker
from gaitsdk.results import Resolution, Status
from gaitsdk.state import mutations
from gaitsdk.state.gallery_state import GalleryState
from gaitsdk.state.records import UNASSIGNED_ID, ChangeSet

# Divided by `target_fpir`: the odds required to join two automatic groups (4 to 1 by default), and to join
# one to an identity that the user has named or filled (50 to 1).
_AUTOMATIC_ODDS, _FIXED_ODDS = 0.04, 0.5
# Those odds hold where this fraction of the automatic samples are returns. They rise where fewer are.
_TYPICAL_RETURN_RATE, _ODDS_EXPONENT, _MAX_ODDS_FACTOR = 0.2, 1.5, 25
# That rise vanishes over this range of the mean probability of each group's best link.
_LINKED_FRACTION_RANGE, _MAX_SURVEYED_COUNT = (0.78, 0.92), 1000
# Unsure samples do not become an identity while they have a link above this logit to one of the user's.
_MAX_FIXED_LOGIT = -1.0

ApplyChange = Callable[[ChangeSet], None]


def resolve_gallery(engine: DecisionEngine, apply_change: ApplyChange) -> Resolution:
    """`apply_change` must apply each change to the engine's state before it returns."""
    state = engine.state
    if not state.count_identities():
        return Resolution({}, (), {})
    unsure_ids, previous_ids = state.get_sample_ids(UNASSIGNED_ID).tolist(), state.get_identity_ids()
    first_created_id = state.next_ids.identity
    _decide_unsure_samples(engine, apply_change, create_identities=False)
    for identity_ids, sample_ids in _find_groups(engine):
        _merge_group(state, apply_change, identity_ids, sample_ids)
    _decide_unsure_samples(engine, apply_change, create_identities=True)
    assignments = zip(unsure_ids, state.get_assignments(unsure_ids).identity_ids, strict=True)
    return Resolution(
        assigned={sample_id: state.names[i] for sample_id, i in assignments if i != UNASSIGNED_ID},
        created=tuple(state.names[i] for i in state.get_identity_ids() if i >= first_created_id),
        merged={
            state.names[i]: state.names[state.get_canonical_id(i)]
            for i in previous_ids
            if state.get_canonical_id(i) != i
        },
    )


def _decide_unsure_samples(
    engine: DecisionEngine, apply_change: ApplyChange, *, create_identities: bool
) -> None:
    state = engine.state
    for sample_id in state.get_sample_ids(UNASSIGNED_ID).tolist():
        options = ProbeOptions(
            sources=state.get_columns([sample_id]).source_keys.tolist(), excluded_samples=[sample_id]
        )
        excluded_ids = list(state.get_excluded_ids([sample_id]))
        decision = engine.decide(state.get_vectors([sample_id])[0], excluded_ids, options=options)[0]
        if decision.identity is not None:
            _merge_group(state, apply_change, [state.require_identity_id(decision.identity)], [sample_id])
        elif create_identities and decision.status is Status.NEW:
            _merge_group(state, apply_change, [], [sample_id])


def _merge_group(
    state: GalleryState, apply_change: ApplyChange, identity_ids: list[int], sample_ids: list[int]
) -> None:
    """Make these identities and unsure samples one identity: the first, or a new one."""
    created = [] if identity_ids else [state.create_automatic_identity()]
    target_id = identity_ids[0] if identity_ids else created[0].id
    for identity_id in identity_ids[1:]:
        apply_change(mutations.plan_merge(state, identity_id, target_id, by_user=False))
    if sample_ids:
        apply_change(mutations.plan_assignment(state, sample_ids, target_id, created, by_user=False))


def _compute_odds_factor(core: Core, groups: dict[int, Group], target_fpir: float) -> float:
    """Where few people return, two similar groups are more likely two similar people.

    Returns show in the matches that `enroll` made, less the false ones expected with identities and with
    unsure samples; or else in nearly every group having a likely link.
    """
    return_rate = ReturnRate.measure(core)
    factor = math.pow(
        _TYPICAL_RETURN_RATE / max(return_rate.fraction - 2 * target_fpir, 1e-3), _ODDS_EXPONENT
    )
    if factor <= 1:
        return 1
    core.refit()
    identity_ids = [i for i, group in groups.items() if not group.is_fixed][-_MAX_SURVEYED_COUNT:]
    best_probabilities = dict.fromkeys(identity_ids, 0.0)
    for logit, *pair in reversed(find_links(core, identity_ids, load_default_linker(), return_rate)):
        best_probabilities |= {i: 1 / (1 + math.exp(-logit)) for i in pair if i in best_probabilities}
    linked_fraction = sum(best_probabilities.values()) / len(identity_ids)
    return math.pow(min(factor, _MAX_ODDS_FACTOR), np.interp(linked_fraction, _LINKED_FRACTION_RANGE, (1, 0)))


def _find_groups(engine: DecisionEngine) -> list[tuple[list[int], list[int]]]:
    """Return each group's identities and unsure samples, from a copy where those samples are identities."""
    state = engine.state
    sample_ids, identity_ids, by_user, *_ = columns = state.get_columns(state.get_sample_ids())
    labelled_ids = set(identity_ids[by_user].tolist())
    groups = {
        i: Group({i}, i in labelled_ids or state.get_identity(i).named_by_user)
        for i in state.get_identity_ids()
    }
    first_temporary_id, is_unsure = state.next_ids.identity, identity_ids == UNASSIGNED_ID
    identity_ids[is_unsure] = first_temporary_id + np.arange(is_unsure.sum())
    groups |= {i: Group({i}) for i in identity_ids[is_unsure].tolist()}
    if all(group.is_fixed for group in groups.values()):
        return []
    for sample_id in state.find_samples_with_exclusions():
        groups[identity_ids[sample_ids.searchsorted(sample_id)]].excluded_ids |= state.get_excluded_ids(
            [sample_id]
        )

    odds, fixed_odds = (max(1.0, factor / engine.target_fpir) for factor in (_AUTOMATIC_ODDS, _FIXED_ODDS))
    core = engine.create_scratch_copy(columns).state.core
    assert core
    odds *= _compute_odds_factor(core, groups, engine.target_fpir)
    links = join_groups(core, groups, load_default_linker(), odds, fixed_odds)
    ambiguous_ids = {
        i
        for logit, *pair in links
        if logit > _MAX_FIXED_LOGIT and any(groups[j].is_fixed for j in pair)
        for i in pair
    }
    unsure_ids = sample_ids[is_unsure].tolist()
    return [
        (
            sorted((i for i in group.member_ids if i < first_temporary_id), key=lambda i: (i != group_id, i)),
            sorted(unsure_ids[i - first_temporary_id] for i in group.member_ids if i >= first_temporary_id),
        )
        for group_id, group in groups.items()
        if len(group.member_ids) > 1 and (group_id < first_temporary_id or group_id not in ambiguous_ids)
    ]
