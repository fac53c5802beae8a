"""The `Gallery` methods that decide who a probe is."""

import sys

from numpy.typing import ArrayLike

from gaitsdk import validation
from gaitsdk._core import ProbeOptions
from gaitsdk.gallery.base import (
    Names,
    OptionalNames,
    Probe,
    Probes,
    broadcast_sample_fields,
)
from gaitsdk.gallery.queries import (
    Query,
    QueryMethods,
    build_group_options,
    build_source_options,
    validate_query,
)
from gaitsdk.results import Decision, Neighbours, Verification
from gaitsdk.state.gallery_state import compute_name_keys
from gaitsdk.validation import FloatArray, Name


class IdentificationMethods(QueryMethods):
    def identify(
        self,
        embedding: Probe,
        *,
        source: Name | None = None,
        prior: float | None = None,
        exclude: Names = (),
        target_fpir: float | None = None,
    ) -> Decision:
        """Decide whether a probe is known, new or unsure, and store nothing.

        Args:
            embedding: Real numbers of shape (D,) or (1, D), or a `Walk` if the gallery has an embedder.
            source: The name of the camera or sensor.
            prior: The probability, before the walk is seen, that the person is enrolled. The default is 0.5.
                It moves `probability` and the line between `new` and `unsure`, and never affects `known`.
            exclude: Identities that the probe cannot be, such as others in view.
            target_fpir: Overrides the gallery's value for this call.

        Returns:
            The decision, with the most likely candidates.

        Raises:
            InvalidEmbedding: The embedding has the wrong shape, is not finite, or is zero.
            UnusableWalk: The embedder refuses the walk.
        """
        if source is prior is target_fpir is None and type(exclude) is tuple and not exclude:
            return self._manager.read(self._engine.decide_probe, self._to_vector(embedding))
        probe, options = self._to_vector(embedding), None if source is None else build_source_options(source)
        return self._manager.read(
            self._decide_one, probe, options, validate_query(exclude, target_fpir, prior)
        )

    def identify_many(
        self,
        embeddings: Probes,
        *,
        source: OptionalNames = None,
        prior: float | None = None,
        exclude: Names = (),
        target_fpir: float | None = None,
        threads: int | None = None,
    ) -> list[Decision]:
        """Run `identify` on each row.

        Args:
            embeddings: Real numbers of shape (N, D), or a list of walks.
            source: The name of the camera or sensor: one for all rows, or N names.
            prior: As for `identify`.
            exclude: Identities that no probe can be.
            target_fpir: Overrides the gallery's value for this call.
            threads: The maximum number of threads. By default a large batch uses every core.

        Returns:
            N decisions, in the order of the rows.

        Raises:
            InvalidEmbedding: A row has the wrong shape, is not finite, or is zero.
        """
        probes = self._to_matrix(embeddings)
        names, fpir, prior_logit = validate_query(exclude, target_fpir, prior)
        source_keys = (
            ()
            if source is None
            else compute_name_keys(
                validation.broadcast_argument(source, len(probes), validation.validate_source, "source")
            )
        )
        threads = None if threads is None else validation.validate_count(threads, "threads")
        return self._manager.read(
            lambda: self._engine.decide_many(
                probes,
                self._find_identity_ids(names),
                fpir,
                threads,
                source_keys=source_keys,
                prior_logit=prior_logit,
            )
        )

    def identify_group(
        self,
        embeddings: Probes,
        *,
        recording: OptionalNames = None,
        source: OptionalNames = None,
        weights: ArrayLike | None = None,
        prior: float | None = None,
        exclude: Names = (),
        target_fpir: float | None = None,
    ) -> Decision:
        """Make one decision from several samples of one person, and store nothing.

        `target_fpir` holds for the group, also when its samples are correlated or repeated.

        Args:
            embeddings: Real numbers of shape (N, D), or a list of walks, with N at least 1.
            recording: A name shared by samples that are not independent: one for all rows, or N names.
            source: The name of the camera or sensor: one for all rows, or N names.
            weights: N positive numbers, for how much each sample counts. By default walks count by the
                quality that the embedder reports, and embeddings equally.
            prior: As for `identify`.
            exclude: Identities that the person cannot be.
            target_fpir: Overrides the gallery's value for this call.

        Returns:
            The decision.

        Raises:
            InvalidArgument: The group is empty, or another argument is invalid.
            UnusableWalk: The embedder refuses a walk.
        """
        rows, weight_list = self._to_group(embeddings, weights)
        options = build_group_options(
            broadcast_sample_fields(len(rows), None, None, recording, source)[1], weight_list
        )
        return self._manager.read(
            self._decide_one, rows, options, validate_query(exclude, target_fpir, prior)
        )

    def verify(
        self,
        embedding: Probe,
        identity: Name,
        *,
        source: Name | None = None,
        target_fpir: float | None = None,
    ) -> Verification:
        """Check a claimed identity. A match is a `known` decision that names it.

        Args:
            embedding: Real numbers of shape (D,) or (1, D), or a `Walk` if the gallery has an embedder.
            identity: The claimed name.
            source: The name of the camera or sensor.
            target_fpir: Overrides the gallery's value for this call.

        Returns:
            A `Verification`, which is true only for a match.

        Raises:
            NotFound: The gallery has no such identity.
        """
        probe, name = self._to_vector(embedding), validation.validate_name(identity)
        options, query = build_source_options(source), validate_query((), target_fpir, None)

        def verify_claim() -> Verification:
            claimed_name = self._state.names[self._state.require_identity_id(name)]
            decision = self._decide_one(probe, options, query)
            probability = sum(c.probability for c in decision.candidates if c.identity == claimed_name)
            return Verification(decision.identity == claimed_name, claimed_name, float(probability), decision)

        return self._manager.read(verify_claim)

    def search(self, embedding: Probe, k: int = 10) -> Neighbours:
        """Find the nearest samples by cosine distance. Unsure samples are never returned.

        Args:
            embedding: Real numbers of shape (D,) or (1, D), or a `Walk` if the gallery has an embedder.
            k: The number of samples to return, or all if there are fewer.

        Returns:
            Sample ids and distances, each of shape (k,), nearest first.

        Raises:
            InvalidEmbedding: The embedding has the wrong shape, is not finite, or is zero.
        """
        if type(k) is not int or not 0 < k < sys.maxsize:
            k = min(validation.validate_count(k, "k"), sys.maxsize)
        return self._manager.read(self._state.search, self._to_vector(embedding), k)

    def _decide_one(self, rows: FloatArray, options: ProbeOptions | None, query: Query) -> Decision:
        names, fpir, prior_logit = query
        return self._engine.decide(
            rows, self._find_identity_ids(names) if names else (), fpir, options, prior_logit
        )[0]
