"""Converting between records and table rows."""

import json
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from gaitsdk.state.records import (
    NO_DETAILS,
    Assignments,
    Attachment,
    Identity,
    SampleBatch,
    SampleDetails,
    to_sequence,
)
from gaitsdk.stores.schema import Row

_STORED_FLOAT, _STORED_ID = np.dtype("<f4"), np.dtype("<i8")


def encode_identities(identities: Iterable[Identity]) -> Iterator[Row]:
    return ((i.id, i.name, int(i.named_by_user), i.merged_into) for i in identities)


def decode_identities(rows: Iterable[Row]) -> list[Identity]:
    return sorted([tuple.__new__(Identity, (row[0], row[1], bool(row[2]), row[3])) for row in rows])


def encode_assignments(assignments: Assignments) -> Iterator[Row]:
    return zip(*(np.asarray(column, np.int64).tolist() for column in assignments), strict=True)


def decode_assignments(rows: Sequence[Row]) -> Assignments:
    ids, identity_ids, by_user = np.array([row[:3] for row in rows], np.int64).reshape(-1, 3).T
    return Assignments(ids, identity_ids, by_user.astype(bool))


def encode_attachments(attachments: Iterable[Attachment]) -> Iterator[Row]:
    return ((a.id, a.kind, _normalize_time(a.time), *a[3:]) for a in attachments)


def decode_attachments(rows: Iterable[Row]) -> list[Attachment]:
    return sorted(Attachment(*row[:-1]) for row in rows)


def encode_samples(batch: SampleBatch) -> Iterator[Row]:
    vectors = batch.vectors.astype(_STORED_FLOAT, copy=False)
    for sample_id, identity_id, by_user, time, vector in zip(
        *map(to_sequence, batch[:4]), vectors, strict=True
    ):
        metadata, recording, excluded, source = batch.details.get(sample_id, NO_DETAILS)
        yield (
            sample_id,
            identity_id,
            int(by_user),
            _normalize_time(time),
            vector.tobytes(),
            metadata,
            recording,
            json.dumps(excluded) if excluded else None,
            source,
        )


def decode_samples(pages: Iterable[Sequence[Row]], max_count: int, dimension: int) -> SampleBatch:
    """Return the samples in these non-empty pages of rows, with the identities that they were stored with."""
    ids, identity_ids, by_user, times = (np.empty(max_count, t) for t in (np.int64, np.int64, bool, float))
    vectors, count = np.empty((max_count, dimension), np.float32), 0
    details: dict[int, SampleDetails] = {}
    for rows in pages:
        part = slice(count, count := count + len(rows))
        if count > max_count:
            raise ValueError(f"it has more than its {max_count} samples")
        columns = list(zip(*rows, strict=True))
        ids[part], identity_ids[part], by_user[part], times[part] = columns[:4]
        vectors[part] = np.frombuffer(b"".join(columns[4]), _STORED_FLOAT).reshape(len(rows), dimension)
        if any(map(any, columns[5:9])):
            details.update((row[0], _decode_details(*row[5:9])) for row in rows if any(row[5:9]))
    return SampleBatch(
        ids[:count], identity_ids[:count], by_user[:count], times[:count], vectors[:count], details
    )


def encode_ids(ids: Sequence[int]) -> bytes:
    return np.array(ids, _STORED_ID).tobytes()


def decode_ids(blobs: Iterable[bytes | None], end_id: int) -> list[int]:
    """Return the distinct ids below `end_id`, in ascending order."""
    ids = np.unique(np.frombuffer(b"".join(filter(None, blobs)), _STORED_ID))
    selected_ids: list[int] = ids[ids < end_id].tolist()
    return selected_ids


def _decode_details(
    metadata: str | None, recording: str | None, excluded: str | None, source: str | None
) -> SampleDetails:
    return SampleDetails(metadata, recording, tuple(json.loads(excluded)) if excluded else (), source)


def _normalize_time(time: float) -> float:
    # SQLite reads -0.0 back as 0.0, which would fail the checksum.
    return float(time) + 0.0
