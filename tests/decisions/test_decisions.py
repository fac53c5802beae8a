"""What the default model decides, on simulated people that it was not trained on."""

import numpy as np
import pytest
from support.simulated_embeddings import EmbeddingGenerator

from gaitsdk import Gallery


def get_statuses(decisions):
    return np.array([decision.status for decision in decisions])


def get_labels(decisions):
    return np.array([int(decision.identity or -1) for decision in decisions])


def test_empty_gallery_returns_new():
    assert Gallery().identify([1, 2, 3]) == ("new", None, 0.0, (), None)


@pytest.mark.parametrize(("people", "each"), [(2, 1), (3, 2), (20, 1), (700, 1), (700, 3)])
def test_small_and_sparse_galleries(people, each):
    generator, gallery = EmbeddingGenerator(people + 100, noise=0.2), Gallery()
    generator.fill(gallery, people, each)
    labels = np.arange(100) % people
    mated, non_mated = (
        gallery.identify_many(generator.draw(rows)) for rows in (labels, people + np.arange(100))
    )
    assert np.mean(get_labels(mated) == labels) >= 0.9
    # With one sample each, nothing shows how far a person can vary.
    assert np.mean(get_statuses(non_mated) == "new") >= 0.6 or each == 1
    assert np.mean(get_statuses(non_mated) == "known") <= 0.03
    for decision in mated + non_mated:
        probabilities = [candidate.probability for candidate in decision.candidates]
        assert len({candidate.identity for candidate in decision.candidates}) == min(people, 6)
        assert probabilities == sorted(probabilities, reverse=True)
        assert 0 < sum(probabilities) <= decision.probability + 1e-12 < 1


@pytest.mark.parametrize("dimension", [2, 3, 17, 513, 2048, 16384])
def test_any_dimension(dimension):
    rng, gallery = np.random.default_rng(0), Gallery()
    centres = rng.standard_normal((5, dimension))
    centres[:, :2] = 3 * np.c_[np.cos(np.arange(5) * 1.25), np.sin(np.arange(5) * 1.25)]
    labels = np.repeat(np.arange(5), 6)
    gallery.add(centres[labels] + 0.05 * rng.standard_normal((30, dimension)), labels)
    decisions = gallery.identify_many(centres + 0.05 * rng.standard_normal(centres.shape))
    assert [decision.candidates[0].identity for decision in decisions] == list("01234")
    assert all(decision.probability > 0.5 for decision in decisions)


@pytest.mark.parametrize("cluster_kind", ["identical, one name", "identical, many names", "one large person"])
def test_dense_cluster_keeps_other_identities_identifiable(cluster_kind):
    generator, gallery = EmbeddingGenerator(141), Gallery()
    generator.fill(gallery, 40)
    if cluster_kind == "one large person":
        gallery.add(generator.draw(np.full(10_000, 140)), 140)
    else:
        gallery.add(
            np.tile(generator.draw(140), (3000, 1)), 140 if "one" in cluster_kind else 140 + np.arange(3000)
        )
    decisions = gallery.identify_many(generator.draw(np.arange(40)))
    assert np.mean(get_labels(decisions) == np.arange(40)) >= 0.9
    assert all(len(decision.candidates) == 6 for decision in decisions)
    assert np.mean(get_statuses(gallery.identify_many(generator.draw(np.arange(40, 140)))) == "known") <= 0.03
    assert int(gallery.identify(generator.draw(140)).candidates[0].identity) >= 140


def order_three_visits(people, order, rng):
    labels = np.tile(np.arange(people), 3)
    return {"in turns": labels, "one after another": np.sort(labels), "at random": rng.permutation(labels)}[
        order
    ]


def select_third_decisions(labels, decisions):
    return [decisions[np.flatnonzero(labels == identity_index)[2]] for identity_index in np.unique(labels)]


def test_single_person_without_background_is_never_split():
    walks = 5 + np.random.default_rng(0).standard_normal((5, 128)) * 0.5
    assert set(get_statuses(Gallery().enroll_many(walks * np.resize([1, -1], 128))[1:])) <= {
        "known",
        "unsure",
    }


@pytest.mark.parametrize(
    ("people", "order"),
    [(5, "in turns"), (30, "in turns"), (30, "at random")],
)
@pytest.mark.parametrize("noise", [0.05, 0.2])
def test_well_separated_people_are_known_by_their_third_visit(people, order, noise):
    for rng in map(np.random.default_rng, range(3)):
        labels, gallery = order_three_visits(people, order, rng), Gallery()
        walks = rng.standard_normal((people, 128))[labels] + noise * rng.standard_normal((len(labels), 128))
        third = select_third_decisions(labels, gallery.enroll_many(walks))
        assert set(get_statuses(third)) == {"known"}
        assert len({decision.identity for decision in third}) == len(gallery) == people


@pytest.mark.parametrize("order", ["in turns", "one after another", "at random"])
@pytest.mark.parametrize("offset", [0, 1])
def test_similar_identities_are_nearly_all_known_by_third_visit(order, offset):
    for seed in range(3):
        generator, gallery = EmbeddingGenerator(30, noise=0.15, seed=seed), Gallery()
        labels = order_three_visits(30, order, generator.rng)
        decisions = gallery.enroll_many(generator.draw(labels) + offset * generator.rng.standard_normal(64))
        assert np.mean(get_statuses(select_third_decisions(labels, decisions)) == "known") >= 0.8
        pairs = {
            (d.identity, identity_index)
            for d, identity_index in zip(decisions, labels, strict=True)
            if d.identity
        }
        # At the default rate, one stranger in a hundred may be taken for someone.
        assert len(gallery) <= len(pairs) <= len(gallery) + 1


