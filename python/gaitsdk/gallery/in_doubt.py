"""Samples whose commit may or may not have succeeded, so that a repeated call stores none twice."""

import hashlib

from gaitsdk.state.gallery_state import GalleryState
from gaitsdk.state.records import SampleBatch, to_sequence
from gaitsdk.validation import FloatArray


class InDoubtWrites:
    def __init__(self) -> None:
        # The id and time of each sample, by a digest of its vector.
        self._samples: dict[bytes, list[tuple[int, float]]] = {}

    def add(self, batch: SampleBatch | None) -> None:
        if batch:
            rows = zip(to_sequence(batch.ids), to_sequence(batch.times), batch.vectors, strict=True)
            for sample_id, time, vector in rows:
                self._samples.setdefault(_hash_vector(vector), []).append((sample_id, time))

    def contains_any(self, vectors: FloatArray) -> bool:
        return bool(self._samples) and any(_hash_vector(vector) in self._samples for vector in vectors)

    def find_stored_ids(self, vectors: FloatArray, state: GalleryState) -> list[int]:
        """Return the in-doubt samples with these vectors whose commit did succeed."""
        stored_ids = set()
        for digest in set(map(_hash_vector, vectors)) if self._samples else ():
            for sample_id, time in self._samples.get(digest, ()):
                # If the commit failed, another device may have used the id since.
                if state.has_sample(sample_id):
                    stored = state.get_samples([sample_id])
                    if stored.times[0] == time and _hash_vector(stored.vectors[0]) == digest:
                        stored_ids.add(sample_id)
        return sorted(stored_ids)


def _hash_vector(vector: FloatArray) -> bytes:
    return hashlib.blake2b(vector.tobytes(), digest_size=16).digest()
