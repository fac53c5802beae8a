"""Run Ultralytics' `track` for `video.py`, in an environment of its own.

python video_peer.py MODEL INPUT_SIZE OUTPUT.json VIDEO...
"""

import json
import os
import sys
import time
from pathlib import Path

os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", ORT_DISABLE_TELEMETRY="1")

import numpy as np
from ultralytics import YOLO


def main():
    model_path, input_size, output_path, *videos = sys.argv[1:]
    model, options = YOLO(model_path, task="pose"), {"imgsz": int(input_size), "verbose": False}
    model.track(np.zeros((120, 160, 3), np.uint8), **options)
    runs = []
    for video in videos:
        start_time, tracks = time.perf_counter(), {}
        for frame, result in enumerate(model.track(video, stream=True, **options)):
            if result.boxes.id is not None:
                for track_id, pose in zip(
                    result.boxes.id.tolist(), result.keypoints.data.tolist(), strict=True
                ):
                    tracks.setdefault(track_id, []).append((frame, pose))
        runs.append({"seconds": time.perf_counter() - start_time, "tracks": list(tracks.values())})
    Path(output_path).write_text(json.dumps(runs))


if __name__ == "__main__":
    main()
