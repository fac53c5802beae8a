"""Episodes from simulated galleries that a user has filled."""

from typing import NamedTuple, Self

import numpy as np

from gaitsdk.background import BackgroundModel
from gaitsdk.validation import IndexArray
from gaitsdk_train.decision_model.backgrounds import MAX_BACKGROUND_PEOPLE, simulate_background
from gaitsdk_train.decision_model.examples import (
    EPISODE_SIZE,
    MATED_COUNT,
    Examples,
    ProbeStyle,
    build_core,
    build_examples,
    generate_probes,
)
from gaitsdk_train.decision_model.synthetic_embeddings import EmbeddingSpace, sample_log_uniform

# Bounds the time that one gallery takes.
_MAX_VALUE_COUNT = 3_000_000
_EPISODES_PER_BACKGROUND = 4


class GalleryPlan(NamedTuple):
    """The conditions that the galleries of one episode share.

    Attributes:
        domains: The cameras. The first is the main one.
        domain_probabilities: Of each camera being an identity's home.
        roaming_probability: That a stored sample comes from any camera, and not from its identity's home.
    """

    identity_count: int
    mean_sample_count: float
    sample_count_deviation: float
    recording_count: int
    declares_recordings: bool
    domains: IndexArray
    domain_probabilities: list[float]
    roaming_probability: float
    style: ProbeStyle
    background: BackgroundModel | None

    @classmethod
    def sample(
        cls, space: EmbeddingSpace, identity_count: int, background: BackgroundModel | None, site: int
    ) -> Self:
        rng = space.rng
        low, high = [(1, 2), (2, 12), (12, 200)][rng.choice(3, p=[0.24, 0.72, 0.04])]
        max_sample_count = max(2, min(1500, _MAX_VALUE_COUNT / space.dimension) / identity_count)
        camera_count = rng.choice([0, 1, 2, 4], p=[0.76, 0.16, 0.05, 0.03])
        weights = [1, *(sample_log_uniform(rng, 0.3 / identity_count, 1) for _ in range(camera_count))]
        return cls(
            identity_count,
            min(sample_log_uniform(rng, low, high), max_sample_count),
            space.sample_or_zero(0.45, 0, 1),
            int(sample_log_uniform(rng, 1, 20)),
            rng.random() < 0.2,
            np.array([site, *(space.add_camera() for _ in range(camera_count))]),
            [weight / sum(weights) for weight in weights],
            space.sample_or_zero(0.4, 0, 1),
            ProbeStyle.sample(rng, declares_sources=rng.random() < (0.4 if camera_count else 0.08)),
            background,
        )


