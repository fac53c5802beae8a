"""The conditions of real sites: small galleries, several samples as one probe, and a new camera."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gaitsdk.evaluation.cohort import Cohort, GalleryDecisions, ModelPath
from gaitsdk.gallery import Gallery
from gaitsdk.results import Decision
from gaitsdk.validation import IndexArray

# Galleries are drawn until there are this many probes of each kind, within these bounds.
_PROBE_COUNT, _MIN_GALLERY_COUNT, _MAX_GALLERY_COUNT = 300, 4, 150
_MAX_NON_MATED_PER_GALLERY = 20
_LARGE_IDENTITY_COUNT, _LARGE_SAMPLE_COUNT, _GROUP_SIZE = 20, 5, 3


class Deployment(NamedTuple):
    """A gallery's size, and how its probes are chosen.

    With `holds_out_source`, the probes come from one value of `view` and the gallery from the others.
    """

    identity_count: int
    max_samples_per_identity: int
    group_size: int = 1
    holds_out_source: bool = False

    def format_name(self) -> str:
        name = f"{self.identity_count} x {self.max_samples_per_identity} samples"
        if self.holds_out_source:
            return f"{name}, source held out"
        return f"{name}, groups of {self.group_size}" if self.group_size > 1 else name


class Outcomes(NamedTuple):
    """For each probe: its identity's index, whether that is enrolled, and the gallery's decision."""

    identity_indices: IndexArray
    is_mated: NDArray[np.bool_]
    decisions: GalleryDecisions


def list_deployments(cohort: Cohort) -> list[Deployment]:
    """Return those that leave at least half of the cohort's identities as non-mated probes."""
    large_count = min(_LARGE_IDENTITY_COUNT, cohort.scenarios.identity_count // 2)
    large = Deployment(large_count, _LARGE_SAMPLE_COUNT)
    small = [Deployment(*size) for size in ((1, 1), (2, 3), (5, 1), (5, 3)) if size[0] <= large_count]
    has_sources = cohort.data.view is not None and len(np.unique(cohort.data.view)) > 1
    held_out = [large._replace(holds_out_source=True)] if has_sources else []
    return [*small, large, large._replace(group_size=_GROUP_SIZE), *held_out]


def run_deployment(
    cohort: Cohort, deployment: Deployment, model: ModelPath, target_fpir: float | None, seed: int = 0
) -> Outcomes | None:
    """Identify probes against many random galleries. Return None if the cohort lacks the samples for that."""
    rng, identity_indices = np.random.default_rng(seed), cohort.scenarios.identity_indices
    order = np.argsort(identity_indices, kind="stable")
    rows_by_identity = np.split(order, np.flatnonzero(np.diff(identity_indices[order])) + 1)
    probes: list[tuple[int, bool, Decision]] = []
    mated_count = 0
    for gallery_count in range(_MAX_GALLERY_COUNT):
        if (
            gallery_count >= _MIN_GALLERY_COUNT
            and min(mated_count, len(probes) - mated_count) >= _PROBE_COUNT
        ):
            break
        splits = _draw_splits(cohort, deployment, rows_by_identity, rng)
        with Gallery(model=model, embedder=cohort.data.embedder, target_fpir=target_fpir) as gallery:
            probes += _identify_splits(cohort, deployment, gallery, splits)
        mated_count = sum(is_mated for _, is_mated, _ in probes)
    if not 0 < mated_count < len(probes):
        return None
    indices, mated_flags, decisions = zip(*probes, strict=True)
    return Outcomes(
        np.array(indices), np.array(mated_flags), GalleryDecisions.from_decisions(decisions, indices)
    )


def _draw_splits(
    cohort: Cohort, deployment: Deployment, rows_by_identity: list[IndexArray], rng: np.random.Generator
) -> Iterator[tuple[IndexArray, IndexArray]]:
    """Yield each identity's reference rows and probe rows, in random order. They share no recording."""
    units, views = cohort.scenarios.row_units, cohort.data.view
    held_out_view = (
        views[rng.integers(len(views))] if deployment.holds_out_source and views is not None else None
    )
    for identity_index in rng.permutation(len(rows_by_identity)):
        rows = rng.permutation(rows_by_identity[identity_index])
        probe_rows = reference_rows = rows
        if views is not None and held_out_view is not None:
            probe_rows, reference_rows = (
                rows[views[rows] == held_out_view],
                rows[views[rows] != held_out_view],
            )
        if deployment.group_size > 1:
            # A group takes whole recordings in turn, so that the others remain as references.
            _, first_indices, unit_indices = np.unique(units[rows], return_index=True, return_inverse=True)
            probe_rows = rows[np.argsort(first_indices[unit_indices], kind="stable")]
        probe_rows = probe_rows[: deployment.group_size]
        if len(probe_rows) == deployment.group_size:
            reference_rows = reference_rows[~np.isin(units[reference_rows], units[probe_rows])]
            yield reference_rows[: deployment.max_samples_per_identity], probe_rows


def _identify_splits(
    cohort: Cohort, deployment: Deployment, gallery: Gallery, splits: Iterator[tuple[IndexArray, IndexArray]]
) -> list[tuple[int, bool, Decision]]:
    """Enroll the first identities that have references, and use the next ones as non-mated probes."""
    mated: list[tuple[IndexArray, IndexArray]] = []
    non_mated: list[IndexArray] = []
    for reference_rows, probe_rows in splits:
        if len(mated) < deployment.identity_count and len(reference_rows):
            mated.append((reference_rows, probe_rows))
        elif len(non_mated) < _MAX_NON_MATED_PER_GALLERY:
            non_mated.append(probe_rows)
        elif len(mated) == deployment.identity_count:
            break
    if len(mated) < deployment.identity_count:
        return []
    embeddings, views = cohort.data.embeddings, cohort.data.view
    identity_indices, units = cohort.scenarios.identity_indices, cohort.scenarios.row_units

    def get_source(rows: Any) -> Any:
        return views[rows] if deployment.holds_out_source and views is not None else None

    def identify_rows(rows: IndexArray) -> Decision:
        if len(rows) > 1:
            return gallery.identify_group(embeddings[rows], recording=units[rows])
        return gallery.identify(embeddings[rows], source=get_source(rows[0]))

    rows = np.concatenate([reference_rows for reference_rows, _ in mated])
    gallery.add(embeddings[rows], identity_indices[rows], recording=units[rows], source=get_source(rows))
    probes = [(True, probe_rows) for _, probe_rows in mated] + [
        (False, probe_rows) for probe_rows in non_mated
    ]
    return [(int(identity_indices[rows[0]]), is_mated, identify_rows(rows)) for is_mated, rows in probes]
