"""The migration of an SQLite file from format 1 to format 2."""

import os
import shutil
import signal
import sqlite3
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from support.interrupt_trials import FORMAT_1_FILE, RollbackRequest, call_with_tracing, dump_samples

from gaitsdk import Gallery, NotFound

PROBE = np.arange(16, dtype=np.float32)


@pytest.fixture
def path(sqlite):
    shutil.copyfile(FORMAT_1_FILE, sqlite)
    return sqlite


@pytest.fixture
def original_rows(path):
    with Gallery(path, read_only=True) as gallery:
        return dump_samples(gallery)


def read_format_version(path):
    with closing(sqlite3.connect(path)) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        return connection.execute("PRAGMA user_version").fetchone()[0]


@pytest.mark.parametrize("read_only", [True, False])
def test_reading_leaves_file_unchanged(path, read_only, tmp_path):
    with Gallery(path, read_only=read_only) as gallery:
        rows = dump_samples(gallery)
        gallery.identify(PROBE)
        gallery.health()
        gallery.export(tmp_path / "export.npz")
        gallery.save(tmp_path / "copy.gallery")
    assert len(rows) == 29
    assert path.read_bytes() == FORMAT_1_FILE.read_bytes()
    assert read_format_version(tmp_path / "copy.gallery") == 2
    with Gallery(tmp_path / "copy.gallery") as copy:
        assert dump_samples(copy) == rows


def test_failed_write_leaves_format_1(path, original_rows, open_gallery):
    gallery = open_gallery(path)
    with pytest.raises(NotFound):
        gallery.remove("nobody")
    with suppress(RollbackRequest), gallery.transaction():
        gallery.add(PROBE, "ada")
        raise RollbackRequest
    assert read_format_version(path) == 1
    assert dump_samples(gallery) == dump_samples(open_gallery(path)) == original_rows


def test_first_write_migrates_everything(path, original_rows, open_gallery):
    with Gallery(path) as gallery:
        settings = gallery.embedder_name, gallery.target_fpir, gallery.retention
        assert gallery.add(PROBE, "ada", source="door") == [33]
    assert read_format_version(path) == 2
    migrated = open_gallery(path)
    assert dump_samples(migrated)[:-1] == original_rows
    assert (migrated.embedder_name, migrated.target_fpir, migrated.retention) == settings
    assert migrated.samples("p8")[0].identity == "p7"
    assert (migrated.sample(1).source, migrated.sample(33).source) == (None, "door")


def test_open_galleries_follow_migration(path, open_gallery):
    reader, second_writer, writer = open_gallery(path, read_only=True), open_gallery(path), open_gallery(path)
    writer.remove("p1")
    second_writer.add(PROBE, "ada")
    assert "p1" not in reader
    assert "ada" in reader
    assert dump_samples(reader) == dump_samples(writer) == dump_samples(second_writer)


@pytest.mark.parametrize("erasure_migrates", [True, False])
def test_erasure_leaves_no_trace(path, open_gallery, erasure_migrates):
    gallery = open_gallery(path)
    secrets = [sample.embedding.tobytes() for name in ("Zoë", "p2") for sample in gallery.samples(name)]
    secrets += ["Zoë".encode(), b"door"]
    assert all(secret in path.read_bytes() for secret in secrets)
    if not erasure_migrates:
        gallery.add(PROBE, "ada")
    gallery.remove("Zoë")
    gallery.remove("p2")
    assert list(path.parent.iterdir()) == [path]
    assert not any(secret in path.read_bytes() for secret in secrets)


def test_kill_during_migration_is_atomic(path, original_rows):
    def migrate_file(on_line):
        with Gallery(path) as gallery:
            call_with_tracing(on_line, lambda: gallery.add(PROBE, "ada"))

    def kill_at_line(target_line, line):
        if line == target_line:
            os.kill(os.getpid(), signal.SIGKILL)

    lines, versions = [], set()
    migrate_file(lines.append)
    lines = [line for line in dict.fromkeys(lines) if Path(line[0]).parent.name in ("stores", "gallery")]
    for line in lines[::-12]:
        shutil.copyfile(FORMAT_1_FILE, path)
        if not (child_pid := os.fork()):
            try:
                migrate_file(partial(kill_at_line, line))
            finally:
                os._exit(1)
        assert os.waitstatus_to_exitcode(os.waitpid(child_pid, 0)[1]) == -signal.SIGKILL
        with Gallery(path) as gallery:
            version = read_format_version(path)
            assert ("ada" in gallery) == (version == 2), line
            assert [row for row in dump_samples(gallery) if row[1] != "ada"] == original_rows, line
            gallery.add(PROBE, "bob")
        versions.add(version)
    assert versions == {1, 2}
