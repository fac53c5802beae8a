"""Corrupts input files at random. Reading and embedding them may raise only gaitsdk's own errors.

A short run is a test. For a long one: python -m support.fuzz_pose_files SECONDS [SEED]
"""

import itertools
import json
import random
import re
import sys
import tempfile
import time
import warnings
from collections import Counter
from pathlib import Path

import numpy as np

from gaitsdk import Embedder, GaitError, read_walks
from gaitsdk.embedding_files.columns import read_columns
from gaitsdk.embedding_files.kinds import detect_input_kind
from gaitsdk.poses.drawing import draw_figures, draw_timeline
from gaitsdk.poses.formats.json_files import decode_json
from gaitsdk.poses.recordings import list_recordings
from gaitsdk.poses.skeleton import JOINT_NAMES
from support import pose_containers as containers
from support.pose_files import MULTI_PERSON_WRITERS, WRITERS, build_scene, simulate_one_walk

VALUES = [None, True, 0, -1, 1e11, 1e-30, 1e308, 10**400, float("nan"), "", "x", "9" * 30, "\ud800"]
VALUES += [[], {}, [[]], [0], {"x": 1}]
TOKENS = [
    b"",
    b",",
    b"\n",
    b'"',
    b"-",
    b"e99",
    b"e-44",
    b"nan",
    b"\x00",
    b"\xff",
    b"[",
    b"}",
    b" ",
    b"9" * 12,
]
FIELDS = [
    b"inf",
    b"-1",
    b"0",
    b"1e300",
    b"x",
    b"time",
    b"frame",
    b"fps",
    b"id",
    b"type",
    b"[1 2]",
    b"nose_x",
    "\u00b2".encode(),
]
MEMBER_NAMES = [
    "fps",
    "joint_names",
    "scores",
    "offsets",
    "timestamps",
    "frames",
    "width",
    "height",
    "source",
    "time",
]
EMBEDDING_TABLES = [
    'id,name,embedding\n1,ada,"[0.5,-1,2]"\n2,bo,"[0.1 3.5\n -4]"',
    ",cadence,peak1,peak2,time\nada,0.5,-1,2,2024-05-31T14:00:00Z\nbo,0.1,3.5,-4,1717164000",
    "ada;0,5;-1;2\nbo;0,1;3,5;-4",
]


def corrupt_bytes(content, rng):
    for _ in range(rng.choice([1, 1, 3, 20])):
        start = rng.randrange(min(len(content), rng.choice([150, len(content)])) + 1)
        end = start + rng.choice([0, 1, 1, 8, 200, len(content)])
        piece = rng.choice([rng.choice(TOKENS), rng.randbytes(1), content[start:end] * 2])
        content = content[:start] + piece + content[end:]
    return content


def corrupt_value(value, rng):
    if not isinstance(value, list | dict) or not value or rng.random() < 0.12:
        return rng.choice(VALUES)
    keys = list(value) if isinstance(value, dict) else range(len(value))
    key, copy, choice = rng.choice([keys[0], rng.choice(keys)]), value.copy(), rng.random()
    if choice < 0.1:
        del copy[key]
    elif choice < 0.3:
        # The same corruption throughout gets past the checks that poses agree with one another.
        seed = rng.random()
        for key in keys:
            copy[key] = corrupt_value(value[key], random.Random(seed))
    else:
        copy[key] = corrupt_value(value[key], rng)
    return copy


