"""Name the people in a video as Ultralytics tracks them.

    python examples/live_tracks.py GALLERY VIDEO FPS     (needs: pip install ultralytics)

Without arguments, simulated walkers arrive in results of the same shape.
"""

import sys
from collections.abc import Iterable, Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np

from gaitsdk import Embedder, Gallery, LiveTracks, Walk
from gaitsdk.walkers import simulate_walks


def print_decisions(gallery: Gallery, results: Iterable[Any], fps: float) -> None:
    printed_labels = {}
    with LiveTracks(gallery) as live:
        for frame, result in enumerate(results):
            # There are no ids until the tracker has confirmed someone.
            ids = [] if result.boxes.id is None else [int(track) for track in result.boxes.id]
            # For a camera, pass time.monotonic() instead: its frames are not evenly spaced.
            for track, decision in live.update_many(ids, result.keypoints.data, frame / fps).items():
                if decision and printed_labels.get(track) != (label := decision.identity or decision.status):
                    printed_labels[track] = label
                    print(f"{frame / fps:5.1f} s  track {track}: {label}")


def simulate_results(walks: list[Walk]) -> Iterator[Any]:
    for poses in np.stack([walk.keypoints for walk in walks], axis=1):
        boxes = SimpleNamespace(id=np.arange(1.0, len(walks) + 1))
        yield SimpleNamespace(boxes=boxes, keypoints=SimpleNamespace(data=poses))


if __name__ == "__main__":
    if len(sys.argv) > 1:
        from ultralytics import YOLO

        gallery_path, video, fps = sys.argv[1:]
        tracked = YOLO("yolo11n-pose.pt").track(video, stream=True, verbose=False)
        with Gallery(gallery_path) as gallery:
            print_decisions(gallery, (result.cpu() for result in tracked), float(fps))
    else:
        people = simulate_walks(14, 6, seconds=8, fps=30, views=[45])
        gallery = Gallery(embedder=Embedder())
        for number, walks in enumerate(people[:12], 1):
            gallery.add(walks[1:], f"walker-{number}")
        print("Tracks 1 to 4 are simulated walkers 1 to 4. Tracks 5 and 6 are strangers.")
        print_decisions(gallery, simulate_results([walks[0] for walks in people[:4] + people[12:]]), 30)
