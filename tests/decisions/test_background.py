"""`BackgroundModel`: its file, how galleries remember it, and what it does for small ones."""

import pickle
import stat

import numpy as np
import pytest
from support.simulated_embeddings import EmbeddingGenerator

from gaitsdk import BackgroundModel, EmbedderMismatch, Gallery, InvalidArgument, InvalidEmbedding, ModelError

BACKGROUND_LABELS = np.repeat(np.arange(300, 400), 4)
CONE_OFFSET = 4 * np.random.default_rng(1).standard_normal(64, np.float32)


@pytest.fixture(scope="module")
def generator():
    return EmbeddingGenerator(400, noise=0.45)


@pytest.fixture(scope="module")
def background(generator):
    return BackgroundModel.fit(generator.draw(BACKGROUND_LABELS), BACKGROUND_LABELS)


def measure_single_identity_galleries(generator, background, offset=0):
    """Return the TPIR and the FPIR of galleries that hold one sample."""
    mated, non_mated = [], []
    for person in range(20):
        gallery = Gallery(background=background)
        gallery.add(generator.draw(person) + offset, "ada")
        mated += gallery.identify_many(generator.draw([person] * 10) + offset)
        non_mated += gallery.identify_many(generator.draw(np.arange(100, 200)) + offset)
    return [np.mean([d.status == "known" for d in decisions]) for decisions in (mated, non_mated)]


@pytest.mark.parametrize("offset", [0, CONE_OFFSET], ids=["centred", "cone"])
def test_gallery_of_one_identifies_and_keeps_fpir(generator, offset):
    background = BackgroundModel.fit(generator.draw(BACKGROUND_LABELS) + offset, BACKGROUND_LABELS)
    tpir, fpir = measure_single_identity_galleries(generator, background, offset)
    assert tpir >= 0.7
    assert fpir <= 0.02


def test_background_without_identities_helps(generator):
    background = BackgroundModel.fit(generator.draw(np.arange(200, 400)) + CONE_OFFSET)
    tpir, fpir = measure_single_identity_galleries(generator, background, CONE_OFFSET)
    assert tpir >= 0.5
    assert fpir <= 0.02


def test_background_of_another_site_keeps_fpir(generator, background):
    assert measure_single_identity_galleries(generator, background, CONE_OFFSET / 3)[1] <= 0.02


def test_growing_gallery_outweighs_background(generator, background):
    labels, probes = np.repeat(np.arange(250), 2), generator.draw(np.arange(230, 270)) + CONE_OFFSET
    samples, decisions = generator.draw(labels) + CONE_OFFSET, []
    for gallery in (Gallery(), Gallery(background=background)):
        gallery.add(samples, labels)
        decisions.append(gallery.identify_many(probes))
    assert decisions[0] == decisions[1]


def test_file_is_private_and_round_trips(background, tmp_path):
    background.save(tmp_path / "site.background")
    assert stat.S_IMODE((tmp_path / "site.background").stat().st_mode) == 0o600
    loaded = BackgroundModel.load(tmp_path / "site.background")
    assert loaded == background == pickle.loads(pickle.dumps(background))
    assert (loaded.dimension, loaded.identity_count, loaded.same_site) == (64, 100, True)


def test_stored_file_keeps_its_meaning(request):
    """The file was fitted to identities 300 to 399 of this generator."""
    background = BackgroundModel.load(request.path.parents[1] / "data" / "format-1.background")
    tpir, fpir = measure_single_identity_galleries(EmbeddingGenerator(400, noise=0.45), background)
    assert tpir >= 0.7
    assert fpir <= 0.02


