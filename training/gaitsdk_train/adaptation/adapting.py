"""From a site's walks to an embedder file."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from gaitsdk.background import MIN_IDENTITY_COUNT, BackgroundModel
from gaitsdk.embedder import DEFAULT_EMBEDDER, MODEL_KIND, encode_background, get_model_path
from gaitsdk.errors import DataSetError, InvalidArgument
from gaitsdk.inference import OnnxModel
from gaitsdk.io.atomic import write_atomically
from gaitsdk.poses import Walk
from gaitsdk_train.adaptation.cross_validation import cross_validate
from gaitsdk_train.adaptation.exporting import append_transform
from gaitsdk_train.adaptation.site_walks import SiteWalks, embed_site_walks, split_track
from gaitsdk_train.adaptation.transform import PLACEMENT_COUNT, SiteTransform, fit_transform
from gaitsdk_train.default_embedder.background import simulate_background_walks

MIN_PEOPLE_COUNT = 5
MIN_TRACK_COUNT = 20
# A random subset of this many walks determines the map well enough, and bounds the time.
_MAX_WALK_COUNT = 4000


@dataclass(frozen=True)
class AdaptationResult:
    """What `adapt_embedder` measured and wrote.

    Attributes:
        name: The written embedder's name, which is the bundled one's unless `is_adapted`.
        is_adapted: Whether adapting helped.
        identity_count: The number of people or tracks that were used.
        probe_count: The number of walks or half tracks that were used, each once as a probe.
        bundled_rank1: The bundled embedder's cross-validated rank-1 rate.
        adapted_rank1: The same after adapting to other people than the probe's.
        cue_names: Which of apparent height and walking speed the map uses.
    """

    name: str
    is_adapted: bool
    identity_count: int
    probe_count: int
    bundled_rank1: float
    adapted_rank1: float
    cue_names: tuple[str, ...]


def adapt_embedder(
    walks: Sequence[Walk],
    path: str | os.PathLike[str],
    identities: Sequence[str] | None = None,
    recordings: Sequence[str] | None = None,
    *,
    fixed_camera: bool = True,
) -> AdaptationResult:
    """Fit the default embedder to a site, and write it. If that does not help, write an unchanged copy.

    Args:
        walks: The site's walks, in the order in which they were recorded if that is known.
        path: The ONNX file to write.
        identities: The person of each walk. Without them, each walk is one track of an unknown person.
        recordings: Equal for walks that are not independent, such as one pass on several cameras.
        fixed_camera: Whether apparent height and walking speed may be used where they tell people apart.

    Raises:
        InvalidArgument: `identities` or `recordings` has another length than `walks`.
        DataSetError: There are fewer than 5 people with two usable recordings, or than 20 usable tracks.
    """
    for name, column in (("identities", identities), ("recordings", recordings)):
        if column is not None and len(column) != len(walks):
            raise InvalidArgument(f"{name} has length {len(column)}, but there are {len(walks)} walks.")
    base = OnnxModel(get_model_path(DEFAULT_EMBEDDER), MODEL_KIND)
    if identities is None:
        site = _embed_tracks(base, walks)
    else:
        site = _embed_labelled_walks(base, walks, identities, recordings)
    fit = partial(fit_transform, is_labelled=identities is not None, use_cues=fixed_camera)
    comparison, transform = cross_validate(site, fit), fit(site)
    name, content = DEFAULT_EMBEDDER, base.content
    if comparison.is_improvement:
        digest = hashlib.sha256(transform.mean.tobytes() + transform.matrix.tobytes())
        name = f"adapted-{digest.hexdigest()[:12]}"
        background = _fit_background(base, site, transform, identities is not None, name)
        metadata = {
            "name": name,
            "adapted_from": DEFAULT_EMBEDDER,
            "background": encode_background(background),
        }
        content = append_transform(base, transform, metadata)
    with write_atomically(path) as file:
        file.write(content)
    return AdaptationResult(
        name,
        comparison.is_improvement,
        len(np.unique(site.identities)),
        len(site.outputs),
        float(comparison.is_bundled_correct.mean()),
        float(comparison.is_adapted_correct.mean()),
        transform.cue_names,
    )


def _embed_labelled_walks(
    base: OnnxModel, walks: Sequence[Walk], identities: Sequence[str], recordings: Sequence[str] | None
) -> SiteWalks:
    identity_ids = _number_in_order(identities)
    recording_ids = list(range(len(walks))) if recordings is None else _number_in_order(recordings)
    rows = _choose_rows(len(walks), _MAX_WALK_COUNT)
    site = embed_site_walks(
        base,
        [walks[row] for row in rows],
        [identity_ids[row] for row in rows],
        [recording_ids[row] for row in rows],
    )
    if (count := len(np.unique(site.identities))) < MIN_PEOPLE_COUNT:
        raise DataSetError(
            f"Adapting needs at least {MIN_PEOPLE_COUNT} people with usable walks in two or more recordings, "
            f"but only {count} of {len(set(identities))} have them. "
            "gaitsdk show FILE says why a walk is refused."
        )
    return site


def _embed_tracks(base: OnnxModel, walks: Sequence[Walk]) -> SiteWalks:
    tracks = [walk for walk in walks if len(walk) > 1]
    halves = [
        half for row in _choose_rows(len(tracks), _MAX_WALK_COUNT // 2) for half in split_track(tracks[row])
    ]
    indices = range(len(halves))
    site = embed_site_walks(base, halves, [index // 2 for index in indices], [index % 2 for index in indices])
    if (count := len(site.outputs) // 2) < MIN_TRACK_COUNT:
        raise DataSetError(
            f"Adapting without labels needs at least {MIN_TRACK_COUNT} tracks with 2 s of walking, but only "
            f"{count} of {len(walks)} have that."
        )
    return site


def _fit_background(
    base: OnnxModel, site: SiteWalks, transform: SiteTransform, is_labelled: bool, name: str
) -> BackgroundModel:
    """Use the site's people if there are enough, and otherwise simulated ones."""
    sources = None
    if not is_labelled or len(np.unique(site.identities)) < MIN_IDENTITY_COUNT:
        walks, identities, sites = simulate_background_walks()
        simulated = embed_site_walks(base, walks, identities, range(len(walks)))
        sources = [str(sites[row]) for row in simulated.recordings]
        # Simulated cameras stand elsewhere, so the cues take the values of the site's people.
        _, indices = np.unique(simulated.identities, return_inverse=True)
        people = np.unique(site.identities)
        rng = np.random.default_rng(0)
        rows = [
            rng.choice(np.flatnonzero(site.identities == people[index % len(people)])) for index in indices
        ]
        simulated.outputs[:, -PLACEMENT_COUNT:] = site.outputs[rows, -PLACEMENT_COUNT:]
        site = simulated
    # The map was fitted to the site's walks, so they vary less than later ones will: same_site is false.
    return BackgroundModel.fit(
        transform.apply(site.outputs),
        site.identities.tolist(),
        recordings=site.recordings.tolist(),
        sources=sources,
        same_site=False,
        embedder=name,
    )


def _number_in_order(labels: Sequence[str]) -> list[int]:
    numbers: dict[str, int] = {}
    return [numbers.setdefault(label, len(numbers)) for label in labels]


def _choose_rows(row_count: int, max_count: int) -> list[int]:
    return sorted(np.random.default_rng(0).permutation(row_count)[:max_count].tolist())
