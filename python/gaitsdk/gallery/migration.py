"""Embedding a gallery's stored poses again, with another embedder."""

import shutil
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from gaitsdk.decisions.models import load_model
from gaitsdk.embedder import Embedder
from gaitsdk.errors import Conflict, InvalidArgument, UnusableWalk
from gaitsdk.gallery.exports import Export, validate_output_path
from gaitsdk.poses.serialization import deserialize_walk
from gaitsdk.results import json_result
from gaitsdk.state import mutations
from gaitsdk.state.attachments import AttachmentKind
from gaitsdk.state.gallery_state import GalleryState
from gaitsdk.state.records import ChangeSet, GalleryRecord, NextIds, SampleBatch, to_sequence
from gaitsdk.state.settings import DEFAULT_MODEL, Settings
from gaitsdk.stores import Location, StoreOptions, is_database, open_store
from gaitsdk.stores.sqlite_copy import write_gallery_file

# The first describes the old embedder's vectors, and the second holds decisions that were made from them.
_OBSOLETE_KINDS = (AttachmentKind.BACKGROUND, AttachmentKind.REQUEST)


@json_result
@dataclass(frozen=True)
class MigrationReport:
    """The result of `migrate_gallery`.

    Attributes:
        embedder: The name of the new embedder.
        sample_count: The number of samples that were embedded again.
        dropped_sample_ids: The samples that had no poses, or whose poses the new embedder refused.
        dropped_identities: The identities that were left with no sample.
    """

    embedder: str
    sample_count: int
    dropped_sample_ids: tuple[int, ...]
    dropped_identities: tuple[str, ...]


def migrate_gallery(
    gallery: Location,
    output: Location | None = None,
    *,
    embedder: Embedder | None = None,
    drop_missing: bool = False,
    overwrite: bool = False,
    on_sample: Callable[[], object] = lambda: None,
) -> MigrationReport:
    """Embed the poses that a gallery has kept with another embedder, keeping names, ids and labels.

    Args:
        gallery: The path or URL of a gallery that was filled with `keep_poses=True`.
        output: The path or URL of the new gallery. By default a file is replaced, while its writers wait.
        embedder: The new embedder. The default is `Embedder()`.
        drop_missing: Omit the samples that cannot be embedded again, and the identities left with none.
        overwrite: Replace an existing file at `output`.
        on_sample: Called after each sample, to show progress.

    Returns:
        What was migrated and dropped.

    Raises:
        Conflict: A sample cannot be embedded again and `drop_missing` is false, or `output` is in use.
        InvalidArgument: `gallery` is a database and there is no `output`.
        StoreError: A gallery cannot be read or written.
    """
    embedder = embedder or Embedder()
    if output is None and is_database(gallery):
        raise InvalidArgument(
            "A database is not migrated in place.",
            parameter="output",
            remedy="Pass {} with a file's path, or the URL of an unused schema.",
        )
    with open_store(gallery, StoreOptions(read_only=output is not None, create=False)) as store:
        if output is None:
            # The lock is held until the file is replaced, so that no write is lost in between.
            store.lock(time.monotonic() + store.options.timeout)
        elif not is_database(output):
            output = validate_output_path(output, store.location, overwrite=overwrite)
        with open_store(gallery, StoreOptions(read_only=True)) as reader:
            settings, record = reader.read_record(with_payloads=True)
        record, report = _embed_record(record, embedder, on_sample, drop_missing=drop_missing)
        settings = _update_settings(settings, embedder)
        if output is not None and is_database(output):
            _fill_database(output, Export(settings, record))
        elif output is None:
            _replace_file(Path(store.location).resolve(), Export(settings, record))
        else:
            write_gallery_file(Path(output), settings, record)
    return report