def test_narrow_cone_of_raw_measurements_does_not_become_one_person():
    generator, gallery = EmbeddingGenerator(10, noise=0.15), Gallery()
    labels = np.tile(np.arange(10), 4)
    decisions = gallery.enroll_many(generator.draw(labels) + 10)
    assert (
        len(
            {
                (d.identity, identity_index)
                for d, identity_index in zip(decisions, labels, strict=True)
                if d.identity
            }
        )
        == 10
    )
    assert len(gallery) == 10


@pytest.mark.parametrize("fpir", [0.05, 0.01, 0.001])
def test_fpir_is_near_target(fpir):
    generator, gallery = EmbeddingGenerator(11_000, 64, 40, noise=0.75), Gallery(target_fpir=fpir)
    generator.fill(gallery, 1000, 3)
    assert (
        np.mean(get_labels(gallery.identify_many(generator.draw(np.arange(1000, 11_000)))) >= 0) <= 2 * fpir
    )
    assert (
        np.mean(get_labels(gallery.identify_many(generator.draw(np.arange(1000)))) == np.arange(1000)) > 0.15
    )


def test_verify_matches_impostors_less_often_than_target():
    generator, gallery = EmbeddingGenerator(1010, noise=0.7), Gallery()
    generator.fill(gallery, 10)
    assert (
        np.mean([bool(gallery.verify(generator.draw(labels), labels % 10)) for labels in range(10, 1010)])
        <= 0.01
    )
    assert (
        np.mean(
            [bool(gallery.verify(generator.draw(labels % 10), (labels + 1) % 10)) for labels in range(500)]
        )
        <= 0.01
    )
    assert (
        np.mean([bool(gallery.verify(generator.draw(labels % 10), labels % 10)) for labels in range(100)])
        >= 0.7
    )


@pytest.mark.parametrize("noise", [2, 100])
def test_weak_embeddings_give_unsure_and_not_mistakes(noise):
    generator, gallery = EmbeddingGenerator(550, noise=noise), Gallery()
    generator.fill(gallery, 50)
    labels = np.r_[np.arange(500) % 50, np.arange(50, 550)]
    decisions = gallery.identify_many(generator.draw(labels))
    assert np.mean((get_labels(decisions) >= 0) & (get_labels(decisions) != labels)) <= 0.02
    assert np.mean(get_statuses(decisions) == "unsure") >= 0.7


@pytest.mark.parametrize("walks", [1, 3])
@pytest.mark.parametrize("say_recording", [False, True])
def test_overlapping_clips_do_not_underestimate_variance(walks, say_recording):
    generator, gallery = EmbeddingGenerator(30, noise=0.45), Gallery()
    labels = np.repeat(np.arange(30), walks)
    clips = np.repeat(generator.draw(labels), 8, axis=0)
    clips += 0.05 * generator.rng.standard_normal(clips.shape, np.float32)
    gallery.add(clips, np.repeat(labels, 8), recording=np.arange(len(clips)) // 8 if say_recording else None)
    labels = np.arange(150) % 30
    decisions = gallery.identify_many(generator.draw(labels))
    assert np.mean(get_statuses(decisions) == "new") <= 0.03
    assert np.mean(get_labels(decisions) == labels) >= 0.6


def test_two_equally_good_people_give_unsure():
    generator, gallery = EmbeddingGenerator(20), Gallery()
    generator.fill(gallery, 20)
    gallery.add([sample.embedding for sample in gallery.samples(0)], "twin")
    probe = generator.draw(0)
    assert gallery.identify(probe).status == "unsure"
    assert gallery.identify(probe).probability > 0.9
    assert gallery.identify(probe, exclude="twin").identity == "0"


def test_batch_decides_as_single_calls_do():
    generator, gallery = EmbeddingGenerator(60, noise=0.7), Gallery()
    generator.fill(gallery, 30)
    probes = generator.draw(np.arange(600) % 60)
    singles, batch = [gallery.identify(probe) for probe in probes], gallery.identify_many(probes, threads=2)
    assert [d.probability for d in batch] == pytest.approx([d.probability for d in singles], abs=1e-5)
    assert np.array_equal(get_labels(batch), get_labels(singles))


def test_scale_and_rotation_change_nothing():
    generator, labels = EmbeddingGenerator(40, noise=0.7), np.repeat(np.arange(20), 4)
    samples, probes = generator.draw(labels), generator.draw(np.arange(40))
    actual = []
    for rotation in np.eye(64), 1000 * np.linalg.qr(generator.rng.standard_normal((64, 64)))[0]:
        gallery = Gallery()
        gallery.add(samples @ rotation, labels)
        actual.append([decision.probability for decision in gallery.identify_many(probes @ rotation)])
    assert actual[0] == pytest.approx(actual[1], abs=1e-3)


def test_real_strides_are_recognised(data_dir):
    file = np.load(data_dir / "embeddings" / "imu_strides.npz")
    vectors, recordings = file["embeddings"], file["recording"]
    _, first, people = np.unique(file["identity"], return_index=True, return_inverse=True)
    later = recordings != recordings[first][people]
    stored, gallery = (people < 100) & ~later, Gallery()
    gallery.add(vectors[stored], people[stored], recording=recordings[stored])
    actual = get_labels(gallery.identify_many(vectors))
    assert np.mean((actual == people)[(people < 100) & later]) >= 0.6
    assert np.mean(actual[people >= 100] >= 0) <= 0.03
