"""Keeping each sample's poses, and embedding them again with another embedder."""

import json
import stat
from types import SimpleNamespace

import numpy as np
import pytest
from support.gallery_checks import dump_gallery
from typer.testing import CliRunner

from gaitsdk import (
    Conflict,
    Decision,
    Embedder,
    EmbedderMismatch,
    Gallery,
    InvalidArgument,
    InvalidEmbedding,
    Status,
    Walk,
    migrate_gallery,
)
from gaitsdk.cli import app
from gaitsdk.walkers import simulate_walks

OLD_EMBEDDER = "gaitsdk-walk-1"


@pytest.fixture(scope="module")
def walks():
    """Two walks of each of three simulated people."""
    return [walk for own_walks in simulate_walks(3, 2, seconds=4) for walk in own_walks]


@pytest.fixture
def filled_path(sqlite, walks):
    """Samples 1 to 4 have poses, and sample 5 has none."""
    with Gallery(sqlite, embedder="old-backbone", keep_poses=True, target_fpir=0.02) as gallery:
        vectors = np.eye(8)
        gallery.add(vectors[:3], ["ada", "alias", "bob"], poses=walks[:3], source="north", recording="r")
        gallery.merge("alias", into="ada")
        gallery.enroll(vectors[3], poses=walks[4], exclude=["ada", "bob"], metadata={"door": 1})
        gallery.add(vectors[4], "cy")
    return sqlite


def dump_without_vectors(gallery):
    return {name: [(*row[:2], *row[3:]) for row in rows] for name, rows in dump_gallery(gallery).items()}


def test_poses_are_not_kept_by_default(location, open_gallery, walks):
    gallery = open_gallery(location, embedder=Embedder())
    assert (gallery.keep_poses, gallery.get_poses(*gallery.add(walks[0], "ada"))) == (False, None)


def test_every_write_keeps_exact_poses(location, open_gallery, walks, tmp_path):
    gallery = open_gallery(location, embedder=Embedder(), keep_poses=True)
    gallery.add(walks[:2], "ada")
    gallery.enroll(walks[2])
    with gallery.transaction():
        gallery.enroll_many(walks[3:5])
        assert len(gallery.get_poses(1)) == len(gallery.get_poses(5)) == len(walks[0])
    gallery.enroll(gallery.embedder.embed(walks[5]), poses=walks[5])
    gallery.save(tmp_path / "copy")
    gallery.export(tmp_path / "copy.npz")
    (imported := open_gallery()).import_from(tmp_path / "copy.npz")
    for copy in (open_gallery(location) if location else gallery, open_gallery(tmp_path / "copy"), imported):
        for sample_id, walk in enumerate(walks, 1):
            stored = copy.get_poses(sample_id)
            assert (stored.keypoints.tobytes(), stored.fps) == (walk.keypoints.tobytes(), walk.fps)


def test_erasure_leaves_no_poses_in_file(filled_path, open_gallery, walks):
    fragments = [walk.keypoints[10, 11:13].tobytes() for walk in walks[:3]]
    assert all(fragment in filled_path.read_bytes() for fragment in fragments)
    open_gallery(filled_path).remove("ada")
    assert [fragment in filled_path.read_bytes() for fragment in fragments] == [False, False, True]


def test_open_gallery_stops_keeping_poses_when_another_process_does(filled_path, open_gallery, walks):
    gallery = open_gallery(filled_path)
    open_gallery(filled_path, keep_poses=False)
    assert gallery.get_poses(*gallery.add(np.ones(8), "ada", poses=walks[0])) is None


def test_poses_argument_must_be_walks(open_gallery, walks):
    with pytest.raises(InvalidArgument, match="poses must be a Walk, not list"):
        open_gallery().add(np.ones(8), "ada", poses=walks[0].keypoints[:1])


def test_another_pose_model_is_refused(sqlite, open_gallery):
    open_gallery(sqlite, pose_model=SimpleNamespace(name="pose.onnx#1")).add([1, 2], "ada")
    open_gallery(sqlite, pose_model="moved.onnx#1")
    assert open_gallery(sqlite).pose_model == "moved.onnx#1"
    for other in ("moved.onnx#2", "other.onnx"):
        with pytest.raises(EmbedderMismatch, match=r"pose model 'moved\.onnx#1'"):
            Gallery(sqlite, pose_model=other)
    with pytest.raises(EmbedderMismatch, match="pose model"):
        open_gallery(pose_model="other.onnx").import_from(sqlite)


