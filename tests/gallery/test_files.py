"""Files that are private, full, read-only, damaged or someone else's."""

import os
import shutil
import sqlite3
import stat
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import pytest
from support.gallery_checks import dump_gallery, run_in_child_processes

from gaitsdk import Gallery, ReadOnlyGallery, Retention, StoreError

UNPRIVILEGED_UID = 65534


@pytest.fixture
def filled_path(sqlite, generator):
    with Gallery(sqlite) as gallery:
        generator.fill(gallery, 20)
    return sqlite


def read_directory(path):
    return {file.name: file.read_bytes() for file in path.parent.iterdir()}


def run_sql(path, script):
    with closing(sqlite3.connect(path)) as database:
        database.executescript(script)


def assert_refused_and_untouched(path, message):
    before = read_directory(path)
    with pytest.raises(StoreError, match=message):
        Gallery(path)
    assert read_directory(path) == before


@pytest.mark.parametrize("exists_empty", [False, True])
def test_gallery_is_one_private_durable_file(sqlite, open_gallery, exists_empty):
    if exists_empty:
        sqlite.touch(0o666)
    gallery = open_gallery(sqlite)
    gallery.add([1, 2], "ada")
    assert (list(read_directory(sqlite)), stat.S_IMODE(sqlite.stat().st_mode)) == ([sqlite.name], 0o600)
    pragmas = ("journal_mode", "synchronous", "secure_delete", "auto_vacuum", "page_size")
    actual = [gallery._manager.store._execute(f"PRAGMA {name}")[0][0] for name in pragmas]
    assert actual == ["delete", 3, 1, 1, 8192]


def test_reading_writes_nothing(filled_path, generator):
    before = read_directory(filled_path)
    with Gallery(filled_path) as gallery:
        gallery.identify(generator.draw(0))
        gallery.resolve()
    assert read_directory(filled_path) == before


