"""The paper's enrollment scenarios: which rows of labelled embeddings are stored, and which probe them."""

import hashlib
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gaitsdk.errors import DataSetError, InvalidArgument
from gaitsdk.io.arrays import read_arrays, write_arrays

RATIOS = (0.25, 0.5, 0.75)
_TRAINING_FRACTION = 0.7
# Makes floor(0.29 * 100) equal 29.
_FLOOR_TOLERANCE = 1e-9
_UNUSED, _STORED, _PROBE = range(3)

Rows = NDArray[np.intp]
_Identity = TypeVar("_Identity")


class SplitBy(StrEnum):
    """The unit that is never both stored and a probe."""

    WALK = "walk"
    """The paper's rule. Other views of a stored recording may be probes."""
    RECORDING = "recording"
    """A recording is stored whole or not at all."""


class Counts(NamedTuple):
    """A row of the paper's Table 1."""

    gallery_walks: int
    probe_walks: int
    gallery_people: int
    probe_people: int
    returning_probes: int
    stranger_probes: int


@dataclass(frozen=True, eq=False)
class Scenario:
    """The row indices of a gallery and of its probes. `enrolled` is true for each mated probe."""

    gallery: Rows
    probes: Rows
    enrolled: NDArray[np.bool_]

    def subsample_probes(self, max_probe_count: int) -> "Scenario":
        """Return a scenario with at most about `max_probe_count` probes, and the same fraction mated."""
        if len(self.probes) <= max_probe_count:
            return self
        rng, fraction = np.random.default_rng(0), max_probe_count / len(self.probes)
        classes = (np.flatnonzero(self.enrolled == is_mated) for is_mated in (True, False))
        selected = np.concatenate(
            [rng.permutation(rows)[: math.ceil(fraction * len(rows))] for rows in classes]
        )
        return Scenario(self.gallery, self.probes[selected], self.enrolled[selected])


