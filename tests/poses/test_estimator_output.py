"""What real estimators and scripts put in their files besides one person's poses."""

import json
import pickle

import numpy as np
import pytest
from support import pose_containers as containers
from support import pose_files as files
from support.pose_files import IMAGE, WIDE, build_scene, simulate_crossing, simulate_one_walk

from gaitsdk import PoseFileError, Walk, read_walks
from gaitsdk.poses.recordings import list_recordings
from gaitsdk.poses.skeleton import JOINT_NAMES

ADA = simulate_crossing(simulate_one_walk(1, 2.4, view=270), 300, 1300)
BOB = simulate_crossing(simulate_one_walk(2, 2.4, view=90), 1250, 400, height=360)


def assert_walks(walks, *expected):
    assert len(walks) == len(expected)
    for walk, keypoints in zip(walks, expected, strict=True):
        np.testing.assert_allclose(walk.keypoints[..., 2], keypoints[..., 2], atol=1e-5)


def test_minus_one_marks_a_missing_joint():
    keypoints = ADA[..., :2].copy()
    keypoints[5, 9] = -1
    for walk in (read_walks(keypoints)[0], Walk(keypoints)):
        assert np.argwhere(~walk.seen).tolist() == [[5, 9]]


def test_phantom_detections_are_dropped(tmp_path):
    phantom = np.concatenate([BOB, BOB]) * [0.3, 0.3, 0.25]
    assert_walks(read_walks(files.write_mmpose(tmp_path, build_scene(ADA) + build_scene(phantom))[0]), ADA)


def test_aspect_ratio_applies_when_hidden_ankles_lie_far_outside_the_image():
    waiting = simulate_crossing(ADA[[0] * 200], 900, 900, height=3000) + np.array([0, 1100, 0])
    landmarks = files.build_landmarks(build_scene(np.concatenate([ADA, waiting])))
    assert (landmarks[..., 1] > 2).mean() > 0.05
    walk = min(read_walks(landmarks, **WIDE), key=lambda walk: walk.first_frame)
    np.testing.assert_allclose(walk.keypoints[:60] * [1080, 1080, 1], ADA, rtol=1e-4)


def test_stated_image_size_gives_the_aspect_ratio(tmp_path):
    document = {"width": 1920, "height": 1080, "keypoints": (ADA / IMAGE).tolist()}
    (walk,) = read_walks(containers.write_json(tmp_path, document))
    np.testing.assert_allclose(walk.keypoints * [1080, 1080, 1], ADA, rtol=1e-4)


@pytest.mark.parametrize("track_ids", [(None, None), (1, 2)])
def test_appended_yolo_text_is_divided_into_frames(track_ids, tmp_path):
    scene = build_scene(ADA, track_ids[0]) + build_scene(BOB[10:], track_ids[1], first_frame=10)
    directory, _ = files.write_yolo(tmp_path, scene)
    paths = [directory / f"cam2_{frame}.txt" for frame in range(60)]
    (directory / "image0.txt").write_text("".join(path.read_text() for path in paths))
    for path in paths:
        path.unlink()
    for source in (directory, directory / "image0.txt"):
        assert_walks(read_walks(source, **WIDE), ADA, BOB[10:])


@pytest.mark.parametrize("layout", ["individuals", "prefixes", "id-column", "adjacent-rows", "array"])
def test_two_people_in_one_table_or_array_stay_apart(layout, tmp_path):
    header, *rows = containers.build_wide_rows(ADA, JOINT_NAMES, "{joint}_{channel}")
    pairs = list(zip(rows, containers.build_wide_rows(BOB, JOINT_NAMES, "")[1:], strict=True))
    tables = {
        "individuals": containers.build_deeplabcut_rows({"ada": ADA, "bob": BOB}, JOINT_NAMES),
        "prefixes": [
            ["frame", *(f"person{n}_{name}" for n in (1, 2) for name in header[1:])],
            *(ada + bob[1:] for ada, bob in pairs),
        ],
        "id-column": [["track_id", *header], *([n, *pair[n]] for n in range(2) for pair in pairs)],
        "adjacent-rows": [header, *(row for pair in pairs for row in pair)],
    }
    source = np.stack([ADA, BOB]) if layout == "array" else containers.write_rows(tmp_path, tables[layout])
    assert_walks(read_walks(source), ADA, BOB)


