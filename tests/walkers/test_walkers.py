import numpy as np
import pytest
from support.pose_files import simulate_one_walk

from gaitsdk.poses.skeleton import ANKLES, HIPS, KNEES, compute_body_size, compute_lengths
from gaitsdk.walkers import PoseEstimator, simulate_walks
from gaitsdk.walkers.motion import compute_motion
from gaitsdk.walkers.population import draw_walkers
from gaitsdk.walkers.sampling import Sampler


def simulate_motion(people, walks_each, variability=0.0, stop_probability=0.0):
    sampler = Sampler(0)
    walkers = draw_walkers(sampler, people // 4, 4, walks_each, np.full(people // 4, variability, np.float32))
    times = np.tile(np.arange(60, dtype=np.float32) / 25, (people * walks_each, 1))
    return compute_motion(sampler, walkers, times, 25, stop_probability)


def simulate_side_views(**options):
    return np.array([walk.keypoints for (walk,) in simulate_walks(60, 1, views=[90], **options)])


def test_a_seed_gives_the_same_walks():
    first, again, other = (simulate_walks(2, 3, seconds=2, fps=10, seed=seed) for seed in (1, 1, 2))
    assert [[len(walk) for walk in person_walks] for person_walks in first] == [[20] * 3] * 2
    np.testing.assert_array_equal(first[1][2].keypoints, again[1][2].keypoints)
    assert not np.allclose(first[1][2].keypoints, other[1][2].keypoints)


def test_simulated_bodies_have_human_proportions():
    joints, step_lengths = simulate_motion(200, 1)
    thighs = compute_lengths(joints[:, :, KNEES] - joints[:, :, HIPS])
    assert 0.36 < thighs.mean() < 0.47
    assert thighs.std(axis=1).mean() < 0.015
    assert 1.45 < np.median(joints[:, :, 0, 1]) < 1.75
    assert 1.1 < np.median(step_lengths) * 25 < 1.6
    assert joints[:, :, ANKLES, 1].min() > 0
    knees_ahead = 2 * joints[:, :, KNEES, 2] - joints[:, :, HIPS, 2] - joints[:, :, ANKLES, 2]
    assert (knees_ahead.mean(axis=1) > 0).all()


def test_variability_changes_the_pace_between_walks():
    def compute_log_speed_std(variability):
        speeds = simulate_motion(40, 4, variability).step_lengths.mean(axis=1).reshape(40, 4)
        return np.log(speeds).std(axis=1).mean()

    assert compute_log_speed_std(1.0) > 1.7 * compute_log_speed_std(0.0)


def test_a_stop_brings_the_speed_to_zero():
    for stop_probability, expected_fraction in ((0.0, 0.0), (1.0, 0.9)):
        speeds = simulate_motion(80, 1, stop_probability=stop_probability).step_lengths[:, 1:] * 25
        assert (speeds.min(axis=1) < 0.1).mean() == pytest.approx(expected_fraction, abs=0.15)


def test_degradation_adds_leg_swaps_and_lost_frames():
    def count_errors(estimator):
        keypoints = simulate_side_views(estimator=estimator)
        is_present = keypoints.any(axis=(2, 3))
        size = np.median(compute_body_size(keypoints[..., :2]), axis=1, keepdims=True)
        is_jump = np.abs(np.diff(keypoints[:, :, 15, 0] - keypoints[:, :, 16, 0])) > 0.5 * size
        return np.array([(is_jump & is_present[:, 1:] & is_present[:, :-1]).sum(), (~is_present).sum()])

    assert not count_errors(PoseEstimator(mistakes=0)).any()
    assert (count_errors(PoseEstimator(degradation=(1, 1))) > 1.5 * count_errors(PoseEstimator())).all()


def test_the_far_arm_has_low_confidence():
    near_elbow, far_elbow = simulate_side_views()[:, :, 7:9, 2].mean(axis=(0, 1))
    assert far_elbow < 0.85 * near_elbow


def test_views_are_counted_from_the_front_towards_the_walkers_left():
    front, left, back = (simulate_one_walk(view=view)[..., 0].mean(axis=0) for view in (0, 90, 180))
    assert front[5] > front[6]
    assert back[5] < back[6]
    assert left[0] < left[3]
