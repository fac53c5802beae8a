import io
import logging
import time
import traceback
from itertools import islice

import numpy as np
import pytest
from PIL import Image
from support import videos

from gaitsdk import Embedder, EmbedderMismatch, Gallery, InvalidArgument, PoseFileError, read_walks
from gaitsdk.poses.estimation.frames import VideoFile
from gaitsdk.video import PoseModel, watch
from gaitsdk.video.addresses import parse_stream_address
from gaitsdk.video.streams import LagController

CREATION_TIME = 1714564800


@pytest.fixture
def gallery():
    return Gallery(embedder=Embedder())


def test_watch_stores_nothing_by_default(gallery, video_path, model):
    (report,) = watch(gallery, video_path, pose_model=model)
    assert (report.track, report.source, report.decision.status) == (1, "walk.mp4", "new")
    assert (report.offset, report.end - report.start) == pytest.approx((1, 2.9), abs=0.2)
    assert report.start == pytest.approx(CREATION_TIME + report.offset, abs=0.01)
    assert not (len(gallery) or gallery.unsure() or gallery.find_sightings() or gallery.pose_model)


def test_watch_stores_sample_and_sighting_with_media(tmp_path, video_path, model):
    options = {"store": "everyone", "poses": True, "thumbnails": True, "metadata": {"site": 7}}
    with Gallery(tmp_path / "a.gallery", embedder=Embedder()) as gallery:
        (report,) = watch(gallery, video_path, pose_model=model, source="door", **options)
    with Gallery(tmp_path / "a.gallery") as gallery:
        sample, (sighting,) = gallery.sample(report.decision.sample_id), gallery.find_sightings()
        assert (sample.source, sample.time, sample.metadata["site"]) == ("door", report.start, 7)
        assert (sighting.id, sighting.identity) == (report.sighting_id, sample.identity)
        assert (sighting.start, sighting.end, sighting.metadata["file"]) == (
            report.start,
            report.end,
            "walk.mp4",
        )
        walk = gallery.get_sighting_poses(sighting.id)
        assert walk.fps == 12.5 and walk.seen.any(axis=1).all()
        assert 150 < Image.open(io.BytesIO(gallery.get_sighting_thumbnail(sighting.id))).height <= 240
        assert len(list(watch(gallery, video_path))) == 1
        with pytest.raises(EmbedderMismatch, match="pose model"):
            watch(gallery, video_path, pose_model=lambda _: None)


def test_output_shows_final_decision_from_start_of_track(tmp_path, gallery, video_path, model, frames):
    list(watch(gallery, video_path, pose_model=model, output=tmp_path / "out.mp4"))
    with VideoFile(tmp_path / "out.mp4") as video:
        drawn = [np.asarray(frame.image, float) for frame in video]
    assert len(drawn) == len(frames) and np.abs(drawn[5] - frames[5]).max() < 10
    is_drawn = (frames[35] == 114).all(axis=2) & (drawn[35][..., 2] - drawn[35][..., 0] > 50)
    assert is_drawn.sum() > 200
    with pytest.raises(InvalidArgument, match="the video itself"):
        watch(gallery, video_path, pose_model=model, output=video_path)


def test_truncated_file_reports_its_tracks_before_error(tmp_path, gallery, frames, model):
    path = videos.write_video(tmp_path / "a.mkv", frames + frames)
    path.write_bytes(path.read_bytes()[: int(0.55 * path.stat().st_size)])
    reports = []
    with pytest.raises(PoseFileError, match=r"a\.mkv.*truncated"):
        reports.extend(watch(gallery, path, pose_model=model, store="everyone"))
    assert len(reports) == len(gallery) == 1


def test_two_people_in_view_get_two_tracks(tmp_path, gallery, poses, model):
    other = videos.simulate_pass(1)
    frames = list(map(np.vstack, zip(videos.draw_frames(poses), videos.draw_frames(other), strict=True)))

    def estimate_halves(image):
        return np.concatenate([model(image[:240]), model(image[240:]) + np.array([0, 240, 0])])

    path = videos.write_video(tmp_path / "a.mp4", frames)
    assert len(read_walks(path, pose_model=estimate_halves)) == 2
    reports = list(watch(gallery, path, pose_model=estimate_halves, store="everyone"))
    assert len({report.decision.sample_id for report in reports}) == 2


