"""The `Gallery` methods that return its content one page at a time."""

import json

import numpy as np

from gaitsdk import validation
from gaitsdk.gallery.inspection import InspectionMethods
from gaitsdk.gallery.paging import DEFAULT_PAGE_SIZE, select_page
from gaitsdk.results import Sample
from gaitsdk.results.browsing import IdentitySummary, Page, Summary, TimelineEntry
from gaitsdk.state.attachments import AttachmentKind
from gaitsdk.state.gallery_state import GalleryState
from gaitsdk.state.records import NO_DETAILS, UNASSIGNED_ID
from gaitsdk.state.sightings import decode_sighting_header, find_sighting_ids, get_subject_ids
from gaitsdk.validation import Name


class BrowsingMethods(InspectionMethods):
    def get_summary(self) -> Summary:
        """Return the gallery's counts and settings, in constant time."""

        def build_summary() -> Summary:
            state = self._state
            identity_count, sample_count, unsure_count = state.get_counts()
            counts = identity_count, len(state.automatic_ids), sample_count, unsure_count
            return Summary(*counts, state.dimension, self.embedder_name, self._engine.target_fpir)

        return self._manager.read_latest(build_summary)

    def list_identities(
        self, *, search: str = "", limit: int = DEFAULT_PAGE_SIZE, cursor: str | None = None
    ) -> Page[IdentitySummary]:
        """Return a page of identities: those that the user named first, and each kind newest first.

        Args:
            search: Text that each name must contain, in any letter case.
            limit: The maximum number of identities.
            cursor: The `next_cursor` of the previous page.

        Raises:
            InvalidArgument: `limit` or `cursor` is invalid.
        """
        state, text = self._state, search.casefold()

        def build_page() -> Page[IdentitySummary]:
            matching_ids = [i for i in state.get_identity_ids() if text in state.names[i].casefold()]
            is_named = np.array([i not in state.automatic_ids for i in matching_ids], np.float64)
            rows, next_cursor = select_page(is_named, np.array(matching_ids, np.int64), limit, cursor)
            items = tuple(self._summarize_identity(matching_ids[row]) for row in rows)
            return Page(items, next_cursor, len(matching_ids))

        return self._manager.read_latest(build_page)

    def list_samples(
        self, identity: Name | None, *, limit: int = DEFAULT_PAGE_SIZE, cursor: str | None = None
    ) -> Page[Sample]:
        """Return a page of an identity's samples, with their embeddings, in descending order of id.

        Args:
            identity: The identity's name, or None for the unsure samples.
            limit: The maximum number of samples.
            cursor: The `next_cursor` of the previous page.

        Raises:
            NotFound: The gallery has no such identity.
        """
        state, name = self._state, None if identity is None else validation.validate_name(identity)

        def build_page() -> Page[Sample]:
            ids = state.get_sample_ids(UNASSIGNED_ID if name is None else state.require_identity_id(name))
            rows, next_cursor = select_page(ids.astype(np.float64), ids, limit, cursor)
            return Page(tuple(self._build_samples(ids[rows].tolist())), next_cursor, len(ids))

        return self._manager.read_latest(build_page)

    def get_timeline(
        self, identity: Name, *, limit: int = DEFAULT_PAGE_SIZE, cursor: str | None = None
    ) -> Page[TimelineEntry]:
        """Return a page of the samples and sightings of an identity, latest first.

        Args:
            identity: Its name or an alias.
            limit: The maximum number of entries.
            cursor: The `next_cursor` of the previous page.

        Raises:
            NotFound: The gallery has no such identity.
        """
        state, name = self._state, validation.validate_name(identity)

        def build_page() -> Page[TimelineEntry]:
            identity_id = state.require_identity_id(name)
            columns = state.get_columns(state.get_sample_ids(identity_id))
            # A sighting that left a sample is listed as that sample. The others have their id negated here.
            sighting_ids = [
                i for i in find_sighting_ids(state, identity_id) if not get_subject_ids(state, i)[1]
            ]
            times = np.r_[columns.times, [state.attachments.by_id[i].time for i in sighting_ids]]
            ids = np.r_[columns.ids, -np.array(sighting_ids, np.int64)]
            rows, next_cursor = select_page(times, ids, limit, cursor)
            entries = (
                describe_sample(state, i) if i > 0 else _describe_sighting(state, -i)
                for i in ids[rows].tolist()
            )
            return Page(tuple(entries), next_cursor, len(ids))

        return self._manager.read_latest(build_page)

    def _summarize_identity(self, identity_id: int) -> IdentitySummary:
        state = self._state
        times = state.get_columns(state.get_sample_ids(identity_id)).times
        is_named = identity_id not in state.automatic_ids
        return IdentitySummary(
            state.names[identity_id], is_named, len(times), float(times.min()), float(times.max())
        )


def describe_sample(state: GalleryState, sample_id: int) -> TimelineEntry:
    """Return everything about a stored sample but its embedding."""
    columns, details = state.get_columns([sample_id]), state.details.get(sample_id, NO_DETAILS)
    kinds = {attachment.kind: attachment for attachment in state.attachments.find("sample_id", sample_id)}
    subject = kinds.get(AttachmentKind.SIGHTING_SUBJECT)
    return TimelineEntry(
        sample_id=sample_id,
        sighting_id=subject.parent_id if subject else None,
        time=float(columns.times[0]),
        source=details.source,
        metadata=json.loads(details.metadata) if details.metadata else None,
        labelled_by_user=bool(columns.by_user[0]),
        has_poses=AttachmentKind.POSES in kinds,
        has_thumbnail=AttachmentKind.THUMBNAIL in kinds,
    )


def _describe_sighting(state: GalleryState, sighting_id: int) -> TimelineEntry:
    sighting = state.attachments.by_id[sighting_id]
    header = decode_sighting_header(sighting.header)
    kinds = {attachment.kind for attachment in state.attachments.find("parent_id", sighting_id)}
    return TimelineEntry(
        sample_id=None,
        sighting_id=sighting_id,
        time=sighting.time,
        source=header.source,
        metadata=json.loads(header.metadata) if header.metadata else None,
        labelled_by_user=False,
        has_poses=AttachmentKind.POSES in kinds,
        has_thumbnail=AttachmentKind.THUMBNAIL in kinds,
    )
