"""Keeping tracks apart where two people cross.

At 12 frames a second, the nearest pose in the next frame is often the other person's. So the poses of a
crossing are withheld from the tracker, which then links across the gap by velocity, and are assigned
afterwards.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gaitsdk.validation import IndexArray

# In body heights, between torso centers.
_CONTACT_DISTANCE = 0.35
_MIN_HEIGHT_RATIO = 0.6
# Two people are detected as one in the middle of a crossing. A longer contact is that of companions.
_MAX_MERGED_SECONDS, _MAX_CROSSING_SECONDS = 0.5, 0.8

Values = NDArray[np.float64]
Centers = NDArray[np.complex128]


@dataclass
class _Contact:
    start_time: float
    end_time: float
    center: complex
    height: float


def find_crossing_rows(times: Values, centers: Centers, heights: Values) -> NDArray[np.bool_]:
    """Return a mask of the detections that are part of a brief contact. `times` must be sorted."""
    contacts: list[_Contact] = []
    open_contacts: list[_Contact] = []
    for row, other_row in _find_close_pairs(times, centers, heights):
        time, center, height = times[row], (centers[row] + centers[other_row]) / 2, heights[row]
        open_contacts = [c for c in open_contacts if time - c.end_time <= _MAX_MERGED_SECONDS]
        if contact := next((c for c in open_contacts if abs(c.center - center) < height / 2), None):
            contact.end_time, contact.center = time, center
        else:
            contacts.append(_Contact(time, time, center, height))
            open_contacts.append(contacts[-1])
    is_crossing = np.zeros(len(times), bool)
    for contact in contacts:
        if contact.end_time - contact.start_time <= _MAX_CROSSING_SECONDS:
            rows = slice(
                times.searchsorted(contact.start_time), times.searchsorted(contact.end_time, "right")
            )
            is_crossing[rows] |= np.abs(centers[rows] - contact.center) < _CONTACT_DISTANCE * contact.height
    return is_crossing


def assign_crossing_rows(
    tracks: list[IndexArray], rows: IndexArray, times: Values, centers: Centers, heights: Values
) -> list[IndexArray]:
    """Return `tracks`, each with those of `rows` that lie nearest to its interpolated path."""
    options = []
    for index, track in enumerate(tracks):
        inner_rows = rows[slice(*times[rows].searchsorted(times[track[[0, -1]]]))]
        inner_rows = inner_rows[~np.isin(times[inner_rows], times[track])]
        expected_centers = np.interp(times[inner_rows], times[track], centers[track])
        distances = np.abs(centers[inner_rows] - expected_centers) / heights[inner_rows]
        options += [(d, row, index) for d, row in zip(distances.tolist(), inner_rows.tolist(), strict=True)]
    used_rows: set[int] = set()
    rows_by_time: list[dict[float, int]] = [{} for _ in tracks]
    for distance, row, index in sorted(options):
        if (
            distance < _CONTACT_DISTANCE / 2
            and row not in used_rows
            and times[row] not in rows_by_time[index]
        ):
            rows_by_time[index][times[row]] = row
            used_rows.add(row)
    return [
        np.union1d(track, np.array(list(added.values()), np.int64))
        for track, added in zip(tracks, rows_by_time, strict=True)
    ]


def _find_close_pairs(times: Values, centers: Centers, heights: Values) -> list[tuple[int, int]]:
    """Return the pairs of rows in one frame that are close and of similar size, in order of time."""
    pairs: list[tuple[int, int]] = []
    for step in range(1, len(times)):
        rows = np.flatnonzero(times[step:] == times[:-step])
        if not len(rows):
            break
        smaller, larger = np.sort([heights[rows], heights[rows + step]], axis=0)
        is_close = np.abs(centers[rows] - centers[rows + step]) < _CONTACT_DISTANCE * larger
        pairs += [
            (row, row + step) for row in rows[is_close & (smaller > _MIN_HEIGHT_RATIO * larger)].tolist()
        ]
    return sorted(pairs)
