from datetime import datetime, timedelta

import numpy as np
import pytest
from support import pose_containers as containers
from support import pose_files as files
from support.pose_files import build_scene, simulate_crossing, simulate_one_walk

from gaitsdk import PoseFileError, read_walks
from gaitsdk.poses.skeleton import JOINT_NAMES

AT_50_FPS = simulate_one_walk(seconds=2.4, fps=50).astype(float)
POSES = containers.flatten(AT_50_FPS)
START = datetime(2024, 3, 1, 9, 30, 59, 120000)


def write_timed_table(directory, column, times, frames=None):
    header, *rows = containers.build_wide_rows(AT_50_FPS, JOINT_NAMES, "{joint}_{channel}")
    first = 0 if frames else 1
    return containers.write_rows(
        directory,
        [[column, *header[first:]], *([t, *row[first:]] for t, row in zip(times, rows, strict=True))],
    )


@pytest.mark.parametrize(
    "write",
    [
        lambda d: containers.write_npz(d, keypoints=AT_50_FPS, fps=50.0),
        lambda d: containers.write_npz(d, landmarks=AT_50_FPS, timestamps=np.arange(120) / 50),
        lambda d: containers.write_json(
            d, {"video_info": {"fps": 50}, "frames": [{"keypoints": p} for p in POSES]}
        ),
        lambda d: containers.write_json(
            d, [{"timestamp": 20 * n, "keypoints": p} for n, p in enumerate(POSES)]
        ),
        lambda d: containers.write_trc(d, AT_50_FPS, JOINT_NAMES, fps=50),
        lambda d: write_timed_table(d, "Time (s)", np.arange(120) / 50),
        lambda d: write_timed_table(
            d, "timestamp", [(START + timedelta(seconds=n / 50)).isoformat() for n in range(120)]
        ),
        lambda d: write_timed_table(d, "time", [f"0:00:{n / 50:06.3f}" for n in range(120)], frames=True),
        lambda d: write_timed_table(d, "time", [1_700_000_000 + n // 50 for n in range(120)], frames=True),
        lambda d: write_timed_table(d, "time_sec", [n // 5 / 10 for n in range(120)]),
        lambda d: write_timed_table(d, "time", ["n/a" if n == 7 else n / 50 for n in range(120)]),
        lambda d: write_timed_table(d, "time_ms", [20 * n * (n < 117) for n in range(120)], frames=True),
        lambda d: write_timed_table(d, "fps", [50] * 120),
    ],
)
def test_frame_rate_comes_from_the_file(write, tmp_path):
    (walk,) = read_walks(source := write(tmp_path))
    assert (walk.fps, len(walk)) == (50, 120)
    assert read_walks(source, fps=48)[0].fps == 48


@pytest.mark.parametrize(
    "format_name",
    [
        lambda time: f"{time:%Y-%m-%dT%H_%M_%S.%f}.png",
        lambda time: f"cam2_{time:%Y%m%d_%H%M%S}_{time.microsecond // 1000:03}.jpg",
        lambda time: f"{time.timestamp():.3f}.jpg",
        lambda time: f"rgb/{round(time.timestamp() * 1000)}.jpg",
        lambda time: f"{round(time.timestamp() * 1000)}000000.png",
    ],
)
def test_images_named_by_time_keep_their_gaps(format_name, tmp_path):
    jitter = np.random.default_rng(0).uniform(-0.003, 0.003, 120)
    entries = [
        {"image_id": format_name(START + timedelta(seconds=n / 50 + jitter[n])), "keypoints": POSES[n]}
        for n in (*range(40), *range(44, 120))
    ]
    (walk,) = read_walks(containers.write_json(tmp_path, entries[::-1]))
    assert walk.fps == pytest.approx(50, abs=0.3)
    assert np.flatnonzero(~walk.seen.any(axis=1)).tolist() == [40, 41, 42, 43]


def test_frame_counter_after_a_date_is_not_a_timestamp(tmp_path):
    entries = [
        {"image_id": f"20240301_093005_{n:03}.jpg", "keypoints": pose} for n, pose in enumerate(POSES[::2])
    ]
    (walk,) = read_walks(containers.write_json(tmp_path, entries))
    assert (walk.fps, len(walk)) == (25, 60)


@pytest.mark.parametrize("view", [0, 45, 90, 135, 300])
@pytest.mark.parametrize(
    ("fps", "is_refused"), [(8, True), (25, False), (30, False), (60, True), (120, True)]
)
def test_unstated_rate_is_requested_if_cadence_is_implausible(fps, is_refused, view):
    keypoints = simulate_one_walk(view, 3, view, fps)
    if is_refused:
        with pytest.raises(PoseFileError, match=r"steps a minute.*fps="):
            read_walks(keypoints)
    assert read_walks(keypoints, fps if is_refused else None)[0].fps == (fps if is_refused else 25)


def test_frames_renumbered_at_a_stride_of_two_are_detected(tmp_path):
    source, arguments = files.write_yolo(tmp_path, build_scene(simulate_one_walk(seconds=4, fps=12.5)))
    with pytest.raises(PoseFileError, match="divide by the stride"):
        read_walks(source, **arguments)


@pytest.mark.parametrize(
    "name", ["npy", "json-array", "mediapipe-tasks", "csv-suffixed", "csv-long", "deeplabcut"]
)
def test_long_absence_ends_a_walk(name, tmp_path):
    walks = [simulate_crossing(simulate_one_walk(seed, 2 - 0.2 * seed), 500, 500) for seed in range(3)]
    absence = np.full((60, 17, 3), np.nan)
    poses = np.concatenate([walks[0], absence, walks[1], absence, walks[2]])
    actual = read_walks(containers.CONTAINER_WRITERS[name](tmp_path, poses, JOINT_NAMES))
    assert [(walk.first_frame, len(walk)) for walk in actual] == [(0, 50), (110, 45), (215, 40)]


def test_single_person_output_is_split_at_a_switch_but_not_at_an_outlier():
    first, second = (simulate_crossing(simulate_one_walk(seed, 3 - seed), 300, 1500) for seed in range(2))
    first[30, :, 0] += 1000
    assert list(map(len, read_walks(np.concatenate([first, second])))) == [75, 50]
