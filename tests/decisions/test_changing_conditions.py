"""Second cameras, narrow cones, people who come once, and people who change."""

import numpy as np
import pytest
from support.simulated_embeddings import EmbeddingGenerator

from gaitsdk import Gallery

DAY, START = 86400, 1.7e9


def draw_offset(generator, length):
    """Return a random vector of `length` times the length of an embedding."""
    return length * generator.rng.standard_normal(64, np.float32)


def compute_known_rate(decisions):
    return np.mean([decision.status == "known" for decision in decisions])


@pytest.mark.parametrize("source", [None, "back door"])
def test_strangers_from_a_second_camera_stay_apart_and_are_recognized_later(source):
    generator, gallery, visitors = EmbeddingGenerator(120, noise=0.4), Gallery(), np.arange(60, 120)
    labels, offset = np.repeat(np.arange(60), 4), draw_offset(generator, 1)
    gallery.add(generator.draw(labels), labels, source=source and "front door")
    assert not gallery.health().shifts
    visits = [gallery.enroll_many(generator.draw(visitors) + offset, source=source) for _ in range(3)]
    assert compute_known_rate(visits[0]) <= 0.05
    first_identities = [gallery.sample(decision.sample_id).identity for decision in visits[0]]
    assert (
        np.mean(
            [
                d.status == "known" and d.identity == i
                for d, i in zip(visits[2], first_identities, strict=True)
            ]
        )
        >= 0.7
    )
    shift = gallery.health().shifts[-1]
    assert 0.5 < shift.magnitude < 1.2
    if source:
        assert source in {shift.source for shift in gallery.health().shifts}
    else:
        assert (shift.since, shift.sample_count) == (gallery.sample(visits[0][0].sample_id).time, 180)


def test_source_identifies_more_across_cameras():
    generator, labels = EmbeddingGenerator(300, noise=0.6), np.repeat(np.arange(40), 4)
    offset = draw_offset(generator, 1.5)
    samples, probes = (
        generator.draw(labels) + offset * (labels >= 32)[:, None],
        generator.draw(np.arange(160) % 32) + offset,
    )
    rates = []
    for declares_source in (False, True):
        gallery, source = Gallery(), "b" if declares_source else None
        gallery.add(samples, labels, source=np.where(labels >= 32, "b", "a") if declares_source else None)
        rates.append(
            np.mean(
                [
                    d.identity == str(i % 32)
                    for i, d in enumerate(gallery.identify_many(probes, source=source))
                ]
            )
        )
        assert (
            compute_known_rate(
                gallery.identify_many(generator.draw(np.arange(40, 300)) + offset, source=source)
            )
            <= 0.03
        )
    assert rates[1] >= rates[0] + 0.05


@pytest.mark.parametrize(("identity_count", "sample_count"), [(1, 1), (1, 4), (2, 3)])
@pytest.mark.parametrize("length", [1, 3])
def test_tiny_gallery_in_a_cone_rejects_strangers(identity_count, sample_count, length):
    decisions = []
    for seed in range(10):
        generator, gallery = EmbeddingGenerator(60, noise=0.7, seed=seed), Gallery()
        labels, offset = np.repeat(np.arange(identity_count), sample_count), draw_offset(generator, length)
        gallery.add(generator.draw(labels) + offset, labels)
        decisions += gallery.identify_many(generator.draw(np.arange(10, 60)) + offset)
    assert compute_known_rate(decisions) <= 0.03


def test_stream_in_a_cone_is_sorted_into_people():
    generator, gallery = EmbeddingGenerator(20), Gallery()
    labels = generator.rng.permutation(np.repeat(np.arange(20), 6))
    decisions = gallery.enroll_many(generator.draw(labels) + draw_offset(generator, 3))
    gallery.resolve()
    assert (
        len(
            {
                (gallery.sample(d.sample_id).identity, label)
                for d, label in zip(decisions, labels, strict=True)
            }
        )
        <= 22
    )
    assert len(gallery) >= 19


@pytest.mark.parametrize("rank", [12, 32])
def test_resolve_keeps_one_time_visitors_apart(rank):
    gallery = Gallery()
    gallery.enroll_many(EmbeddingGenerator(150, rank=rank, noise=0.5).draw(np.arange(150)))
    gallery.resolve()
    sizes = np.array([len(gallery.samples(name)) for name in gallery.identities()])
    assert sizes[sizes > 1].sum() <= 15


def test_unsure_samples_that_agree_become_an_identity():
    generator, gallery = EmbeddingGenerator(21), Gallery()
    generator.fill(gallery, 20)
    first = gallery.enroll(generator.draw(20), prior=1 - 1e-12)
    assert first.status == "unsure"
    second = gallery.enroll(generator.draw(20))
    assert (second.status, gallery.unsure()) == ("new", [])
    assert [sample.id for sample in gallery.samples(second.identity)] == [first.sample_id, second.sample_id]
    assert gallery.identify(generator.draw(20)).identity == second.identity


def test_unsure_samples_of_an_enrolled_person_do_not_become_an_identity():
    generator, gallery = EmbeddingGenerator(20), Gallery()
    generator.fill(gallery, 20)
    gallery.add([sample.embedding for sample in gallery.samples(0)], "twin")
    assert {decision.status for decision in gallery.enroll_many(generator.draw([0] * 4))} <= {
        "unsure",
        "known",
    }
    assert len(gallery) == 21


def test_gallery_follows_people_who_change_and_erases_nothing():
    generator, gallery, labels = EmbeddingGenerator(12, noise=0.5), Gallery(), np.arange(12)
    gallery.add(generator.draw(np.tile(labels, 4)), np.tile(labels, 4), time=START)
    for visit in range(1, 201):
        generator.centres = 0.995 * generator.centres + 0.1 * generator.rng.standard_normal(
            generator.centres.shape
        )
        decisions = gallery.enroll_many(generator.draw(labels), time=START + visit * DAY)
    assert (
        sum(decision.identity == str(label) for decision, label in zip(decisions, labels, strict=True)) >= 9
    )
    assert sum(map(len, map(gallery.samples, gallery.identities()))) + len(gallery.unsure()) == 12 * 204


def test_mean_uses_recent_samples_and_ignores_one_wrong_time():
    def compute_distance(days):
        gallery = Gallery()
        gallery.add([[1, 0]] * 10 + [[0, 1]] * 10, "ada", time=START + DAY * np.array(days))
        return gallery.identify([0, 1]).candidates[0].distance

    assert compute_distance([0] * 10 + [8] * 10) == pytest.approx(0, abs=1e-6)
    assert compute_distance([0] * 10 + [6] * 10) == pytest.approx(1 - 0.5**0.5)
    assert compute_distance([0] * 19 + [5000]) == pytest.approx(1 - 0.5**0.5)