def test_stream_continues_after_cut_and_stall(gallery, frames, model, caplog, monkeypatch):
    monkeypatch.setattr(LagController, "should_drop", lambda *_: False)
    content = videos.encode_transport_stream(frames)

    def send_then_stall(connection):
        connection.sendall(content)
        connection.recv(1)

    camera = videos.LoopbackCamera(
        lambda c: c.sendall(content), send_then_stall, lambda c: c.sendall(content)
    )
    reports = []
    with caplog.at_level(logging.INFO), watch(gallery, camera.url, pose_model=model, timeout=1) as watcher:
        for report in watcher:
            reports.append(report)
            if len(reports) == 3:
                watcher.stop()
    assert [report.track for report in reports] == [1, 2, 3]
    assert "connection was lost" in caplog.text and "stalled: no data for 1 s" in caplog.text
    assert reports[0].source == camera.url.replace("admin:hunter2@", "") and "hunter2" not in caplog.text


def test_rtsp_stream_continues_after_cut(gallery, frames, model, monkeypatch):
    monkeypatch.setattr(LagController, "should_drop", lambda *_: False)
    camera = videos.LoopbackRtspCamera(*[videos.encode_transport_stream(frames[20:75])] * 2, speed=50)
    with watch(gallery, camera.url, pose_model=model) as watcher:
        first, second = islice(watcher, 2)
    assert first.end - first.start == pytest.approx(1.9, abs=0.3) and second.offset > first.offset + 2
    assert first.source.startswith("rtsp://127.0.0.1:")


def test_motion_jpeg_stream_drops_frames_behind_slow_model(gallery):
    def encode_part(index):
        Image.fromarray(np.roll(np.tri(64, dtype=np.uint8) * 255, 3 * index)).save(
            jpeg := io.BytesIO(), "JPEG"
        )
        return b"--x\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%b\r\n" % (
            jpeg.tell(),
            jpeg.getvalue(),
        )

    camera = videos.LoopbackCamera(
        lambda connection: videos.send_paced(connection, map(encode_part, range(10_000)), 0.02),
        content_type="multipart/x-mixed-replace; boundary=x",
    )
    calls = []

    def estimate_slowly(image):
        time.sleep(0.2)
        calls.append(image.shape)
        if len(calls) == 3:
            watcher.stop()

    watcher = watch(gallery, camera.url, pose_model=PoseModel(estimate_slowly))
    assert not list(watcher) and calls == [(64, 64, 3)] * 3 and watcher.dropped_frame_count > 10


@pytest.mark.parametrize("clock_rate", [0.99, 1, 1.01])
def test_lag_stays_bounded_under_overload(clock_rate):
    controller, now, lags = LagController(), 0.0, []
    for index in range(20_000):
        arrival = index / 25
        wait_seconds, now = max(arrival - now, 0), max(now, arrival)
        if not controller.should_drop(clock_rate * arrival, now, wait_seconds):
            lags.append(now - arrival)
            now += 0.1
        now += 0.001
    assert max(lags) < 0.5 and len(lags) > 6000


def test_failed_connection_hides_password(gallery, model):
    camera = videos.LoopbackCamera(lambda connection: connection.sendall(b"<html>"), content_type="text/html")
    with pytest.raises(PoseFileError, match=r"127\.0\.0\.1.*cannot be opened") as caught:
        watch(gallery, camera.url, pose_model=model)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("rtsp://admin:se@cr/et#?@cam:554/a?channel=1", "rtsp://cam:554/a?channel=1"),
        ("HTTP://cam/v.cgi?user=admin&pwd=12&x=secret", "http://cam/v.cgi?***&***&***"),
        ("rtsp://cam/user=admin_password=secret_channel=1", "rtsp://cam/user=admin_password=***"),
        ("http://cam/v?pwd=se@cret", "http://***"),
    ],
)
def test_stream_name_has_no_credentials(url, name):
    assert parse_stream_address(url).name == name


def test_addresses_are_told_from_files():
    assert parse_stream_address("a:b.mp4") is None and parse_stream_address(0).name == "webcam 0"
    with pytest.raises(InvalidArgument, match="scheme is 'ftp'"):
        parse_stream_address("ftp://cam/a")
