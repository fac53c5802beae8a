"""Simulated background models, which match the gallery's site exactly, roughly, or hardly."""

import numpy as np

from gaitsdk.background import MIN_IDENTITY_COUNT, BackgroundModel
from gaitsdk_train.decision_model.synthetic_embeddings import EmbeddingSpace, sample_log_uniform

MAX_BACKGROUND_PEOPLE = 200


def simulate_background(space: EmbeddingSpace) -> tuple[BackgroundModel, int]:
    """Fit a background to the last MAX_BACKGROUND_PEOPLE people; return it and the domain of the gallery."""
    rng = space.rng
    is_same_site = rng.random() < 0.55
    person_count = int(
        sample_log_uniform(rng, MIN_IDENTITY_COUNT + 4 if is_same_site else 40, MAX_BACKGROUND_PEOPLE)
    )
    people = np.repeat(np.arange(person_count), rng.integers(2, 5 if person_count > 100 else 8))
    recordings = rng.integers(int(sample_log_uniform(rng, 1.5, 30)), size=len(people))
    domains, sources = np.zeros_like(people), None
    if is_same_site:
        site = space.add_camera() if rng.random() < 0.12 else 0
    else:
        # An embedder separates the people it was trained on better than those of a real site.
        noise_gain, shift = sample_log_uniform(rng, 0.4, 1.4), sample_log_uniform(rng, 0.2, 1.1)
        site_count = 1 if rng.random() < 0.25 else rng.integers(3, person_count // 6)
        sites = np.array(
            [space.add_domain(shift, rng.uniform(0, 0.4), noise_gain) for _ in range(site_count)]
        )
        domains = sites[people % site_count]
        sources = domains if rng.random() < 0.85 else None
        site = space.add_domain(sample_log_uniform(rng, 0.35, 2.5), rng.uniform(0, 1))
    embeddings = space.generate(space.person_count - 1 - people, recordings, domains)
    identities = people if not is_same_site or rng.random() < 0.88 else None
    if identities is None and rng.random() < 0.5:
        embeddings = embeddings[np.unique(people, return_index=True)[1]]
    return BackgroundModel.fit(embeddings, identities, sources=sources, same_site=is_same_site), site
