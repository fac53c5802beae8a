"""Decisions on several samples of one person, and with a prior."""

import numpy as np
import pytest
from support.simulated_embeddings import EmbeddingGenerator

from gaitsdk import Gallery, InvalidArgument, InvalidEmbedding


def create_gallery(noise):
    generator, gallery = EmbeddingGenerator(530, noise=noise), Gallery()
    generator.fill(gallery, 30, 6)
    return generator, gallery


def test_group_identifies_more_than_one_sample_and_keeps_fpir():
    generator, gallery = create_gallery(noise=1.1)
    labels = np.arange(150) % 30
    groups = [generator.draw([label] * 4) for label in labels]
    single_misses = sum(
        gallery.identify(g[0]).identity != str(i) for g, i in zip(groups, labels, strict=True)
    )
    group_misses = sum(
        gallery.identify_group(g).identity != str(i) for g, i in zip(groups, labels, strict=True)
    )
    assert group_misses <= 0.5 * single_misses
    assert (
        sum(gallery.identify_group(generator.draw([i] * 4)).status == "known" for i in range(30, 530)) <= 10
    )


@pytest.mark.parametrize("jitter", [0, 0.05, 0.5])
def test_correlated_samples_keep_fpir(jitter):
    generator, gallery = create_gallery(noise=1.1)
    groups = generator.draw(np.arange(30, 530))[:, None] + jitter * generator.rng.standard_normal(
        (500, 12, 64)
    )
    assert sum(gallery.identify_group(group).status == "known" for group in groups) <= 10


def test_group_of_one_equals_identify():
    generator, gallery = create_gallery(noise=0.7)
    probe = generator.draw(3)
    assert gallery.identify_group([probe], recording="a") == gallery.identify(probe)
    assert Gallery().identify_group([probe, probe]) == Gallery().identify(probe)


def test_weights_choose_the_samples_that_count():
    generator, gallery = create_gallery(noise=0.3)
    group = generator.draw([1, 2])
    assert gallery.identify_group(group, weights=[1e30, 1]).identity == "1"
    assert gallery.identify_group(group, weights=[1, 50]).identity == "2"


def test_samples_that_cancel_out_match_nobody():
    generator, gallery = create_gallery(noise=0.3)
    probe = generator.draw(1)
    assert gallery.identify_group([probe, -probe]).status != "known"


@pytest.mark.parametrize(("person", "status"), [(4, "known"), (40, "new")])
def test_enroll_group_stores_samples_together(person, status):
    generator, gallery = create_gallery(noise=0.3)
    decision = gallery.enroll_group(
        generator.draw([person] * 3), source="door", prior=0.1, metadata=[{"n": 0}, None, None]
    )
    samples = [gallery.sample(decision.sample_id + offset) for offset in range(3)]
    assert decision.status == status
    assert {(sample.identity, sample.source) for sample in samples} == {(decision.identity, "door")}
    assert [sample.metadata for sample in samples] == [{"n": 0}, None, None]


def test_enroll_group_can_store_only_the_mean():
    gallery = Gallery()
    decision = gallery.enroll_group([[10, 0], [0, 1]], weights=[3, 1], store_mean=True)
    (sample,) = gallery.samples(decision.identity)
    assert sample.embedding.tolist() == [0.75, 0.25]


@pytest.mark.parametrize(
    ("embeddings", "arguments", "error"),
    [
        ([], {}, "empty"),
        ([[1, 2], [2, 1]], {"weights": [1, 0]}, "weight"),
        ([[1, 2], [2, 1]], {"weights": [1, np.nan]}, "weight"),
        ([[1, 2], [2, 1]], {"weights": [1, 1, 1]}, "weights"),
        ([[1, 2], [2, 1]], {"recording": ["a"]}, "recording"),
        ([[1, 2], [0, 0]], {}, "Row 1"),
        ([[1, 2]], {"prior": 1}, "prior"),
        ([[1, 2]], {"prior": "high"}, "prior"),
    ],
)
def test_invalid_group_stores_nothing(embeddings, arguments, error):
    gallery = Gallery()
    for method in (gallery.identify_group, gallery.enroll_group):
        with pytest.raises((InvalidArgument, InvalidEmbedding), match=error):
            method(embeddings, **arguments)
    assert (len(gallery), gallery.unsure()) == (0, [])


def test_prior_moves_probability_and_new_but_not_known():
    generator, gallery = create_gallery(noise=1.0)
    probes = generator.draw(np.arange(60))
    low, even, high = (gallery.identify_many(probes, prior=prior) for prior in (0.1, None, 0.9))
    assert [d.identity for d in low] == [d.identity for d in even] == [d.identity for d in high]
    assert [d.probability for d in high] == pytest.approx(
        [9 * d.probability / (1 + 8 * d.probability) for d in even]
    )
    new_counts = [sum(d.status == "new" for d in decisions) for decisions in (low, even, high)]
    assert new_counts[0] > new_counts[1] > new_counts[2]
