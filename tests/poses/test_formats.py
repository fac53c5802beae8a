import json
import os
import zipfile

import numpy as np
import pytest
from support import pose_files as files
from support.pose_files import WRITERS, build_scene, simulate_one_walk

from gaitsdk import Embedder, InvalidArgument, PoseFileError, Walk, read_walks
from gaitsdk.poses import reading

KEYPOINTS = simulate_one_walk()
SCENE = build_scene(KEYPOINTS)


def assert_keypoints_match(source, expected=KEYPOINTS, **arguments):
    (walk,) = read_walks(source, **arguments)
    np.testing.assert_allclose(walk.keypoints, expected, rtol=1e-5)


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_embedding(name, tmp_path):
    source, arguments = WRITERS[name](tmp_path, SCENE)
    (walk,) = read_walks(source, **arguments)
    embedder = Embedder()
    np.testing.assert_allclose(embedder.embed(walk), embedder.embed(Walk(KEYPOINTS)), atol=1e-3)


@pytest.mark.parametrize("name", [*files.MULTI_PERSON_WRITERS, "gaitgraph"])
def test_unordered_frames_and_gaps_keep_their_timing(name, tmp_path):
    kept = np.random.default_rng(0).permutation([*range(20), *range(25, 60)]).tolist()
    source, arguments = WRITERS[name](tmp_path, [(frame + 95, KEYPOINTS[frame], None) for frame in kept])
    (walk,) = read_walks(source, 30, **arguments)
    assert (len(walk), walk.fps, walk.first_frame, walk.last_frame) == (60, 30, 95, 154)
    assert np.flatnonzero(~walk.seen.any(axis=1)).tolist() == [20, 21, 22, 23, 24]
    np.testing.assert_allclose(walk.keypoints[kept, :, 2], KEYPOINTS[kept, :, 2], atol=1e-5)


@pytest.mark.parametrize("name", ["yolo", "mediapipe-npy", "mediapipe-json"])
def test_normalized_coordinates_require_aspect_ratio(name, tmp_path):
    with pytest.raises(PoseFileError, match="aspect_ratio"):
        read_walks(WRITERS[name](tmp_path, SCENE)[0])


def test_aspect_ratio_applies_only_to_normalized_coordinates(tmp_path):
    with pytest.raises(PoseFileError, match="aspect_ratio"):
        read_walks(files.write_openpose(tmp_path, build_scene(KEYPOINTS / files.IMAGE))[0])
    assert_keypoints_match(KEYPOINTS, aspect_ratio=2)


def test_ambiguous_third_column_requires_last_column():
    visibility, depth = files.build_landmarks(SCENE)[..., [0, 1, 3]], files.build_landmarks(SCENE)[..., :3]
    with pytest.raises(PoseFileError, match="last_column"):
        read_walks(visibility, **files.WIDE)
    (walk,) = read_walks(visibility, last_column="confidence", **files.WIDE)
    np.testing.assert_allclose(walk.keypoints[..., 2], KEYPOINTS[..., 2])
    assert read_walks(depth, **files.WIDE)[0].seen.all()
    with pytest.raises(PoseFileError, match="last_column"):
        read_walks(KEYPOINTS * [1, 1, -1])


def test_yolo_reader_ignores_duplicates_and_unrelated_files(tmp_path):
    directory, arguments = files.write_yolo(tmp_path, SCENE + SCENE, columns=2)
    (directory / "classes.txt").write_text("person\n")
    (directory / "notes2.txt").write_text("filmed on Monday\n")
    (walk,) = read_walks(directory, **arguments)
    np.testing.assert_allclose(walk.keypoints[..., :2] * 1080, KEYPOINTS[..., :2], rtol=1e-4)


def test_table_yields_one_walk_per_sequence(tmp_path):
    path, _ = files.write_gaitgraph_csv(tmp_path, SCENE, "ada")
    first = path.read_text()
    path.write_text(first + files.write_gaitgraph_csv(tmp_path, SCENE[:40], "bob")[0].read_text())
    assert [(walk.label, len(walk)) for walk in read_walks(path)] == [("ada", 60), ("bob", 40)]


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace(",", ";").replace(".", ",").replace(",jpg", ".jpg"),
        lambda text: "Poses of Monday\n\n" + text.upper().replace(",", "\t") + "\n\t\t\n",
    ],
    ids=["windows", "semicolons", "title-and-tabs"],
)
def test_table_reader_accepts_spreadsheet_dialects(change, tmp_path):
    path, _ = files.write_gaitgraph_csv(tmp_path, SCENE)
    path.write_text(change(path.read_text()), encoding="utf-8", newline="")
    assert_keypoints_match(path)


