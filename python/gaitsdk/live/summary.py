"""What a track leaves behind: its summary, and on request a sighting."""

import logging
from dataclasses import dataclass
from typing import Any

from gaitsdk.errors import NotFound
from gaitsdk.gallery import Gallery
from gaitsdk.poses.walk import Walk
from gaitsdk.results import Decision
from gaitsdk.validation import FloatArray, Metadata

_logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class TrackSummary:
    """A track's times, poses and decision.

    Attributes:
        start: The time of its first pose, in seconds since 1970. `end` is that of its latest.
        offset: The `time` that was passed with its first pose.
        decision: None if it has not walked for long enough, and `refusal` then says why.
        walk: Its latest poses, at most 20 seconds of them.
        embedding: The mean of its evidence, of shape (D,), or None.
    """

    track_id: Any
    start: float
    end: float
    offset: float
    decision: Decision | None
    refusal: str | None
    walk: Walk
    embedding: FloatArray | None


def record_sighting(
    gallery: Gallery,
    summary: TrackSummary,
    source: str | None,
    metadata: Metadata | None,
    keep_poses: bool,
    thumbnail: bytes | None = None,
) -> int | None:
    """Store a decided track's sighting, and return its id, or None if its identity no longer exists."""
    assert summary.decision
    try:
        return gallery.add_sighting(
            summary.decision,
            start=summary.start,
            end=summary.end,
            source=source,
            metadata=metadata,
            embedding=summary.embedding,
            poses=summary.walk if keep_poses else None,
            thumbnail=thumbnail,
        )
    except NotFound:
        _logger.warning("A sighting was not stored: its identity was removed or renamed during the track.")
        return None
