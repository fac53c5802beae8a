import numpy as np
import pytest
from support.simulated_embeddings import EmbeddingGenerator

from gaitsdk import Gallery


def split_identity(gallery, generator, labels, excluded_name):
    """Make a second, automatic identity for someone, and return its name."""
    names = {gallery.enroll(generator.draw(labels), exclude=excluded_name).identity for _ in range(3)}
    (name,) = names - {None}
    return name


def clear_exclusions(gallery):
    """As if the split had come about by chance."""
    gallery._state.details.clear()


def enroll_identities(people=20, noise=0.25):
    generator, gallery = EmbeddingGenerator(people + 1, noise=noise), Gallery()
    decisions = gallery.enroll_many(generator.draw(np.tile(np.arange(people), 4)))
    return generator, gallery, [decision.identity for decision in decisions[-people:]]


def test_resolve_changes_nothing_without_candidates():
    assert not Gallery().resolve()
    generator, gallery = EmbeddingGenerator(10), Gallery()
    generator.fill(gallery, 10)
    assert not gallery.resolve()


def test_hard_stream_is_clustered_and_reported():
    generator, gallery = EmbeddingGenerator(30, noise=0.7), Gallery()
    labels = generator.rng.permutation(np.repeat(np.arange(30), 8))
    decisions = gallery.enroll_many(generator.draw(labels))
    unsure, names = {sample.id for sample in gallery.unsure()}, set(gallery.identities())
    result = gallery.resolve()

    assert set(result.assigned) == unsure - {sample.id for sample in gallery.unsure()}
    assert all(gallery.sample(sample).identity == name for sample, name in result.assigned.items())
    assert set(gallery.identities()) == names - set(result.merged) | set(result.created)
    actual = np.array([gallery.sample(d.sample_id).identity or str(d.sample_id) for d in decisions])
    together, same = actual[:, None] == actual, labels[:, None] == labels
    assert len(result.assigned) > 20
    assert same[together].mean() >= 0.93
    assert together[same].mean() >= 0.8


def test_split_person_is_joined_and_its_name_becomes_alias():
    generator, gallery, names = enroll_identities()
    duplicate_name = split_identity(gallery, generator, 0, names[0])
    clear_exclusions(gallery)
    assert gallery.resolve().merged == {duplicate_name: names[0]}
    assert len(gallery) == 20
    assert gallery.samples(duplicate_name)[0].identity == names[0]


def test_people_seen_together_are_never_joined():
    generator, gallery, names = enroll_identities()
    duplicate_name = split_identity(gallery, generator, 0, names[0])
    assert not gallery.resolve().merged
    assert gallery.samples(duplicate_name)[0].identity == duplicate_name


def test_users_name_survives():
    generator, gallery, names = enroll_identities()
    gallery.rename(split_identity(gallery, generator, 0, names[0]), "ada")
    clear_exclusions(gallery)
    assert gallery.resolve().merged == {names[0]: "ada"}


def test_users_people_and_assignments_are_preserved():
    generator, gallery, names = enroll_identities()
    gallery.add(generator.draw([20] * 8), ["ada", "bob"] * 4)
    misplaced = gallery.samples(names[1])[0].id
    gallery.assign(misplaced, names[2])
    assert not gallery.resolve().merged
    assert gallery.sample(misplaced).identity == names[2]


@pytest.mark.xfail(strict=True, reason="Drift without elapsed time splits 30 people into 34 identities.")
def test_people_who_slowly_change_keep_one_identity():
    generator, gallery, first = EmbeddingGenerator(30, noise=0.3), Gallery(), {}
    for _ in range(4):
        for _ in range(25):
            generator.centres += 0.07 * generator.rng.standard_normal(generator.centres.shape, np.float32)
            for labels, decision in enumerate(gallery.enroll_many(generator.draw(np.arange(30)))):
                first.setdefault(labels, decision.sample_id)
        gallery.resolve()
    assert len(gallery) == 30
    latest = gallery.identify_many(generator.draw(np.arange(30)))
    expected = [gallery.sample(sample).identity for sample in first.values()]
    assert all(d.identity in (name, None) for d, name in zip(latest, expected, strict=True))
    assert sum(d.identity is not None for d in latest) >= 27