def simulate_labelled_galleries(rng: np.random.Generator) -> Examples:
    """Return one or more episodes from one embedding space."""
    low, high = [(2, 16), (16, 320), (320, 2049)][rng.choice(3, p=[0.03, 0.955, 0.015])]
    dimension = int(sample_log_uniform(rng, low, high))
    if rng.random() < 0.16:
        space = EmbeddingSpace(rng, 240 + MAX_BACKGROUND_PEOPLE, dimension)
        background, site = simulate_background(space)
        counts = [
            int(sample_log_uniform(rng, 1, 9 if rng.random() < 0.65 else 200))
            for _ in range(_EPISODES_PER_BACKGROUND)
        ]
        plans = [GalleryPlan.sample(space, count, background, site) for count in counts]
        return Examples.concatenate([_simulate_episode(space, plan, 240) for plan in plans])
    low, high = [(1, 6), (4, 200), (200, 2000), (2000, 40000)][rng.choice(4, p=[0.38, 0.595, 0.023, 0.002])]
    identity_count = min(int(sample_log_uniform(rng, low, high)), _MAX_VALUE_COUNT // (2 * dimension))
    space = EmbeddingSpace(rng, identity_count + EPISODE_SIZE, dimension)
    plan = GalleryPlan.sample(space, identity_count, None, 0)
    repeat_count = 1 if identity_count < 200 else 3 if identity_count < 2000 else 12
    return _simulate_episode(space, plan, space.person_count, repeat_count)


def _simulate_episode(
    space: EmbeddingSpace, plan: GalleryPlan, person_count: int, repeat_count: int = 1
) -> Examples:
    """A small gallery's FPIR depends on who is in it, so its episode averages over several."""
    gallery_count = 4 if plan.identity_count <= 3 else 2 if plan.identity_count <= 8 else 1
    parts = [
        _simulate_gallery(space, plan, space.rng.permutation(person_count), gallery_count, repeat_count)
        for _ in range(gallery_count)
    ]
    return Examples.concatenate(parts)


def _simulate_gallery(
    space: EmbeddingSpace, plan: GalleryPlan, people: IndexArray, gallery_count: int, repeat_count: int
) -> Examples:
    """Enroll the first of `people`, and return `repeat_count / gallery_count` episodes of examples."""
    rng, identity_count = space.rng, plan.identity_count
    sizes = plan.mean_sample_count * np.exp(plan.sample_count_deviation * rng.standard_normal(identity_count))
    owners = np.repeat(np.arange(identity_count), np.maximum(1, sizes).astype(np.int64))
    recordings = rng.integers(plan.recording_count, size=len(owners))
    order = np.lexsort((recordings, owners if rng.random() < 0.5 else np.zeros_like(owners)))
    owners, recordings = owners[order], recordings[order]
    homes = rng.choice(plan.domains, identity_count, p=plan.domain_probabilities)
    domains = np.where(
        rng.random(len(owners)) < plan.roaming_probability,
        rng.choice(plan.domains, len(owners)),
        homes[owners],
    )

    is_mated = np.tile(np.arange(EPISODE_SIZE // gallery_count) < MATED_COUNT // gallery_count, repeat_count)
    probes, probe_domains = _choose_probes(rng, plan, homes, len(is_mated))
    probes[~is_mated] = np.resize(np.arange(identity_count, len(people)), (~is_mated).sum())
    labels, identities = owners.copy(), np.arange(identity_count)
    if rng.random() < 0.12:
        is_wrong = rng.random(len(labels)) < rng.uniform(0, 0.1)
        is_wrong[np.unique(owners, return_index=True)[1]] = False
        labels[is_wrong] = rng.integers(identity_count, size=is_wrong.sum())
    rows, copies = np.arange(len(owners)), np.arange(0)
    if rng.random() < 0.06:
        # A person who will return was enrolled again under other names, from new walks or the same files.
        duplicate_count = int(sample_log_uniform(rng, 1, min(8, 2 + identity_count / 5)))
        own_rows = np.flatnonzero(owners == probes[0])[:8]
        rows = np.r_[rows, np.tile(own_rows, duplicate_count)]
        labels = np.r_[labels, identity_count + np.arange(duplicate_count).repeat(len(own_rows))]
        identities = np.r_[identities, np.repeat(probes[0], duplicate_count)]
        copies = np.arange(len(owners), len(rows)) if rng.random() < 0.4 else copies
    embeddings = space.generate(people[owners[rows]], recordings[rows], domains[rows])
    embeddings[copies] = embeddings[rows[copies]]
    core = build_core(
        embeddings,
        labels,
        recordings[rows] if plan.declares_recordings else None,
        domains[rows] if plan.style.declares_sources else None,
        by_user=(domains[rows] == plan.domains[0]) | (rng.random() < 0.5) if rng.random() < 0.97 else False,
        background=plan.background,
        stale_count=int(space.sample_or_zero(0.25, 0, 0.16) * len(rows)),
    )
    probe_rows, options = generate_probes(space, people[probes], probe_domains, plan.style)
    if plan.style.max_group_size == 1 and rng.random() < 0.03:
        # The caller looks up samples that are stored already.
        stored = np.unique(owners, return_index=True)[1][probes[is_mated]]
        is_same_domain = domains[stored] == probe_domains[is_mated]
        chosen = np.flatnonzero(is_mated)[is_same_domain]
        fraction = np.float32(sample_log_uniform(rng, 0.001, 0.3))
        probe_rows[chosen] = (
            fraction * probe_rows[chosen] + (1 - fraction) * embeddings[stored[is_same_domain]]
        )
    return build_examples(core, probe_rows, options, probes, is_mated, np.r_[-1, identities])


def _choose_probes(
    rng: np.random.Generator, plan: GalleryPlan, homes: IndexArray, count: int
) -> tuple[IndexArray, IndexArray]:
    """Return identities and domains. Non-mated probes get the same domains, so a domain is no evidence."""
    identities = rng.integers(len(homes), size=count)
    kind = rng.random()
    if kind < 0.3:
        return identities, np.where(
            rng.random(count) < rng.random(), homes[identities], rng.choice(plan.domains, count)
        )
    domain = plan.domains[-1]
    if len(locals_ := np.flatnonzero(homes == domain)) and kind < 0.7:
        identities = np.where(rng.random(count) < rng.random(), rng.choice(locals_, count), identities)
    return identities, np.full(count, domain)
