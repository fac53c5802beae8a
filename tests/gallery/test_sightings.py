"""Sightings: storage, queries, corrections, retention and erasure."""

import time

import numpy as np
import pytest
from support.simulated_embeddings import EmbeddingGenerator

from gaitsdk import Candidate, Decision, Gallery, InvalidArgument, NotFound, Retention, Status, Walk

JPEG = b"\xff\xd8\xff" + b"thumbnail-content" * 4
WALK = Walk(np.random.default_rng(0).uniform(1, 99, (20, 17, 3)), 12.5)
NOW = float(int(time.time()))


def make_decision(identity=None, candidates=(), sample_id=None):
    status = Status.KNOWN if identity else Status.UNSURE
    return Decision(status, identity, 0.75, tuple(Candidate(*c, 0.25) for c in candidates), sample_id)


def add_sighting(gallery, identity=None, start=NOW, candidates=(), sample_id=None, **fields):
    decision = make_decision(identity, candidates, sample_id)
    return gallery.add_sighting(decision, start=start, end=start + 3, **fields)


def get_identities(gallery):
    return {sighting.id: sighting.identity for sighting in gallery.find_sightings()}


def fill_gallery(gallery):
    gallery.add(np.eye(8)[:3], ["ada", "bob", "cy"])
    return gallery


def test_sighting_round_trips_through_store(location, open_gallery):
    gallery = fill_gallery(open_gallery(location))
    fields = {"source": "door", "metadata": {"a": 1}, "poses": WALK, "thumbnail": JPEG}
    sighting_id = add_sighting(gallery, "ada", candidates=[("ada", 0.5)], sample_id=1, **fields)
    gallery = open_gallery(location) if location else gallery
    (sighting,) = gallery.find_sightings()
    assert sighting == gallery.get_sighting(sighting_id)
    assert (sighting.source, sighting.start, sighting.end, sighting.sample_id) == ("door", NOW, NOW + 3, 1)
    assert (sighting.status, sighting.identity, sighting.metadata) == ("known", "ada", {"a": 1})
    assert sighting.candidates == (Candidate("ada", 0.5, 0.25),)
    assert gallery.get_sighting_thumbnail(sighting_id) == gallery.get_thumbnail(1) == JPEG
    np.testing.assert_array_equal(gallery.get_sighting_poses(sighting_id).keypoints, WALK.keypoints)
    gallery.remove_sightings(sighting_id)
    assert gallery.get_thumbnail(1) is None and not gallery._state.attachments.by_id
    with pytest.raises(NotFound, match="no sighting"):
        gallery.get_sighting(sighting_id)


def test_find_sightings_filters_and_pages():
    gallery = fill_gallery(Gallery())
    rows = [("ada", 30, "north"), ("bob", 10, "north"), ("ada", 20, "south"), (None, 20, "south")]
    a, b, c, d = (add_sighting(gallery, name, NOW + start, source=source) for name, start, source in rows)

    def find_ids(*args, **kwargs):
        return [sighting.id for sighting in gallery.find_sightings(*args, **kwargs)]

    assert find_ids() == [a, d, c, b]
    assert (find_ids("ada"), find_ids(source="north"), find_ids("ada", source="south")) == (
        [a, c],
        [a, b],
        [c],
    )
    assert find_ids(since=NOW + 22, until=NOW + 30) == [d, c]
    assert (find_ids(limit=2), find_ids(limit=2, before_id=d)) == ([a, d], [c, b])


def test_sightings_follow_corrections(location, open_gallery):
    gallery = fill_gallery(open_gallery(location))
    by_name, by_sample = add_sighting(gallery, "ada"), add_sighting(gallery, "bob", sample_id=2)
    gallery.merge("ada", "cy")
    gallery.assign(2, "dee")
    assert get_identities(gallery) == {by_name: "cy", by_sample: "dee"}
    assert [sighting.id for sighting in gallery.find_sightings("ada")] == [by_name]
    gallery.assign([1, 3], "eve")
    assert get_identities(open_gallery(location) if location else gallery) == {
        by_name: "eve",
        by_sample: "dee",
    }


