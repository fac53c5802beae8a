"""The embeddings that a track has gathered, and the FPIR that each evaluation of them may use."""

import os
from collections import deque

import numpy as np

from gaitsdk.validation import MIN_FPIR, FloatArray

# A segment is embedded whole, as a pose file would be, and grows until it is this long.
SEGMENT_SECONDS = 4.4
_MAX_SEGMENT_COUNT = 8
# The fraction of the target that the first evaluation uses.
_FIRST_FRACTION = 1 / 6
# Evaluations share most of their frames, and so their errors: only this fraction of what the earlier ones
# used is taken from the final one.
_INDEPENDENT_FRACTION = 0.5


class Evidence:
    """An embedding and its quality for each of the latest segments. The last one may still be growing."""

    def __init__(self, start_time: float) -> None:
        self.segment_start_time = self.time = start_time
        # Segments of one track are correlated, as clips of one recording are.
        self.recording = f"track-{os.urandom(8).hex()}"
        self.update_count = 0
        self._segments: deque[tuple[FloatArray, float]] = deque(maxlen=_MAX_SEGMENT_COUNT)
        self._has_open_segment = False

    def __len__(self) -> int:
        return len(self._segments)

    def update_segment(self, embedding: FloatArray, quality: float) -> None:
        if self._has_open_segment:
            self._segments.pop()
        self._segments.append((embedding, quality))
        self._has_open_segment = True
        self.update_count += 1

    def advance_to(self, time: float) -> None:
        """Start a new segment if the current one is complete."""
        self.time = time
        if time - self.segment_start_time >= SEGMENT_SECONDS:
            self.segment_start_time, self._has_open_segment = time, False

    def get_group(self) -> tuple[FloatArray, list[float]]:
        """Return the embeddings and weights for `Gallery.identify_group`."""
        embeddings, qualities = zip(*self._segments, strict=True)
        return np.array(embeddings), list(qualities)


class FpirBudget:
    """Divides a track's `target_fpir` among its evaluations, however many there are."""

    def __init__(self, target_fpir: float) -> None:
        self._target_fpir = target_fpir
        self._used_fpir = self._next_test_index = 0.0
        self._evaluation_count = self._test_count = self._restart_index = 0

    def allocate(self, *, is_final: bool) -> float | None:
        """Return the FPIR that this evaluation may use, or None if it may not name anyone.

        Later evaluations differ little from the one before, so ever fewer of them are tests.
        """
        self._evaluation_count += 1
        if is_final:
            return max(self._target_fpir - _INDEPENDENT_FRACTION * self._used_fpir, MIN_FPIR)
        fpir = self._target_fpir * _FIRST_FRACTION / (1 + self._test_count / 3) ** 2
        if fpir < MIN_FPIR or self._evaluation_count < self._next_test_index:
            return None
        self._used_fpir += fpir
        self._test_count += 1
        self._next_test_index = self._evaluation_count + (self._evaluation_count - self._restart_index) / 2
        return fpir

    def restart_schedule(self) -> None:
        """Test often again, because the evidence was discarded. What has been used stays used."""
        self._next_test_index = self._restart_index = self._evaluation_count
