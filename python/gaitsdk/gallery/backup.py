"""The `Gallery` methods that copy a gallery to a file and import one."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from gaitsdk import validation
from gaitsdk.gallery.base import GalleryBase
from gaitsdk.state.imports import plan_import
from gaitsdk.state.records import ChangeSet, GalleryRecord, to_sequence
from gaitsdk.state.settings import check_same_embedder, check_same_pose_model
from gaitsdk.stores import Location

if TYPE_CHECKING:
    from gaitsdk.gallery.exports import Export

T = TypeVar("T")


class BackupMethods(GalleryBase):
    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write a private copy that `Gallery(path)` opens. The file appears complete or not at all.

        Args:
            path: The file to write.
            overwrite: Replace an existing file.

        Raises:
            Conflict: `path` exists and `overwrite` is false, or it is the gallery's own file.
            StoreError: The file could not be written.
        """
        from gaitsdk.gallery.exports import validate_output_path
        from gaitsdk.gallery.statistics_cache import encode_statistics
        from gaitsdk.stores.sqlite_copy import write_gallery_file

        output_path = validate_output_path(path, self._manager.location, overwrite=overwrite)
        state = self._state
        # With the caches, the copy decides exactly as this gallery does.
        record, caches = self._read_record(
            lambda: (encode_statistics(self._engine, state.get_counts().samples), state.serialize_index())
        )
        write_gallery_file(output_path, self._manager.settings, record, *caches)

    def export(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write everything to a private `.npz`, which NumPy alone can read and `import_from` accepts.

        Args:
            path: The file to write. It must end in `.npz`.
            overwrite: Replace an existing file.

        Raises:
            Conflict: `path` exists and `overwrite` is false.
            OSError: The file could not be written.
        """
        from gaitsdk.gallery.exports import Export, validate_output_path, write_export

        output_path = validate_output_path(path, self._manager.location, overwrite=overwrite)
        write_export(output_path, Export(self._manager.settings, self._read_record(lambda: None)[0]))

    def import_from(self, source: "Location | Export", *, merge: bool = False) -> list[int]:
        """Add everything from an export or another gallery, all or nothing.

        Args:
            source: The path of an export, or another gallery's path or URL.
            merge: Join identities that have the same name, and skip samples that are already here.

        Returns:
            The ids of the added samples.

        Raises:
            Conflict: A name or a sample is in both, and `merge` is false.
            EmbedderMismatch: The source was filled by another embedder or pose model.
            EmbeddingFileError: The export is missing or corrupt.
        """
        from gaitsdk.gallery.exports import Export, read_export

        settings, record = source if isinstance(source, Export) else read_export(source)
        check_same_embedder(self.embedder_name, settings.embedder)
        check_same_pose_model(self._manager.settings.pose_model, settings.pose_model)
        if record.samples:
            validation.check_vectors(self._to_matrix(record.samples.vectors))

        def plan() -> tuple[ChangeSet, list[int]]:
            change = plan_import(self._state, record, merge=merge)
            return change, list(to_sequence(change.added.ids)) if change.added else []

        return self._manager.write(plan)

    def _read_record(self, read_extra: Callable[[], T]) -> tuple[GalleryRecord, T]:
        """Return the whole gallery with its payloads, and what `read_extra` returns at the same moment."""
        payloads: dict[int, bytes] = {}
        while True:
            record, extra = self._manager.read_exclusively(lambda: (self._state.to_record(), read_extra()))
            record.check_invariants()
            required = [a for a in record.attachments if a.payload_checksum is not None]
            payloads |= self._manager.read_payloads([a for a in required if a.id not in payloads])
            # Otherwise another writer has erased one since the record was taken.
            if all(attachment.id in payloads for attachment in required):
                return record._replace(payloads={a.id: payloads[a.id] for a in required}), extra
