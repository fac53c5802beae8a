"""Tracks, accuracy, speed and memory on video.

python benchmarks/video.py accuracy DATA [--peer PYTHON]
python benchmarks/video.py speed DATA --peer PYTHON
python benchmarks/video.py memory [--minutes 60]

DATA has videos/subjectNN-scenarioN.mp4 from KTH, poses/kth_yolo.npz and models/yolo11n-pose.onnx.
PYTHON is an interpreter that has ultralytics, lap and onnxruntime.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

sys.path.append(str(Path(__file__).parent.parent / "tests"))

import av
import numpy as np
from support import videos

from gaitsdk import Embedder, Gallery, UnusableWalk, Walk, read_walks
from gaitsdk.cli.video_inputs import count_default_threads
from gaitsdk.video import PoseModel, watch

KTH_FPS = 25
MODEL_PATH = "models/yolo11n-pose.onnx"


def read_gray_frames(path):
    with av.open(path) as container:
        return np.array([frame.to_ndarray(format="gray") for frame in container.decode(video=0)])


def find_runs(mask, min_length):
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)
    return [(start, end) for start, end in edges.tolist() if end - start >= min_length]


def find_passes(path):
    """Return the start and end in seconds of each pass, from frame differences and without any model."""
    frames = read_gray_frames(path)[:, ::2, 20:-20:2].astype(np.int16)
    changed_fractions = (np.abs(frames[2:] - frames[:-2]) > 30).mean(axis=(1, 2))
    return np.array(find_runs(np.convolve(changed_fractions, np.ones(5) / 5, "same") > 0.004, 20)) / KTH_FPS


def count_single_track_passes(passes, tracks):
    """Count the passes that overlap exactly one track, which overlaps no other pass."""
    tracks = np.reshape(tracks, (-1, 2))
    overlaps = np.minimum(passes[:, 1:], tracks[:, 1]) - np.maximum(passes[:, :1], tracks[:, 0]) > 0.2
    return int(((overlaps.sum(axis=1) == 1) & ~(overlaps & (overlaps.sum(axis=0) > 1)).any(axis=1)).sum())


def measure_rank1(labelled_walks, embedder):
    """Leave one session out, as rows of (walk, subject, session). Return the hits and the usable probes."""
    rows = []
    for walk, subject, session in labelled_walks:
        with suppress(UnusableWalk):
            rows.append((embedder.embed(walk), str(subject), session))
    embeddings, subjects, sessions = map(np.array, zip(*rows, strict=True))
    hit_count = 0
    for session in np.unique(sessions):
        gallery, is_probe = Gallery(embedder=embedder), sessions == session
        gallery.add(embeddings[~is_probe], subjects[~is_probe].tolist())
        decisions = gallery.identify_many(embeddings[is_probe])
        hit_count += sum(
            d.candidates[0].identity == s for d, s in zip(decisions, subjects[is_probe], strict=True)
        )
    return hit_count, len(rows)


def run_peer(python, model_path, input_size, paths):
    """Return, for each video, the seconds that Ultralytics took and its walks."""
    with tempfile.TemporaryDirectory() as directory:
        output_path, script = Path(directory, "tracks.json"), Path(__file__).with_name("video_peer.py")
        command = [python, script, model_path, str(input_size), output_path, *paths]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        runs = json.loads(output_path.read_text())
    return [
        (
            run["seconds"],
            [Walk.from_frames(*map(np.array, zip(*t, strict=True)), KTH_FPS) for t in run["tracks"]],
        )
        for run in runs
    ]


def print_accuracy(title, walks_by_video, passes_by_video, embedder=None):
    pass_count = sum(map(len, passes_by_video.values()))
    single_count = sum(
        count_single_track_passes(
            passes_by_video[key],
            [(walk.first_frame / walk.fps, walk.last_frame / walk.fps) for walk in walks],
        )
        for key, walks in walks_by_video.items()
    )
    rows = [(walk, *key) for key, walks in walks_by_video.items() for walk in walks]
    hit_count, usable_count = measure_rank1(rows, embedder or Embedder())
    print(
        f"{title}: {single_count} of {pass_count} passes are exactly one track; "
        f"rank-1 {hit_count / max(usable_count, pass_count):.3f} "
        f"({usable_count} of {len(rows)} tracks usable)",
        flush=True,
    )


def run_accuracy(arguments):
    data = arguments.data
    paths = {
        tuple(map(int, re.findall(r"\d+", p.stem))): p
        for p in sorted((data / "videos").glob(arguments.videos))
    }
    passes = {key: find_passes(path) for key, path in paths.items()}
    arrays = np.load(data / "poses/kth_yolo.npz")
    keypoints = np.split(arrays["keypoints"].astype(np.float32), arrays["offsets"][1:-1])
    rows = [
        (Walk(poses, KTH_FPS), subject, session)
        for poses, subject, session in zip(keypoints, arrays["identity"], arrays["session"], strict=True)
        if (subject, session) in paths
    ]
    embedder = Embedder(arguments.embedder) if arguments.embedder else Embedder()
    print(f"kth_yolo.npz: rank-1 {measure_rank1(rows, embedder)[0] / len(rows):.3f} ({len(rows)} passes)")
    model = PoseModel(data / MODEL_PATH, input_size=arguments.input_size)
    print_accuracy(
        "gaitsdk", {key: read_walks(path, pose_model=model) for key, path in paths.items()}, passes, embedder
    )
    if arguments.peer:
        runs = run_peer(arguments.peer, data / MODEL_PATH, arguments.input_size, paths.values())
        print_accuracy(
            "Ultralytics", {key: run[1] for key, run in zip(paths, runs, strict=True)}, passes, embedder
        )


def write_gray_video(path, frames, size):
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", KTH_FPS, {"preset": "veryfast"})
        stream.codec_context.width, stream.codec_context.height = size
        for pixels in frames:
            container.mux(
                stream.encode(av.VideoFrame.from_ndarray(pixels, "gray").reformat(*size, "yuv420p"))
            )
        container.mux(stream.encode())
    return path


def extract_empty_frames(path, frame_count):
    """Return the longest pause between passes, played forward and backward."""
    pauses = (find_passes(path).ravel()[1:-1].reshape(-1, 2) * KTH_FPS).astype(int)
    start, end = pauses[np.diff(pauses).argmax()]
    frames = read_gray_frames(path)[start + 15 : end - 15]
    return np.resize(np.concatenate([frames, frames[::-1]]), (frame_count, *frames.shape[1:]))


def run_speed(arguments):
    model_path, paths = arguments.data / MODEL_PATH, sorted(arguments.data.glob("videos/subject05*.mp4"))
    walking_frames, empty_frames = read_gray_frames(paths[0])[:125], extract_empty_frames(paths[0], 200)
    with tempfile.TemporaryDirectory() as directory:
        root = Path(directory)
        workloads = {
            256: {
                "KTH, 160 x 120": paths[::3],
                "Empty, 160 x 120": [write_gray_video(root / "a.mp4", empty_frames, (160, 120))],
            },
            640: {
                "KTH, enlarged to 1440 x 1080": [
                    write_gray_video(root / "b.mp4", walking_frames, (1440, 1080))
                ],
                "Empty, enlarged to 1440 x 1080": [
                    write_gray_video(root / "c.mp4", empty_frames, (1440, 1080))
                ],
            },
        }
        gallery = Gallery(embedder=Embedder())
        for input_size, paths_by_title in workloads.items():
            model = PoseModel(model_path, input_size=input_size, threads=count_default_threads())
            all_paths = [path for title_paths in paths_by_title.values() for path in title_paths]
            peer_runs = dict(
                zip(all_paths, run_peer(arguments.peer, model_path, input_size, all_paths), strict=True)
            )
            for title, title_paths in paths_by_title.items():
                start_time, frame_count = time.perf_counter(), 0
                for path in title_paths:
                    list(watcher := watch(gallery, path, pose_model=model))
                    frame_count += watcher.position * KTH_FPS + 1
                seconds, peer_seconds = (
                    time.perf_counter() - start_time,
                    sum(peer_runs[p][0] for p in title_paths),
                )
                print(
                    f"{title}, input {input_size}: {frame_count / seconds:,.0f} frames/s, Ultralytics "
                    f"{frame_count / peer_seconds:,.1f}; {peer_seconds / seconds:.1f} times as fast",
                    flush=True,
                )


def write_looped_video(path, clip_path, minutes):
    with av.open(clip_path) as clip, av.open(path, "w") as output:
        stream = output.add_stream_from_template(clip.streams.video[0])
        packets = [(bytes(p), p.is_keyframe) for p in clip.demux(video=0) if p.size]
        for index in range(round(minutes * 60 * videos.FPS)):
            content, is_keyframe = packets[index % len(packets)]
            packet = av.Packet(content)
            packet.stream, packet.is_keyframe = stream, is_keyframe
            packet.pts = packet.dts = index
            packet.time_base = av.AVRational(1, videos.FPS)
            output.mux(packet)
    return path


def read_resident_megabytes():
    return int(re.search(r"VmRSS:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def run_memory(arguments):
    with tempfile.TemporaryDirectory() as directory:
        root, passes = Path(directory), [videos.simulate_pass(identity) for identity in range(3)]
        clip_path = videos.write_video(
            root / "clip.mp4", videos.draw_frames(*(s for p in passes for s in (p, 9)))
        )
        path = write_looped_video(root / "long.ts", clip_path, arguments.minutes)
        gallery = Gallery(embedder=Embedder())
        gallery.add([Walk(poses) for poses in passes[:2]], ["ada", "bob"])
        next_minute = step = arguments.minutes / 6
        watcher = watch(gallery, path, pose_model=videos.write_pose_network(root / "pose.onnx"))
        for report in watcher:
            if report.offset + 13 >= 60 * next_minute:
                print(
                    f"{next_minute:g} min: {report.track} tracks, {read_resident_megabytes():.1f} MiB",
                    flush=True,
                )
                next_minute += step


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = {"accuracy": run_accuracy, "speed": run_speed, "memory": run_memory}
    parser.add_argument("command", choices=commands)
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--peer")
    parser.add_argument("--embedder")
    parser.add_argument("--videos", default="subject*.mp4", help="The videos for accuracy, as a pattern.")
    parser.add_argument("--input-size", type=int, default=256)
    parser.add_argument("--minutes", type=float, default=60)
    arguments = parser.parse_args()
    commands[arguments.command](arguments)


if __name__ == "__main__":
    main()
