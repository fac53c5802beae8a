"""Scenes of simulated walkers, written as each pose estimator would write them.

A scene is a list of (frame, pose, track id), with COCO-17 poses in the pixels of a 1920 x 1080 image.
Each writer returns the path and the arguments to give to `read_walks`.
"""

import json
from collections import defaultdict
from dataclasses import replace

import numpy as np

from gaitsdk.poses.skeleton import JOINT_NAMES
from gaitsdk.walkers import PoseEstimator, simulate_walks

IMAGE = np.array([1920, 1080, 1])
WIDE = {"aspect_ratio": 16 / 9}
FAULTLESS = replace(PoseEstimator.typical(), mistakes=0)

_OPENPOSE_ARMS = "right_shoulder right_elbow right_wrist left_shoulder left_elbow left_wrist"
_OPENPOSE_REST = (
    "right_hip right_knee right_ankle left_hip left_knee left_ankle right_eye left_eye right_ear left_ear"
)
COCO_18 = f"nose neck {_OPENPOSE_ARMS} {_OPENPOSE_REST}".split()
BODY_25 = f"nose neck {_OPENPOSE_ARMS} mid_hip {_OPENPOSE_REST}".split() + ["foot"] * 6
MEDIAPIPE = [
    *["nose", "-", "left_eye", "-", "-", "right_eye", "-", "left_ear", "right_ear", "mouth", "mouth"],
    *JOINT_NAMES[5:11],
    *["hand"] * 6,
    *JOINT_NAMES[11:],
    *["foot"] * 4,
]
HALPE = [*JOINT_NAMES, *["other"] * 9]


def simulate_one_walk(seed=0, seconds=2.4, view=60, fps=25):
    walk = simulate_walks(1, 1, seconds=seconds, fps=fps, views=[view], estimator=FAULTLESS, seed=seed)[0][0]
    return walk.keypoints.copy()


def simulate_crossing(keypoints, start, end, height=400):
    """The same walk at another size, with the hips going steadily from x = `start` to `end`."""
    moved = keypoints.copy()
    moved[..., :2] -= keypoints[:, 11:13, :2].mean(axis=1, keepdims=True)
    moved[..., :2] *= height / np.ptp(moved[..., 1], axis=1).mean()
    moved[..., 0] += np.linspace(start, end, len(moved))[:, None]
    moved[..., 1] += 540
    return moved


def build_scene(keypoints, track=None, first_frame=0):
    return [(first_frame + frame, pose, track) for frame, pose in enumerate(keypoints)]


def convert_skeleton(pose, names):
    return np.array([pose[JOINT_NAMES.index(name)] if name in JOINT_NAMES else [7, 7, 0.5] for name in names])


def group_by_frame(scene):
    frames = defaultdict(list)
    for frame, pose, track in scene:
        frames[frame].append((pose, track))
    return frames.items()


def write_json(path, document):
    path.write_text(json.dumps(document))
    return path, {}


def write_alphapose(directory, scene, names=JOINT_NAMES):
    entries = [
        {
            "image_id": f"{frame}.jpg",
            "category_id": 1,
            "keypoints": convert_skeleton(pose, names).ravel().tolist(),
            "score": 2.5,
            "box": [*pose[:, :2].min(axis=0).tolist(), *np.ptp(pose[:, :2], axis=0).tolist()],
            "idx": [0.0] if track is None else track,
        }
        for frame, pose, track in scene
    ]
    return write_json(directory / "alphapose-results.json", entries)


def build_openpose_frame(people, names, group="people", key="pose_keypoints_2d"):
    listed = [{"person_id": [-1], key: convert_skeleton(pose, names).ravel().tolist()} for pose, _ in people]
    return {"version": 1.3, group: listed}


def write_alphapose_cmu(directory, scene):
    frames = {
        f"{n}.jpg": build_openpose_frame(people, COCO_18, "bodies", "joints")
        for n, people in group_by_frame(scene)
    }
    return write_json(directory / "cmu.json", frames)


