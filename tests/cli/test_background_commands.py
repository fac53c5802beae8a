"""`gaitsdk background`, and the erasure options of `gaitsdk remove`."""

import json

import numpy as np
import pytest
from support.gallery_checks import dump_gallery
from support.simulated_embeddings import EmbeddingGenerator
from typer.testing import CliRunner

from gaitsdk import BackgroundModel, Gallery
from gaitsdk.cli import app

GALLERY = "people.gallery"


@pytest.fixture(autouse=True)
def vectors(tmp_path, monkeypatch):
    """Four samples of each of 20 people, in `others.npz` and, for the first 10, in the gallery."""
    monkeypatch.chdir(tmp_path)
    labels = np.repeat(np.arange(20), 4)
    embeddings = EmbeddingGenerator(20).draw(labels)
    np.savez("others.npz", embeddings=embeddings, identity=labels, embedder="mine")
    with Gallery(GALLERY, embedder="mine") as gallery:
        gallery.add(embeddings[:40], labels[:40])
    return embeddings


def run_command(*arguments, exit_code=0):
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result.output


def test_fitted_model_equals_python_result_and_can_be_set_and_cleared(vectors):
    assert "Fitted 20 people" in run_command("background", "fit", "others.npz", "-o", "site.background")
    expected = BackgroundModel.fit(vectors, np.repeat(np.arange(20), 4), embedder="mine")
    assert "--overwrite" in run_command(
        "background", "fit", "others.npz", "-o", "site.background", exit_code=5
    )
    with Gallery(GALLERY) as gallery:
        run_command("background", "set", GALLERY, "site.background")
        assert gallery.background == expected
        run_command("background", "clear", GALLERY)
        assert gallery.background is None


def test_fit_requires_names_unless_unlabelled(vectors):
    np.save("others.npy", vectors[::4])
    arguments = ("background", "fit", "others.npy", "-o", "site.background")
    assert "--unlabelled" in run_command(*arguments, exit_code=1)
    run_command(*arguments, "--unlabelled", "--other-site")
    assert BackgroundModel.load("site.background") == BackgroundModel.fit(vectors[::4], same_site=False)


def test_set_rejects_model_of_another_embedder(vectors):
    BackgroundModel.fit(vectors, embedder="other").save("other.background")
    assert "'other'" in run_command("background", "set", GALLERY, "other.background", exit_code=1)


def test_dry_run_reports_removal_and_changes_nothing():
    with Gallery(GALLERY) as gallery:
        expected = dump_gallery(gallery)
        planned = json.loads(run_command("remove", GALLERY, "3", "--sample", "1", "--dry-run", "--json"))
        assert dump_gallery(gallery) == expected
        assert json.loads(run_command("remove", GALLERY, "3", "--sample", "1", "--json")) == planned | {
            "dry_run": False
        }
        assert ("3" in gallery, planned["removed"][0]["sample_ids"]) == (False, [13, 14, 15, 16])


def test_remove_accepts_arguments_that_erase_one_another():
    run_command("merge", GALLERY, "1", "--into", "2")
    assert run_command("remove", GALLERY, "1", "2").count("Erased '2'") == 1
