"""A whole gallery as one `.npz`, which NumPy alone can read. docs/file-format.md lists its arrays."""

import os
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from gaitsdk import validation
from gaitsdk.errors import Conflict, EmbeddingFileError, InvalidArgument
from gaitsdk.io.arrays import IndexedStrings, read_arrays, write_arrays
from gaitsdk.state.records import (
    UNASSIGNED_ID,
    Attachment,
    GalleryRecord,
    Identity,
    NextIds,
    SampleBatch,
    SampleDetails,
)
from gaitsdk.state.settings import Settings
from gaitsdk.stores import Location, StoreOptions, is_database, open_store, validate_file_path

FORMAT_VERSION = 2
SUFFIX = ".npz"

_COLUMNS = {"sample_id": np.int64, "person_id": np.int64, "labelled_by_user": np.bool_, "time": np.float64}
# Leaves room to continue counting in 64 bits.
_MAX_ID = 1 << 62


class Export(NamedTuple):
    settings: Settings
    record: GalleryRecord


class _VersionedManifest(msgspec.Struct):
    format: int


class _Manifest(_VersionedManifest):
    """All that is not a column of numbers. The field names are stored, and format 1 lacks the last three."""

    settings: Settings
    next_person: int
    next_sample: int
    people: list[Identity]
    details: dict[int, SampleDetails]
    next_attachment: int = 1
    attachments: list[Attachment] = []
    payload_sizes: dict[int, int] = {}


def validate_output_path(location: Location, gallery_location: Location | None, *, overwrite: bool) -> Path:
    """Return the path to which a copy of the gallery at `gallery_location` may be written."""
    if is_database(location):
        raise InvalidArgument(
            "A copy is written to a file. To fill a database, open it and import the gallery."
        )
    path = Path(validate_file_path(location)).expanduser()
    if path.exists():
        own_path = Path(gallery_location) if gallery_location and not is_database(gallery_location) else None
        if own_path and own_path.exists() and path.samefile(own_path):
            raise Conflict(f"{str(path)!r} is the gallery's own file. Choose another path.")
        if not overwrite:
            raise Conflict(
                f"{str(path)!r} exists.",
                parameter="overwrite",
                value=True,
                remedy="Choose another path, or pass {}.",
            )
    return path


def write_export(path: Path, export: Export) -> None:
    if path.suffix.lower() != SUFFIX:
        raise InvalidArgument(f"The path of an export must end in {SUFFIX}, unlike {str(path)!r}.")
    identities, samples, attachments, payloads, next_ids = export.record
    batch = samples or SampleBatch.create_empty()
    manifest = _Manifest(
        FORMAT_VERSION,
        export.settings,
        next_ids.identity,
        next_ids.sample,
        list(identities),
        batch.details,
        next_ids.attachment,
        list(attachments),
        {attachment_id: len(payload) for attachment_id, payload in payloads.items()},
    )
    name_indices = np.searchsorted([UNASSIGNED_ID, *(i.id for i in identities)], batch.identity_ids)
    columns = zip(_COLUMNS.items(), batch, strict=False)
    write_arrays(
        path,
        {
            "embeddings": batch.vectors,
            "identity": IndexedStrings(["", *(identity.name for identity in identities)], name_indices),
            **{name: np.asarray(column, dtype) for (name, dtype), column in columns},
            "gallery": np.frombuffer(msgspec.json.encode(manifest), np.uint8),
            "payloads": np.frombuffer(b"".join(payloads.values()), np.uint8),
        },
    )


def read_export(source: Location) -> Export:
    """Read an export, or a gallery's file or database."""
    if is_database(source) or not os.fspath(source).lower().endswith(SUFFIX):
        with open_store(source, StoreOptions(read_only=True)) as store:
            return Export(*store.read_record(with_payloads=True))
    arrays = read_arrays(source, ("gallery", "embeddings", *_COLUMNS), ("payloads",), EmbeddingFileError)
    try:
        manifest_json = arrays["gallery"].tobytes()
        format_version = msgspec.json.decode(manifest_json, type=_VersionedManifest).format
        if not 1 <= format_version <= FORMAT_VERSION:
            raise EmbeddingFileError(
                f"{str(source)!r} has export format {format_version}, and this version reads formats 1 to "
                f"{FORMAT_VERSION}. Upgrade gaitsdk."
            )
        return _validate_export(msgspec.json.decode(manifest_json, type=_Manifest), arrays)
    except (ValueError, TypeError, OverflowError, msgspec.DecodeError) as error:
        raise EmbeddingFileError(f"{str(source)!r} is a corrupt export ({error}). Export it again.") from None


def _validate_export(manifest: _Manifest, arrays: dict[str, Any]) -> Export:
    """Apply the checks of a caller's arguments, except that any stored time is accepted."""
    samples = None
    if arrays["embeddings"].shape != (0, 0):
        vectors = validation.validate_matrix(arrays["embeddings"], None)
        validation.check_vectors(vectors)
        ids, identity_ids, by_user, times = (
            arrays[name].astype(dtype, casting="safe").reshape(-1) for name, dtype in _COLUMNS.items()
        )
        samples = SampleBatch(ids, identity_ids, by_user, times, vectors, manifest.details)
        if not np.isin(list(manifest.details), ids).all():
            raise ValueError("it has the details of a missing sample")
    for identity in manifest.people:
        validation.validate_name(identity.name)
    for metadata, recording, excluded, source in manifest.details.values():
        validation.validate_metadata(metadata and msgspec.json.decode(metadata))
        validation.validate_recording(recording)
        validation.validate_source(source)
        if not all(UNASSIGNED_ID < identity_id < manifest.next_person for identity_id in excluded):
            raise ValueError("a sample excludes an identity that never existed")
    next_ids = NextIds(manifest.next_person, manifest.next_sample, manifest.next_attachment)
    if not all(0 < next_id < _MAX_ID for next_id in next_ids):
        raise ValueError("its ids are out of range")
    validation.validate_fpir(manifest.settings.target_fpir)
    payloads = _split_payloads(manifest, arrays.get("payloads", np.empty(0)))
    record = GalleryRecord(manifest.people, samples, manifest.attachments, payloads, next_ids)
    record.check_invariants()
    return Export(manifest.settings, record)


def _split_payloads(manifest: _Manifest, content: Any) -> dict[int, bytes]:
    payloads, offset = {}, 0
    for attachment_id, size in manifest.payload_sizes.items():
        payloads[attachment_id] = content.reshape(-1)[offset : (offset := offset + size)].tobytes()
    expected = {a.id: a.payload_checksum for a in manifest.attachments if a.payload_checksum is not None}
    if expected != {attachment_id: zlib.crc32(payload) for attachment_id, payload in payloads.items()}:
        raise ValueError("an attachment's payload is missing or fails its checksum")
    return payloads
