"""`source=` is stored with each sample, and returned as `Sample.source`."""

import pytest

from gaitsdk import InvalidArgument

SOURCES = ["door", "door", "Süd'; --", None, "7", "gate", None]


def get_sources(gallery):
    return [gallery.sample(sample_id).source for sample_id in range(1, len(SOURCES) + 1)]


def test_source_round_trips(location, open_gallery, generator, tmp_path):
    gallery = open_gallery(location)
    follower = open_gallery(location) if location else gallery
    gallery.add(generator.draw([0, 1]), ["ada", "bob"], source="door")
    gallery.add(generator.draw([0, 1]), ["ada", "bob"], source=SOURCES[2:4])
    gallery.enroll(generator.draw(2), source=7)
    gallery.enroll_many(generator.draw([3, 4]), source=SOURCES[5:])
    gallery.assign(1, "eve")
    gallery.merge("ada", into="bob")
    gallery.save(tmp_path / "copy.gallery")
    gallery.export(tmp_path / "export.npz")
    for stored in (
        gallery,
        follower,
        open_gallery(location) if location else gallery,
        open_gallery(tmp_path / "copy.gallery"),
    ):
        assert get_sources(stored) == SOURCES
    for name in ("copy.gallery", "export.npz"):
        imported = open_gallery()
        imported.import_from(tmp_path / name)
        assert get_sources(imported) == SOURCES


def test_source_is_erased_with_its_sample(sqlite, open_gallery, generator):
    gallery = open_gallery(sqlite)
    gallery.add(generator.draw([0, 1]), ["ada", "bob"], source=["clinic entrance", "door"])
    assert b"clinic entrance" in sqlite.read_bytes()
    gallery.remove("ada")
    assert b"clinic entrance" not in sqlite.read_bytes()


@pytest.mark.parametrize("source", ["", 1.5, ["door"] * 3])
def test_invalid_source_is_refused(source, open_gallery, generator):
    gallery = open_gallery()
    with pytest.raises(InvalidArgument, match="source"):
        gallery.add(generator.draw([0, 1]), "ada", source=source)
    assert len(gallery) == 0
