"""Turning a gallery's health into actions that would improve it."""

import time
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import TYPE_CHECKING

import numpy as np

from gaitsdk.gallery.inspection import InspectionMethods
from gaitsdk.results.browsing import Advice, AdviceKind
from gaitsdk.state.gallery_state import GalleryState

if TYPE_CHECKING:
    from gaitsdk.decisions.health import Health

_MIN_RECORDING_COUNT = 3
_MAX_ADVICE_PER_KIND = 20
_MIN_BACKLOG_COUNT = 10


class AdviceMethods(InspectionMethods):
    def get_advice(self, health: "Health | None" = None) -> list[Advice]:
        """Return actions that would improve the gallery, most important first, and at most 20 of each kind.

        Args:
            health: A result of `health()`, to avoid measuring it again.
        """
        health = health or self.health()
        return [
            *_advise_on_health(health),
            *self._manager.read_latest(lambda: list(_advise_on_recordings(self._state))),
        ]


def _advise_on_health(health: "Health") -> Iterator[Advice]:
    if not health.people:
        yield Advice(AdviceKind.NO_IDENTITIES, f"Add {_MIN_RECORDING_COUNT} or more walks of each person.")
    if health.separation == "weak":
        yield Advice(
            AdviceKind.WEAK_SEPARATION,
            f"{health.expected_miss_rate:.0%} of held-out samples were not identified. Add walks from each "
            "camera, or adapt the embedder to this site.",
        )
    for shift in health.shifts[:_MAX_ADVICE_PER_KIND]:
        if shift.source is not None:
            message = (
                f"Samples from {shift.source} differ from the others. Add each person's walks from there."
            )
        else:
            date = datetime.fromtimestamp(min(shift.since or 0, time.time()), UTC)
            message = (
                f"Samples differ since {date:%Y-%m-%d}, as if a camera moved. Add new walks of everyone."
            )
        yield Advice(AdviceKind.SHIFT, message)
    for first, second, probability in health.likely_duplicates[:_MAX_ADVICE_PER_KIND]:
        message = f"{first} and {second} may be one person ({probability:.0%}). Merge them if so."
        yield Advice(AdviceKind.DUPLICATE, message, (first, second))
    for sample_id, name, likely_name, probability in health.likely_mislabelled[:_MAX_ADVICE_PER_KIND]:
        message = f"Sample {sample_id} of {name} may be {likely_name} ({probability:.0%}). Reassign it if so."
        yield Advice(AdviceKind.MISLABELLED, message, (name, likely_name), sample_id)
    if health.unsure >= _MIN_BACKLOG_COUNT:
        yield Advice(
            AdviceKind.UNSURE_BACKLOG, f"{health.unsure:,} samples are unsure. Review or resolve them."
        )


def _advise_on_recordings(state: GalleryState) -> Iterator[Advice]:
    """Name the user's identities that have the fewest independent recordings."""
    if not state.count_identities():
        return
    columns = state.get_columns(state.get_sample_ids())
    # A sample without a recording name is a recording of its own.
    keys = np.where(columns.recording_keys != 0, columns.recording_keys, -columns.ids)
    order = np.lexsort((keys, columns.identity_ids))
    identity_ids, keys = columns.identity_ids[order], keys[order]
    is_first = np.r_[True, (identity_ids[1:] != identity_ids[:-1]) | (keys[1:] != keys[:-1])]
    identity_ids, counts = np.unique(identity_ids[is_first], return_counts=True)
    sparse_identities = sorted(
        (count, i)
        for count, i in zip(counts.tolist(), identity_ids.tolist(), strict=True)
        if count < _MIN_RECORDING_COUNT and i in state.names and i not in state.automatic_ids
    )
    for count, identity_id in sparse_identities[:_MAX_ADVICE_PER_KIND]:
        name = state.names[identity_id]
        message = f"{name} has {count} of {_MIN_RECORDING_COUNT} recommended walks. Add more, on other days."
        yield Advice(AdviceKind.NEEDS_WALKS, message, (name,))
