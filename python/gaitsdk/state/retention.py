"""Erasing samples by age or by count."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta

import numpy as np
from numpy.typing import NDArray

from gaitsdk import validation
from gaitsdk.errors import InvalidArgument
from gaitsdk.state import mutations
from gaitsdk.state.attachments import AttachmentKind
from gaitsdk.state.gallery_state import GalleryState
from gaitsdk.state.records import UNASSIGNED_ID, ChangeSet, Column, to_sequence
from gaitsdk.state.sightings import detach_sightings

# Checking every sample's age takes time in proportion to the gallery, so writes do it periodically.
_SCANS_PER_MAX_AGE, _MAX_SCAN_INTERVAL_SECONDS = 100, 60.0
# Finding the oldest records is also a scan, so reaching a gallery-wide limit frees this fraction of it.
_EVICTION_FRACTION = 0.01
_COUNT_FIELDS = ("max_samples", "max_unsure_samples", "max_automatic_identities", "max_sightings")
_NO_IDS = np.empty(0, np.int64)


@dataclass(frozen=True)
class Retention:
    """A policy for erasing samples automatically. `Retention()` keeps everything.

    Args:
        max_age: Erase samples and sightings that are older than this timedelta or number of seconds.
        max_samples: Keep this many samples of each identity, the newest.
        include_labelled: Also count and erase the samples that the user labelled.
        max_unsure_samples: Keep at most this many unsure samples, the newest.
        max_automatic_identities: Keep at most this many automatically named identities, the most recently
            seen. One with a labelled sample is neither counted nor erased, unless `include_labelled`.
        max_sightings: Keep at most this many sightings, the newest.

    Raises:
        InvalidArgument: A limit is not positive.
    """

    max_age: float | timedelta | None = None
    max_samples: int | None = None
    include_labelled: bool = False
    max_unsure_samples: int | None = None
    max_automatic_identities: int | None = None
    max_sightings: int | None = None

    def __post_init__(self) -> None:
        if self.max_age is not None:
            seconds = validation.validate_duration(self.max_age, "max_age")
            if not 0 < seconds < math.inf:
                raise InvalidArgument(f"max_age is {seconds} seconds. Pass None to keep samples of any age.")
            object.__setattr__(self, "max_age", seconds)
        for name in _COUNT_FIELDS:
            if (limit := getattr(self, name)) is not None:
                object.__setattr__(self, name, validation.validate_count(limit, name))
        object.__setattr__(self, "include_labelled", bool(self.include_labelled))

    def __bool__(self) -> bool:
        return any(getattr(self, name) is not None for name in ("max_age", *_COUNT_FIELDS))


class RetentionEnforcer:
    """Plans the removals that a policy requires."""

    def __init__(self, policy: Retention, state: GalleryState) -> None:
        self.policy, self._state = policy, state
        self._max_age = policy.max_age if isinstance(policy.max_age, float) else math.inf
        self._next_scan_time = -math.inf

    def check_times(self, times: Sequence[float], *, by_user: bool) -> None:
        """Refuse new samples that would be erased by the call that stores them."""
        age = time.time() - min(times)
        if age > self._max_age and (self.policy.include_labelled or not by_user):
            raise InvalidArgument(
                f"time is {age:,.0f} seconds ago, and the retention policy has max_age={self._max_age:,.0f} "
                "seconds, so the sample would be erased at once. Omit such samples, or raise max_age."
            )

    def plan_full_scan(self, change: ChangeSet | None = None) -> ChangeSet:
        interval = min(self._max_age / _SCANS_PER_MAX_AGE, _MAX_SCAN_INTERVAL_SECONDS)
        self._next_scan_time = time.monotonic() + interval if self.policy.max_age else math.inf
        change = change or ChangeSet()
        new_sample_ids = change.added.ids if change.added else ()
        removal = self._plan_removal(self._state.get_sample_ids(), new_sample_ids, check_identity_count=True)
        return self._extend_to_sightings(removal, change, self._max_age)

    def plan_after_change(self, change: ChangeSet) -> ChangeSet:
        """Return the removal that is due now that `change` has been applied."""
        new_sample_ids = change.added.ids if change.added else ()
        if time.monotonic() >= self._next_scan_time:
            return self.plan_full_scan(change)
        parts = [part for part in (change.added, change.moved) if part]
        grown_ids = {i for part in parts for i in to_sequence(part.identity_ids)} - {UNASSIGNED_ID}
        sample_ids = np.concatenate([_NO_IDS, *map(self._state.get_sample_ids, grown_ids)])
        check_identity_count = bool(change.identities or change.moved or len(change.removed_samples))
        removal = self._plan_removal(sample_ids, new_sample_ids, check_identity_count=check_identity_count)
        # A gallery at its limits would otherwise refit on every write. The next routine fit drops these.
        removal.erases = False
        return self._extend_to_sightings(removal, change, math.inf)

    def _extend_to_sightings(self, removal: ChangeSet, change: ChangeSet, max_age: float) -> ChangeSet:
        """Add the sightings that are older than `max_age` or beyond `max_sightings` to `removal`."""
        attachments, limit = self._state.attachments, self.policy.max_sightings
        if not (count := attachments.count(AttachmentKind.SIGHTING)):
            return removal
        expired_ids: set[int] = set()
        if max_age < math.inf or count > (limit or count):
            sightings = attachments.find("kind", AttachmentKind.SIGHTING)
            ids, times = np.array([s.id for s in sightings]), np.array([s.time for s in sightings])
            is_new = np.isin(ids, [attachment.id for attachment in change.attachments])
            expired_ids.update(ids[times < time.time() - max_age].tolist())
            expired_ids.update(_select_oldest(ids, times, is_new, limit or count).tolist())
        removal.removed_attachments = sorted(expired_ids)
        detach_sightings(self._state, removal, expired_ids)
        return removal

    def _plan_removal(self, sample_ids: Column, new_ids: Column, *, check_identity_count: bool) -> ChangeSet:
        expired_ids = self._find_expired_samples(sample_ids) if len(sample_ids) else _NO_IDS
        parts = [expired_ids, self._find_excess_unsure_samples(new_ids)]
        if check_identity_count:
            parts.append(self._find_samples_of_excess_identities(new_ids))
        if not any(map(len, parts)):
            return ChangeSet()
        return mutations.plan_removal(self._state, np.unique(np.concatenate(parts)).tolist())

    def _find_expired_samples(self, sample_ids: Column) -> NDArray[np.int64]:
        """Apply `max_age` and `max_samples`. `sample_ids` must hold whole identities."""
        ids, identity_ids, by_user, times, *_ = self._state.get_columns(sample_ids)
        is_covered = ~by_user | self.policy.include_labelled
        ids, identity_ids, times = ids[is_covered], identity_ids[is_covered], times[is_covered]
        is_expired = times < time.time() - self._max_age
        if self.policy.max_samples is not None and len(ids) > self.policy.max_samples:
            order = np.lexsort((-ids, -times, identity_ids))
            sorted_ids = identity_ids[order]
            rank = np.arange(len(ids)) - np.searchsorted(sorted_ids, sorted_ids)
            is_expired[order] |= (rank >= self.policy.max_samples) & (sorted_ids != UNASSIGNED_ID)
        return ids[is_expired]

    def _find_excess_unsure_samples(self, new_ids: Column) -> NDArray[np.int64]:
        limit = self.policy.max_unsure_samples
        if limit is None or self._state.get_counts().unsure_samples <= limit:
            return _NO_IDS
        columns = self._state.get_columns(self._state.get_sample_ids(UNASSIGNED_ID))
        return _select_oldest(columns.ids, columns.times, np.isin(columns.ids, new_ids), limit)

    def _find_samples_of_excess_identities(self, new_ids: Column) -> NDArray[np.int64]:
        state, limit = self._state, self.policy.max_automatic_identities
        if limit is None or len(state.automatic_ids) <= limit:
            return _NO_IDS
        columns = state.get_columns(np.concatenate(list(map(state.get_sample_ids, state.automatic_ids))))
        starts = np.flatnonzero(np.diff(columns.identity_ids, prepend=UNASSIGNED_ID))
        is_covered = ~np.logical_or.reduceat(columns.by_user, starts) | self.policy.include_labelled
        evicted_ids = _select_oldest(
            columns.identity_ids[starts][is_covered],
            np.maximum.reduceat(columns.times, starts)[is_covered],
            np.logical_or.reduceat(np.isin(columns.ids, new_ids), starts)[is_covered],
            limit,
        )
        return columns.ids[np.isin(columns.identity_ids, evicted_ids)]


def _select_oldest(
    ids: NDArray[np.int64], times: NDArray[np.float64], is_new: NDArray[np.bool_], limit: int
) -> NDArray[np.int64]:
    """Return the ids to evict. What the current write stores goes last, whatever its time."""
    if len(ids) <= limit:
        return _NO_IDS
    eviction_count = len(ids) - limit + int(_EVICTION_FRACTION * limit)
    return ids[np.lexsort((ids, times, is_new))[:eviction_count]]
