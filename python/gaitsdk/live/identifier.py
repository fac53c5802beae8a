"""Deciding who a track is, from the evidence that it has gathered, and storing its sample."""

from collections.abc import Callable, Collection
from enum import StrEnum
from typing import Any

from gaitsdk.embedder import Embedder
from gaitsdk.errors import UnusableWalk
from gaitsdk.gallery import Gallery
from gaitsdk.live.track import WINDOW_SECONDS, Track, downgrade_to_unsure
from gaitsdk.results import Decision, Status
from gaitsdk.validation import MIN_FPIR, FloatArray

_MIN_UPDATES_FOR_NEW_IDENTITY = 3
# An identity is withheld if the latest window gives it a lower probability.
_MIN_CONFIRMATION_PROBABILITY = 0.02


class Storing(StrEnum):
    """Which tracks store one sample in the gallery."""

    NOTHING = "nothing"
    KNOWN = "known"
    EVERYONE = "everyone"


class TrackIdentifier:
    """`get_sample_fields` returns further arguments of `enroll_group` for a track, such as `time`."""

    def __init__(
        self,
        gallery: Gallery,
        embedder: Embedder,
        store: Storing,
        source: str | None,
        get_sample_fields: Callable[[Track], dict[str, Any]] = lambda _: {},
    ) -> None:
        self._gallery, self._embedder, self._store, self._source = gallery, embedder, store, source
        self._get_sample_fields = get_sample_fields

    def evaluate(self, track: Track, active_tracks: Collection[Track]) -> None:
        """Update the decision of a track that continues."""
        if track.identity is not None:
            self._confirm_identity(track)
        elif self._update_evidence(track):
            self._decide(track, active_tracks, is_final=False)

    def finalize(self, track: Track, active_tracks: Collection[Track]) -> None:
        """Make the last decision of a track that has ended, and is no longer among `active_tracks`."""
        if track.identity is None:
            if track.latest.time > track.evidence.time or not track.evidence:
                self._update_evidence(track)
            if track.evidence:
                self._decide(track, active_tracks, is_final=True)
        if track.identity is not None:
            # The final window is often cropped by the image border, so it cannot revoke an identity.
            track.decision = track.identifying_decision
            for other in filter(track.overlaps, active_tracks):
                other.concurrent_identities.add(track.identity)

    def _embed_frames(self, track: Track, seconds: float) -> tuple[FloatArray, float] | None:
        try:
            (embedding,), (quality,) = self._embedder.embed_with_quality([track.build_walk(seconds)])
        except UnusableWalk as error:
            track.refusal = str(error)
            return None
        track.refusal = None
        return embedding, float(quality)

    def _update_evidence(self, track: Track) -> bool:
        evidence, time = track.evidence, track.latest.time
        if result := self._embed_frames(track, max(time - evidence.segment_start_time, WINDOW_SECONDS)):
            evidence.update_segment(*result)
        evidence.advance_to(time)
        return result is not None

    def _decide(self, track: Track, active_tracks: Collection[Track], *, is_final: bool) -> None:
        visible_identities = {
            other.identity for other in active_tracks if other.identity and track.overlaps(other)
        }
        fpir, gallery = track.budget.allocate(is_final=is_final), self._gallery
        embeddings, weights = track.evidence.get_group()
        arguments: dict[str, Any] = {
            "weights": weights,
            "recording": track.evidence.recording if len(weights) > 1 else None,
            "source": self._source,
            "exclude": sorted(track.concurrent_identities | visible_identities),
            "target_fpir": fpir or MIN_FPIR,
        }
        decision = gallery.identify_group(embeddings, **arguments)
        if fpir is None and decision.status is Status.KNOWN:
            decision = downgrade_to_unsure(decision)
        elif self._should_store(track, decision, is_final):
            with gallery.transaction():
                # Another writer may have changed the answer since.
                decision = gallery.identify_group(embeddings, **arguments)
                if self._should_store(track, decision, is_final):
                    arguments |= self._get_sample_fields(track)
                    decision = gallery.enroll_group(embeddings, store_mean=True, **arguments)
            track.sample_id = decision.sample_id
        if decision.identity is not None:
            # That track is not concurrent, so the tracker has probably assigned the person a new id.
            for previous in [other for other in active_tracks if other.identity == decision.identity]:
                previous.revoke_identity()
        track.decision, track.identifying_decision = decision, None if decision.identity is None else decision

    def _should_store(self, track: Track, decision: Decision, is_final: bool) -> bool:
        if track.sample_id is not None or self._store is Storing.NOTHING:
            return False
        is_conclusive = is_final or (
            decision.status is Status.NEW and track.evidence.update_count >= _MIN_UPDATES_FOR_NEW_IDENTITY
        )
        return decision.status is Status.KNOWN or (self._store is Storing.EVERYONE and is_conclusive)

    def _confirm_identity(self, track: Track) -> None:
        """Detect id switches between crossing people, which cause no jump in position."""
        if not (result := self._embed_frames(track, WINDOW_SECONDS)):
            return
        latest = self._gallery.identify(result[0], source=self._source)
        support = sum(c.probability for c in latest.candidates if c.identity == track.identity)
        if support >= _MIN_CONFIRMATION_PROBABILITY:
            track.decision = track.identifying_decision
        elif track.is_identity_withheld or latest.status is Status.KNOWN:
            track.revoke_identity()
        else:
            track.decision = downgrade_to_unsure(latest)
