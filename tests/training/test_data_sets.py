import os
import pickle

import numpy as np
import pytest
from support import simulated_walks as simulated

from gaitsdk.errors import DataSetError, PoseFileError
from gaitsdk.poses.skeleton import ANKLES, SHOULDERS
from gaitsdk_train.datasets import (
    Layout,
    get_standard_split,
    read_data_set,
    read_partition,
    select_identities,
    split_data_set,
)
from gaitsdk_train.datasets.cameras import TEST_VIEWS, project_to_camera
from gaitsdk_train.pickles import read_pickled_array

SMALL_LAYOUT = {"takes": ("nm-01", "bg-02"), "views": (0, 90), "frames": 30}


def get_labels(data):
    return [(walk.identity, walk.recording, walk.view, walk.condition) for walk in data.walks]


def test_both_casia_b_layouts_give_the_same_walks(tmp_path):
    table = read_data_set(simulated.write_casia_b_csv(tmp_path / "poses.csv", [1, 75], **SMALL_LAYOUT))
    tree = read_data_set(simulated.write_casia_b_tree(tmp_path / "tree", [1, 75], **SMALL_LAYOUT))
    assert table.layout == tree.layout == Layout.CASIA_B
    assert get_labels(table) == get_labels(tree)
    assert get_labels(tree)[:2] == [("001", "001-bg-02", "0", "bg"), ("001", "001-bg-02", "90", "bg")]
    for first, second in zip(table.walks, tree.walks, strict=True):
        np.testing.assert_array_equal(first.walk.keypoints, second.walk.keypoints)


def write_pickle_tree(root, directories, joint_count=17):
    (root / directories).mkdir(parents=True)
    keypoints = np.resize(simulated.simulate_2d_walk(0), (30, joint_count, 3))
    (root / directories / "poses.pkl").write_bytes(pickle.dumps(keypoints))


@pytest.mark.parametrize("layout", [None, Layout.CASIA_B])
@pytest.mark.parametrize(
    ("name", "directories", "joint_count"),
    [
        ("Gait3D", "0000/camid0_videoid2/seq0", 17),
        ("GREW", "00001train/00/4XPn5Z28", 17),
        ("GREW", "00001/01/79XJefi8", 17),
        ("GREW", "probe/03/etaGVnWf", 17),
        ("OUMVLP", "00001/00/000", 17),
        ("OUMVLP", "00001/01/015", 18),
        ("SUSTech1K", "0000/00-nm/000", 17),
        ("CCPG", "000/U0_D0_BG/01_0", 17),
    ],
)
def test_read_rejects_other_pickle_tree_by_name(tmp_path, name, directories, joint_count, layout):
    write_pickle_tree(tmp_path, directories, joint_count)
    with pytest.raises(DataSetError, match=f"has the layout of {name}"):
        read_data_set(tmp_path, layout)


@pytest.mark.parametrize("directories", ["125/nm-01/090", "ada/nm-01/090", "001/fn-01/090", "001/nm-01/045"])
def test_labels_outside_casia_b_need_explicit_layout(tmp_path, directories):
    write_pickle_tree(tmp_path, directories)
    with pytest.raises(DataSetError, match=r"stored like CASIA-B.*layout='casia-b'"):
        read_data_set(tmp_path)
    assert read_data_set(tmp_path, Layout.CASIA_B, fps=30).fps == 30


def test_table_with_labels_outside_casia_b_needs_explicit_layout(tmp_path):
    with pytest.raises(DataSetError, match="subject '300'"):
        read_data_set(simulated.write_casia_b_csv(tmp_path / "poses.csv", [300], **SMALL_LAYOUT))


def test_overlapping_gaitgraph_files_are_deduplicated(tmp_path):
    for name, identities in {"train": [1], "valid": [60], "train_valid": [1, 60], "test": [75]}.items():
        simulated.write_casia_b_csv(tmp_path / f"casia-b_pose_{name}.csv", identities, **SMALL_LAYOUT)
    data = read_data_set(tmp_path)
    assert data.identities == ["001", "060", "075"]
    assert len(data.walks) == 12


def test_truncated_row_error_names_file_and_line(tmp_path):
    path = simulated.write_casia_b_csv(tmp_path / "poses.csv", [1], **SMALL_LAYOUT)
    path.write_text(path.read_text()[:-100])
    with pytest.raises(PoseFileError, match=r"poses\.csv.*line 121"):
        read_data_set(path)


@pytest.mark.parametrize("shape", [(30, 18, 3), (30, 64, 44)], ids=["openpose", "silhouettes"])
def test_read_rejects_pickle_with_wrong_shape(tmp_path, shape):
    simulated.write_casia_b_tree(tmp_path, [1], **SMALL_LAYOUT)
    (tmp_path / "001/nm-01/090/090.pkl").write_bytes(pickle.dumps(np.ones(shape)))
    with pytest.raises(DataSetError, match=rf"090\.pkl.*{shape[1]}, {shape[2]}"):
        read_data_set(tmp_path)


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
@pytest.mark.parametrize(("dtype", "order"), [("<f4", "C"), (">f8", "C"), ("<i2", "F")])
def test_pickled_array_round_trip(tmp_path, protocol, dtype, order):
    array = np.arange(102).reshape(2, 17, 3).astype(dtype, order=order)
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(array, protocol))
    np.testing.assert_array_equal(read_pickled_array(tmp_path / "a.pkl"), array)


