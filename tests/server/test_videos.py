from importlib import import_module

import pytest

from gaitsdk import Gallery

pytest.importorskip("av")
pytest.importorskip("onnx")
videos = import_module("support.videos")


def test_video_routes(create_client, tmp_path):
    videos.write_pose_network(model_path := tmp_path / "pose.onnx")
    passes = [videos.simulate_pass(0, seconds=4), 2.0, videos.simulate_pass(1, seconds=3.5)]
    videos.write_video(video_path := tmp_path / "door.mp4", videos.draw_frames(*passes))

    def post_video(client, path, content=None, **headers):
        return client.post(f"/v1/{path}", content=content or video_path.read_bytes(), headers=headers).json()

    assert "--pose-model" in post_video(create_client(), "identify/video")["message"]
    client = create_client(pose_model=str(model_path))
    assert post_video(client, "add/video?identity=ada&source=door&time=1e9") == {"sample_ids": [1]}
    # The gallery now remembers the pose model.
    client = create_client()
    assert post_video(client, "verify/video?identity=ada")["decision"]["candidates"][0]["distance"] < 1e-4
    assert len(post_video(client, "identify/video?everyone=true")["decisions"]) == 2
    for _ in range(2):
        decisions = post_video(client, "enroll/video?everyone=true", **{"Idempotency-Key": "a"})["decisions"]
        assert [decision["sample_id"] for decision in decisions] == [2, 3]
    assert "not a video" in post_video(client, "enroll/video", b"plain text")["message"]
    sample = Gallery(tmp_path / "site.gallery").sample(1)
    assert (sample.identity, sample.source, sample.time) == ("ada", "door", 1e9)
