"""`check_gallery` and `repair_gallery`. docs/recovery.md describes the method."""

import os
from dataclasses import dataclass
from pathlib import Path

from gaitsdk.errors import StoreError, StoreUnavailable
from gaitsdk.gallery.exports import validate_output_path
from gaitsdk.results import json_result
from gaitsdk.stores import Location, StoreOptions, is_database, open_store, validate_file_path
from gaitsdk.stores.reconstruction import Reconstruction
from gaitsdk.stores.row_scan import scan_database, scan_file
from gaitsdk.stores.row_selection import Selection, select_rows
from gaitsdk.stores.sqlite_copy import write_gallery_file


@json_result
@dataclass(frozen=True)
class CheckReport:
    """`sample_count` is the number of samples that `repair_gallery` would recover."""

    format_version: int
    sample_count: int
    problems: tuple[str, ...]

    @property
    def is_intact(self) -> bool:
        return not self.problems


@json_result
@dataclass(frozen=True)
class RepairReport:
    """The contents of a repaired gallery, and how it differs from the original.

    `is_complete` is true if no loss was found. `lost_sample_count` is None if the original count is lost.
    `generated_names` replace names that were lost. `unassigned_sample_ids` became unsure samples.
    """

    is_complete: bool
    sample_count: int
    identity_count: int
    lost_sample_count: int | None
    generated_names: tuple[str, ...]
    unassigned_sample_ids: tuple[int, ...]
    problems: tuple[str, ...]


def check_gallery(
    location: Location, *, schema: str | None = None, timeout: float = StoreOptions.timeout
) -> CheckReport:
    """Verify a stored gallery's structure, checksums, digest and invariants, without changing it.

    Args:
        location: A gallery's file, or a `postgresql://` URL.
        schema: The PostgreSQL schema that holds the gallery.
        timeout: Seconds to wait for a lock or a server.

    Returns:
        A report with one message for each problem. Corruption is reported, not raised.

    Raises:
        GalleryNotFound: There is nothing at `location`.
        StoreUnavailable: The file stayed locked, or the server did not answer.
        StoreError: It is not a gallery, cannot be read, or has a newer format.
    """
    options = StoreOptions(read_only=True, timeout=timeout, schema=schema)
    selection = _read_rows(location, options)
    reconstruction = Reconstruction(selection)
    problems = selection.problems + reconstruction.losses
    format_version, sample_count = selection.format_version, reconstruction.sample_count
    del selection, reconstruction  # Frees their rows before the gallery is read again.
    try:
        with open_store(location, options) as store:
            store.read_record(with_payloads=True)
            store.read_unverified_rows()  # Fails if any table lacks a column.
    except StoreUnavailable:
        raise
    except StoreError as error:
        problems.append(f"Reading it fails: {error}")
    return CheckReport(format_version, sample_count, tuple(problems))


def repair_gallery(
    location: Location,
    output_path: str | os.PathLike[str],
    *,
    overwrite: bool = False,
    schema: str | None = None,
    timeout: float = StoreOptions.timeout,
) -> RepairReport:
    """Recover everything intact from a gallery into a new private file. The source is not changed.

    Args:
        location: A gallery's file, or a `postgresql://` URL.
        output_path: The gallery file to write. It appears complete or not at all.
        overwrite: Whether to replace an existing file at `output_path`.
        schema: The PostgreSQL schema that holds the gallery.
        timeout: Seconds to wait for a lock or a server.

    Returns:
        A report of what was recovered and what was lost.

    Raises:
        Conflict: `output_path` is the source, or it exists and `overwrite` is false.
        StoreError: As for `check_gallery`, or `output_path` cannot be written.
    """
    options = StoreOptions(read_only=True, timeout=timeout, schema=schema)
    source = location if is_database(location) else Path(validate_file_path(location)).expanduser()
    target = validate_output_path(output_path, source, overwrite=overwrite)
    selection = _read_rows(location, options)
    result = Reconstruction(selection)
    write_gallery_file(target, result.settings, result.record)
    return RepairReport(
        is_complete=not result.losses,
        sample_count=result.sample_count,
        identity_count=sum(identity.merged_into is None for identity in result.record.identities),
        lost_sample_count=result.lost_sample_count,
        generated_names=tuple(result.generated_names),
        unassigned_sample_ids=tuple(result.unassigned_sample_ids),
        problems=(*selection.problems, *result.losses),
    )


def _read_rows(location: Location, options: StoreOptions) -> Selection:
    # `open_store` also rejects a schema that is given with a file.
    if is_database(location) or options.schema is not None:
        with open_store(location, options) as store:
            return select_rows(scan_database(store))
    return select_rows(scan_file(validate_file_path(location), options.timeout))