def test_read_pickled_array_rejects_other_objects(tmp_path):
    class CreatesDirectory:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    valid_pickle = pickle.dumps(np.ones(9))
    others = (CreatesDirectory(), np.array([CreatesDirectory()]), [1, 2], np.array(["a"]))
    for content in (*map(pickle.dumps, others), valid_pickle[:-20], b""):
        (tmp_path / "a.pkl").write_bytes(content)
        with pytest.raises(DataSetError, match=r"a\.pkl"):
            read_pickled_array(tmp_path / "a.pkl")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("separator", ["_"] if os.name == "nt" else ["_", ":"])
def test_psymo_has_a_recording_for_each_round_trip(tmp_path, separator):
    simulated.write_psymo(tmp_path, [7], trips=[("nm", 1)], frames=30, separator=separator)
    expected = [("007", "007-nm-1", view, "nm") for view in ("45", "225", "90", "270")]
    assert get_labels(read_data_set(tmp_path)) == expected
    assert get_labels(read_data_set(tmp_path / "semantic_data/skeletons")) == expected


def test_kgbd_text_and_packed_files_match(tmp_path):
    released = read_data_set(simulated.write_kgbd(tmp_path / "kgbd", [1, 2], walks=2))
    packed = read_data_set(simulated.write_packed(tmp_path / "kgbd.npz", [1, 2], walks=2))
    assert (released.layout, packed.layout) == (Layout.KGBD, Layout.NPZ)
    assert released.fps == packed.fps == 30
    for first, second in zip(released.walks, packed.walks, strict=True):
        assert int(first.identity) == int(second.identity)
        np.testing.assert_allclose(first.walk.keypoints, second.walk.keypoints, atol=0.0011)


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n\r\n").upper(),
        lambda text: text.replace(".", ","),
        lambda text: text.replace(";", ","),
        lambda text: "Walk 1\nJoint\tx\ty\tz\n" + text.replace(";", "\t"),
    ],
    ids=["windows", "decimal-commas", "commas", "header"],
)
def test_kgbd_accepts_spreadsheet_variants(tmp_path, change):
    clean = read_data_set(simulated.write_kgbd(tmp_path, [1], walks=1)).walks[0].walk.keypoints
    path = tmp_path / "Person001/1.txt"
    path.write_bytes(change(path.read_text()).encode())
    np.testing.assert_array_equal(read_data_set(tmp_path).walks[0].walk.keypoints, clean)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda lines: [*lines[:30], "Head;0.1;0.", *lines[31:]], "line 31"),
        (lambda lines: lines[:-3], "truncated"),
        (lambda lines: lines[:30] + lines[31:], "line 50: an earlier frame"),
        (lambda lines: [line for line in lines if "Foot" not in line], "18 joints"),
    ],
)
def test_read_rejects_corrupt_kgbd_file(tmp_path, change, message):
    path = simulated.write_kgbd(tmp_path, [1], walks=1) / "Person001/1.txt"
    path.write_text("\n".join(change(path.read_text().splitlines())))
    with pytest.raises(DataSetError, match=rf"1\.txt.*{message}"):
        read_data_set(tmp_path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"offsets": [0, 90, 100]}, "offsets must increase"),
        ({"identity": [1]}, "a value for each"),
        ({"joint_names": ["a"] * 19}, "19 joint_names"),
        ({"joint_names": list("abcdefghijklmnopqrst")}, "no known skeleton"),
        ({"fps": 0}, "fps"),
    ],
)
def test_read_rejects_inconsistent_packed_file(tmp_path, change, message):
    path = simulated.write_packed(tmp_path / "walks.npz", [1], walks=2)
    np.savez(path, **{**np.load(path), **change})
    with pytest.raises(DataSetError, match=rf"walks\.npz.*{message}"):
        read_data_set(path)


def test_directory_layout_ignores_unrelated_files(tmp_path):
    simulated.write_directories(tmp_path, ["ada", "p10", "p2"], walks=2, frames=30)
    for clutter in ("README.txt", ".DS_Store", "ada/notes.txt", "ada/._walk0.json", "ada/Thumbs.db"):
        (tmp_path / clutter).write_text("not poses")
    data = read_data_set(tmp_path, fps=30)
    assert (data.layout, data.identities, data.fps) == (Layout.FOLDERS, ["ada", "p2", "p10"], 30)
    assert [walk.recording for walk in data.select_identities(["ada"]).walks] == [
        "ada/walk0.json",
        "ada/walk1.json",
    ]


def test_read_rejects_missing_and_empty_paths(tmp_path):
    with pytest.raises(DataSetError, match=r"no data set at .*nowhere"):
        read_data_set(tmp_path / "nowhere")
    with pytest.raises(DataSetError, match="contains no walks"):
        read_data_set(tmp_path)
    (tmp_path / "ada").mkdir()
    with pytest.raises(DataSetError, match=r"ada.*no pose files"):
        read_data_set(tmp_path)


