"""What a gallery returns for paging through its content and reviewing it."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Generic, TypeVar

from gaitsdk.results import Candidate
from gaitsdk.results.serialization import json_result

T = TypeVar("T", covariant=True)


@json_result
@dataclass(frozen=True)
class Page(Generic[T]):
    """One page of a listing.

    Attributes:
        items: The entries of this page.
        next_cursor: The `cursor` of the next page, or None after the last.
        total: The number of entries on all pages.
    """

    items: tuple[T, ...]
    next_cursor: str | None
    total: int


@json_result
@dataclass(frozen=True)
class Summary:
    """A gallery's size and settings. `sample_count` excludes the unsure samples."""

    identity_count: int
    automatic_identity_count: int
    sample_count: int
    unsure_count: int
    dimension: int | None
    embedder: str | None
    target_fpir: float


@json_result
@dataclass(frozen=True)
class IdentitySummary:
    """An identity, with the times of its first and last samples in seconds since 1970."""

    identity: str
    named_by_user: bool
    sample_count: int
    first_seen: float
    last_seen: float


@json_result
@dataclass(frozen=True)
class TimelineEntry:
    """A stored sample without its embedding, a sighting, or both if the sighting stored that sample.

    Attributes:
        time: Seconds since 1970. For a sighting, its start.
        labelled_by_user: Whether the user chose the identity.
        has_poses: Whether poses were kept.
        has_thumbnail: Whether a thumbnail was kept.
    """

    sample_id: int | None
    sighting_id: int | None
    time: float
    source: str | None
    metadata: dict[str, Any] | None
    labelled_by_user: bool
    has_poses: bool
    has_thumbnail: bool


@json_result
@dataclass(frozen=True)
class ReviewItem:
    """An unsure sample, or an automatic identity.

    Attributes:
        identity: The automatic identity's name, or None for an unsure sample.
        sample_ids: The unsure sample, or the identity's most recently stored samples.
        sample_count: The number of all its samples.
        latest: Its most recently stored sample.
        candidates: The other identities that it may be, best first, without those that were rejected.
    """

    identity: str | None
    sample_ids: tuple[int, ...]
    sample_count: int
    latest: TimelineEntry
    candidates: tuple[Candidate, ...]


@json_result
@dataclass(frozen=True)
class ReviewGroup:
    """Items that are likely one person: `likely_identity`, or someone who is not enrolled if that is None."""

    likely_identity: str | None
    items: tuple[ReviewItem, ...]


class AdviceKind(StrEnum):
    NO_IDENTITIES = "no_identities"
    NEEDS_WALKS = "needs_walks"
    WEAK_SEPARATION = "weak_separation"
    SHIFT = "shift"
    DUPLICATE = "duplicate"
    MISLABELLED = "mislabelled"
    UNSURE_BACKLOG = "unsure_backlog"


@json_result
@dataclass(frozen=True)
class Advice:
    """An action that would improve a gallery, and the identities and the sample that it concerns."""

    kind: AdviceKind
    message: str
    identities: tuple[str, ...] = ()
    sample_id: int | None = None