def write_openpose(directory, scene, names=BODY_25):
    (directory / "frames").mkdir()
    for frame, people in group_by_frame(scene):
        write_json(
            directory / "frames" / f"cam2_{frame:012}_keypoints.json", build_openpose_frame(people, names)
        )
    return directory / "frames", {}


def write_mmpose(directory, scene, bare=False):
    frames = [
        {
            "frame_id": frame,
            "instances": [
                {
                    "keypoints": pose[:, :2].tolist(),
                    "keypoint_scores": pose[:, 2].tolist(),
                    "bbox": [[0, 0, 9, 9]],
                }
                for pose, _ in people
            ],
        }
        for frame, people in group_by_frame(scene)
    ]
    description = {"dataset_name": "coco", "keypoint_id2name": dict(enumerate(JOINT_NAMES))}
    return write_json(
        directory / "results.json", frames if bare else {"meta_info": description, "instance_info": frames}
    )


def write_yolo(directory, scene, save_conf=False, columns=3):
    (directory / "labels").mkdir()
    for frame, people in group_by_frame(scene):
        lines = [
            [
                0,
                0.5,
                0.5,
                0.1,
                0.4,
                *(pose / IMAGE)[:, :columns].ravel(),
                *[0.87] * save_conf,
                *[track] * bool(track),
            ]
            for pose, track in people
        ]
        text = "".join(" ".join(f"{value:g}" for value in line) + "\n" for line in lines)
        (directory / "labels" / f"cam2_{frame}.txt").write_text(text)
    return directory / "labels", WIDE


def write_gaitgraph_csv(directory, scene, sequence="001-nm-01-090"):
    header = ["image_name", *(f"{joint}_{value}" for joint in JOINT_NAMES for value in ("x", "y", "conf"))]
    rows = [[f"./{sequence}/{frame:06}.jpg", *map(str, pose.ravel())] for frame, pose, _ in scene]
    (directory / "poses.csv").write_text("".join(",".join(row) + "\n" for row in [header, *rows]))
    return directory / "poses.csv", {}


def build_landmarks(scene):
    """MediaPipe's x, y, z and visibility."""
    return np.array(
        [np.insert(convert_skeleton(pose / IMAGE, MEDIAPIPE), 2, -0.1, axis=1) for _, pose, _ in scene]
    )


def write_mediapipe_npy(directory, scene):
    np.save(directory / "landmarks.npy", build_landmarks(scene))
    return directory / "landmarks.npy", WIDE


def write_mediapipe_json(directory, scene):
    keys = ("x", "y", "z", "visibility")
    frames = [
        [dict(zip(keys, point, strict=True)) for point in frame] for frame in build_landmarks(scene).tolist()
    ]
    return write_json(directory / "landmarks.json", frames)[0], WIDE


def write_npz(directory, scene):
    np.savez_compressed(directory / "walk.npz", keypoints=[pose for _, pose, _ in scene], note="x")
    return directory / "walk.npz", {}


MULTI_PERSON_WRITERS = {
    "alphapose": write_alphapose,
    "alphapose-halpe": lambda directory, scene: write_alphapose(directory, scene, HALPE),
    "alphapose-cmu": write_alphapose_cmu,
    "openpose-25": write_openpose,
    "openpose-18": lambda directory, scene: write_openpose(directory, scene, COCO_18),
    "mmpose": write_mmpose,
    "mmpose-inferencer": lambda directory, scene: write_mmpose(directory, scene, bare=True),
    "yolo": write_yolo,
    "yolo-conf": lambda directory, scene: write_yolo(directory, scene, save_conf=True),
}
WRITERS = {
    **MULTI_PERSON_WRITERS,
    "gaitgraph": write_gaitgraph_csv,
    "mediapipe-npy": write_mediapipe_npy,
    "mediapipe-json": write_mediapipe_json,
    "npz": write_npz,
    "json-array": lambda directory, scene: write_json(
        directory / "walk.json", [p.tolist() for _, p, _ in scene]
    ),
    "in-memory": lambda directory, scene: (np.array([pose for _, pose, _ in scene]), {}),
}
