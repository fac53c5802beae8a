"""A decision model applied to one gallery, with the statistics that it has fitted there."""

import os
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gaitsdk import _core
from gaitsdk._core import ProbeOptions
from gaitsdk.background import BackgroundModel
from gaitsdk.decisions.thresholds import (
    AMBIGUOUS_NEW_THRESHOLD,
    GROUP_MARGIN,
    NEW_THRESHOLD,
    SAME_SITE_BACKGROUND_MARGIN,
    NonMatedTail,
    Thresholds,
    compute_prior_threshold,
    is_ambiguous_start,
)
from gaitsdk.results import Candidate, Decision, Status
from gaitsdk.state.attachments import AttachmentKind
from gaitsdk.state.gallery_state import GalleryState, SampleColumns
from gaitsdk.state.records import ChangeSet
from gaitsdk.validation import FloatArray, check_vectors

if TYPE_CHECKING:
    from gaitsdk.decisions.models import DecisionModel

# The statistics are refitted when this fraction of the samples, or of the identities and unsure samples,
# changed.
_REFIT_FRACTION = 0.2
# Small enough for a batch's tokens to stay in cache.
_BATCH_SIZE = 128
_MIN_PROBES_PER_THREAD = 256

_builder = _core.DecisionBuilder(Decision, Candidate, [Status.KNOWN, Status.NEW, Status.UNSURE])
_build_decisions, _decide_probe = _builder.build, _builder.decide_probe
_EMPTY_GALLERY_DECISION = Decision(Status.NEW, None, 0.0, ())


class Fit(NamedTuple):
    """The non-mated tail measured at the last fit, the gallery's size then, and the samples changed since.

    `identity_count` includes the unsure samples.
    """

    tail: NonMatedTail = NonMatedTail()
    identity_count: int = 0
    sample_count: int = 0
    change_count: int = 0


class Snapshot(NamedTuple):
    fit: Fit
    statistics: bytes