def test_special_characters_in_path_are_literal(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Gallery("Zoë's #1 ?mode=ro %41.gallery") as gallery:
        monkeypatch.chdir("/")
        run_in_child_processes(lambda _: gallery.add([1, 2], "ada"))
        assert "ada" in gallery
    assert [file.name for file in tmp_path.iterdir()] == ["Zoë's #1 ?mode=ro %41.gallery"]


def test_open_rejects_missing_directory_and_directory_path(tmp_path):
    with pytest.raises(StoreError, match="directory does not exist"):
        Gallery(tmp_path / "missing" / "people.gallery")
    with pytest.raises(StoreError, match="is not a file"):
        Gallery(tmp_path)


@pytest.mark.parametrize("content", [b"x", b"name,age\nada,36\n" * 1000, bytes(4096), b"\0"], ids=len)
def test_open_rejects_other_file_types(sqlite, content):
    sqlite.write_bytes(content)
    assert_refused_and_untouched(sqlite, "not a gaitsdk gallery|corrupt")


@pytest.mark.parametrize("mode", ["DELETE", "WAL"])
def test_open_rejects_foreign_database(sqlite, mode):
    run_sql(sqlite, f"PRAGMA journal_mode = {mode}; CREATE TABLE people (name)")
    assert_refused_and_untouched(sqlite, "not a gaitsdk gallery")


def test_open_rejects_newer_format(filled_path):
    run_sql(filled_path, "PRAGMA user_version = 3")
    assert_refused_and_untouched(filled_path, r"format 3.*Upgrade gaitsdk")


@pytest.mark.parametrize("byte_count", [90, 100, 8192, 50_000, -8192, -1])
def test_open_rejects_truncated_file(filled_path, byte_count):
    filled_path.write_bytes(filled_path.read_bytes()[:byte_count])
    assert_refused_and_untouched(filled_path, "corrupt or truncated")


@pytest.mark.parametrize(
    "corrupting_sql",
    [
        "DELETE FROM gaitsdk_samples WHERE id = 7",
        "DELETE FROM gaitsdk_people WHERE id = 7",
        "DELETE FROM gaitsdk_state",
        "DROP TABLE gaitsdk_moves",
        "INSERT INTO gaitsdk_moves VALUES (500, 1, 1, 0)",
        "UPDATE gaitsdk_samples SET vector = zeroblob(256) WHERE id = 7",
        "UPDATE gaitsdk_samples SET vector = x'00' WHERE id = 7",
        "UPDATE gaitsdk_samples SET time = NULL WHERE id = 7",
        "UPDATE gaitsdk_people SET name = 'same'",
        "UPDATE gaitsdk_state SET settings = '['",
        "UPDATE gaitsdk_state SET samples = 1 << 50",
        "UPDATE gaitsdk_state SET dimension = 1 << 40",
        "UPDATE gaitsdk_state SET next_sample = 5",
        "UPDATE gaitsdk_state SET changes = NULL",
    ],
)
def test_open_rejects_inconsistent_rows(filled_path, corrupting_sql):
    run_sql(filled_path, corrupting_sql)
    assert_refused_and_untouched(filled_path, "corrupt")


def test_file_that_another_program_switched_to_wal(filled_path, open_gallery):
    run_sql(filled_path, "PRAGMA journal_mode = WAL")
    first, second = open_gallery(filled_path), open_gallery(filled_path)
    first.rename("3", "ada")
    assert ("ada" in second, list(read_directory(filled_path))) == (True, [filled_path.name])


def test_file_that_is_deleted_while_open(filled_path, open_gallery, generator):
    gallery = open_gallery(filled_path)
    filled_path.unlink()
    with pytest.raises(StoreError, match="deleted while it was open"):
        gallery.enroll(generator.draw(3))


def test_file_size_limit_changes_nothing(filled_path, open_gallery, generator):
    resource = pytest.importorskip("resource")
    before = read_directory(filled_path)

    def exceed_size_limit(_):
        gallery = Gallery(filled_path)
        expected = dump_gallery(gallery)
        resource.setrlimit(resource.RLIMIT_FSIZE, (filled_path.stat().st_size,) * 2)
        for write in (lambda rows: gallery.add(rows, "ada"), gallery.enroll_many):
            with pytest.raises(StoreError, match="full"):
                write(generator.draw([30] * 500))
        assert dump_gallery(gallery) == expected

    run_in_child_processes(exceed_size_limit)
    assert read_directory(filled_path) == before


@pytest.mark.parametrize("file_mode", [0o400, 0o600], ids=["read-only file", "writable file"])
def test_ordinary_user_with_read_only_directory(filled_path, generator, file_mode):
    Gallery(filled_path, retention=Retention(max_age=1)).close()
    # With no caches, opening would like to write them.
    run_sql(filled_path, "DELETE FROM gaitsdk_statistics; DELETE FROM gaitsdk_index")

    def use_gallery(_):
        if os.geteuid() == 0:
            os.chown(path, UNPRIVILEGED_UID, UNPRIVILEGED_UID)
            os.setuid(UNPRIVILEGED_UID)
        for options in ({}, {"read_only": True}, {"target_fpir": 0.02}):
            with Gallery(path, **options) as gallery:
                assert gallery.identify(generator.draw(3)).identity == "3"
                with pytest.raises(ReadOnlyGallery):
                    gallery.remove_samples(1)
                assert len(gallery.samples("0")) == 4
        with pytest.raises(StoreError, match="Permission denied"):
            Gallery(path.with_name("new.gallery"))

    # Other users cannot enter pytest's temporary directories.
    with tempfile.TemporaryDirectory() as directory:
        path = Path(shutil.copy(filled_path, directory))
        path.chmod(file_mode)
        path.parent.chmod(0o555)
        run_in_child_processes(use_gallery)
        assert read_directory(path) == read_directory(filled_path)


def test_disk_that_is_full_and_then_read_only(tmp_path):
    mount = [
        "unshare",
        "--map-root-user",
        "--mount",
        "sh",
        "-ec",
        'mount -t tmpfs -o size=600k none "$0"; "$@"',
        tmp_path,
    ]
    if not shutil.which("unshare") or subprocess.run([*mount, "true"], capture_output=True).returncode:
        pytest.skip("Cannot mount a small disk of our own")
    script = """if True:
        import pathlib, subprocess, sys
        import numpy as np, pytest
        from gaitsdk import Gallery, ReadOnlyGallery, StoreError
        path = pathlib.Path(sys.argv[1], "people.gallery")
        vectors = np.random.default_rng(0).standard_normal((20_000, 32))
        with Gallery(path) as gallery:
            gallery.add(vectors[:40], np.arange(40) // 2)
            before = path.read_bytes()
            with pytest.raises(StoreError, match="is full"):
                gallery.add(vectors, "ada")
            assert path.read_bytes() == before and len(gallery) == 20
            gallery.add(vectors[40], "bob")
            path.with_name("filler").write_bytes(bytes(590_000 - path.stat().st_size))
            with pytest.raises(StoreError, match="is full"):
                gallery.save(path.with_name("copy"))
            assert len(list(path.parent.iterdir())) == 2
        subprocess.run(["mount", "-o", "remount,bind,ro", path.parent], check=True)
        with Gallery(path) as gallery:
            assert gallery.search(vectors[40], 1).sample_ids == [41]
            assert gallery.identify(vectors[0]).candidates
            with pytest.raises(ReadOnlyGallery):
                gallery.enroll(vectors[0])
    """
    result = subprocess.run([*mount, sys.executable, "-c", script, tmp_path], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
