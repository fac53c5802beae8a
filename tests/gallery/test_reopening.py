import json
import sqlite3
import zlib
from contextlib import closing

import numpy as np
import pytest
from support.gallery_checks import assert_same_decisions, dump_gallery
from support.simulated_embeddings import EmbeddingGenerator

from gaitsdk import (
    Embedder,
    EmbedderMismatch,
    Gallery,
    GalleryNotFound,
    InvalidArgument,
    InvalidEmbedding,
    ModelError,
    ReadOnlyGallery,
)
from gaitsdk.decisions.engine import DecisionEngine
from gaitsdk.decisions.models import DEFAULT_MODEL_PATH
from gaitsdk.walkers import simulate_walks


@pytest.fixture
def refit_calls(monkeypatch):
    """A list with an entry for each fit of the statistics."""
    actual, refit = [], DecisionEngine.refit
    monkeypatch.setattr(
        DecisionEngine, "refit", lambda self, **options: actual.append(refit(self, **options))
    )
    return actual


def write_custom_model(path, **metadata):
    onnx = pytest.importorskip("onnx")
    model = onnx.load(DEFAULT_MODEL_PATH)
    (entry,) = (entry for entry in model.metadata_props if entry.key == "gaitsdk")
    entry.value = json.dumps(json.loads(entry.value) | {"name": path.name} | metadata)
    onnx.save(model, path)
    return path


def test_reopened_gallery_decides_as_before_without_fitting(store, open_gallery, generator, refit_calls):
    gallery = open_gallery(store)
    generator.fill(gallery, 40)
    for probe in generator.draw(generator.rng.integers(60, size=90)):
        gallery.enroll(probe)
    refit_calls.clear()
    reopened = open_gallery(store)
    assert (dump_gallery(reopened), refit_calls) == (dump_gallery(gallery), [])
    assert_same_decisions(gallery, reopened, generator.draw(np.arange(100)))


def test_reopening_before_every_enroll_changes_no_decision(store, open_gallery, generator):
    in_memory = open_gallery()
    for probe in generator.draw(generator.rng.integers(12, size=40)):
        with Gallery(store) as gallery:
            decision, expected = gallery.enroll(probe), in_memory.enroll(probe)
        assert decision[:2] == expected[:2]
        assert decision.probability == pytest.approx(expected.probability, abs=1e-4)


def test_large_gallery_reopens_on_its_saved_clusters(store, open_gallery):
    generator = EmbeddingGenerator(7000, noise=0.4)
    gallery = open_gallery(store)
    generator.fill(gallery, 6000, each=2)
    gallery.enroll_many(generator.draw(np.arange(5950, 6050)))
    gallery.remove_samples(range(1, 12))
    assert gallery._state.core.get_search_method() == "clusters"
    probes = generator.draw(np.arange(5500, 6500))
    reopened = open_gallery(store)
    assert reopened._manager._is_index_saved
    pairs = zip(gallery.identify_many(probes), reopened.identify_many(probes), strict=True)
    assert np.mean([first[:2] == second[:2] for first, second in pairs]) >= 0.99


@pytest.mark.parametrize("cache", ["gaitsdk_statistics", "gaitsdk_index"])
@pytest.mark.parametrize(
    "corrupting_sql",
    [
        "DELETE FROM {}",
        "UPDATE {} SET content = substr(content, 2)",
        "UPDATE {} SET content = x'', checksum = 0",
        "UPDATE {} SET content = 'text'",
    ],
)
def test_corrupt_cache_is_rebuilt_and_saved_again(sqlite, open_gallery, cache, corrupting_sql):
    generator, gallery = EmbeddingGenerator(700, 32), open_gallery(sqlite)
    generator.fill(gallery, 600, each=2)
    with closing(sqlite3.connect(sqlite, isolation_level=None)) as database:
        database.execute(corrupting_sql.format(cache))
        assert_same_decisions(gallery, open_gallery(sqlite), generator.draw(np.arange(590, 610)))
        ((checksum, content),) = database.execute(f"SELECT * FROM {cache}")
    assert content and checksum == zlib.crc32(content)


