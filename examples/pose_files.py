"""Enroll people from their pose files, then say who is walking in others.

    python examples/pose_files.py PEOPLE WALK...

PEOPLE has a directory of pose files for each person. Without arguments, simulated ones are used.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

from gaitsdk import Embedder, Gallery, PoseFileError, UnusableWalk, read_walks
from gaitsdk.walkers import simulate_walks


def main(people: Path, probes: list[Path]) -> None:
    gallery = Gallery(embedder=Embedder())
    for path in sorted(people.glob("*/*")):
        try:
            # The first walk in a file is its subject. Any others are bystanders.
            gallery.add(read_walks(path)[0], path.parent.name)
        except (PoseFileError, UnusableWalk) as error:
            print(f"Skipped {path.name}: {error}")

    for path in probes:
        decision = gallery.identify(read_walks(path)[0])
        print(f"{path.name}: {decision.status} {decision.identity or ''} (P = {decision.probability:.2f})")


def write_simulated_files(directory: Path) -> tuple[Path, list[Path]]:
    stranger, *enrolled = simulate_walks(11, 6, seconds=6, views=[45])
    np.save(directory / "stranger.npy", stranger[0].keypoints)
    for number, (probe, *walks) in enumerate(enrolled):
        np.save(directory / f"walker-{number}-again.npy", probe.keypoints)
        (directory / "people" / f"walker-{number}").mkdir(parents=True)
        for take, walk in enumerate(walks):
            np.save(directory / "people" / f"walker-{number}" / f"{take}.npy", walk.keypoints)
    return directory / "people", sorted(directory.glob("*.npy"))


if __name__ == "__main__":
    if len(sys.argv) > 1:
        main(Path(sys.argv[1]), [Path(name) for name in sys.argv[2:]])
    else:
        with tempfile.TemporaryDirectory() as scratch:
            main(*write_simulated_files(Path(scratch)))
