import csv
import json
import signal
import subprocess
import sys

import numpy as np
import pytest
from support import videos
from typer.testing import CliRunner

from gaitsdk import Embedder, Gallery
from gaitsdk.cli import app
from gaitsdk.embedding_files import read_embeddings
from gaitsdk.poses.estimation.frames import VideoFile
from gaitsdk.state.mutations import plan_assignment


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_command(*arguments, exit_code=0):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result


def test_commands_take_video_and_remember_pose_model(tmp_path, video_path, network_path):
    result = run_command("enroll", "a.gallery", video_path, exit_code=1)
    assert "--pose-model hf://Xenova/RTMO-t" in result.stderr and not (tmp_path / "a.gallery").exists()
    run_command("add", "a.gallery", video_path, "--identity", "ada", "--pose-model", network_path)
    (decision,) = json.loads(run_command("identify", "a.gallery", video_path, "--json").stdout)["decisions"]
    assert decision["candidates"][0]["identity"] == "ada"
    assert "2024-05-01 12:00:01" in run_command("list", "a.gallery", "ada").stdout
    other_path = videos.write_pose_network("other.onnx", "end-to-end")
    result = run_command("enroll", "a.gallery", video_path, "--pose-model", other_path, exit_code=1)
    assert "filled with the pose model" in result.stderr
    run_command("embed", video_path, "-o", "a.npz", "--pose-model", network_path)
    assert len(read_embeddings("a.npz")) == 1
    assert "Usable" in run_command("show", video_path, "--pose-model", network_path).stdout


def test_watch_prints_tracks_and_sightings_lists_them(tmp_path, video_path, network_path):
    options = "--store", "everyone", "--thumbnails", "--source", "=door", "--start-time", "2025-01-02T03:00"
    result = run_command("watch", "a.gallery", video_path, "--pose-model", network_path, *options)
    (line,) = map(json.loads, result.stdout.splitlines())
    assert (line["source"], line["status"], line["sample_id"]) == ("=door", "new", 1)
    assert "1 track in 5.0 s" in result.stderr
    output = run_command("sightings", "a.gallery", line["identity"], "--csv", "--save-thumbnails", "t").stdout
    (row,) = csv.DictReader(output.splitlines())
    assert (row["source"], row["start"][:19]) == ("'=door", "2025-01-02T03:00:01")
    assert (tmp_path / "t" / f"{line['sighting_id']}.jpg").exists()
    assert "=door" in run_command("sightings", "a.gallery", "--until", "2h").stdout
    result = run_command("sightings", "a.gallery", "--since", "2025-01-03", "--json")
    assert json.loads(result.stdout) == {"sightings": []}
    result = run_command("watch", "a.gallery", videos.write_video("empty.mp4", videos.draw_frames(1)))
    assert not result.stdout and "Nobody walked in 1.0 s" in result.stderr


def test_list_unsure_shows_likeliest_identity_and_source():
    with Gallery("a.gallery") as gallery:
        gallery.add(np.eye(8)[[0, 1, 0]] + 0.01, ["ada", "bob", "ada"], source=[None, None, "door"])
        gallery._manager.write(lambda: (plan_assignment(gallery._state, [3], 0, by_user=False), None))
    (sample,) = json.loads(run_command("list", "a.gallery", "--unsure", "--json").stdout)["samples"]
    assert (sample["likeliest"]["identity"], sample["source"]) == ("ada", "door")
    assert "ada (" in run_command("list", "a.gallery", "--unsure").stdout


@pytest.mark.skipif(sys.platform == "win32", reason="SIGTERM cannot be handled on Windows.")
def test_signal_finishes_output_and_exits_cleanly(tmp_path, frames, network_path):
    camera = videos.LoopbackCamera(lambda c: c.sendall(videos.encode_transport_stream(frames[:30])))
    Gallery("a.gallery", embedder=Embedder()).close()
    command = [sys.executable, "-c", "from gaitsdk.cli import main; main()", "watch", "a.gallery", camera.url]
    with subprocess.Popen(
        [*command, "--pose-model", network_path, "-o", "out.mp4"], stderr=subprocess.PIPE, text=True
    ) as process:
        first_line = process.stderr.readline()
        process.send_signal(signal.SIGTERM)
        messages = first_line + process.stderr.read()
    assert process.returncode == 0 and "Reconnecting" in first_line and "hunter2" not in messages
    with VideoFile(tmp_path / "out.mp4") as video:
        assert len(list(video)) > 10
