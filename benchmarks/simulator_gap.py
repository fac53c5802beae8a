"""Compare simulated pose estimator output with real output, by statistics that need no identity labels.

    python benchmarks/simulator_gap.py [DATA_DIRECTORY]

The real walks are the side views of KTH subjects 1 to 6. Lengths are percentages of the body size. A
statistic's gap is the distance between the real and the simulated median, divided by the real median.
"""

import os
import sys
import warnings
from pathlib import Path

import numpy as np

from gaitsdk.poses.skeleton import HIPS, JOINT_NAMES, MIRRORED_JOINTS, compute_body_size, compute_midpoint
from gaitsdk.walkers import PoseEstimator, simulate_walks

LAST_SUBJECT, DIAGONAL_SESSION, SITE_COUNT = 6, 2, 30
BONES = {"torso": (5, 11), "thigh": (11, 13), "shin": (13, 15), "upper arm": (5, 7), "neck": (3, 5)}
JOINTS = ("nose", "left_shoulder", "left_wrist", "right_wrist", "left_hip", "left_knee", "left_ankle")


def measure_walk(keypoints):
    """Return a side view's statistics, after mirroring it so that the left side is the near one."""
    keypoints = keypoints[4:-4]
    points = np.where(keypoints[..., 2:] > 0, keypoints[..., :2], np.nan)
    points *= 100 / np.nanmedian(compute_body_size(points))
    if np.nanmean(points[:, 13:15, 0] - points[:, 15:, 0]) > 0:
        points = points[:, MIRRORED_JOINTS] * [-1, 1]
    statistics = {}
    accelerations = np.linalg.norm(np.diff(points, 2, axis=0), axis=-1)
    for name in JOINTS:
        statistics[f"jitter, {name}"] = np.nanmedian(accelerations[:, JOINT_NAMES.index(name)])
    for name, (start, end) in BONES.items():
        lengths = np.linalg.norm(points[:, start] - points[:, end], axis=-1)
        statistics[f"length, {name}"] = np.nanmean(lengths)
        statistics[f"length deviation, {name}"] = np.nanstd(lengths)
    gap = points[:, 15, 0] - points[:, 16, 0]
    statistics["leg swaps, % of frames"] = 100 * np.mean(np.abs(np.diff(gap)) > 30)
    statistics["one leg stays ahead"] = np.abs(np.nanmean(gap)) / np.sqrt(np.nanmean(gap**2))
    wrists = points[:, 9:11, 0] - compute_midpoint(points, HIPS)[:, :1]
    statistics["far wrist swing"] = np.nanstd(wrists[:, 1])
    statistics["wrist gap deviation"] = np.nanstd(wrists[:, 0] - wrists[:, 1])
    return statistics


def summarize_sites(sites):
    """Return each statistic's median, and the spread of each bone length among the walks of a site."""
    tables = [[measure_walk(walk) for walk in site] for site in sites]
    summary = {name: np.nanmedian([row[name] for table in tables for row in table]) for name in tables[0][0]}
    for name in BONES:
        spreads = [np.nanstd([row[f"length, {name}"] for row in table]) for table in tables]
        summary[f"spread between walks, {name}"] = np.nanmedian(spreads)
    return summary


def read_real_walks(path):
    with np.load(path) as file:
        walks = np.split(file["keypoints"].astype(np.float32), file["offsets"][1:-1])
        is_selected = (file["identity"] <= LAST_SUBJECT) & (file["session"] != DIAGONAL_SESSION)
    return [walks[row] for row in np.flatnonzero(is_selected)]


def simulate_site(seed):
    estimator = PoseEstimator(degradation=(0.9, 0.9), diversity=1)
    people = simulate_walks(
        6, 6, seconds=2.2, views=[90, 270], estimator=estimator, variability=0.25, seed=seed
    )
    return [walk.keypoints for walks in people for walk in walks]


def main():
    directory = Path(sys.argv[1] if len(sys.argv) > 1 else os.environ["GAITSDK_DATA"])
    # A joint may be missing from a whole walk.
    warnings.simplefilter("ignore", RuntimeWarning)
    paths = sorted((directory / "poses").glob("kth_*.npz"))
    real = [summarize_sites([read_real_walks(path)]) for path in paths]
    simulated = summarize_sites([simulate_site(seed) for seed in range(SITE_COUNT)])
    print(
        f"{'':36}" + "".join(f"{name:>15}" for name in (*(path.stem for path in paths), "simulated", "gap"))
    )
    gaps = []
    for name, value in simulated.items():
        real_values = [summary[name] for summary in real]
        gaps.append(abs(value / np.mean(real_values) - 1))
        print(f"{name:36}" + "".join(f"{number:15.2f}" for number in (*real_values, value, gaps[-1])))
    print(f"Mean gap: {np.mean(gaps):.2f}")


if __name__ == "__main__":
    main()
