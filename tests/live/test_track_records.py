"""What `LiveTracks` stores and reports about a track, and the skeletons that it accepts."""

import time

import numpy as np
import pytest

from gaitsdk import Embedder, Gallery, InvalidArgument, LiveTracks
from gaitsdk.walkers import simulate_walks

POSES = simulate_walks(1, 1, seconds=3, fps=25, views=[45])[0][0].filled()
ORIGIN = 1.7e9


def run_track(live, poses=POSES, first_time=10.0):
    for index, pose in enumerate(poses):
        live.update("a", pose, first_time + index / 25)
    return live.end("a")


def test_sample_and_sighting_have_source_time_metadata_and_poses():
    gallery, summaries = Gallery(embedder=Embedder(), keep_poses=True), []
    live = LiveTracks(
        gallery,
        store="everyone",
        source="door",
        metadata=lambda track_id: {"track": track_id},
        time_origin=ORIGIN,
        sightings=True,
        on_end=lambda track_id, _: summaries.append(live.get_summary(track_id)),
    )
    sample = gallery.sample(run_track(live).sample_id)
    (summary,), (sighting,) = summaries, gallery.find_sightings()
    assert (sample.source, sample.time, sample.metadata) == ("door", ORIGIN + 10, {"track": "a"})
    assert (summary.start, summary.end) == pytest.approx((ORIGIN + 10, ORIGIN + 12.96), rel=0, abs=1e-3)
    assert (sighting.start, sighting.end, sighting.sample_id) == (summary.start, summary.end, sample.id)
    assert len(summary.walk) == len(gallery.get_poses(sample.id)) == len(POSES) and summary.walk.fps == 25
    assert live.get_summary("a") is None


@pytest.mark.parametrize("first_time", [10.0, ORIGIN])
def test_default_time_is_footage_time_only_if_it_is_a_date(first_time):
    gallery, before = Gallery(embedder=Embedder()), time.time()
    stored_time = gallery.sample(
        run_track(LiveTracks(gallery, store="everyone"), POSES, first_time).sample_id
    ).time
    assert stored_time == ORIGIN if first_time == ORIGIN else before - 1e-3 <= stored_time <= time.time()


def test_normalized_mediapipe_poses_match_coco_pixels():
    landmarks = np.zeros((len(POSES), 33, 4), np.float32)
    scale = 2 * POSES[..., :2].max()
    indices = [0, 2, 5, 7, 8, 11, 12, 13, 14, 15, 16, 23, 24, 25, 26, 27, 28]
    landmarks[:, indices, :2], landmarks[:, indices, 3] = POSES[..., :2] / (2 * scale, scale), POSES[..., 2]
    gallery, other_gallery = Gallery(embedder=Embedder()), Gallery(embedder=Embedder())
    run_track(LiveTracks(gallery, store="everyone"))
    run_track(LiveTracks(other_gallery, store="everyone", aspect_ratio=2), landmarks)
    np.testing.assert_allclose(other_gallery.sample(1).embedding, gallery.sample(1).embedding, atol=1e-3)
    with pytest.raises(InvalidArgument, match="aspect_ratio"):
        run_track(LiveTracks(gallery), landmarks)


def test_pixel_pose_at_top_edge_is_not_taken_for_fractions():
    live = LiveTracks(Gallery(embedder=Embedder()))
    assert (live.update("a", POSES[0] * (1, 0.001, 1), 0.0), len(live)) == (None, 1)