def corrupt_fields(content, rng):
    """Replace one field of a table, or the same field of every row."""
    rows = [re.split(rb"([,;\t])", line) for line in content.splitlines()]
    column = 2 * rng.choice([0, 1, 2, rng.randrange(len(rows[-1])) // 2])
    value = rng.choice([*TOKENS, *FIELDS])
    for row in rng.choice([rows[:1], rows[1:], [rng.choice(rows[:6])], [rng.choice(rows)]]):
        row[column : column + 1] = [value]
    return b"\n".join(map(b"".join, rows))


def write_corrupt_npz(path, rng):
    """Replace one member, since a corrupt byte only fails the archive's checksum."""
    with np.load(path) as archive:
        arrays = dict(archive)
    name = rng.choice([*arrays, *MEMBER_NAMES])
    shape = rng.choice(
        [(), (0,), (1,), (12,), (17,), (12, 17), (0, 17, 3), (12, 0, 17, 3), (12, 17, 3), (12, 51), (3, 8)]
    )
    arrays[name] = np.full(shape, rng.choice([0, -1, 2**62, 1e300, np.nan, "x", b"\xff", True, 1j]))
    if arrays[name].dtype.kind == "i" and rng.random() < 0.5:
        arrays[name] = arrays[name] * np.arange(arrays[name].size).reshape(shape)
    np.savez(path, **arrays)


def write_samples(root):
    """Return the path of a small valid file of each layout, with the arguments that it needs."""
    keypoints, samples = simulate_one_walk(0, 1.2, fps=10), []

    def create_directory():
        (directory := root / str(len(samples))).mkdir()
        return directory

    other_scene = build_scene(simulate_one_walk(1, 0.5, fps=10), track=2)
    for name in sorted(WRITERS.keys() - {"in-memory"}):
        scene = build_scene(keypoints, track=1) + other_scene * (name in MULTI_PERSON_WRITERS)
        samples.append(WRITERS[name](create_directory(), scene))
    poses = keypoints.astype(float).round(2)
    for name in sorted(containers.CONTAINER_WRITERS.keys() - {"in-memory"}):
        samples.append((containers.CONTAINER_WRITERS[name](create_directory(), poses, JOINT_NAMES), {}))
    lines = [" ".join(map(str, [0, 1, 1, 99, 300, *pose])) for pose in containers.flatten(poses)]
    samples.append((containers.write_text(create_directory(), "image0.txt", lines), {}))
    entries = [
        {"image_id": f"2024-03-01T09_30_{5 + n / 10:06.3f}.png", "keypoints": pose}
        for n, pose in enumerate(containers.flatten(poses))
    ]
    samples.append((containers.write_json(create_directory(), entries), {}))
    samples.append((containers.write_npy(create_directory(), simulate_one_walk(0, 2)), {}))
    for table in EMBEDDING_TABLES:
        samples.append((containers.write_text(create_directory(), "e.csv", [table]), {}))
    samples.append((containers.write_npy(create_directory(), np.ones((2, 64, 4))), {}))
    samples.append(
        (containers.write_npz(create_directory(), embeddings=np.eye(3, 8), identity=list("abc")), {})
    )
    return samples


def read_input(source, arguments, embedder, rng):
    """Read a file as the commands do, and return the kind of result."""
    if detect_input_kind(source) == "embeddings":
        assert len(read_columns(source).embeddings)
        return "read"
    assert list_recordings([source])
    walk = read_walks(source, rng.choice([10, 10, None]), **arguments)[0]
    assert draw_figures(walk, 20)
    assert draw_timeline(walk, 12)
    assert abs(sum(embedder.embed(walk) ** 2) - 1) < 1e-3
    return "embedded"


def run_fuzz_trials(root, seed):
    """Yield the outcome for each of an endless series of corrupt files."""
    rng, embedder, samples = random.Random(seed), Embedder(), write_samples(root)
    while True:
        source, arguments = rng.choice(samples)
        path = rng.choice(sorted(source.iterdir())) if source.is_dir() else source
        clean, is_structural = path.read_bytes(), rng.random() < 0.7
        if is_structural and path.suffix == ".json":
            path.write_text(json.dumps(corrupt_value(decode_json(clean), rng)))
        elif is_structural and path.suffix in (".csv", ".trc"):
            path.write_bytes(corrupt_fields(clean, rng))
        elif is_structural and path.suffix == ".npz":
            write_corrupt_npz(path, rng)
        else:
            path.write_bytes(corrupt_bytes(clean, rng))
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("error", RuntimeWarning)
                outcome = read_input(source, arguments, embedder, rng)
        except GaitError as error:
            outcome = type(error).__name__
        path.write_bytes(clean)
        yield outcome


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        trials = run_fuzz_trials(Path(directory), int(sys.argv[2]) if len(sys.argv) > 2 else 0)
        print(Counter(itertools.takewhile(lambda _: time.process_time() < float(sys.argv[1]), trials)))
