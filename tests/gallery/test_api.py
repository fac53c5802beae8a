from datetime import UTC, datetime

import numpy as np
import pytest
from support.gallery_checks import dump_gallery, enroll_unsure_sample

from gaitsdk import Embedder, Gallery, GalleryClosed, InvalidArgument, NotFound
from gaitsdk.walkers import simulate_walks


def test_empty_gallery_returns_new(empty_gallery, generator):
    probe = generator.draw(0)
    assert empty_gallery.identify(probe) == ("new", None, 0.0, (), None)
    assert len(empty_gallery.search(probe, 5).sample_ids) == 0
    assert (
        len(empty_gallery),
        empty_gallery.identities(),
        empty_gallery.unsure(),
        empty_gallery.dimension,
    ) == (0, [], [], None)
    assert not empty_gallery.resolve()
    assert empty_gallery.health().people == 0
    assert empty_gallery.add([], []) == empty_gallery.enroll_many([]) == empty_gallery.identify_many([]) == []


def test_first_sample_creates_identity_and_fixes_dimension(empty_gallery, generator):
    decision = empty_gallery.enroll(generator.draw(0))
    assert (decision.status, decision.identity, decision.sample_id) == ("new", "person-1", 1)
    assert (len(empty_gallery), empty_gallery.dimension) == (1, 64)


def test_sample_round_trips_its_fields(empty_gallery, generator):
    vector, timestamp = 1000 * generator.draw(0), datetime(2024, 5, 1, tzinfo=UTC)
    metadata = {"door": "Süd'; DROP TABLE gaitsdk_samples; --", "lux": np.float32(0.5), "nul": "\0"}
    (sample_id,) = empty_gallery.add(vector, "Zoë 步\t%s?", time=timestamp, metadata=metadata, recording=7)
    sample = empty_gallery.sample(sample_id)
    assert sample.embedding.tobytes() == vector.tobytes()
    assert (sample.identity, sample.time, sample.recording) == ("Zoë 步\t%s?", timestamp.timestamp(), "7")
    assert (sample.metadata, sample.labelled_by_user) == (metadata, True)


def test_identify_names_mated_probe_and_stores_nothing(gallery, generator):
    before = dump_gallery(gallery)
    decision = gallery.identify(generator.draw(7))
    assert (decision.status, decision.identity, decision.sample_id) == ("known", "7", None)
    assert decision.candidates[0].identity == "7"
    assert gallery.identify(generator.draw(7), exclude="7").identity != "7"
    assert dump_gallery(gallery) == before


def test_enroll_stores_sample_with_its_person(gallery, generator):
    decision = gallery.enroll(generator.draw(7), metadata={"camera": 2})
    sample = gallery.sample(decision.sample_id)
    assert (sample.identity, sample.labelled_by_user, sample.metadata) == ("7", False, {"camera": 2})
    assert [sample.id for sample in gallery.samples(7)] == [29, 30, 31, 32, 81]


def test_unsure_sample_is_unassigned_and_matches_nothing(gallery, generator):
    sample = gallery.sample(enroll_unsure_sample(gallery, generator.draw(1), generator.draw(2)))
    assert (sample.identity, [s.id for s in gallery.unsure()], len(gallery)) == (None, [sample.id], 20)
    assert sample.id not in gallery.search(sample.embedding, 100).sample_ids


def test_enroll_many_equals_loop(gallery, generator):
    looped = Gallery()
    samples = [sample for name in gallery.identities() for sample in gallery.samples(name)]
    looped.add([s.embedding for s in samples], [s.identity for s in samples], time=samples[0].time)
    probes = generator.draw(generator.rng.integers(10, 40, 120))
    assert gallery.enroll_many(probes, time=1.7e9) == [looped.enroll(probe, time=1.7e9) for probe in probes]
    assert dump_gallery(gallery) == dump_gallery(looped)


def test_repeated_probe_in_batch_creates_one_identity(gallery, generator):
    decisions = gallery.enroll_many(generator.draw([100, 100]))
    assert [decision.status for decision in decisions].count("new") == len(gallery) - 20 <= 1


def test_identify_many_equals_loop(gallery, generator):
    probes = generator.draw(np.arange(600) % 40)
    for batched, probe in zip(gallery.identify_many(probes, threads=2), probes, strict=True):
        single = gallery.identify(probe)
        assert (batched[:2], batched.probability) == (single[:2], pytest.approx(single.probability, abs=1e-5))


def test_verify_is_true_only_for_that_person(gallery, generator):
    probe = generator.draw(3)
    right, wrong = gallery.verify(probe, "3"), gallery.verify(probe, "4")
    assert (bool(right), bool(wrong)) == (True, False)
    assert right.probability > 0.5 > wrong.probability
    with pytest.raises(NotFound, match="'eve'"):
        gallery.verify(probe, "eve")


def test_search_gives_cosine_distances_and_at_most_all_samples(gallery, generator):
    probe, stored = generator.draw(3), np.array([gallery.sample(i).embedding for i in range(1, 81)])
    distances = 1 - stored @ probe / np.linalg.norm(stored, axis=1) / np.linalg.norm(probe)
    actual = gallery.search(probe, 10**30)
    assert actual.sample_ids.tolist() == (np.argsort(distances) + 1).tolist()
    np.testing.assert_allclose(actual.distances, np.sort(distances), atol=1e-5)


def test_search_returns_remaining_samples_after_removals(gallery, generator):
    gallery.remove_samples(range(1, 78))
    assert sorted(gallery.search(generator.draw(0), 10).sample_ids) == [78, 79, 80]


def test_listing(gallery):
    assert gallery.identities() == [str(identity_index) for identity_index in range(20)]
    assert ["3" in gallery, 3 in gallery, "eve" in gallery, None in gallery] == [True, True, False, False]
    for missing in (0, -1, 81, 2**70):
        with pytest.raises(NotFound):
            gallery.sample(missing)


@pytest.mark.parametrize("dimension", [2, 16384])
def test_min_and_max_dimensions(location, open_gallery, dimension):
    vectors = np.random.default_rng(0).standard_normal((3, dimension), np.float32)
    gallery = open_gallery(location)
    gallery.add(vectors, ["a", "b", "b"])
    reopened = open_gallery(location) if location else gallery
    assert reopened.identify(vectors[0]).candidates[0].identity == "a"
    assert reopened.sample(3).embedding.tobytes() == vectors[2].tobytes()


def test_walks_need_embedder(location, open_gallery):
    (ada, ada_again), (bob, _) = simulate_walks(2, 2)
    with pytest.raises(InvalidArgument, match="embedder=Embedder"):
        open_gallery(location).enroll(ada)
    gallery = open_gallery(location, embedder=Embedder())
    gallery.add([ada, bob], ["ada", "bob"])
    assert gallery.identify(ada_again) == gallery.identify(gallery.embedder.embed(ada_again))


def test_closed_gallery_raises(gallery, generator):
    gallery.close()
    gallery.close()
    probe = generator.draw(0)
    for use in (
        gallery.identities,
        gallery.health,
        lambda: gallery.identify(probe),
        lambda: gallery.enroll(probe),
    ):
        with pytest.raises(GalleryClosed):
            use()
