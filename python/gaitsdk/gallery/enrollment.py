"""The `Gallery` methods that decide who a probe is, and store it."""

import time as clock
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gaitsdk import validation
from gaitsdk._core import ProbeOptions
from gaitsdk.decisions.promotion import find_promoted_samples
from gaitsdk.gallery.base import (
    MetadataValues,
    Names,
    OptionalNames,
    Poses,
    Probe,
    Probes,
    Times,
    broadcast_sample_fields,
    select_walks,
)
from gaitsdk.gallery.queries import (
    Query,
    QueryMethods,
    build_group_options,
    validate_query,
)
from gaitsdk.results import Decision, Status
from gaitsdk.state.records import UNASSIGNED_ID, Assignments, ChangeSet, SampleDetails
from gaitsdk.validation import FloatArray, Metadata, Name, Time

if TYPE_CHECKING:
    from gaitsdk.poses import Walk


_DEFAULT_OPTIONS = ProbeOptions()


class _NewSamples(NamedTuple):
    """`walks` is empty if none is given."""

    rows: FloatArray
    times: Sequence[float]
    details: Sequence[SampleDetails]
    walks: "Sequence[Walk | None]"


class EnrollmentMethods(QueryMethods):
    def enroll(
        self,
        embedding: Probe,
        *,
        time: Time | None = None,
        metadata: Metadata | None = None,
        recording: Name | None = None,
        source: Name | None = None,
        poses: "Walk | None" = None,
        prior: float | None = None,
        exclude: Names = (),
        target_fpir: float | None = None,
    ) -> Decision:
        """Decide as `identify` does, then store the sample: with its identity, as a new one, or as unsure.

        If it matches earlier unsure samples, and together they are probably not enrolled, they all become one
        new identity.

        Args:
            embedding: Real numbers of shape (D,) or (1, D), or a `Walk` if the gallery has an embedder.
            time: A datetime, or seconds since 1970. The default is now.
            metadata: A dict of plain JSON.
            recording: A name shared by samples that are not independent, such as clips of one walk.
            source: The name of the camera or sensor.
            poses: The walk that an embedding was computed from, for a gallery with `keep_poses`.
            prior: As for `identify`.
            exclude: Identities that the probe cannot be. The sample remembers them.
            target_fpir: Overrides the gallery's value for this call.

        Returns:
            The decision, with `sample_id` set, and with the generated name as `identity` if it is new.

        Raises:
            InvalidArgument: An argument is invalid, or `time` is already past the retention policy's limit.
            StoreError: The sample could not be stored.
        """
        seconds = clock.time() if time is None else validation.validate_time(time)
        details = SampleDetails(
            validation.validate_metadata(metadata),
            validation.validate_recording(recording),
            (),
            validation.validate_source(source),
        )
        rows, query = self._to_vector(embedding)[None], validate_query(exclude, target_fpir, prior)
        samples = _NewSamples(rows, [seconds], [details], select_walks(embedding, poses, 1))
        return self._manager.write(partial(self._plan_enrollment, samples, query), rows)

    def enroll_many(
        self,
        embeddings: Probes,
        *,
        time: Times = None,
        metadata: MetadataValues = None,
        recording: OptionalNames = None,
        source: OptionalNames = None,
        poses: Poses = None,
        prior: float | None = None,
        exclude: Names = (),
        target_fpir: float | None = None,
    ) -> list[Decision]:
        """Run `enroll` on each row in turn, in one transaction.

        Args:
            embeddings: Real numbers of shape (N, D), or a list of walks.
            time: As for `enroll`: one value for all rows, or N values. So are the next four.
            metadata: A dict of plain JSON.
            recording: A name shared by samples that are not independent.
            source: The name of the camera or sensor.
            poses: The walk that an embedding was computed from, for a gallery with `keep_poses`.
            prior: As for `identify`.
            exclude: Identities that no probe can be.
            target_fpir: Overrides the gallery's value for this call.

        Returns:
            N decisions, in the order of the rows.

        Raises:
            InvalidArgument: An argument is invalid. No row is stored.
            StoreError: The samples could not be stored.
        """
        probes, query = self._to_matrix(embeddings), validate_query(exclude, target_fpir, prior)
        validation.check_vectors(probes)
        times, details = broadcast_sample_fields(len(probes), time, metadata, recording, source)
        walks = select_walks(embeddings, poses, len(probes))
        with self._manager.transaction(probes):
            return [
                self._manager.write(
                    partial(
                        self._plan_enrollment,
                        _NewSamples(probes[row], times[row], details[row], walks[row]),
                        query,
                    )
                )
                for row in (slice(index, index + 1) for index in range(len(probes)))
            ]

    def enroll_group(
        self,
        embeddings: Probes,
        *,
        time: Times = None,
        metadata: MetadataValues = None,
        recording: OptionalNames = None,
        source: OptionalNames = None,
        poses: Poses = None,
        weights: ArrayLike | None = None,
        prior: float | None = None,
        exclude: Names = (),
        target_fpir: float | None = None,
        store_mean: bool = False,
    ) -> Decision:
        """Decide as `identify_group` does, then store the samples together, as `enroll` stores one.

        Args:
            embeddings: Real numbers of shape (N, D), or a list of walks, with N at least 1.
            time: As for `enroll`: one value for all rows, or N values. So are the next three.
            metadata: A dict of plain JSON.
            recording: A name shared by samples that are not independent.
            source: The name of the camera or sensor.
            poses: The walk behind each stored sample, for a gallery with `keep_poses`.
            weights: As for `identify_group`.
            prior: As for `identify`.
            exclude: Identities that the person cannot be. The samples remember them.
            target_fpir: Overrides the gallery's value for this call.
            store_mean: Store one sample, the weighted mean, with the first row's time and other fields.

        Returns:
            The decision. `sample_id` is that of the first row, and the other rows have the next ids.

        Raises:
            InvalidArgument: The group is empty, or another argument is invalid. No row is stored.
            StoreError: The samples could not be stored.
        """
        rows, weight_list = self._to_group(embeddings, weights)
        times, details = broadcast_sample_fields(len(rows), time, metadata, recording, source)
        samples = _NewSamples(rows, times, details, ())
        if store_mean:
            normalized = rows / np.linalg.norm(rows.astype(float), axis=1, keepdims=True)
            mean = np.average(normalized, 0, weight_list or None, keepdims=True).astype(np.float32)
            validation.check_vectors(mean)
            samples = _NewSamples(mean, times[:1], details[:1], ())
        samples = samples._replace(
            walks=select_walks(None if store_mean else embeddings, poses, len(samples.rows))
        )
        group = rows, build_group_options(details, weight_list)
        query = validate_query(exclude, target_fpir, prior)
        return self._manager.write(partial(self._plan_enrollment, samples, query, group), samples.rows)

    def _plan_enrollment(
        self, samples: _NewSamples, query: Query, group: tuple[FloatArray, ProbeOptions] | None = None
    ) -> tuple[ChangeSet, Decision]:
        """Decide on `group`, or else on the only one of `samples`, and store `samples` accordingly."""
        self._check_dimension(samples.rows)
        state, details, (names, fpir, prior_logit) = self._state, samples.details, query
        excluded_ids = self._find_identity_ids(names) if names else ()
        has_keys = details[0].source is not None or details[0].recording is not None
        rows, options = group or (samples.rows, build_group_options(details, ()) if has_keys else None)
        status, name, probability, candidates, _ = (
            self._engine.decide(rows, excluded_ids, fpir, options, prior_logit)[0]
            if options or excluded_ids or fpir or prior_logit
            else self._engine.decide_probe(rows)
        )
        promoted_ids, created = [], []
        if name is None:
            promoted_ids = find_promoted_samples(
                self._engine, rows, options or _DEFAULT_OPTIONS, status, excluded_ids, fpir, prior_logit
            )
        if promoted_ids or status is Status.NEW:
            created = [state.create_automatic_identity()]
            status, identity_id, name = Status.NEW, created[0].id, created[0].name
        else:
            identity_id = UNASSIGNED_ID if name is None else state.require_identity_id(name)
        if excluded_ids:
            details = [fields._replace(excluded=tuple(excluded_ids)) for fields in details]
        change, sample_ids = self._plan_addition(
            samples.rows,
            [identity_id] * len(details),
            created,
            samples.times,
            details,
            samples.walks,
            by_user=False,
        )
        if count := len(promoted_ids):
            change.moved = Assignments(promoted_ids, [identity_id] * count, [False] * count)
        return change, Decision(status, name, probability, candidates, sample_ids[0])
