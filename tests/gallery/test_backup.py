"""`save`, `export` and `import_from`."""

import json
import stat

import numpy as np
import pytest
from support.gallery_checks import assert_same_decisions, dump_gallery, enroll_unsure_sample

from gaitsdk import Conflict, EmbedderMismatch, Gallery, InvalidEmbedding, Retention, StoreError
from gaitsdk.errors import EmbeddingFileError


@pytest.fixture
def populated_gallery(location, open_gallery, generator):
    gallery = open_gallery(location, embedder="mine", target_fpir=0.02, retention=Retention(max_samples=99))
    generator.fill(gallery, 20)
    gallery.enroll_many(
        generator.draw(np.arange(15, 25)), metadata={"door": "Süd"}, recording="r", exclude="0"
    )
    enroll_unsure_sample(gallery, generator.draw(1), generator.draw(2), exclude="5")
    gallery.merge("5", into="6")
    gallery.remove_samples([1, *gallery.add(generator.draw(99), "last")])
    return gallery


def test_save_writes_private_copy_that_gives_same_decisions(
    populated_gallery, open_gallery, generator, tmp_path
):
    populated_gallery.save(tmp_path / "copy")
    copy = open_gallery(tmp_path / "copy")
    assert (dump_gallery(copy), copy.samples("5")[0].identity) == (dump_gallery(populated_gallery), "6")
    assert (copy.embedder_name, copy.target_fpir, copy.retention) == (
        "mine",
        0.02,
        populated_gallery.retention,
    )
    assert stat.S_IMODE((tmp_path / "copy").stat().st_mode) == 0o600
    assert_same_decisions(copy, populated_gallery, generator.draw(np.arange(40)))
    probe = generator.draw(150)
    assert copy.enroll(probe)[::4] == populated_gallery.enroll(probe)[::4]


def test_empty_gallery_is_copied_too(empty_gallery, open_gallery, tmp_path):
    empty_gallery.save(tmp_path / "copy")
    empty_gallery.export(tmp_path / "copy.npz")
    assert open_gallery(tmp_path / "copy").import_from(tmp_path / "copy.npz") == []


@pytest.mark.parametrize("write", [Gallery.save, Gallery.export])
def test_existing_file_needs_overwrite(gallery, open_gallery, tmp_path, write):
    (path := tmp_path / "copy.npz").write_text("precious")
    with pytest.raises(Conflict, match="exists"):
        write(gallery, path)
    assert path.read_text() == "precious"
    write(gallery, path, overwrite=True)
    assert (
        len(
            open_gallery().import_from(path)
            if write is Gallery.export
            else open_gallery(path).search(np.ones(64), 99)[0]
        )
        == 80
    )


def test_gallery_is_never_saved_over_itself(sqlite, open_gallery, tmp_path):
    gallery = open_gallery(sqlite)
    (tmp_path / "link").symlink_to(sqlite)
    with pytest.raises(Conflict, match="own file"):
        gallery.save(tmp_path / "link", overwrite=True)
    with pytest.raises(StoreError, match="Cannot write"):
        gallery.save(tmp_path / "missing" / "copy")


def test_export_then_import_round_trips(populated_gallery, open_gallery, tmp_path):
    populated_gallery.export(first := tmp_path / "first.npz")
    copy = open_gallery(
        tmp_path / "copy", embedder="mine", target_fpir=0.02, retention=populated_gallery.retention
    )
    copy.import_from(first)
    open_gallery(tmp_path / "copy").export(second := tmp_path / "second.npz")
    assert dump_gallery(copy) == dump_gallery(populated_gallery)
    with np.load(first) as one, np.load(second) as other:
        assert {name: one[name].tolist() for name in one} == {name: other[name].tolist() for name in other}
        assert one["identity"][[0, -1]].tolist() == ["0", ""]


def test_gallery_moves_between_stores(store, open_gallery, generator, tmp_path):
    source = open_gallery(tmp_path / "source")
    generator.fill(source, 20)
    open_gallery(store).import_from(tmp_path / "source")
    back = open_gallery()
    back.import_from(store)
    assert dump_gallery(back) == dump_gallery(source)


def test_conflicting_import_is_refused_without_merge(populated_gallery, open_gallery, generator, tmp_path):
    populated_gallery.export(path := tmp_path / "export.npz")
    other = open_gallery()
    other.add(generator.draw([6, 150]), ["5", "ada"])
    before = dump_gallery(other)
    with pytest.raises(Conflict, match="such as '5'"):
        other.import_from(path)
    assert dump_gallery(other) == before
    ids = other.import_from(path, merge=True)
    assert (len(ids), len(other), len(other.unsure())) == (
        90,
        len(populated_gallery) + 1,
        len(populated_gallery.unsure()),
    )
    assert len(other.samples("6")) == len(other.samples("5")) == 9
    assert other.import_from(path, merge=True) == []


def test_automatic_names_of_two_galleries_stay_distinct(empty_gallery, open_gallery, generator, tmp_path):
    other = open_gallery()
    assert other.enroll(generator.draw(0)).identity == empty_gallery.enroll(generator.draw(1)).identity
    other.add(generator.draw(2), "person-2")
    other.export(path := tmp_path / "export.npz")
    assert [empty_gallery.sample(i).identity for i in empty_gallery.import_from(path)] == [
        "person-3",
        "person-2",
    ]
    other.remove_samples(2)
    other.export(path, overwrite=True)
    with pytest.raises(Conflict, match="1 of the samples"):
        empty_gallery.import_from(path)


def test_another_backbones_export_is_refused(populated_gallery, open_gallery, tmp_path):
    populated_gallery.export(path := tmp_path / "export.npz")
    with pytest.raises(EmbedderMismatch):
        open_gallery(embedder="other").import_from(path)
    (small := open_gallery()).add([1, 2], "ada")
    with pytest.raises(InvalidEmbedding, match="dimension 64"):
        small.import_from(path)


def edit_manifest(arrays, **fields):
    manifest = json.loads(arrays["gallery"].tobytes()) | fields
    return {"gallery": np.frombuffer(json.dumps(manifest).encode(), np.uint8)}


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda a: {"time": a["time"][1:]}, "differ in length"),
        (lambda a: {"sample_id": a["sample_id"][::-1]}, "out of order"),
        (lambda a: {"person_id": a["person_id"] + 1}, "identity is missing"),
        (lambda a: {"embeddings": 0 * a["embeddings"]}, "all zeros"),
        (lambda a: {"gallery": np.zeros(3)}, "corrupt export"),
        (lambda a: edit_manifest(a, details={"1": ["[1]", None, []]}), "must be a dict"),
        (lambda a: edit_manifest(a, format=3), "Upgrade gaitsdk"),
    ],
)
def test_corrupt_export_changes_nothing(open_gallery, generator, tmp_path, corrupt, message):
    generator.fill(source := open_gallery(), 3)
    source.export(path := tmp_path / "export.npz")
    arrays = dict(np.load(path))
    np.savez(path, **arrays | corrupt(arrays))
    with pytest.raises(EmbeddingFileError, match=message):
        source.import_from(path, merge=True)
    assert len(source) == 3