@pytest.mark.parametrize("is_named", [True, False])
def test_default_embedder_gives_way_to_older_bundled_embedder(sqlite, open_gallery, walks, is_named):
    old_embedder = Embedder(OLD_EMBEDDER)
    open_gallery(sqlite, embedder=old_embedder if is_named else None).add(old_embedder.embed(walks[0]), "ada")
    gallery = open_gallery(sqlite, embedder=Embedder())
    assert gallery.embedder.name == gallery.embedder_name == OLD_EMBEDDER
    assert gallery.search(walks[0], 1).distances[0] < 1e-5


def test_migration_refuses_to_drop_samples_by_default(filled_path):
    content = filled_path.read_bytes()
    with pytest.raises(Conflict, match=r"1 of 5 samples.*Sample 5: It has no poses.*drop_missing=True"):
        migrate_gallery(filled_path)
    assert filled_path.read_bytes() == content


@pytest.mark.parametrize("destination", ["in place", "file", "postgres"])
def test_migration_keeps_names_ids_and_labels(filled_path, open_gallery, walks, request, destination):
    with Gallery(filled_path) as original:
        expected = dump_without_vectors(original)
    filled_path.chmod(0o660)
    output = {"in place": None, "file": filled_path.with_name("new.gallery")}.get(destination, "")
    output = request.getfixturevalue("postgres") if output == "" else output
    report = migrate_gallery(filled_path, output, drop_missing=True)
    assert (report.sample_count, report.dropped_sample_ids, report.dropped_identities) == (4, (5,), ("cy",))

    gallery = open_gallery(output or filled_path)
    del expected["cy"]
    assert dump_without_vectors(gallery) == expected
    assert (gallery.embedder_name, gallery.target_fpir, gallery.keep_poses) == (Embedder().name, 0.02, True)
    assert [(s.id, s.source) for s in gallery.samples("alias")] == [(1, "north"), (2, "north")]
    np.testing.assert_allclose(gallery.sample(3).embedding, Embedder().embed(walks[2]), atol=1e-6)
    assert (len(gallery.get_poses(4)), gallery.add(walks[3], "bob")) == (len(walks[4]), [6])
    assert stat.S_IMODE(filled_path.stat().st_mode) == 0o660
    with pytest.raises(InvalidEmbedding):
        gallery.add(np.ones(8), "ada")


def test_migration_leaves_no_old_embedding_in_sightings(filled_path, open_gallery, walks):
    old_vector, unsure = np.arange(1, 9, dtype=np.float32), Decision(Status.UNSURE, None, 0.5, ())
    with Gallery(filled_path) as gallery:
        for poses in (walks[5], None):
            gallery.add_sighting(unsure, start=1.7e9, end=1.7e9, embedding=old_vector, poses=poses)
    assert old_vector.tobytes() in filled_path.read_bytes()
    migrate_gallery(filled_path, drop_missing=True)
    assert old_vector.tobytes() not in filled_path.read_bytes()
    assert Embedder().embed(walks[5]).tobytes()[:64] in filled_path.read_bytes()
    assert [sighting.has_poses for sighting in open_gallery(filled_path).find_sightings()] == [False, True]


def test_open_gallery_cannot_write_old_vectors_after_migration(filled_path, open_gallery):
    gallery = open_gallery(filled_path)
    migrate_gallery(filled_path, drop_missing=True)
    with pytest.raises(EmbedderMismatch):
        gallery.add(np.ones(8), "ada")


def test_migrate_command_reports_refused_walks(filled_path, open_gallery, walks):
    open_gallery(filled_path).add(np.ones(8), "bob", poses=Walk(walks[0].keypoints[:3]))
    refused = CliRunner().invoke(app, ["migrate", str(filled_path)])
    assert (refused.exit_code, "--drop-missing" in refused.stderr) == (5, True)
    result = CliRunner().invoke(app, ["migrate", str(filled_path), "--drop-missing", "--json"])
    assert json.loads(result.stdout)["dropped_sample_ids"] == [5, 6]
