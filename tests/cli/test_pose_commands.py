import re
import stat

import numpy as np
import pytest
from support import pose_files as files
from support.pose_files import build_scene, simulate_crossing, simulate_one_walk
from typer.testing import CliRunner

from gaitsdk import Embedder, InvalidArgument, PoseFileError, Walk
from gaitsdk.cli import app
from gaitsdk.cli.pose_inputs import embed_pose_inputs
from gaitsdk.embedding_files import read_embeddings
from gaitsdk.embedding_files.kinds import detect_input_kind
from gaitsdk.poses.options import ReadOptions

ADA, BOB = (
    simulate_crossing(simulate_one_walk(1, 3, view=270), 300, 1300),
    simulate_crossing(simulate_one_walk(2, view=90), 1250, 400),
)


def run_command(*arguments):
    return CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False)


@pytest.fixture
def pose_directory(tmp_path):
    for name in ("ada", "bob"):
        (tmp_path / "people" / name).mkdir(parents=True)
    files.write_alphapose(tmp_path / "people" / "ada", build_scene(ADA) + build_scene(BOB))
    files.write_yolo(tmp_path / "people" / "bob", build_scene(BOB))
    return tmp_path / "people"


def test_embed_takes_the_subject_of_each_recording_in_a_tree(pose_directory, tmp_path):
    result = run_command("embed", pose_directory, "-o", tmp_path / "out.npz", "--aspect-ratio", "1920x1080")
    written = read_embeddings(tmp_path / "out.npz")
    assert result.exit_code == 0
    assert (written.identity.tolist(), written.embedder) == (["ada", "bob"], Embedder().name)
    np.testing.assert_allclose(written.embeddings, Embedder().embed_many([Walk(ADA), Walk(BOB)]), atol=1e-3)
    assert stat.S_IMODE((tmp_path / "out.npz").stat().st_mode) == 0o600


def test_embed_reports_each_refusal_and_continues(pose_directory, tmp_path):
    files.write_npz(pose_directory / "ada", build_scene(ADA[:10]))
    (pose_directory / "\x1b[2Jbroken.json").write_text("[{")
    result = run_command("embed", pose_directory, tmp_path / "absent.json", "-o", tmp_path / "out.npz")
    assert result.exit_code == 3
    assert result.stderr.count("Refused") == 4
    assert all(
        cause in result.stderr for cause in ("too short", "not JSON", "--aspect-ratio", "No such file")
    )
    assert "\x1b" not in result.stderr
    assert len(read_embeddings(tmp_path / "out.npz")) == 1


def test_embed_neither_overwrites_nor_writes_an_empty_file(pose_directory, tmp_path):
    with pytest.raises(PoseFileError, match="nothing was written"):
        run_command("embed", pose_directory / "bob", "-o", tmp_path / "out.npz")
    (tmp_path / "out.npz").write_text("mine")
    with pytest.raises(InvalidArgument, match="pass overwrite="):
        run_command("embed", pose_directory / "ada", "-o", tmp_path / "out.npz")
    assert (tmp_path / "out.npz").read_text() == "mine"


def test_everyone_reports_concurrent_walks(pose_directory):
    walks, refused_count = embed_pose_inputs(
        [pose_directory / "bob", pose_directory], Embedder(), ReadOptions(aspect_ratio=16 / 9), everyone=True
    )
    assert ([walk.concurrent_indices for walk in walks], refused_count) == ([(), (2,), (1,)], 0)


def test_input_kind_distinguishes_poses_from_embeddings(tmp_path):
    for write in (
        files.write_gaitgraph_csv,
        files.write_npz,
        files.write_mediapipe_npy,
        files.write_openpose,
    ):
        assert detect_input_kind(write(tmp_path, build_scene(BOB))[0]) == "poses"
    np.save(tmp_path / "e.npy", np.ones((3, 51)))
    np.savez(tmp_path / "e.npz", embeddings=np.ones((3, 8)))
    (tmp_path / "e.csv").write_text("identity,e0,e1\nada,1,2\n")
    assert all(
        detect_input_kind(tmp_path / name) == "embeddings"
        for name in ("e.npy", "e.npz", "e.csv", "absent.csv")
    )


def test_show_draws_why_a_walk_is_refused(tmp_path):
    assert "Usable" in run_command("show", files.write_npz(tmp_path, build_scene(ADA))[0]).stdout
    occluded = ADA.copy()
    occluded[10:, 15:, 2] = 0.05
    output = run_command("show", files.write_npz(tmp_path, build_scene(occluded))[0]).stdout
    assert "legs are out of view in 87%" in output
    assert re.search(r"^knees .*#####.*\nankles +[#+.]{10}\.{55,}$", output, re.MULTILINE)
    assert output.count("?") > 4


def test_demo_identifies_most_probes_correctly():
    output = run_command("demo").stdout
    known, correct = map(int, re.search(r"known +(\d+) +(\d+) correct", output).groups())
    assert known > 90
    assert correct >= 0.97 * known


def test_demo_starts_from_an_empty_gallery():
    assert re.search(r"1 +walker \d+ +new", run_command("demo", "--labelled", 0, "--people", 4).stdout)
