import numpy as np
import pytest
from support.simulated_embeddings import EmbeddingGenerator

from gaitsdk import Gallery


@pytest.mark.parametrize(("people", "each"), [(0, 0), (1, 5), (10, 1)])
def test_rates_are_unknown_without_enough_samples(people, each):
    gallery = Gallery()
    EmbeddingGenerator(10).fill(gallery, people, each)
    health = gallery.health()
    assert (health.people, health.samples, health.examined) == (people, people * each, 0)
    assert (health.expected_miss_rate, health.separation) == (None, "unknown")


@pytest.mark.parametrize(("noise", "separation"), [(0.3, "good"), (0.85, "fair"), (1.5, "weak")])
def test_expected_miss_rate_is_near_real_one(noise, separation):
    generator, gallery = EmbeddingGenerator(60, noise=noise), Gallery()
    generator.fill(gallery, 60, 8)
    labels = np.arange(600) % 60
    before = gallery.identify_many(probes := generator.draw(labels))
    health = gallery.health()
    missed = np.mean(
        [
            decision.identity != str(identity_index)
            for decision, identity_index in zip(before, labels, strict=True)
        ]
    )
    assert health.expected_miss_rate == pytest.approx(missed, abs=0.12)
    assert health.separation == separation
    assert gallery.identify_many(probes) == before


def test_duplicates_and_wrong_labels_are_found():
    generator, gallery = EmbeddingGenerator(40), Gallery()
    generator.fill(gallery, 40, 6)
    assert not gallery.health().likely_duplicates + gallery.health().likely_mislabelled
    (wrong,) = gallery.add(generator.draw(7), 3)
    assert [actual[:3] for actual in gallery.health().likely_mislabelled] == [(wrong, "3", "7")]
    gallery.add(generator.draw([9] * 4), "nine again")
    assert [actual[:2] for actual in gallery.health().likely_duplicates] == [("9", "nine again")]


def test_duplicates_are_found_among_more_identities_than_are_linked(monkeypatch):
    monkeypatch.setattr("gaitsdk.decisions.health._MAX_LINKED_IDENTITIES", 4)
    generator, gallery = EmbeddingGenerator(40), Gallery()
    gallery.add(generator.draw([9] * 4), "nine again")
    generator.fill(gallery, 40, 6)
    assert [actual[:2] for actual in gallery.health().likely_duplicates] == [("nine again", "9")]


def test_clips_of_one_recording_are_held_out_together():
    generator, gallery, labels = EmbeddingGenerator(20), Gallery(), np.repeat(np.arange(20), 5)
    gallery.add(generator.draw(labels), labels, recording=labels)
    assert gallery.health().separation == "unknown"
