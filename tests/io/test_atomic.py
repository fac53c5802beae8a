import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from gaitsdk.io import atomic
from gaitsdk.io.atomic import write_atomically

KILLED_WRITER = """
import os, pathlib, sys
from gaitsdk.io import atomic

path, signal_number, stage = sys.argv[1:]
def kill_process(*arguments):
    os.kill(os.getpid(), int(signal_number))
if stage == "named file":
    atomic._open_unnamed_file = lambda directory: None
pathlib.Path.replace = kill_process
with atomic.write_atomically(path) as file:
    file.write(b"new")
    file.flush()
    if stage != "rename":
        kill_process()
"""
requires_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs O_TMPFILE")


@pytest.fixture(params=["unnamed", "named"])
def target(request, tmp_path, monkeypatch):
    if request.param == "named":
        monkeypatch.setattr(atomic, "_open_unnamed_file", lambda directory: None)
    return tmp_path / "people [1].npz"


def write_bytes(path, content, **options):
    with write_atomically(path, **options) as file:
        file.write(content)


def read_directory(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def run_killed_writer(path, signal_name, stage):
    number = getattr(signal, signal_name).value
    assert (
        subprocess.run([sys.executable, "-c", KILLED_WRITER, path, str(number), stage]).returncode == -number
    )


def test_write_creates_and_replaces_a_private_file(target):
    for content in (b"old", b"new"):
        write_bytes(target, content)
        assert read_directory(target.parent) == {target.name: content}
        assert os.name == "nt" or target.stat().st_mode & 0o777 == 0o600


def test_interrupt_keeps_the_old_content(target):
    write_bytes(target, b"old")
    with pytest.raises(KeyboardInterrupt), write_atomically(target) as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert read_directory(target.parent) == {target.name: b"old"}


def test_overwrite_false_keeps_an_existing_file(target):
    write_bytes(target, b"old", overwrite=False)
    with pytest.raises(FileExistsError):
        write_bytes(target, b"new", overwrite=False)
    assert read_directory(target.parent) == {target.name: b"old"}


def test_errors_name_the_target(target):
    with pytest.raises(FileNotFoundError) as caught:
        write_bytes(target / "a", b"", create_parents=False)
    assert caught.value.filename == str(target / "a")
    write_bytes(target / "a", b"")
    with pytest.raises(OSError, match="Cannot write"):
        write_bytes(target, b"")
    assert list(target.parent.iterdir()) == [target]


def test_write_accepts_a_relative_name_of_maximum_length(target, monkeypatch):
    monkeypatch.chdir(target.parent)
    for content in (b"old", b"new"):
        write_bytes("a" + "é" * 127, content)
    assert list(read_directory(Path()).values()) == [b"new"]


def test_write_keeps_the_temporary_file_of_a_live_writer(target):
    with write_atomically(target) as file:
        file.write(b"outer")
        write_bytes(target, b"inner")
    assert read_directory(target.parent) == {target.name: b"outer"}


@requires_linux
def test_write_syncs_the_file_and_then_the_directory(target, monkeypatch):
    calls = []
    monkeypatch.setattr(
        os, "fsync", lambda descriptor: calls.append((os.fstat(descriptor).st_ino, target.exists()))
    )
    write_bytes(target, b"new")
    assert calls == [(target.stat().st_ino, False), (target.parent.stat().st_ino, True)]


@requires_linux
@pytest.mark.parametrize("signal_name", ["SIGTERM", "SIGKILL"])
def test_killed_writer_leaves_no_file(tmp_path, signal_name):
    try:
        os.close(os.open(tmp_path, os.O_TMPFILE | os.O_RDWR))
    except OSError:
        pytest.skip("the file system lacks O_TMPFILE")
    write_bytes(tmp_path / "a", b"old")
    run_killed_writer(tmp_path / "a", signal_name, "write")
    assert read_directory(tmp_path) == {"a": b"old"}


@requires_linux
@pytest.mark.parametrize("stage", ["named file", "rename"])
def test_next_write_removes_stale_temporary_files(tmp_path, stage):
    write_bytes(tmp_path / "a", b"old")
    run_killed_writer(tmp_path / "a", "SIGKILL", stage)
    assert sorted(read_directory(tmp_path).values()) == [b"new", b"old"]
    (tmp_path / ".a.k3_x9qzt.part").write_bytes(b"named by tempfile.mkstemp")
    (tmp_path / ".a.notes.part").write_bytes(b"unrelated")
    write_bytes(tmp_path / "a", b"newest")
    assert read_directory(tmp_path) == {"a": b"newest", ".a.notes.part": b"unrelated"}