def _embed_record(
    record: GalleryRecord, embedder: Embedder, on_sample: Callable[[], object], *, drop_missing: bool
) -> tuple[GalleryRecord, MigrationReport]:
    batch = record.samples or SampleBatch.create_empty()
    poses = [a for a in record.attachments if a.kind == AttachmentKind.POSES]
    # A sample's own poses take precedence over those of its sighting.
    payload_ids = {a.sample_id: a.id for a in sorted(poses, key=lambda a: a.parent_id is None)}
    # The samples to drop keep a placeholder until they are removed with everything that depends on them.
    vectors, causes = np.ones((len(batch.ids), embedder.dimension), np.float32), {}
    for row, sample_id in enumerate(to_sequence(batch.ids)):
        try:
            if sample_id not in payload_ids:
                raise UnusableWalk("It has no poses, which a gallery keeps only with keep_poses=True.")
            vectors[row] = embedder.embed(deserialize_walk(record.payloads[payload_ids[sample_id]]))
        except UnusableWalk as error:
            causes[sample_id] = str(error)
        on_sample()
    if causes and (not drop_missing or len(causes) == len(vectors)):
        sample_id, cause = next(iter(causes.items()))
        raise Conflict(
            f"{len(causes):,} of {len(vectors):,} samples cannot be embedded again, so nothing was changed. "
            f"Sample {sample_id}: {cause}",
            parameter="drop_missing" if len(causes) < len(vectors) else None,
            value=True,
            remedy="Pass {} to omit them.",
        )
    record, state = _embed_sightings(record, embedder), GalleryState()
    state.load(record._replace(samples=batch._replace(vectors=vectors) if len(vectors) else None), b"")
    change = mutations.plan_removal(state, list(causes)) if causes else ChangeSet()
    change.removed_attachments = [a.id for a in record.attachments if a.kind in _OBSOLETE_KINDS]
    mutations.cascade_removals(state, change)
    dropped_identities = tuple(state.names[i] for i in change.removed_identities)
    state.apply(change)
    report = MigrationReport(embedder.name, len(vectors) - len(causes), tuple(causes), dropped_identities)
    return state.to_record(), report


def _embed_sightings(record: GalleryRecord, embedder: Embedder) -> GalleryRecord:
    """Replace each sighting's embedding with one from its poses, or else drop the embedding."""
    pose_ids = {a.parent_id: a.id for a in record.attachments if a.kind == AttachmentKind.POSES}
    attachments, payloads = list(record.attachments), dict(record.payloads)
    for index, attachment in enumerate(attachments):
        if attachment.kind == AttachmentKind.SIGHTING and payloads.pop(attachment.id, None) is not None:
            checksum = None
            if attachment.id in pose_ids:
                with suppress(UnusableWalk):
                    embedding = embedder.embed(deserialize_walk(payloads[pose_ids[attachment.id]]))
                    payloads[attachment.id] = embedding.astype("<f4").tobytes()
                    checksum = zlib.crc32(payloads[attachment.id])
            attachments[index] = attachment._replace(payload_checksum=checksum)
    return record._replace(attachments=attachments, payloads=payloads)


def _update_settings(settings: Settings, embedder: Embedder) -> Settings:
    """A decision model that was trained for the old embedder gives way to the default."""
    settings = replace(settings, embedder=embedder.name)
    if settings.model != DEFAULT_MODEL and Path(settings.model).is_file():
        model = load_model(settings.model)
        if model.embedder in (None, embedder.name) and model.dimension in (None, embedder.dimension):
            return settings
    return replace(settings, model=DEFAULT_MODEL, model_digest=None)


def _replace_file(path: Path, export: Export) -> None:
    """Keep the group and the mode, by which several users may share the file."""
    status = path.stat()
    write_gallery_file(path, *export)
    if path.stat().st_gid != status.st_gid:
        shutil.chown(path, group=status.st_gid)
    path.chmod(status.st_mode)


def _fill_database(url: Location, export: Export) -> None:
    with open_store(url, StoreOptions()) as store:
        if store.lock(time.monotonic() + store.options.timeout).next_ids != NextIds():
            raise Conflict(f"{store.name} already holds a gallery. Choose an unused schema.")
        store.write_settings(export.settings)
        store.write_change(export.record.to_change_set())
        store.commit()
