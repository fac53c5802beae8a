import numpy as np
import pytest
from support import pose_files as files
from support.pose_files import build_scene, simulate_crossing, simulate_one_walk

from gaitsdk import Walk, read_walks
from gaitsdk.poses.skeleton import MIRRORED_JOINTS

ADA = simulate_crossing(simulate_one_walk(1, 3, view=270), 300, 1300)
BOB = simulate_crossing(simulate_one_walk(2, 2.6, view=90), 1250, 400)


def read_scene(tmp_path, scene, writer=files.write_alphapose):
    shuffled = [scene[row] for row in np.random.default_rng(0).permutation(len(scene))]
    source, arguments = writer(tmp_path, shuffled)
    return read_walks(source, **arguments)


def assert_walks(walks, *expected):
    """Compares confidences, which no format rescales and which differ in every pose."""
    assert [len(walk) for walk in walks] == [len(keypoints) for keypoints in expected]
    for walk, keypoints in zip(walks, expected, strict=True):
        present = walk.seen.any(axis=1)
        assert present.mean() > 0.7
        np.testing.assert_allclose(walk.keypoints[present, :, 2], keypoints[present, :, 2], atol=1e-5)


@pytest.mark.parametrize("name", files.MULTI_PERSON_WRITERS)
def test_tracker_separates_crossing_people(name, tmp_path):
    assert_walks(
        read_scene(tmp_path, build_scene(ADA) + build_scene(BOB), files.MULTI_PERSON_WRITERS[name]), ADA, BOB
    )


def test_tracker_bridges_occlusion(tmp_path):
    hidden = [row for row in build_scene(BOB) if not 28 <= row[0] < 40]
    assert_walks(read_scene(tmp_path, build_scene(ADA) + hidden), ADA, BOB)


def test_tracker_separates_consecutive_people(tmp_path):
    assert_walks(
        read_scene(tmp_path, build_scene(ADA) + build_scene(ADA[:60], first_frame=75)), ADA, ADA[:60]
    )


@pytest.mark.parametrize("writer", [files.write_alphapose, files.write_yolo])
def test_tracker_uses_given_ids(writer, tmp_path):
    scene = build_scene(ADA[:40], track=7) + build_scene(ADA[40:], track=8, first_frame=40)
    assert_walks(read_scene(tmp_path, scene, writer), ADA[:40], ADA[40:])


def test_tracker_splits_reused_id_at_jump(tmp_path):
    far = simulate_crossing(BOB, 1800, 1700)
    scene = build_scene(ADA, 1) + build_scene(ADA[:70], 1, first_frame=75) + build_scene(far, 2)
    assert_walks(read_scene(tmp_path, scene), ADA, ADA[:70], far)


def test_tracker_ignores_per_frame_indices(tmp_path):
    order = np.random.default_rng(0).integers(2, size=100).tolist()
    scene = [(n, pose, order[n]) for n, pose, _ in build_scene(ADA)]
    scene += [(n, pose, 1 - order[n]) for n, pose, _ in build_scene(BOB)]
    assert_walks(read_scene(tmp_path, scene), ADA, BOB)


def test_tracker_removes_duplicate_detections(tmp_path):
    doubles = [(frame, (ADA[frame] + [4, 4, 0]) * [1, 1, 0.8], None) for frame in (10, 30, 31)]
    assert_walks(read_scene(tmp_path, build_scene(ADA) + doubles), ADA)


def test_stationary_bystander_sorts_after_subject(tmp_path):
    standing = simulate_crossing(ADA[[10] * 100], 1700, 1700, height=600)
    assert_walks(read_scene(tmp_path, build_scene(BOB) + build_scene(standing)), BOB, standing)


@pytest.mark.parametrize("first_joint", [0, 13], ids=["body", "legs"])
@pytest.mark.parametrize("view", [0, 45, 90])
def test_flips_preserve_tracks_and_are_corrected(first_joint, view, tmp_path):
    clean = simulate_one_walk(3, 3, view)
    flipped = clean.copy()
    for frames in (slice(5, 6), slice(20, 24), slice(50, 52)):
        flipped[frames, first_joint:] = clean[frames][:, MIRRORED_JOINTS[first_joint:]]
    (walk,) = read_scene(tmp_path, build_scene(flipped))
    left_over = np.abs(walk.without_flips().keypoints - clean).sum()
    assert left_over < 0.35 * np.abs(flipped - clean).sum()


@pytest.mark.parametrize("fps", [5, 10, 25, 60])
def test_flip_correction_preserves_clean_walks(fps):
    for seed in range(12):
        keypoints = simulate_one_walk(seed, 4, view=30 * seed, fps=fps)
        np.testing.assert_array_equal(Walk(keypoints, fps).without_flips().keypoints, keypoints)
