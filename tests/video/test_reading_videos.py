import io
import wave
from datetime import UTC, datetime
from fractions import Fraction
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from support import videos

from gaitsdk import PoseFileError, read_walks
from gaitsdk.poses.estimation.detector import PoseDetector
from gaitsdk.poses.estimation.frames import VideoFile
from gaitsdk.poses.estimation.model import PoseModel
from gaitsdk.poses.estimation.reading import read_video_walks
from gaitsdk.poses.estimation.tracking import IncrementalTracker, track_people


def compute_median_error(walk, poses):
    """Return the median distance in pixels from the walk's legs to the true ones at the same times."""
    indices = ((walk.first_frame + np.arange(len(walk))) / walk.fps - 1) * videos.FPS
    expected = poses[np.clip(indices.round().astype(int), 0, len(poses) - 1)]
    return np.median(np.linalg.norm(walk.keypoints[:, 11:, :2] - expected[:, 11:, :2], axis=2))


def test_video_becomes_one_timed_walk(video_path, network_path, poses):
    (walk,) = read_walks(video_path, pose_model=network_path)
    assert walk.fps == 12.5 and 2.7 < walk.seconds <= 3.1
    assert walk.start_time == pytest.approx(datetime(2024, 5, 1, 12, 0, 1, tzinfo=UTC).timestamp(), abs=0.2)
    assert compute_median_error(walk, poses) < 1


def test_min_fps_sets_subsampling_factor(network_path):
    rates = [PoseDetector(PoseModel(network_path, min_fps=rate), 60).fps for rate in (12, 24, 100)]
    assert rates == [12, 30, 60]


@pytest.mark.parametrize(("degrees", "is_mirrored"), [(90, False), (180, False), (270, False), (0, True)])
def test_display_matrix_is_applied(tmp_path, frames, degrees, is_mirrored):
    stored = np.rot90(frames[50][:, ::-1] if is_mirrored else frames[50], -degrees // 90)
    path = videos.write_video(
        tmp_path / "a.mp4",
        [stored],
        configure=lambda _, s: s.set_display_rotation(degrees, hflip=is_mirrored),
    )
    with VideoFile(path) as video:
        (frame,) = video
        assert np.abs(np.asarray(frame.image, float) - frames[50]).max() < 60


def test_non_square_pixels_are_stretched(tmp_path, frames):
    def set_pixel_ratio(_, stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)

    with VideoFile(
        videos.write_video(tmp_path / "a.mp4", [frames[50][:, ::2]], configure=set_pixel_ratio)
    ) as video:
        assert [frame.image.size for frame in video] == [videos.SIZE]


def test_variable_frame_rate_uses_timestamps(tmp_path, frames, model, poses):
    indices = [i for i in range(len(frames)) if i < 40 or i % 3 == 0]
    path = videos.write_video(
        tmp_path / "a.mkv", [frames[i] for i in indices], np.divide(indices, videos.FPS)
    )
    (walk,) = read_video_walks(path, model)
    assert 2.6 < walk.seconds < 3.2 and compute_median_error(walk, poses) < 3


def test_resolution_change_is_reported_and_keeps_track(tmp_path, frames, model, poses, caplog):
    enlarged = [frame.repeat(2, 0).repeat(2, 1) for frame in frames[60:100]]
    (tmp_path / "a.ts").write_bytes(b"".join(map(videos.encode_transport_stream, (frames[:60], enlarged))))
    (walk,) = read_video_walks(tmp_path / "a.ts", model)
    assert "resolution changed from 400x240 to 800x480" in caplog.text
    assert walk.seconds > 2.6 and compute_median_error(walk, poses) < 3


@pytest.mark.parametrize("noise", [0, 6])
def test_still_footage_is_not_sent_to_model(tmp_path, noise):
    rng, images = np.random.default_rng(0), []
    still_frames = [rng.normal(100 + i, noise, (120, 160, 3)).astype(np.uint8) for i in range(50)]
    with pytest.raises(PoseFileError, match=r"nobody walks in its 2\.0 s"):
        read_video_walks(videos.write_video(tmp_path / "a.mp4", still_frames), PoseModel(images.append))
    assert len(images) == 1


def test_invalid_files_are_explained(tmp_path, video_path, frames, model):
    with wave.open(audio := io.BytesIO(), "wb") as writer:
        writer.setparams((1, 2, 8000, 0, "NONE", ""))
        writer.writeframes(bytes(8000))
    playlist = f"ffconcat version 1.0\nfile {video_path.name}\n".encode()
    for content, message in (
        (b"", "is empty"),
        (audio.getvalue(), "only audio"),
        (video_path.read_bytes()[:9000], "truncated"),
        (b"name,age\n" * 50, "not a video"),
        (playlist, "not a video"),
    ):
        (path := video_path.with_name("invalid.mp4")).write_bytes(content)
        with pytest.raises(PoseFileError, match=message):
            read_video_walks(path, model)
    with pytest.raises(PoseFileError, match="limit of 2 s"):
        read_video_walks(video_path, model, max_seconds=2)


@pytest.mark.parametrize(
    ("name", "options"), [("a.avi", None), ("a.mkv", None), ("a.mp4", {"movflags": "faststart"})]
)
def test_truncation_is_detected_from_declared_duration(tmp_path, frames, name, options):
    path = videos.write_video(tmp_path / name, frames[25:75], options=options)
    with VideoFile(path) as video:
        assert len(list(video)) == 50
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with VideoFile(path) as video, pytest.raises(PoseFileError, match=r"truncated.*ends at .* of 2\.0 s"):
        list(video)


def test_return_after_exit_starts_new_track(poses):
    leaving = poses[::2] + np.array([60, 0, 0])
    times = np.r_[np.arange(38), 46 + np.arange(38)] / 12.5
    tracks = list(track_people(times, np.float32([*leaving, *leaving[::-1]]), 12.5, videos.SIZE))
    assert [len(rows) for rows in tracks] == [38, 38]


@pytest.mark.parametrize("seed", range(4))
def test_crossing_people_keep_their_tracks(poses, seed):
    rng, other = np.random.default_rng(seed), videos.simulate_pass(1)
    other[..., 0] = 400 - other[..., 0]
    tracker, entries = IncrementalTracker(12.5, count(1)), []
    for index in range(0, len(poses), 2):
        people = rng.permutation([poses[index], other[index]]).astype(np.float32)
        is_merged = np.ptp(people[:, 11:13, 0].mean(axis=1)) < 20
        entries += tracker.update(
            SimpleNamespace(time=index / 25, size=videos.SIZE), people[int(is_merged) :]
        )
    entries += tracker.flush()
    pairs = [
        (track_id, np.allclose(pose, poses[round(25 * entry.frame.time)]))
        for entry in entries
        if len(entry.ids) == 2
        for track_id, pose in zip(entry.ids, entry.poses, strict=True)
    ]
    assert len(entries) == 38 and len(pairs) > 64 and len(set(pairs)) == 2


def test_raw_stream_takes_given_frame_rate(tmp_path, frames):
    with (tmp_path / "a.mjpeg").open("wb") as file:
        for frame in frames[:6]:
            Image.fromarray(frame).save(file, "JPEG")
    with VideoFile(tmp_path / "a.mjpeg", raw_fps=10) as video:
        assert [frame.time for frame in video] == pytest.approx(np.arange(6) / 10)


def test_real_video_has_one_walk_for_each_pass(data_dir):
    model = PoseModel(data_dir / "models/yolo11n-pose.onnx", input_size=192)
    assert len(read_video_walks(data_dir / "videos/subject06-scenario3.mp4", model)) == 4