def test_table_of_several_videos_needs_a_column_that_names_them(tmp_path):
    header, *rows = containers.build_wide_rows(ADA, JOINT_NAMES, "{joint}_{channel}")
    with pytest.raises(PoseFileError, match="line 62: '0' is also on line 2"):
        read_walks(containers.write_rows(tmp_path, [header, *rows, *rows]))
    table = [["video", *header], *([name, *row] for name in ("a.mp4", "b.mp4") for row in rows)]
    assert [walk.label for walk in read_walks(containers.write_rows(tmp_path, table))] == ["a.mp4", "b.mp4"]


def test_npz_offsets_divide_walks(tmp_path):
    source = containers.write_npz(
        tmp_path, keypoints=np.concatenate([ADA, ADA[::-1][:50]]), offsets=[0, 60, 110]
    )
    assert [(walk.label, len(walk)) for walk in read_walks(source)] == [("walk 0", 60), ("walk 1", 50)]


def test_table_ignores_hand_and_world_landmarks(tmp_path):
    header, *rows = containers.build_long_rows(ADA, range(17), "landmark_id")
    table = [
        ["type", *header],
        *(["pose", *row] for row in rows),
        *(["left_hand", *row[:2], 1, 1, 1, 1] for row in rows),
    ]
    assert_walks(read_walks(containers.write_rows(tmp_path, table)), ADA)
    world = containers.build_wide_rows(BOB, JOINT_NAMES, "world_{joint}_{channel}")
    image = containers.build_wide_rows(ADA, JOINT_NAMES, "{joint}_{channel}")
    assert_walks(
        read_walks(containers.write_rows(tmp_path, [a + b[1:] for a, b in zip(world, image, strict=True)])),
        ADA,
    )


def test_table_with_a_subset_of_numbered_landmarks(tmp_path):
    poses, _ = containers.convert_from_coco(ADA, containers.JOINT_ORDERS["mediapipe"])
    rows = containers.build_wide_rows(poses[:, 11:29], range(11, 29), "{channel}_{joint}")
    (walk,) = read_walks(containers.write_rows(tmp_path, rows))
    np.testing.assert_allclose(walk.keypoints, ADA * (np.arange(17) >= 5)[:, None], atol=1e-3)


def test_recording_that_a_tool_wrote_twice_is_listed_once(tmp_path):
    path, _ = files.write_alphapose_cmu(tmp_path, build_scene(ADA))
    (tmp_path / "sep-json").mkdir()
    for name, frame in json.loads(path.read_text()).items():
        containers.write_json(tmp_path / "sep-json", frame, name.replace("jpg", "json"))
    pixels, _ = (
        containers.write_trc(tmp_path, ADA, JOINT_NAMES, name=f"a_{unit}_person00.trc")
        for unit in ("px", "m")
    )
    for paths in ([tmp_path], sorted(tmp_path.iterdir())):
        assert [recording.path for recording in list_recordings(paths)] == [pixels, path]
    assert_walks(read_walks(tmp_path / "sep-json"), ADA)


def test_numbered_recordings_are_not_taken_for_frames(tmp_path):
    for number, name in enumerate(["json-array", "alphapose", "mediapipe-frames", "ultralytics"]):
        containers.CONTAINER_WRITERS[name](tmp_path, ADA, JOINT_NAMES).rename(tmp_path / f"{number}.json")
    assert len(list_recordings([tmp_path])) == 4


def test_pickle_is_refused_unread(tmp_path):
    (tmp_path / "090.pkl").write_bytes(pickle.dumps(ADA))
    with pytest.raises(PoseFileError, match=r"pickle.*numpy.save"):
        read_walks(tmp_path / "090.pkl")
