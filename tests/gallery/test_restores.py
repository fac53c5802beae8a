"""A backup is copied or renamed over an SQLite gallery that is open."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from support.gallery_checks import run_in_child_processes
from support.interrupt_trials import FORMAT_1_FILE, dump_samples

from gaitsdk import EmbedderMismatch, Gallery, StoreError

DISCARDED_COMMIT_COUNT = 3
VECTORS = np.random.default_rng(0).standard_normal((30, 16), np.float32)


def read_change_counter(path):
    return int.from_bytes(Path(path).read_bytes()[24:28])


def restore_and_write(backup_path, path, change_counter):
    """Overwrite `path` in place, as `cp` does, and commit from another process up to `change_counter`."""

    def run_child(_):
        shutil.copyfile(backup_path, path)
        with Gallery(path) as gallery:
            # A rename is always one commit. An add is two if it refits the statistics.
            while (index := read_change_counter(path)) < change_counter:
                if "restored" in gallery:
                    gallery.rename(gallery.identities()[0], f"renamed {index}")
                else:
                    gallery.add(VECTORS[20], "restored")
            return dump_samples(gallery)

    return run_in_child_processes(run_child)[0]


@pytest.mark.parametrize("first_call", ["identities", "identify", "search", "add"])
@pytest.mark.parametrize("extra_commit_count", [-DISCARDED_COMMIT_COUNT, -1, 0, 2])
@pytest.mark.parametrize("backup_format", ["current", "format 1"])
def test_open_gallery_follows_restored_backup(
    backup_format, extra_commit_count, first_call, sqlite, open_gallery, tmp_path
):
    backup_path = tmp_path / "backup"
    if backup_format == "format 1":
        shutil.copyfile(FORMAT_1_FILE, sqlite)
    gallery = open_gallery(sqlite)
    if backup_format == "current":
        gallery.add(VECTORS[:10], range(10))
    shutil.copyfile(sqlite, backup_path)
    for index in range(DISCARDED_COMMIT_COUNT):
        gallery.add(VECTORS[10 + index], f"discarded {index}")
    change_counter = read_change_counter(sqlite)

    restored_rows = restore_and_write(backup_path, sqlite, change_counter + extra_commit_count)
    assert (read_change_counter(sqlite) == change_counter) == (extra_commit_count == 0)

    if first_call == "identities":
        assert set(gallery.identities()) == {row[1] for row in restored_rows}
    elif first_call == "identify":
        assert not any("discarded" in c.identity for c in gallery.identify(VECTORS[10]).candidates)
    elif first_call == "search":
        assert gallery.search(VECTORS[10], 1).distances[0] > 0.01
    (sample_id,) = gallery.add(VECTORS[10], "discarded 0")
    stored_rows = dump_samples(open_gallery(sqlite))
    assert stored_rows == dump_samples(gallery)
    assert [row for row in stored_rows if row[0] != sample_id] == restored_rows
    assert [row[0] for row in stored_rows if row[1] == "discarded 0"] == [sample_id]


def test_open_gallery_follows_unrelated_gallery_with_same_commit_count(sqlite, open_gallery, tmp_path):
    gallery, other_path = open_gallery(sqlite), tmp_path / "other.gallery"
    gallery.add(VECTORS[0], "ada")
    with Gallery(other_path) as other:
        other.add(VECTORS[1], "bob")
    assert read_change_counter(other_path) == read_change_counter(sqlite)
    shutil.copyfile(other_path, sqlite)
    assert gallery.identities() == ["bob"]
    gallery.add(VECTORS[2], "eve")
    assert dump_samples(open_gallery(sqlite)) == dump_samples(gallery)


@pytest.mark.parametrize("first_call", ["identities", "search", "add"])
def test_open_gallery_follows_backup_renamed_over_it(first_call, sqlite, open_gallery, tmp_path):
    gallery = open_gallery(sqlite)
    gallery.add(VECTORS[0], "ada")
    gallery.save(tmp_path / "backup")
    gallery.add(VECTORS[1], "discarded")
    assert gallery.identities() == ["ada", "discarded"]
    (tmp_path / "backup").replace(sqlite)
    if first_call == "identities":
        assert gallery.identities() == ["ada"]
    elif first_call == "search":
        assert gallery.search(VECTORS[1]).sample_ids.tolist() == [1]
    gallery.add(VECTORS[2], "bob")
    open_gallery(sqlite).add(VECTORS[3], "eve")
    assert gallery.identities() == ["ada", "bob", "eve"]


def test_open_gallery_detects_second_restore_after_layout_changed(sqlite, open_gallery, tmp_path):
    """Formats 1 and 2 keep the state row on different pages."""
    for name in ("ada", "bob"):
        with Gallery(tmp_path / name) as backup:
            backup.add(VECTORS[0], name)
    shutil.copyfile(FORMAT_1_FILE, sqlite)
    gallery = open_gallery(sqlite)
    for name in ("ada", "bob"):
        shutil.copyfile(tmp_path / name, sqlite)
        assert gallery.identities() == [name]


def test_restore_from_another_embedder_is_refused(sqlite, open_gallery, tmp_path):
    gallery = open_gallery(sqlite, embedder="first")
    with Gallery(tmp_path / "other", embedder="second") as other:
        other.add(VECTORS[0], "ada")
    shutil.copyfile(tmp_path / "other", sqlite)
    for call in (gallery.identify, gallery.enroll):
        with pytest.raises(EmbedderMismatch):
            call(VECTORS[0])


def test_foreign_file_renamed_over_gallery_is_refused(sqlite, open_gallery, tmp_path):
    gallery = open_gallery(sqlite)
    (tmp_path / "notes").write_text("text")
    (tmp_path / "notes").replace(sqlite)
    with pytest.raises(StoreError, match="not a gaitsdk gallery"):
        gallery.add(VECTORS[0], "ada")
    assert sqlite.read_text() == "text"
