"""Time `read_walks` on each file layout at two sizes, and measure the detection of an unstated frame rate.

Usage: python benchmarks/inputs.py [FRAME_COUNT]
"""

import csv
import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.pose_containers import CONTAINER_WRITERS, flatten, write_text
from support.pose_files import simulate_one_walk

from gaitsdk import PoseFileError, read_walks
from gaitsdk.poses.skeleton import JOINT_NAMES
from gaitsdk.walkers import PoseEstimator, simulate_walks

LAYOUTS = (
    *("npy", "alphapose", "alphapose-by-person", "openpose", "mmpose-demo", "ultralytics", "mediapipe-tasks"),
    *("csv-named", "csv-long", "deeplabcut", "trc"),
)


def write_appended_yolo(directory, poses, names):
    lines = (" ".join(map(str, [0, 1, 1, 100, 300, *pose])) for pose in flatten(poses))
    return write_text(directory, "image0.txt", lines)


def parse_with_standard_library(source):
    for path in source.iterdir() if source.is_dir() else [source]:
        if path.suffix == ".npy":
            np.load(path)
        elif path.suffix == ".json":
            json.loads(path.read_text())
        else:
            delimiter = max(",;\t ", key=(text := path.read_text()).count)
            rows = list(csv.reader(text.splitlines(), delimiter=delimiter))[6:]
            np.array([list(map(float, row)) for row in rows])


def measure_min_seconds(function, source):
    seconds = []
    for _ in range(3):
        start_time = time.perf_counter()
        function(source)
        seconds.append(time.perf_counter() - start_time)
    return min(seconds)


def time_layouts(frame_count):
    poses = simulate_one_walk(seconds=10 * frame_count / 25).astype(float)
    print(f"{'layout':22}{'ms':>8}{'at 10 times':>13}{'growth':>8}{'of parsing alone':>18}")
    for name, write in [
        *((name, CONTAINER_WRITERS[name]) for name in LAYOUTS),
        ("yolo", write_appended_yolo),
    ]:
        seconds = []
        for count in (frame_count, 10 * frame_count):
            with tempfile.TemporaryDirectory() as directory:
                source = write(Path(directory), poses[:count], JOINT_NAMES)
                seconds.append(measure_min_seconds(read_walks, source))
                baseline = measure_min_seconds(parse_with_standard_library, source)
        small, large = seconds
        print(f"{name:22}{1e3 * small:8.1f}{1e3 * large:13.1f}{large / small:8.1f}{large / baseline:18.1f}")


def measure_rate_detection():
    rng = np.random.default_rng(0)
    for fps in (10, 15, 25, 30, 50, 60, 120):
        sites = (
            simulate_walks(10, 1, fps=fps, estimator=PoseEstimator(diversity=1), seed=rng) for _ in range(20)
        )
        walks, refused_count = [walk for site in sites for (walk,) in site], 0
        for walk in walks:
            try:
                read_walks(walk.keypoints)
            except PoseFileError as error:
                refused_count += error.parameter == "fps"
        print(f"Simulated walks at an unstated {fps} fps: fps requested for {refused_count / len(walks):.1%}")


if __name__ == "__main__":
    time_layouts(int(sys.argv[1]) if sys.argv[1:] else 250)
    measure_rate_detection()