def test_target_is_remembered_until_another_is_given(store, open_gallery):
    assert open_gallery(store).target_fpir == 0.01
    open_gallery(store, target_fpir=0.001)
    assert open_gallery(store).target_fpir == 0.001
    assert open_gallery(store, target_fpir=0.2, read_only=True).target_fpir == 0.2
    assert open_gallery(store).target_fpir == 0.001


def test_another_embedder_is_refused_even_of_same_dimension(store, open_gallery):
    open_gallery(store, embedder="mine-v1").add(np.ones(Embedder().dimension), "ada")
    for other in ("mine-v2", Embedder()):
        with pytest.raises(EmbedderMismatch, match="'mine-v1'"):
            Gallery(store, embedder=other)
    gallery = open_gallery(store)
    assert (gallery.embedder_name, gallery.embedder) == ("mine-v1", None)
    with pytest.raises(InvalidArgument, match="Embedder of 'mine-v1'"):
        gallery.identify(simulate_walks(1, 1)[0][0])


def test_unnamed_embedder_may_be_named_later_if_it_fits(store, open_gallery):
    open_gallery(store).add([1, 2, 3], "ada")
    with pytest.raises(EmbedderMismatch, match="dimension 3"):
        Gallery(store, embedder=Embedder())
    open_gallery(store, embedder="mine")
    assert open_gallery(store).embedder_name == "mine"


def test_bundled_embedder_is_used_again(store, open_gallery):
    ((walk, reopened),) = simulate_walks(1, 2)
    first = open_gallery(store, embedder=Embedder())
    with pytest.raises(InvalidEmbedding, match="dimension 3"):
        first.add([1, 2, 3], "ada")
    first.add(walk, "ada")
    assert open_gallery(store).identify(reopened) == first.identify(reopened)


def test_model_is_used_again_or_asked_for(store, open_gallery, generator, tmp_path):
    path = write_custom_model(tmp_path / "mine.onnx")
    generator.fill(open_gallery(store, model=path), 10)
    assert open_gallery(store).model == str(path)
    moved = path.rename(tmp_path / "moved.onnx")
    with pytest.raises(ModelError, match=r"mine\.onnx', which does not exist"):
        Gallery(store)
    write_custom_model(path, new_cut=-2)
    with pytest.raises(ModelError, match="has changed"):
        Gallery(store)
    open_gallery(store, model=moved)
    assert open_gallery(store).model == str(moved)
    open_gallery(store, model="default")
    assert open_gallery(store).model == "default"


def test_statistics_of_another_model_are_dropped(store, open_gallery, generator, tmp_path, refit_calls):
    generator.fill(open_gallery(store), 10)
    refit_calls.clear()
    open_gallery(store, model=write_custom_model(tmp_path / "mine.onnx"))
    open_gallery(store)
    assert len(refit_calls) == 1


@pytest.mark.parametrize("trained_for", [{"embedder": "other"}, {"dimension": 7}], ids=str)
def test_model_trained_for_another_embedder_is_refused(store, open_gallery, generator, tmp_path, trained_for):
    generator.fill(open_gallery(store, embedder="mine"), 10)
    with pytest.raises(ModelError, match="was trained for"):
        Gallery(store, model=write_custom_model(tmp_path / "other.onnx", **trained_for))
    assert open_gallery(store).model == "default"


@pytest.mark.parametrize("options", [{"create": False}, {"read_only": True}], ids=str)
def test_nothing_is_created_unless_allowed(store, options, tmp_path):
    for _ in range(2):
        with pytest.raises(GalleryNotFound):
            Gallery(store, **options)
    assert not list(tmp_path.iterdir())


def test_read_only_gallery_follows_and_refuses_to_write(store, open_gallery, generator):
    writer, reader = open_gallery(store), open_gallery(store, read_only=True)
    generator.fill(writer, 20)
    assert reader.identify(generator.draw(3)).identity == "3"
    with pytest.raises(ReadOnlyGallery, match="read_only=True"):
        reader.enroll(generator.draw(3))
    assert dump_gallery(reader) == dump_gallery(writer)
