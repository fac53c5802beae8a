"""What a gallery returns."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gaitsdk.results.serialization import json_result as json_result
from gaitsdk.results.serialization import register_array_encoder
from gaitsdk.results.serialization import to_jsonable as to_jsonable

register_array_encoder()


class Status(StrEnum):
    KNOWN = "known"
    NEW = "new"
    UNSURE = "unsure"


@json_result
class Candidate(NamedTuple):
    """A person whom the probe may be. `distance` is the cosine distance to the mean of their samples."""

    identity: str
    probability: float
    distance: float


@json_result
class Decision(NamedTuple):
    """`probability` is that the person is already in the gallery, given `prior` (by default, even odds).

    `identity` is the matched person if known, the name that `enroll` made if new, and otherwise None.
    `candidates` are the likeliest people, best first. `sample_id` is where `enroll` stored the sample.
    """

    status: Status
    identity: str | None
    probability: float
    candidates: tuple[Candidate, ...]
    sample_id: int | None = None


@json_result
@dataclass(frozen=True)
class Verification:
    """True only for a match. `probability` is that of the claimed person."""

    match: bool
    identity: str
    probability: float
    decision: Decision

    def __bool__(self) -> bool:
        return self.match


@json_result
class Neighbours(NamedTuple):
    """The nearest samples and their cosine distances, nearest first."""

    sample_ids: NDArray[np.int64]
    distances: NDArray[np.float32]


@json_result
@dataclass(frozen=True, eq=False)
class Sample:
    """`identity` is None while the sample is unsure. `time` is in seconds since 1970, UTC."""

    id: int
    identity: str | None
    embedding: NDArray[np.float32]
    time: float
    metadata: dict[str, Any] | None
    recording: str | None
    labelled_by_user: bool
    source: str | None = None

    def __post_init__(self) -> None:
        # FastAPI may have been imported after this module.
        register_array_encoder()


@json_result
@dataclass(frozen=True)
class Removal:
    """What `remove` erased, or would erase in a dry run.

    Attributes:
        identity: The name of the identity.
        sample_ids: Its samples.
        unsure_sample_ids: The unsure samples that were plausibly this person's.
        likely_duplicates: Automatically named identities that are plausibly this person, and that were kept
            because the user assigned a sample to them.
        automatic_identities: The automatic identities that were plausibly this person.
        automatic_sample_ids: The samples of those.
    """

    identity: str
    sample_ids: tuple[int, ...]
    unsure_sample_ids: tuple[int, ...]
    likely_duplicates: tuple[str, ...]
    automatic_identities: tuple[str, ...] = ()
    automatic_sample_ids: tuple[int, ...] = ()


@json_result
@dataclass(frozen=True)
class Resolution:
    """What `resolve` changed. It is true if there was anything.

    `assigned` gives the person of each sample that was unsure, `created` the people that this made, and
    `merged` the survivor for each name that was merged away.
    """

    assigned: dict[int, str]
    created: tuple[str, ...]
    merged: dict[str, str]

    def __bool__(self) -> bool:
        return bool(self.assigned or self.merged)
