"""Time pose file reading, embedding and live tracks against baselines. Needs the [train] extra.

Usage: python benchmarks/walks.py [DIRECTORY_OF_ALPHAPOSE_FILES]
Without a directory, simulated walks are written in AlphaPose's format.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from gaitsdk import Embedder, Gallery, LiveTracks, read_walks
from gaitsdk.poses import Preprocessing
from gaitsdk.walkers import simulate_walks
from gaitsdk_train.backbones import ARCHITECTURE_REGISTRY, Architecture, export_backbone

TRACK_COUNT, FPS, TRACK_SECONDS = 200, 30, 10


def measure_min_microseconds(items, *functions):
    """Return each function's time per item, from the fastest of five interleaved passes."""
    times = np.empty((5, len(functions)))
    for row in times:
        for column, function in enumerate(functions):
            start_time = time.perf_counter()
            for item in items:
                function(item)
            row[column] = time.perf_counter() - start_time
    return times.min(axis=0) / len(items) * 1e6


def write_alphapose_files(directory):
    for index, (walk,) in enumerate(simulate_walks(100, 1)):
        entries = [
            {"image_id": f"{n}.jpg", "category_id": 1, "keypoints": pose.ravel().tolist(), "idx": [0.0]}
            for n, pose in enumerate(walk.keypoints)
            if pose.any()
        ]
        (directory / f"{index}.json").write_text(json.dumps(entries))
    return directory


def time_reading(directory):
    def load_json(path):
        with path.open() as file:
            json.load(file)

    paths = sorted(directory.rglob("*.json"))
    gaitsdk_time, baseline_time = measure_min_microseconds(paths, read_walks, load_json)
    print(
        f"read_walks: {gaitsdk_time:.0f} us per file, "
        f"{gaitsdk_time / baseline_time:.2f} of json.load ({baseline_time:.0f} us)"
    )


def time_embedding(directory):
    network = ARCHITECTURE_REGISTRY[Architecture.GAITGRAPH].build_network()
    export_backbone(network, Preprocessing(frames=60, channels=3), directory / "gaitgraph.onnx")
    default, gaitgraph = Embedder(), Embedder(directory / "gaitgraph.onnx")
    for frames in (60, 250):
        walks = [walk for (walk,) in simulate_walks(20, 1, seconds=frames / 25)]
        # GaitGraph's clips are made beforehand, so only its network is timed.
        prepared = [(walk, gaitgraph.preprocessing.clips(walk)) for walk in walks]
        gaitsdk_time, baseline_time = measure_min_microseconds(
            prepared, lambda item: default.embed(item[0]), lambda item: gaitgraph.embed_clips(item[1])
        )
        print(
            f"embed, {frames} frames: {gaitsdk_time:.0f} us, "
            f"{gaitsdk_time / baseline_time:.3f} of GaitGraph ({baseline_time:.0f} us)"
        )


def time_live_tracks():
    people = simulate_walks(TRACK_COUNT, 4, seconds=TRACK_SECONDS, fps=FPS, views=[45])
    gallery = Gallery(embedder=Embedder())
    for name, walks in enumerate(people[: TRACK_COUNT // 2]):
        gallery.add(walks[1:], name)
    frames = np.stack([walks[0].keypoints for walks in people], axis=1)

    def update_individually(live, poses, frame_time):
        for track, pose in enumerate(poses):
            live.update(track, pose, frame_time)

    def update_in_batch(live, poses, frame_time):
        live.update_many(range(TRACK_COUNT), poses, frame_time)

    for name, update_tracks in (("update", update_individually), ("update_many", update_in_batch)):
        live, start_time = LiveTracks(gallery), time.perf_counter()
        for frame, poses in enumerate(frames):
            update_tracks(live, poses, frame / FPS)
        core_fraction = (time.perf_counter() - start_time) / TRACK_SECONDS
        print(f"{TRACK_COUNT} live tracks at {FPS} fps, by {name}: {core_fraction:.0%} of one core")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        time_reading(
            Path(sys.argv[1]) if len(sys.argv) > 1 else write_alphapose_files(Path(temporary_directory))
        )
        time_embedding(Path(temporary_directory))
    time_live_tracks()
