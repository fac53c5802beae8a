"""The `Gallery` methods that list and assess its content."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING

from gaitsdk import validation
from gaitsdk.errors import InvalidArgument
from gaitsdk.gallery.base import GalleryBase
from gaitsdk.results import Sample
from gaitsdk.state.attachments import AttachmentKind
from gaitsdk.state.records import NO_DETAILS, UNASSIGNED_ID, Attachment
from gaitsdk.validation import Name

if TYPE_CHECKING:
    from gaitsdk.decisions.health import Health
    from gaitsdk.poses import Walk


class InspectionMethods(GalleryBase):
    def identities(self) -> list[str]:
        """Return the name of every identity, oldest first."""
        state = self._state
        return self._manager.read_latest(lambda: [state.names[i] for i in state.get_identity_ids()])

    def sample(self, sample_id: int) -> Sample:
        """Return the sample with this id.

        Raises:
            NotFound: The gallery has no such sample.
        """
        ids = [validation.validate_sample_id(sample_id)]

        def find_sample() -> Sample:
            self._state.require_samples(ids)
            return self._build_samples(ids)[0]

        return self._manager.read_latest(find_sample)

    def samples(self, identity: Name) -> list[Sample]:
        """Return the samples of the identity with this name, in the order of storing.

        Raises:
            NotFound: The gallery has no such identity.
        """
        name, state = validation.validate_name(identity), self._state
        return self._manager.read_latest(
            lambda: self._build_samples(state.get_sample_ids(state.require_identity_id(name)).tolist())
        )

    def unsure(self) -> list[Sample]:
        """Return the samples that `enroll` stored without an identity, in the order of storing."""
        state = self._state
        return self._manager.read_latest(
            lambda: self._build_samples(state.get_sample_ids(UNASSIGNED_ID).tolist())
        )

    def get_poses(self, sample_id: int) -> "Walk | None":
        """Return the walk that was kept with this sample under `keep_poses`, or None.

        Raises:
            NotFound: The gallery has no such sample.
        """
        from gaitsdk.poses.serialization import deserialize_walk

        ids = [validation.validate_sample_id(sample_id)]

        def find_attachments() -> list[Attachment]:
            self._state.require_samples(ids)
            return [
                a for a in self._state.attachments.find("sample_id", *ids) if a.kind == AttachmentKind.POSES
            ]

        payloads = self._manager.read_payloads(self._manager.read_latest(find_attachments))
        return next(map(deserialize_walk, payloads.values()), None)

    def health(self) -> "Health":
        """Measure how well the embeddings separate these identities, by holding out each recording in turn.

        Returns:
            The rates, and the likely duplicate identities and wrong labels.
        """
        from gaitsdk.decisions.health import measure_health

        return self._manager.read_exclusively(measure_health, self._engine)

    def __len__(self) -> int:
        """Return the number of identities."""
        return self._manager.read_latest(self._state.count_identities)

    def __contains__(self, identity: object) -> bool:
        """Return whether this name or alias resolves to an identity."""
        try:
            return (
                self._manager.read_latest(self._state.find_identity_id, validation.validate_name(identity))
                is not None
            )
        except InvalidArgument:
            return False

    def _build_samples(self, sample_ids: Sequence[int]) -> list[Sample]:
        if not sample_ids:
            return []
        batch, samples = self._state.get_samples(sample_ids), []
        for row, sample_id in enumerate(sample_ids):
            metadata, recording, _, source = batch.details.get(sample_id, NO_DETAILS)
            samples.append(
                Sample(
                    sample_id,
                    self._state.names.get(batch.identity_ids[row]),
                    batch.vectors[row],
                    float(batch.times[row]),
                    json.loads(metadata) if metadata else None,
                    recording,
                    bool(batch.by_user[row]),
                    source,
                )
            )
        return samples
