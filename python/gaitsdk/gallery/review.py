"""The review queue: unsure samples and automatic identities, grouped by likely person."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from gaitsdk._core import ProbeOptions
from gaitsdk.decisions.engine import DecisionEngine
from gaitsdk.gallery.base import GalleryBase
from gaitsdk.gallery.browsing import describe_sample
from gaitsdk.gallery.paging import DEFAULT_PAGE_SIZE, select_page
from gaitsdk.results import Candidate
from gaitsdk.results.browsing import Page, ReviewGroup, ReviewItem
from gaitsdk.state.gallery_state import GalleryState
from gaitsdk.state.records import UNASSIGNED_ID
from gaitsdk.validation import IndexArray

# An automatic identity is judged by this many of its most recently stored samples.
_MAX_SAMPLES_PER_ITEM = 4
_MAX_CANDIDATE_COUNT = 3
# A group is a suggestion that a user confirms, so it needs far less evidence than a `known` decision.
_MIN_GROUPING_PROBABILITY, _GROUPING_FPIR = 0.2, 0.05


class ReviewMethods(GalleryBase):
    def get_review_queue(
        self, *, limit: int = DEFAULT_PAGE_SIZE, cursor: str | None = None
    ) -> Page[ReviewGroup]:
        """Return a page of the unsure samples and automatic identities, grouped by likely person.

        A page holds the `limit` most recently stored items. Each is decided again against the current
        gallery. A group leads with its automatic identity, if it has one on this page.

        Args:
            limit: The maximum number of items, over all groups.
            cursor: The `next_cursor` of the previous page.

        Returns:
            The groups, most recent first. `total` counts items, not groups.

        Raises:
            InvalidArgument: `limit` or `cursor` is invalid.
        """

        def build_page() -> Page[ReviewGroup]:
            sample_ids, identity_ids = _find_pending_items(self._state)
            rows, next_cursor = select_page(sample_ids.astype(np.float64), sample_ids, limit, cursor)
            items = list(map(self._build_item, sample_ids[rows].tolist(), identity_ids[rows].tolist()))
            return Page(_group_items(self._engine, items), next_cursor, len(sample_ids))

        return self._manager.read_latest(build_page)

    def _build_item(self, latest_id: int, identity_id: int) -> ReviewItem:
        state, is_unsure = self._state, identity_id == UNASSIGNED_ID
        sample_ids = [latest_id] if is_unsure else state.get_sample_ids(identity_id).tolist()
        excluded_ids = state.get_excluded_ids(sample_ids) | {identity_id} - {UNASSIGNED_ID}
        recent_ids = sample_ids[-_MAX_SAMPLES_PER_ITEM:]
        source_keys = state.get_columns(recent_ids).source_keys.tolist()
        # An unsure sample must not be part of its own cohort.
        options = ProbeOptions(sources=source_keys, excluded_samples=sample_ids if is_unsure else ())
        decisions = self._engine.decide(state.get_vectors(recent_ids), sorted(excluded_ids), None, options)
        return ReviewItem(
            identity=None if is_unsure else state.names[identity_id],
            sample_ids=tuple(recent_ids),
            sample_count=len(sample_ids),
            latest=describe_sample(state, latest_id),
            candidates=_average_candidates([decision.candidates for decision in decisions]),
        )


def _find_pending_items(state: GalleryState) -> tuple[IndexArray, IndexArray]:
    """Return the last sample id and the identity id of each unsure sample and automatic identity."""
    sample_ids = state.get_sample_ids(UNASSIGNED_ID)
    identity_ids = np.full(len(sample_ids), UNASSIGNED_ID)
    if not state.automatic_ids:
        return sample_ids, identity_ids
    columns = state.get_columns(state.get_sample_ids()[::-1].copy())
    unique_ids, last_rows = np.unique(columns.identity_ids, return_index=True)
    is_automatic = np.isin(unique_ids, list(state.automatic_ids))
    return np.r_[sample_ids, columns.ids[last_rows[is_automatic]]], np.r_[
        identity_ids, unique_ids[is_automatic]
    ]


def _average_candidates(candidate_lists: Sequence[Sequence[Candidate]]) -> tuple[Candidate, ...]:
    by_name = defaultdict(list)
    for candidates in candidate_lists:
        for candidate in candidates:
            by_name[candidate.identity].append(candidate)
    averages = (
        Candidate(
            name,
            sum(entry.probability for entry in entries) / len(candidate_lists),
            sum(entry.distance for entry in entries) / len(entries),
        )
        for name, entries in by_name.items()
    )
    return tuple(sorted(averages, key=lambda candidate: -candidate.probability)[:_MAX_CANDIDATE_COUNT])


def _group_items(engine: DecisionEngine, items: Sequence[ReviewItem]) -> tuple[ReviewGroup, ...]:
    """An item joins its best candidate. Of two automatic identities, the newer joins the older."""
    names = [_find_likely_identity(engine.state, item) for item in items]
    unmatched_rows = [row for row, name in enumerate(names) if name is None]
    labels = _cluster_samples(engine, [items[row].sample_ids[0] for row in unmatched_rows])
    cluster_by_row = dict(zip(unmatched_rows, labels, strict=True))
    groups: dict[tuple[str | None, int | None], list[ReviewItem]] = defaultdict(list)
    for row, (item, name) in enumerate(zip(items, names, strict=True)):
        groups[name, cluster_by_row.get(row)].append(item)
    return tuple(
        ReviewGroup(name, tuple(sorted(members, key=lambda item: name is None or item.identity != name)))
        for (name, _), members in groups.items()
    )


def _find_likely_identity(state: GalleryState, item: ReviewItem) -> str | None:
    if not item.candidates or item.candidates[0].probability < _MIN_GROUPING_PROBABILITY:
        return item.identity
    name = item.candidates[0].identity
    if item.identity is None:
        return name
    candidate_id = state.require_identity_id(name)
    is_newer = candidate_id in state.automatic_ids and candidate_id > state.require_identity_id(item.identity)
    return item.identity if is_newer else name


def _cluster_samples(engine: DecisionEngine, sample_ids: Sequence[int]) -> list[int]:
    """Return a label for each unsure sample: the id of an earlier leader that it matches, or its own."""
    leader_ids: list[int] = []
    labels = []
    for sample_id in sample_ids:
        matching_ids: Sequence[int] = ()
        if leader_ids:
            columns = engine.state.get_columns([sample_id])
            options = ProbeOptions(
                [1], (), (), columns.source_keys.tolist(), match_unsure=True, excluded_samples=[sample_id]
            )
            matching_ids = engine.match_unsure_samples(
                engine.state.get_vectors([sample_id]), options, _GROUPING_FPIR
            )
        labels.append(next((i for i in matching_ids if i in leader_ids), sample_id))
        if labels[-1] == sample_id:
            leader_ids.append(sample_id)
    return labels
