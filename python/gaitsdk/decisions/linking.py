"""Finding which groups of samples are one person, with a second small model that compares whole groups."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gaitsdk._core import Core
from gaitsdk.decisions.link_tokens import LinkTokenBuilder, ReturnRate
from gaitsdk.validation import FloatArray, IndexArray

LINKER_KIND = "linker"
DEFAULT_LINKER_PATH = Path(__file__).parent.parent / "models" / "enroller-linker.onnx"
_MAX_ROUNDS = 24
_BATCH_SIZE = 256
# Links below this logit are dropped. With _MAX_RESCORED_GROUPS or more, a group with none is not scored
# again.
_MIN_LOGIT, _MAX_RESCORED_GROUPS = -4.0, 2000

# From the core, some of its identities, their tokens and their candidates, to a logit for each candidate.
Linker = Callable[[Core, Sequence[int], FloatArray, IndexArray], FloatArray]


class Link(NamedTuple):
    """`logit` is the log of the odds that the two identities are one person."""

    logit: float
    first_id: int
    second_id: int


@dataclass
class Group:
    """The identities that have been joined. It `is_fixed` if the user named or filled one of them."""

    member_ids: set[int]
    is_fixed: bool = False
    excluded_ids: set[int] = field(default_factory=set)

    def can_join(self, other: "Group") -> bool:
        is_excluded = self.excluded_ids & other.member_ids or other.excluded_ids & self.member_ids
        return not (is_excluded or (self.is_fixed and other.is_fixed))


def load_linker(path: Path) -> Linker:
    from gaitsdk.decisions.models import TOKENS_NAME
    from gaitsdk.inference import OnnxModel

    model = OnnxModel(path, LINKER_KIND)
    return lambda _core, _identity_ids, tokens, _candidates: model.run({TOKENS_NAME: tokens})[0][:, 1:, 0]


@cache
def load_default_linker() -> Linker:
    return load_linker(DEFAULT_LINKER_PATH)


def find_links(
    core: Core, identity_ids: Sequence[int], linker: Linker, return_rate: ReturnRate
) -> list[Link]:
    """Return these identities' links to their candidates, best first. A pair scored twice gets the mean."""
    if not identity_ids:
        return []
    builder, pair_parts, logit_parts = LinkTokenBuilder(core, return_rate), [], []
    for start in range(0, len(identity_ids), _BATCH_SIZE):
        batch = identity_ids[start : start + _BATCH_SIZE]
        tokens, candidates = builder.build(batch)
        rows, ranks = np.nonzero(candidates)
        pair_parts.append(np.stack([np.array(batch)[rows], candidates[rows, ranks]]))
        logit_parts.append(linker(core, batch, tokens, candidates)[rows, ranks])
    pairs, logits = np.sort(np.concatenate(pair_parts, axis=1), axis=0), np.concatenate(logit_parts)
    order = np.lexsort(pairs)
    pairs, logits = pairs[:, order], logits[order]
    starts = np.flatnonzero(np.diff(pairs, axis=1, prepend=0).any(axis=0))
    if not len(starts):
        return []
    means = np.add.reduceat(logits, starts) / np.diff(starts, append=len(logits))
    is_kept = means > _MIN_LOGIT
    return sorted(map(Link, means[is_kept].tolist(), *pairs[:, starts[is_kept]].tolist()), reverse=True)


def join_groups(
    core: Core, groups: dict[int, Group], linker: Linker, odds: float, fixed_odds: float
) -> list[Link]:
    """Join groups, in `core` and in `groups`, until no link reaches `odds`; return the remaining links.

    A group is joined at most once in a round, since each join is evidence about the next. Joining a fixed
    group requires `fixed_odds`. A joined group keeps the fixed one's id, or else the lower id.
    """
    # Measured once: counting the joins made here would make each of them evidence for more.
    return_rate = ReturnRate.measure(core)
    links: list[Link] = []
    active_ids = [i for i, group in groups.items() if not group.is_fixed]
    for _ in range(_MAX_ROUNDS):
        core.refit()
        links = [
            link
            for link in find_links(core, active_ids, linker, return_rate)
            if groups[link.first_id].can_join(groups[link.second_id])
        ]
        pairs = list(_choose_pairs(links, groups, math.log(odds), math.log(fixed_odds)))
        if not pairs:
            break
        linked_ids = {i for link in links for i in link[1:]}
        _join_pairs(core, groups, pairs)
        is_small = len(groups) < _MAX_RESCORED_GROUPS
        active_ids = [
            i for i, group in groups.items() if not group.is_fixed and (is_small or i in linked_ids)
        ]
    return [link for link in links if link.first_id in groups and link.second_id in groups]


def _choose_pairs(
    links: Sequence[Link], groups: dict[int, Group], threshold: float, fixed_threshold: float
) -> Iterator[tuple[int, int]]:
    """Yield (target id, source id) for each link that is the best of both its groups and strong enough."""
    used_ids: set[int] = set()
    for logit, first_id, second_id in links:
        if logit < min(threshold, fixed_threshold):
            return
        target_id, source_id = (second_id, first_id) if groups[second_id].is_fixed else (first_id, second_id)
        is_fixed = groups[target_id].is_fixed
        if used_ids.isdisjoint((target_id, source_id)) and logit >= (
            fixed_threshold if is_fixed else threshold
        ):
            yield target_id, source_id
        # A group whose best link is deferred or too weak does not fall back on a worse one.
        used_ids.update((source_id,) if is_fixed else (target_id, source_id))


def _join_pairs(core: Core, groups: dict[int, Group], pairs: Sequence[tuple[int, int]]) -> None:
    sample_ids: list[int] = []
    identity_ids: list[int] = []
    for target_id, source_id in pairs:
        if groups[target_id].can_join(groups[source_id]):
            source = groups.pop(source_id)
            groups[target_id].member_ids |= source.member_ids
            groups[target_id].excluded_ids |= source.excluded_ids
            sample_ids += (moved_ids := core.get_sample_ids(source_id).tolist())
            identity_ids += [target_id] * len(moved_ids)
    core.move(sample_ids, identity_ids, [False] * len(sample_ids))