def test_model_holds_no_embedding():
    samples = np.random.default_rng(0).standard_normal((20, 200))
    centre, scatter, _ = BackgroundModel.fit(samples, np.arange(20) // 2)._decode_arrays()
    rows = np.vstack([scatter, scatter + centre])
    cosines = (rows @ samples.T) / np.outer(np.linalg.norm(rows, axis=1), np.linalg.norm(samples, axis=1))
    assert np.abs(cosines).max() < 0.8


def test_largest_dimension_needs_no_square_matrix():
    rng, labels = np.random.default_rng(0), np.arange(24) // 2
    samples = rng.standard_normal((12, 16384))[labels] + 0.3 * rng.standard_normal((24, 16384))
    background = BackgroundModel.fit(samples[2:], labels[2:])
    assert len(background.to_bytes()) < 2e6
    gallery = Gallery(background=background)
    gallery.add(samples[0], "ada")
    assert gallery.identify(samples[1]).probability > gallery.identify(rng.standard_normal(16384)).probability


def test_corrupt_file_is_refused(background, tmp_path):
    data = background.to_bytes()
    for content in (b"", b"PK\3\4", data[:25], data[:-1], data[:999] + bytes([data[999] ^ 1]) + data[1000:]):
        (tmp_path / "bad.background").write_bytes(content)
        with pytest.raises(ModelError, match=r"bad\.background"):
            BackgroundModel.load(tmp_path / "bad.background")
    with pytest.raises(ModelError, match="Cannot read"):
        BackgroundModel.load(tmp_path / "missing.background")


def test_fit_rejects_bad_arguments(generator):
    samples = generator.draw(np.arange(20))
    with pytest.raises(InvalidArgument, match="at least 8 distinct identities"):
        BackgroundModel.fit(samples, np.arange(20) % 7)
    with pytest.raises(InvalidArgument, match="at least 8 distinct identities"):
        BackgroundModel.fit(np.tile(samples[0], (20, 1)))
    with pytest.raises(InvalidArgument, match="identities"):
        BackgroundModel.fit(samples, range(19))
    with pytest.raises(InvalidEmbedding):
        BackgroundModel.fit(samples * np.nan)


def test_gallery_remembers_background(generator, background, tmp_path):
    path, probe = tmp_path / "site.gallery", generator.draw(0)
    with Gallery(path, background=background) as gallery:
        gallery.add(generator.draw(0), "ada")
        expected = gallery.identify(probe)
        gallery.export(tmp_path / "export.npz")
    imported = Gallery()
    imported.import_from(tmp_path / "export.npz")
    with Gallery(path) as reopened:
        assert reopened.background == imported.background == background
        assert reopened.identify(probe) == imported.identify(probe) == expected


def test_change_of_background_reaches_other_handles_and_can_be_undone(generator, background, tmp_path):
    with Gallery(tmp_path / "site.gallery") as writer, Gallery(tmp_path / "site.gallery") as reader:
        generator.fill(writer, 3)
        probe = generator.draw(0)
        original = reader.identify(probe)
        with pytest.raises(ZeroDivisionError), writer.transaction():
            writer.set_background(background)
            raise ZeroDivisionError
        assert (writer.background, writer.identify(probe)) == (None, original)
        writer.set_background(background)
        assert reader.identify(probe) == writer.identify(probe) != original
        writer.set_background(None)
        assert (reader.background, reader.identify(probe)) == (None, original)


def test_read_only_gallery_uses_background_without_storing_it(generator, background, tmp_path):
    with Gallery(tmp_path / "site.gallery") as gallery:
        gallery.add(generator.draw(0), "ada")
    with Gallery(tmp_path / "site.gallery", read_only=True, background=background) as gallery:
        assert gallery.background == background
        assert gallery.identify(generator.draw(0)).identity == "ada"
    with Gallery(tmp_path / "site.gallery") as gallery:
        assert gallery.background is None


def test_background_of_another_embedder_is_refused(generator, background, tmp_path):
    named = BackgroundModel.fit(generator.draw(np.arange(20)), embedder="theirs")
    with pytest.raises(EmbedderMismatch, match="'theirs'"):
        Gallery(tmp_path / "site.gallery", embedder="mine", background=named)
    assert not list(tmp_path.iterdir())
    gallery = Gallery()
    gallery.add([1, 2, 3], "ada")
    with pytest.raises(EmbedderMismatch, match="dimension 64"):
        gallery.set_background(background)
    with pytest.raises(InvalidEmbedding, match="64"):
        Gallery(background=background).add([1, 2, 3], "ada")
    with pytest.raises(InvalidArgument, match="BackgroundModel"):
        Gallery(background="site.background")