@pytest.mark.parametrize(
    ("cell", "x"), [("1,029.5", 1029.5), ("1.029,5", 1029.5), ("1 029.5", 1029.5), ("NA", 0), ("1,029", None)]
)
def test_table_reader_parses_localized_numbers(cell, x, tmp_path):
    path, _ = files.write_gaitgraph_csv(tmp_path, SCENE)
    path.write_text(path.read_text().replace(str(KEYPOINTS[0, 0, 0]), f'"{cell}"', 1))
    if x is None:
        with pytest.raises(PoseFileError, match="line 2: '1,029' is not a number"):
            read_walks(path)
    else:
        assert read_walks(path)[0].keypoints[0, 0, 0] == x


def test_nan_null_and_the_origin_mean_a_missing_joint(tmp_path):
    path, _ = files.write_alphapose(tmp_path, SCENE)
    entries, expected = json.loads(path.read_text()), KEYPOINTS.copy()
    entries[3]["keypoints"][0], entries[4]["keypoints"][0], entries[5]["keypoints"][:2] = np.nan, None, [0, 0]
    path.write_text(json.dumps(entries), encoding="utf-8-sig")
    expected[3:6, 0] = 0
    assert_keypoints_match(path, expected)


def test_mmpose_skeletons_are_read_by_name(tmp_path):
    path, _ = files.write_mmpose(tmp_path, build_scene(KEYPOINTS[:, ::-1]))
    document = json.loads(path.read_text())
    document["meta_info"]["keypoint_id2name"] = dict(enumerate(files.JOINT_NAMES[::-1]))
    assert_keypoints_match(files.write_json(path, document)[0])
    document["meta_info"]["keypoint_id2name"][0] = "root"
    with pytest.raises(PoseFileError, match="no 'right_ankle'"):
        read_walks(files.write_json(path, document)[0])


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.json", "", "not JSON"),
        ("a.json", "[" * 100_000, "not JSON"),
        ("a.json", "[]", "no poses"),
        ("a.json", '{"name": "x"}', "not as AlphaPose"),
        ("a.json", '[{"image_id": "1.jpg"}]', "entry 1 has no 'keypoints'"),
        ("a.json", '[{"image_id": "1.jpg", "keypoints": [1, 2, 3]}]', "3 values"),
        ("a.json", '[{"image_id": "x.jpg", "keypoints": [1, 2]}]', "no frame number"),
        ("a_1_keypoints.json", '{"version": 1.3, "people": []}', "Give the directory"),
        ("a_1.txt", "0 " * 56, "Give the directory"),
        ("a.csv", "x,y\n1,2\n", "no header"),
        ("a.npy", "not an array", "corrupt"),
        ("a.pdf", "", "not a pose file"),
    ],
    ids=lambda value: value[:20],
)
def test_error_names_file_and_cause(name, content, cause, tmp_path):
    (tmp_path / name).write_text(content)
    with pytest.raises(PoseFileError, match=f"{name}.*{cause}"):
        read_walks(tmp_path / name)


def test_error_names_invalid_frame_file(tmp_path):
    directory, arguments = files.write_yolo(tmp_path, SCENE)
    (directory / "cam2_7.txt").write_text("0 0.5 0.5 0.1 0.4\n")
    with pytest.raises(PoseFileError, match=r"cam2_7.txt.*line 1 has 5 columns"):
        read_walks(directory, **arguments)


def test_reader_rejects_missing_paths_empty_directories_and_pickles(tmp_path):
    with pytest.raises(PoseFileError, match="No such file"):
        read_walks(tmp_path / "absent.json")
    with pytest.raises(PoseFileError, match="no numbered"):
        read_walks(tmp_path)
    np.save(tmp_path / "objects.npy", np.array([{}]))
    with pytest.raises(PoseFileError, match="plain numbers"):
        read_walks(tmp_path / "objects.npy")


@pytest.mark.parametrize("arguments", [{"fps": 0}, {"aspect_ratio": -1}, {"last_column": "z"}])
def test_invalid_arguments_are_rejected(arguments):
    with pytest.raises(InvalidArgument, match=next(iter(arguments))):
        read_walks(KEYPOINTS, **arguments)


def test_reader_enforces_size_limits(tmp_path, monkeypatch):
    (tmp_path / "huge.json").touch()
    os.truncate(tmp_path / "huge.json", reading.MAX_FILE_BYTES + 1)
    with pytest.raises(PoseFileError, match="limit is 512 MiB"):
        read_walks(tmp_path / "huge.json")
    with pytest.raises(PoseFileError, match="more than 300 people"):
        read_walks(files.write_alphapose(tmp_path, [(0, KEYPOINTS[0], None)] * 301)[0])
    with zipfile.ZipFile(tmp_path / "packed.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("keypoints.npy", bytes(2**21))
    monkeypatch.setattr(reading, "MAX_FILE_BYTES", 2**20)
    with pytest.raises(PoseFileError, match="limit is 1 MiB"):
        read_walks(tmp_path / "packed.npz")


def test_real_alphapose_files_return_subject_first(data_dir):
    paths = sorted((data_dir / "walks" / "psymo").rglob("*.json"))
    assert np.mean([read_walks(path)[0].seen_seconds > 1.5 for path in paths]) > 0.97