def test_remove_erases_attributed_and_likely_sightings(tmp_path):
    with fill_gallery(Gallery(tmp_path / "a.gallery")) as gallery:
        add_sighting(gallery, "ada", thumbnail=JPEG)
        add_sighting(gallery, "ada", sample_id=1, thumbnail=JPEG)
        add_sighting(gallery, candidates=[("bob", 0.3), ("ada", 0.2)], thumbnail=JPEG)
        unlikely = add_sighting(gallery, candidates=[("bob", 0.3), ("ada", 0.01)])
        other = add_sighting(gallery, "bob", candidates=[("bob", 0.7), ("ada", 0.2)])
        gallery.remove("ada")
        assert get_identities(gallery) == {unlikely: None, other: "bob"}
        assert {c.identity for s in gallery.find_sightings() for c in s.candidates} == {"bob"}
        with pytest.raises(NotFound):
            add_sighting(gallery, "ada")
    assert not any(JPEG in path.read_bytes() for path in tmp_path.iterdir())


def test_retention_limits_sightings_by_age_and_count(tmp_path):
    with fill_gallery(Gallery(tmp_path / "a.gallery")) as gallery:
        ids = [add_sighting(gallery, "ada", NOW - age) for age in (5000, 30, 20)]
    with Gallery(tmp_path / "a.gallery", retention=Retention(max_age=1000, max_sightings=2)) as gallery:
        assert set(get_identities(gallery)) == set(ids[1:])
        latest = add_sighting(gallery)
        assert set(get_identities(gallery)) == {ids[2], latest}
        with pytest.raises(InvalidArgument, match="max_age"):
            add_sighting(gallery, start=NOW - 5000)


def test_sighting_outlives_sample_that_retention_evicts(location, open_gallery):
    gallery = fill_gallery(open_gallery(location, retention=Retention(max_samples=1, include_labelled=True)))
    sighting_id = add_sighting(gallery, "ada", sample_id=1)
    gallery.add(np.eye(8)[4], "ada")
    sighting = (open_gallery(location) if location else gallery).get_sighting(sighting_id)
    assert (sighting.identity, sighting.sample_id) == ("ada", None)
    gallery.remove("ada")
    assert not gallery.find_sightings()


def test_import_renumbers_references_of_sightings(tmp_path):
    source, target = fill_gallery(Gallery()), Gallery()
    add_sighting(source, "bob", candidates=[("bob", 0.5), ("cy", 0.25)], sample_id=2, thumbnail=JPEG)
    source.export(tmp_path / "a.npz")
    target.add(np.eye(8)[6:], ["x", "y"])
    target.import_from(tmp_path / "a.npz")
    (sighting,) = target.find_sightings("bob")
    assert [c.identity for c in sighting.candidates] == ["bob", "cy"]
    assert target.get_thumbnail(sighting.sample_id) == JPEG


def test_attach_media_replaces_previous_media():
    gallery = fill_gallery(Gallery())
    gallery.attach_media(1, poses=WALK, thumbnail=JPEG)
    gallery.attach_media(1, thumbnail=JPEG + b"2")
    assert gallery.get_thumbnail(1) == JPEG + b"2" and len(gallery.get_poses(1)) == len(WALK)
    assert len(gallery._state.attachments.by_id) == 2


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"end": NOW - 1}, "before start"),
        ({"thumbnail": b"GIF89a"}, "JPEG"),
        ({"poses": [1]}, "must be a Walk"),
    ],
)
def test_add_sighting_rejects_invalid_fields(fields, message):
    with pytest.raises(InvalidArgument, match=message):
        Gallery().add_sighting(make_decision(), **{"start": NOW, "end": NOW, **fields})


def test_remove_erases_sightings_from_before_enrollment(location, open_gallery):
    gallery, generator = open_gallery(location), EmbeddingGenerator(21)
    gallery.add(generator.draw(np.arange(20).repeat(4)), np.arange(20).repeat(4))
    add_sighting(gallery, embedding=generator.draw([20])[0])
    other = add_sighting(gallery, embedding=generator.draw([3])[0])
    gallery.add(generator.draw([20] * 4), "ada")
    gallery.remove("ada")
    assert get_identities(gallery) == {other: None}