class DecisionEngine:
    """The background in use is `fixed_background`, or else the stored one, or else the default one."""

    fit: Fit
    thresholds: Thresholds

    def __init__(
        self,
        state: GalleryState,
        model: "DecisionModel | None",
        target_fpir: float,
        *,
        background: BackgroundModel | None = None,
        get_default_background: Callable[[], BackgroundModel | None] = lambda: None,
    ) -> None:
        self.state = state
        self.target_fpir = target_fpir
        self.fixed_background = background
        self._get_default_background = get_default_background
        self._stored_background: tuple[bytes, BackgroundModel] | None = None
        self._applied_background: BackgroundModel | None = None
        self._custom_model = model
        self._use_fit(Fit())

    @cached_property
    def model(self) -> "DecisionModel":
        from gaitsdk.decisions.models import load_default_model  # Loads ONNX Runtime.

        return self._custom_model or load_default_model()

    @property
    def background(self) -> BackgroundModel | None:
        background = self.fixed_background or self.get_stored_background() or self._get_default_background()
        return background if background and self.state.dimension in (None, background.dimension) else None

    def get_stored_background(self) -> BackgroundModel | None:
        if not (attachments := self.state.attachments.find("kind", AttachmentKind.BACKGROUND)):
            return None
        data, cached = attachments[-1].header, self._stored_background
        if cached is None or cached[0] != data:
            self._stored_background = cached = data, BackgroundModel.from_bytes(data)
        return cached[1]

    def decide(
        self,
        rows: FloatArray,
        excluded_ids: Sequence[int] = (),
        fpir: float | None = None,
        options: ProbeOptions | None = None,
        prior_logit: float = 0.0,
    ) -> list[Decision]:
        """Decide on `rows`, of shape (D,) or (N, D). Each is a probe, unless `options` groups them."""
        state, model = self.state, self.model
        if state.core is None:
            check_vectors(rows)
            return [_EMPTY_GALLERY_DECISION] * (
                (options and len(options.group_sizes)) or rows.size // rows.shape[-1]
            )
        try:
            shortlists, outputs = model.compute_logits(state.core, rows, excluded_ids, options)
        except _core.UnusableVector:
            check_vectors(rows)
            raise
        if options and options.group_sizes and not model.supports_groups:
            # Such a model takes a mean for one sample, which raises its FPIR about in proportion to their
            # number.
            fpir = (fpir or self.target_fpir) / max(options.group_sizes)
        known_threshold = (
            self._known_threshold if fpir is None else self.thresholds.compute_known_threshold(fpir)
        )
        if options and len(rows) > len(options.group_sizes) > 0 and rows.ndim == 2:
            known_threshold += GROUP_MARGIN
        new_threshold = model.new_threshold * self._new_threshold_scale
        return _build_decisions(shortlists, outputs, known_threshold, new_threshold, prior_logit, state.names)

    def decide_probe(self, probe: FloatArray) -> Decision:
        """The same as `decide(probe)[0]`, in fewer steps."""
        state, model = self.state, self.model
        if state.core is not None and (single_call := model.single_call):
            new_threshold = model.new_threshold * self._new_threshold_scale
            try:
                return _decide_probe(
                    state.core, probe, single_call.call, self._known_threshold, new_threshold, state.names
                )
            except _core.UnusableVector:
                pass
        return self.decide(probe)[0]

    def decide_many(
        self,
        probes: FloatArray,
        excluded_ids: Sequence[int] = (),
        fpir: float | None = None,
        threads: int | None = None,
        *,
        source_keys: Sequence[int] = (),
        prior_logit: float = 0.0,
    ) -> list[Decision]:
        """Decide on each row. `source_keys` is empty, or has a key for each."""
        check_vectors(probes)

        def decide_batches(starts: Sequence[int]) -> list[Decision]:
            decisions = []
            for batch in (slice(start, start + _BATCH_SIZE) for start in starts):
                options = ProbeOptions(sources=source_keys[batch]) if source_keys else None
                decisions += self.decide(probes[batch], excluded_ids, fpir, options, prior_logit)
            return decisions

        starts = range(0, len(probes), _BATCH_SIZE)
        threads = min(threads or _count_usable_cores(), len(probes) // _MIN_PROBES_PER_THREAD)
        if threads <= 1:
            return decide_batches(starts)
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(threads) as pool:
            parts = pool.map(decide_batches, [part.tolist() for part in np.array_split(starts, threads)])
            return [decision for part in parts for decision in part]

    def match_unsure_samples(self, rows: FloatArray, options: ProbeOptions, fpir: float | None) -> list[int]:
        """Return the ids of the unsure samples that match one probe. `options.match_unsure` must be set."""
        assert self.state.core
        fpir, model = fpir or self.target_fpir, self.model
        threshold = compute_prior_threshold(fpir)
        if model.supports_groups:
            # The tail was measured against identities, so here it may only raise the threshold.
            threshold = max(threshold, self.thresholds.compute_known_threshold(fpir))
        else:
            from gaitsdk.decisions.models import load_default_model

            model = load_default_model()
        shortlists, outputs = model.compute_logits(self.state.core, rows, (), options)
        candidates = zip(shortlists.get_identity_ids()[0].tolist(), outputs[0, 1:, 1].tolist(), strict=True)
        return [sample_id for sample_id, match_score in candidates if sample_id and match_score >= threshold]

    def create_scratch_copy(self, columns: SampleColumns) -> "DecisionEngine":
        """Return an unfitted engine for experiments, on these samples under the identities in `columns`."""
        scratch = DecisionEngine(
            self.state.create_scratch_copy(columns), self.model, self.target_fpir, background=self.background
        )
        assert scratch.state.core
        scratch._apply_background(scratch.state.core)
        return scratch

    def record_change(self, change: ChangeSet) -> bool:
        """Count a change that has been applied, and return whether it led to a refit."""
        changed_count, fit = change.count_samples(), self.fit
        self.fit = Fit(fit.tail, fit.identity_count, fit.sample_count, fit.change_count + changed_count)
        identity_count, _, unsure_count = self.state.core.get_counts() if self.state.core else (0, 0, 0)
        needs_refit = (
            change.erases
            or self.fit.change_count > _REFIT_FRACTION * fit.sample_count
            or abs(identity_count + unsure_count - fit.identity_count) > _REFIT_FRACTION * fit.identity_count
            or (
                bool(change.attachments or change.removed_attachments)
                and self.background is not self._applied_background
            )
        )
        if needs_refit:
            # After a bulk change, warming the whole gallery takes little more than the change did.
            self.refit(warm=2 * changed_count > fit.sample_count)
        return needs_refit

    def refit(self, *, warm: bool = False) -> None:
        if core := self.state.core:
            self._apply_background(core)
            identity_count, assigned_count, unsure_count = core.get_counts()
            self._use_fit(
                Fit(
                    self.model.refit(core, warm=warm),
                    identity_count + unsure_count,
                    assigned_count + unsure_count,
                )
            )

    def take_snapshot(self) -> Snapshot:
        return Snapshot(self.fit, self.state.core.serialize_statistics() if self.state.core else b"")

    def restore_snapshot(self, snapshot: Snapshot | None) -> None:
        """Return to a snapshot, or refit if there is no usable one."""
        if not (core := self.state.core):
            return self._use_fit(Fit())
        self._apply_background(core)
        if snapshot and core.restore_statistics(snapshot.statistics):
            return self._use_fit(snapshot.fit)
        return self.refit()

    def _apply_background(self, core: _core.Core) -> None:
        background = self.background
        core.set_background(background.native if background else None)
        self._applied_background = background

    def _use_fit(self, fit: Fit) -> None:
        self.fit = fit
        self.thresholds = (
            Thresholds(fit.tail, *self.state.core.get_fit_summary())
            if self.state.core
            else Thresholds(fit.tail)
        )
        if self._applied_background and self._applied_background.same_site:
            # The margin fades as the gallery's own tail takes over.
            self.thresholds = self.thresholds._replace(
                margin=SAME_SITE_BACKGROUND_MARGIN * 20 / (20 + fit.tail.people)
            )
        self._known_threshold = self.thresholds.compute_known_threshold(self.target_fpir)
        identity_count, _, unsure_count = self.state.get_counts()
        self.is_ambiguous_start = is_ambiguous_start(
            identity_count, unsure_count, self._applied_background is not None
        )
        self._new_threshold_scale = (
            AMBIGUOUS_NEW_THRESHOLD / NEW_THRESHOLD
            if self.is_ambiguous_start
            else self.thresholds.compute_new_threshold_scale()
        )


def _count_usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