class ScenarioBuilder:
    """Builds scenarios over one list of labels.

    Args:
        identity: The identity of each row, of shape (N,).
        recording: The recording of each row. If given, no recording is both stored and a probe.
        source: The name of the labels in error messages.

    Attributes:
        identity_indices: The identity index of each row, in order of first appearance.
        identity_count: The number of identities.
        row_units: The index of the group of rows with which each row is stored.

    Raises:
        InvalidArgument: The labels are empty, not one-dimensional, or differ in length.
    """

    def __init__(self, identity: ArrayLike, recording: ArrayLike | None = None, source: str = "the labels"):
        self.identity_indices = _encode_labels(identity)
        self.source = source
        self._unit_name = "walks" if recording is None else "recordings"
        # A unit is a group of rows that is stored together. Two identities may share a recording name.
        unit_codes = np.arange(len(self.identity_indices)) if recording is None else _encode_labels(recording)
        if unit_codes.shape != self.identity_indices.shape:
            raise InvalidArgument(
                f"identity has length {len(self.identity_indices)}, but recording has {len(unit_codes)}."
            )
        keys, self.row_units = np.unique(
            self.identity_indices * len(unit_codes) + unit_codes, return_inverse=True
        )
        self._unit_identities = keys // len(unit_codes)
        self._unit_counts = np.bincount(self._unit_identities)
        self.identity_count = len(self._unit_counts)

    def build(self, ratio: float, seed: int = 0, people: Rows | None = None) -> Scenario:
        """Enroll the first (1 - `ratio`) of `people`, and store a random `ratio` of each one's units.

        Both counts round down, to at least one. All other rows of `people` are probes. An identity with a
        single unit is never enrolled.

        Args:
            ratio: The paper's id:walk ratio, between 0 and 1.
            seed: Seeds the choice of stored units.
            people: Identity indices. The default is all, in order.

        Raises:
            InvalidArgument: `ratio` is out of range.
            DataSetError: There are fewer than two identities, or none has two units.
        """
        if not 0 < ratio < 1:
            raise InvalidArgument(f"The id:walk ratio must be between 0 and 1, not {ratio!r}. Try 0.5.")
        people = np.arange(self.identity_count) if people is None else people
        eligible = people[self.can_be_mated(people)]
        if len(people) < 2:
            raise DataSetError(f"A scenario needs two identities, and {self.source} has {len(people)}.")
        if not len(eligible):
            remedy = "Add some" if self._unit_name == "walks" else "Add some, or split by walk"
            raise DataSetError(
                f"No identity in {self.source} has two {self._unit_name}, one to store and one as a probe. "
                f"{remedy}."
            )
        enrolled = eligible[
            : np.clip(math.floor((1 - ratio) * len(people) + _FLOOR_TOLERANCE), 1, len(people) - 1)
        ]
        quota = np.zeros(self.identity_count, np.intp)
        available = self._unit_counts[enrolled]
        quota[enrolled] = np.clip(np.floor(ratio * available + _FLOOR_TOLERANCE), 1, available - 1)

        shuffled = np.argsort(
            self._unit_identities + np.random.default_rng(seed).random(len(self._unit_identities))
        )
        unit_ranks = shuffled - (np.cumsum(self._unit_counts) - self._unit_counts)[self._unit_identities]
        stored = (unit_ranks < quota[self._unit_identities])[self.row_units]
        probes = np.flatnonzero(np.isin(self.identity_indices, people) & ~stored)
        return Scenario(np.flatnonzero(stored), probes, quota[self.identity_indices[probes]] > 0)

    def draw(self, ratio: float, count: int, seed: int = 0) -> list[Scenario]:
        """Return `count` scenarios that enroll each identity about equally often; seed 0 starts in order."""
        rng = np.random.default_rng(seed)
        order, scenarios = (
            rng.permutation(self.identity_count) if seed else np.arange(self.identity_count),
            [],
        )
        enrollment_counts = np.zeros(self.identity_count, np.intp)
        for _ in range(count):
            scenarios.append(self.build(ratio, int(rng.integers(2**63)), order))
            enrollment_counts[np.unique(self.identity_indices[scenarios[-1].gallery])] += 1
            order = np.lexsort((rng.random(self.identity_count), enrollment_counts))
        return scenarios

    def can_be_mated(self, people: Rows) -> NDArray[np.bool_]:
        """Return whether each identity index in `people` has two units: one to store and one as a probe."""
        return self._unit_counts[people] > 1

    def count_rows(self, scenario: Scenario) -> Counts:
        """Return the numbers of rows and identities in the gallery and among the probes."""
        gallery, probes, mated_count = scenario.gallery, scenario.probes, int(scenario.enrolled.sum())
        identity_counts = (len(np.unique(self.identity_indices[rows])) for rows in (gallery, probes))
        return Counts(
            len(gallery),
            len(probes),
            next(identity_counts),
            next(identity_counts),
            mated_count,
            len(probes) - mated_count,
        )

    def save(self, path: str | os.PathLike[str], scenarios: Sequence[Scenario]) -> None:
        """Write an `.npz` that holds row roles and no names or embeddings."""
        roles = np.full((len(scenarios), len(self.identity_indices)), _UNUSED, np.int8)
        for row, scenario in zip(roles, scenarios, strict=True):
            row[scenario.gallery], row[scenario.probes] = _STORED, _PROBE
        write_arrays(path, {"roles": roles, "labels": self._compute_digest()}, compress=True)

    def load(self, path: str | os.PathLike[str]) -> list[Scenario]:
        """Read scenarios that were saved for these labels, whichever backbone embedded the rows.

        Raises:
            DataSetError: The file is corrupt, was saved for other labels, or splits a recording.
        """
        arrays, name = read_arrays(path, ("roles", "labels"), (), DataSetError), repr(str(path))
        roles = arrays["roles"]
        if str(arrays["labels"]) != self._compute_digest() or roles.shape[1:] != self.identity_indices.shape:
            raise DataSetError(
                f"{name} was saved for other rows than those of {self.source}. "
                "Use the same walks in the same order, or draw new scenarios."
            )
        scenarios = []
        for row in roles:
            gallery, probes = np.flatnonzero(row == _STORED), np.flatnonzero(row == _PROBE)
            if np.isin(self.row_units[probes], self.row_units[gallery]).any():
                raise DataSetError(f"{name} has a recording that is both stored and a probe. Split by walk.")
            scenarios.append(
                Scenario(
                    gallery, probes, np.isin(self.identity_indices[probes], self.identity_indices[gallery])
                )
            )
        if not scenarios or any(
            scenario.enrolled.all() or not scenario.enrolled.any() for scenario in scenarios
        ):
            raise DataSetError(f"Each scenario in {name} needs both mated and non-mated probes.")
        return scenarios

    def _compute_digest(self) -> str:
        return hashlib.sha256(self.identity_indices.astype("<i8").tobytes()).hexdigest()


def split_identities(identities: Sequence[_Identity]) -> tuple[Sequence[_Identity], Sequence[_Identity]]:
    """Split the backbone's held-out identities as the paper does: 70% to train, the rest to test."""
    count = math.floor(_TRAINING_FRACTION * len(identities) + _FLOOR_TOLERANCE)
    return identities[:count], identities[count:]


def _encode_labels(labels: ArrayLike) -> Rows:
    values: NDArray[Any] = np.asarray(labels)
    if values.ndim != 1 or not len(values):
        raise InvalidArgument(f"Labels must be a list with one for each row, not of shape {values.shape}.")
    _, first, codes = np.unique(values, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[codes]
