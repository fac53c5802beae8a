"""The `Gallery` methods that erase."""

from gaitsdk import validation
from gaitsdk.gallery.base import GalleryBase, SampleIds, validate_sample_ids
from gaitsdk.gallery.sightings import find_plausible_sighting_ids
from gaitsdk.results import Removal
from gaitsdk.state import mutations
from gaitsdk.state.records import ChangeSet
from gaitsdk.validation import Name


class ErasureMethods(GalleryBase):
    def remove(self, identity: Name, *, dry_run: bool = False) -> Removal:
        """Erase an identity, its aliases, and the unsure samples and automatic identities plausibly theirs.

        That can include other people's anonymous samples. An identity that the user has named, or assigned a
        sample to, is never erased along with another.

        Args:
            identity: Its name or an alias.
            dry_run: Only report what would be erased.

        Returns:
            What was erased.

        Raises:
            NotFound: The gallery has no such identity.
        """
        from gaitsdk.decisions.erasure import find_related_data

        name, state = validation.validate_name(identity), self._state

        def find_removal() -> Removal:
            identity_id = state.require_identity_id(name)
            unsure_ids, automatic_ids, protected_ids = find_related_data(self._engine, identity_id)
            return Removal(
                state.names[identity_id],
                tuple(state.get_sample_ids(identity_id).tolist()),
                tuple(unsure_ids),
                tuple(state.names[i] for i in protected_ids),
                tuple(state.names[i] for i in automatic_ids),
                tuple(sorted(j for i in automatic_ids for j in state.get_sample_ids(i).tolist())),
            )

        def plan() -> tuple[ChangeSet, Removal]:
            removal = find_removal()
            sample_ids = sorted(removal.sample_ids + removal.unsure_sample_ids + removal.automatic_sample_ids)
            change = mutations.plan_removal(state, sample_ids)
            change.removed_attachments = sorted(sighting_ids & state.attachments.by_id.keys())
            return change, removal

        if dry_run:
            return self._manager.read_exclusively(find_removal)
        # This reads payloads from the store, which a plan must not do.
        sighting_ids = find_plausible_sighting_ids(self._manager, name)
        return self._manager.write(plan)

    def remove_samples(self, sample_ids: SampleIds) -> None:
        """Erase samples. An identity that is left with none is removed.

        Args:
            sample_ids: One id or several.

        Raises:
            NotFound: The gallery has no such sample. None is erased.
        """
        ids = validate_sample_ids(sample_ids)

        def plan() -> tuple[ChangeSet, None]:
            self._state.require_samples(ids)
            return mutations.plan_removal(self._state, ids), None

        if ids:
            self._manager.write(plan)

    def apply_retention(self) -> list[int]:
        """Erase what the retention policy no longer allows. Opening and writing do so too.

        Returns:
            The ids of the erased samples.
        """
        return self._manager.apply_retention()