def test_projection_is_invariant_to_heading():
    walk = simulated.simulate_3d_walk(0)
    cos, sin = np.cos(2.0), np.sin(2.0)
    turned = (walk @ np.array([[cos, 0, sin], [0, 1, 0], [-sin, 0, cos]]) + [3, 0, 1]).astype(np.float32)
    for view in TEST_VIEWS:
        np.testing.assert_allclose(
            project_to_camera(turned[None], view), project_to_camera(walk[None], view), atol=0.01
        )


def test_view_0_faces_the_walker_and_90_is_side_on():
    front, side, back = project_to_camera(np.stack([simulated.simulate_3d_walk(0)] * 3), [0, 90, 180])
    left_of_right = [np.subtract(*view[:, SHOULDERS, 0].T).mean() for view in (front, side, back)]
    assert left_of_right[0] > 15 and abs(left_of_right[1]) < 2 and left_of_right[2] < -15
    assert side[:, ANKLES.start, 0].std() > 5 * front[:, ANKLES.start, 0].std()
    assert (front[:, 0, 1] < front[:, ANKLES.start, 1]).all()


@pytest.mark.parametrize(
    ("layout", "numbers", "sizes"),
    [(Layout.CASIA_B, range(1, 125), (74, 50)), (Layout.PSYMO, range(312), (251, 61))],
)
def test_standard_split_sizes_match_paper(layout, numbers, sizes):
    assert tuple(map(len, get_standard_split([str(number) for number in numbers], layout))) == sizes


def test_select_identities_by_name_number_or_range():
    identities = ["001", "002", "003", "010", "ada", "7-up"]
    assert select_identities(identities, "2-9, 10,ada,7-up", "x") == identities[1:]
    with pytest.raises(DataSetError, match="no identity named 'bob'"):
        select_identities(identities, "1,bob", "x")


@pytest.fixture(scope="module")
def ten_identities(tmp_path_factory):
    return read_data_set(
        simulated.write_packed(tmp_path_factory.mktemp("ten") / "ten.npz", range(10), walks=2)
    )


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({}, ("012345", "67", "89")),
        ({"train": "0-4"}, ("012", "34", "56789")),
        ({"test": "0-2"}, ("34567", "89", "012")),
        ({"test": ""}, ("01234567", "89", "")),
        ({"train": "0-5", "validation": "0,1", "test": "8-9"}, ("2345", "01", "89")),
    ],
)
def test_split_completes_missing_parts(ten_identities, arguments, expected):
    assert tuple(map("".join, vars(split_data_set(ten_identities, **arguments)).values())) == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"train": "0-6", "test": "6-9"}, "'6' is among both the test and the training"),
        ({"validation": "7,8", "test": "8,9"}, "'8' is among both the test and the validation"),
        ({"train": "0-2"}, "too few people"),
        ({"test": "9"}, "too few people"),
    ],
)
def test_invalid_split_error_names_file_and_cause(ten_identities, arguments, message):
    with pytest.raises(DataSetError, match=rf"ten\.npz.*{message}"):
        split_data_set(ten_identities, **arguments)


def test_read_partition_defines_split(ten_identities, tmp_path):
    path = tmp_path / "partition.json"
    path.write_text('{"TRAIN_SET": ["002", "003", "004", "005"], "TEST_SET": ["000", "001"]}')
    train, test = read_partition(path)
    assert split_data_set(ten_identities, train, test=test).test == ["0", "1"]
    path.write_text('{"TRAIN_SET": ["002"]}')
    with pytest.raises(DataSetError, match=r"partition\.json.*TEST_SET"):
        read_partition(path)


def test_split_rejects_duplicate_walk(tmp_path):
    simulated.write_directories(tmp_path, "abcdef", walks=2, frames=30)
    (tmp_path / "f/copy.json").write_bytes((tmp_path / "a/walk0.json").read_bytes())
    with pytest.raises(DataSetError, match=r"copy\.json.*same walk as.*walk0\.json"):
        split_data_set(read_data_set(tmp_path))


def test_split_requires_two_recordings(tmp_path):
    with pytest.raises(DataSetError, match="two recordings"):
        split_data_set(read_data_set(simulated.write_packed(tmp_path / "a.npz", range(6), walks=1)))


@pytest.mark.parametrize(
    ("name", "identities", "walks"), [("kgbd.npz", 164, 821), ("schreiber.npz", 18, 46), ("psymo", 10, 480)]
)
def test_real_data_sets_have_expected_counts(data_dir, name, identities, walks):
    data = read_data_set(data_dir / "walks" / name)
    assert (len(data.identities), len(data.walks)) == (identities, walks)


def test_directory_layout_uses_frame_rate_stated_in_files(tmp_path):
    (tmp_path / "ada").mkdir()
    np.savez(tmp_path / "ada/walk.npz", keypoints=simulated.simulate_2d_walk(0)[..., :2], fps=30)
    assert read_data_set(tmp_path).fps == 30
