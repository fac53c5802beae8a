"""The attachments of a gallery, indexed by kind and by the records that they refer to."""

from collections.abc import Iterable, Iterator, Mapping
from enum import StrEnum

from gaitsdk.state.records import Attachment

_IndexKey = tuple[str, str | int | bytes]


class AttachmentKind(StrEnum):
    """These values are stored. docs/file-format.md describes each kind."""

    BACKGROUND = "background"
    POSES = "poses"
    THUMBNAIL = "thumbnail"
    SIGHTING = "sighting"
    SIGHTING_SUBJECT = "sighting_subject"
    SIGHTING_CANDIDATE = "sighting_candidate"
    REJECTION = "rejection"
    REQUEST = "request"


class AttachmentIndex:
    """`by_id` is the primary data. `payloads` holds those that no store holds yet."""

    def __init__(self) -> None:
        self.by_id: dict[int, Attachment] = {}
        self.payloads: dict[int, bytes] = {}
        self._ids_by_key: dict[_IndexKey, set[int]] = {}

    def find(self, field_name: str, value: str | int | bytes) -> list[Attachment]:
        """Return those whose `kind`, `sample_id`, `identity_id` or `parent_id` is `value`, oldest first."""
        ids = self._ids_by_key.get((field_name, value), ())
        return [self.by_id[attachment_id] for attachment_id in sorted(ids)]

    def count(self, kind: str) -> int:
        return len(self._ids_by_key.get(("kind", kind), ()))

    def find_dependent_ids(
        self, sample_ids: Iterable[int], identity_ids: Iterable[int], attachment_ids: Iterable[int]
    ) -> list[int]:
        """Return `attachment_ids` and all attachments that cannot outlive any of these records."""
        ids = set(attachment_ids)
        for field_name, values in (("sample_id", sample_ids), ("identity_id", identity_ids)):
            ids.update(*(self._ids_by_key.get((field_name, value), ()) for value in values))
        parent_ids = ids
        while parent_ids:
            children = (self._ids_by_key.get(("parent_id", parent_id), ()) for parent_id in parent_ids)
            parent_ids = set[int]().union(*children) - ids
            ids = ids | parent_ids
        return sorted(ids)

    def add(self, attachments: Iterable[Attachment], payloads: Mapping[int, bytes]) -> None:
        self.payloads.update(payloads)
        for attachment in attachments:
            self.by_id[attachment.id] = attachment
            for key in _generate_keys(attachment):
                self._ids_by_key.setdefault(key, set()).add(attachment.id)

    def remove(self, attachment_ids: Iterable[int]) -> None:
        """Idempotent: `by_id` is written first when adding and last when removing."""
        for attachment_id in attachment_ids:
            self.payloads.pop(attachment_id, None)
            if attachment := self.by_id.get(attachment_id):
                for key in _generate_keys(attachment):
                    ids = self._ids_by_key.get(key, set())
                    ids.discard(attachment_id)
                    if not ids:
                        self._ids_by_key.pop(key, None)
                del self.by_id[attachment_id]


def _generate_keys(attachment: Attachment) -> Iterator[_IndexKey]:
    for field_name in ("kind", "sample_id", "identity_id", "parent_id"):
        if (value := getattr(attachment, field_name)) is not None:
            yield field_name, value
    if attachment.kind == AttachmentKind.REQUEST:
        yield "header", attachment.header
