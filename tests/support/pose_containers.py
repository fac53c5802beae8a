"""One person's poses in any skeleton, written in each file layout that has room for it.

A writer takes a directory, poses of shape (frames, joints, 3) and the joint names, and returns the path to
read. The joint orders are written out here, independently of the table under test.
"""

import csv
import json

import numpy as np

from gaitsdk.poses.skeleton import JOINT_NAMES

_PARTS = {
    "s": "shoulder",
    "e": "elbow",
    "w": "wrist",
    "h": "hip",
    "k": "knee",
    "a": "ankle",
    "y": "eye",
    "r": "ear",
}
_COCO = "nose Ly Ry Lr Rr Ls Rs Le Re Lw Rw Lh Rh Lk Rk La Ra"


def expand_names(abbreviations, joint_count=0):
    names = [
        f"{'left' if name[0] == 'L' else 'right'}_{_PARTS[name[1]]}" if name[0] in "LR" else name
        for name in abbreviations.split()
    ]
    names += ["-"] * (joint_count - len(names))
    return [f"other_{chr(97 + i // 26)}{chr(97 + i % 26)}" if n == "-" else n for i, n in enumerate(names)]


JOINT_ORDERS = {
    "coco": expand_names(_COCO),
    "coco-18": expand_names("nose neck Rs Re Rw Ls Le Lw Rh Rk Ra Lh Lk La Ry Ly Rr Lr"),
    "body-25": expand_names("nose neck Rs Re Rw Ls Le Lw pelvis Rh Rk Ra Lh Lk La Ry Ly Rr Lr", 25),
    "body-25b": expand_names(f"{_COCO} neck head_top", 25),
    "body-135": expand_names(f"{_COCO} neck head_top", 135),
    "halpe-26": expand_names(f"{_COCO} head_top neck pelvis", 26),
    "halpe-68": expand_names(f"{_COCO} head_top neck pelvis", 68),
    "halpe-136": expand_names(f"{_COCO} head_top neck pelvis", 136),
    "coco-wholebody": expand_names(_COCO, 133),
    "mediapipe": expand_names(
        "nose - Ly - - Ry - Lr Rr - - Ls Rs Le Re Lw Rw - - - - - - Lh Rh Lk Rk La Ra", 33
    ),
    "h36m": expand_names("pelvis Rh Rk Ra Lh Lk La spine thorax neck head_top Ls Le Lw Rs Re Rw"),
    "posetrack": expand_names("nose neck head_top Lr Rr Ls Rs Le Re Lw Rw Lh Rh Lk Rk La Ra"),
    "mpii": expand_names("Ra Rk Rh Lh Lk La pelvis thorax neck head_top Rw Re Rs Ls Le Lw"),
    "crowdpose": expand_names("Ls Rs Le Re Lw Rw Lh Rh Lk Rk La Ra head_top neck"),
}
# Weights of the ears, the shoulders and the hips. Any other joint is put on the nose, a wrist or an ankle.
_DERIVED_JOINTS = {
    "head_top": (1.6, -0.6, 0),
    "neck": (0.4, 0.6, 0),
    "thorax": (0, 1, 0),
    "spine": (0, 0.5, 0.5),
    "pelvis": (0, 0, 1),
}
# What each orientation does to upright x and y, in an image of 2,000 pixels square.
ORIENTATIONS = {
    "upright": lambda x, y: (x, y),
    "clockwise": lambda x, y: (2000 - y, x),
    "counterclockwise": lambda x, y: (y, 2000 - x),
    "upside-down": lambda x, y: (2000 - x, 2000 - y),
    "swapped-xy": lambda x, y: (y, x),
    "y-up": lambda x, y: (x, 2000 - y),
}


def convert_from_coco(keypoints, names):
    """Return the poses in the order of `names`, and the COCO keypoints that those retain."""
    midpoints = np.stack([keypoints[:, left : left + 2].mean(axis=1) for left in (3, 5, 11)], axis=-1)
    joints = [
        midpoints @ _DERIVED_JOINTS[name]
        if name in _DERIVED_JOINTS
        else keypoints[:, JOINT_NAMES.index(name) if name in JOINT_NAMES else (0, 9, 10, 15, 16)[index % 5]]
        for index, name in enumerate(names)
    ]
    return np.stack(joints, axis=1).astype(float).round(6), keypoints * np.isin(JOINT_NAMES, names)[:, None]


def apply_orientation(poses, orientation):
    return np.stack([*ORIENTATIONS[orientation](poses[..., 0], poses[..., 1]), poses[..., 2]], axis=-1)


def write_json(directory, document, name="walk.json"):
    (directory / name).write_text(json.dumps(document))
    return directory / name


def write_rows(directory, rows, name="walk.csv", delimiter=","):
    with (directory / name).open("w", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows(rows)
    return directory / name


def write_frame_files(directory, documents, template):
    (directory / "frames").mkdir()
    for frame, document in enumerate(documents):
        write_json(directory / "frames", document, template.format(frame))
    return directory / "frames"


def write_npy(directory, array):
    np.save(directory / "walk.npy", array)
    return directory / "walk.npy"


def write_npz(directory, **arrays):
    np.savez(directory / "walk.npz", **arrays)
    return directory / "walk.npz"


def write_text(directory, name, lines):
    (directory / name).write_text("\n".join(lines) + "\n")
    return directory / name


def flatten(poses):
    return poses.reshape(len(poses), -1).tolist()


def build_landmarks(pose, **labels):
    return [
        {key: values[index] for key, values in labels.items()} | {"x": x, "y": y, "z": -0.1, "visibility": c}
        for index, (x, y, c) in enumerate(pose.tolist())
    ]


def build_mmpose_instance(pose):
    return {"keypoints": pose[:, :2].tolist(), "keypoint_scores": pose[:, 2].tolist(), "bbox": [[0, 0, 9, 9]]}


def build_ultralytics_frame(pose):
    keypoints = dict(zip(("x", "y", "visible"), pose.T.tolist(), strict=True))
    return [
        {"name": "person", "class": 0, "confidence": 0.9, "box": {"x1": 0, "y1": 0}, "keypoints": keypoints}
    ]


def build_wide_rows(poses, labels, template, channels=("x", "y", "conf")):
    header = ["frame", *(template.format(joint=j, channel=c) for j in labels for c in channels)]
    return [header, *([frame, *values] for frame, values in enumerate(flatten(poses)))]


def build_long_rows(poses, labels, column):
    rows = [["frame_id", column, "x", "y", "z", "visibility"]]
    for frame, pose in enumerate(poses.tolist()):
        rows += [[frame, label, x, y, -0.1, c] for label, (x, y, c) in zip(labels, pose, strict=True)]
    return rows


def build_records(rows):
    return [dict(zip(rows[0], row, strict=True)) for row in rows[1:]]


def build_deeplabcut_rows(people, names):
    """`people` maps each individual to its poses. A single unnamed one has no row of individuals."""
    columns = [
        (person, name, channel) for person in people for name in names for channel in ("x", "y", "likelihood")
    ]
    header = [
        [title, *row]
        for title, row in zip(("individuals", "bodyparts", "coords"), zip(*columns, strict=True), strict=True)
    ]
    values = flatten(np.concatenate(list(people.values()), axis=1))
    return [
        ["scorer", *["DLC"] * len(columns)],
        *header["" in people :],
        *([n, *row] for n, row in enumerate(values)),
    ]


def write_trc(directory, poses, names, fps=25, name="walk.trc"):
    markers = [n.replace("left_", "L_").replace("right_", "R_").title().replace("_", "") for n in names]
    rows = [
        ["PathFileType", 4, "(X/Y/Z)", name],
        ["DataRate", "CameraRate", "NumFrames", "NumMarkers", "Units"],
        [fps, fps, len(poses), len(names), "m"],
        ["Frame#", "Time", *(field for marker in markers for field in (marker, "", ""))],
        ["", "", *(f"{axis}{number}" for number in range(1, len(names) + 1) for axis in "XYZ")],
        [],
        *([frame + 1, frame / fps, *values] for frame, values in enumerate(flatten(poses * [1, 1, 0]))),
    ]
    return write_rows(directory, rows, name, "\t")


NUMBERED_WRITERS = {
    "in-memory": lambda d, poses, names: poses,
    "npy": lambda d, poses, names: write_npy(d, poses),
    "npy-flat": lambda d, poses, names: write_npy(d, flatten(poses)),
    "npz-batch": lambda d, poses, names: write_npz(d, reconstruction=poses[None]),
    "npz-scores": lambda d, poses, names: write_npz(d, kp=poses[:, None, :, :2], scores=poses[:, None, :, 2]),
    "json-array": lambda d, poses, names: write_json(d, poses.tolist()),
    "alphapose": lambda d, poses, names: write_json(
        d, [{"image_id": f"{n}.jpg", "keypoints": pose} for n, pose in enumerate(flatten(poses))]
    ),
    "alphapose-by-person": lambda d, poses, names: write_json(
        d, {"1": {f"{n:04}": {"keypoints": pose, "scores": None} for n, pose in enumerate(flatten(poses))}}
    ),
    "alphapose-by-frame": lambda d, poses, names: write_json(
        d,
        {f"{n}.png": [{"keypoints": pose, "scores": 2.5, "idx": 1}] for n, pose in enumerate(flatten(poses))},
    ),
    "openpose": lambda d, poses, names: write_frame_files(
        d,
        ({"version": 1.3, "people": [{"pose_keypoints_2d": pose}]} for pose in flatten(poses)),
        "a_{:012}_keypoints.json",
    ),
    "mmpose-images": lambda d, poses, names: write_frame_files(
        d, ([build_mmpose_instance(pose)] for pose in poses), "{:06}.json"
    ),
    "mmpose-demo-images": lambda d, poses, names: write_frame_files(
        d,
        ({"meta_info": {}, "instance_info": [build_mmpose_instance(pose)]} for pose in poses),
        "results_{}.json",
    ),
    "ultralytics": lambda d, poses, names: write_json(d, list(map(build_ultralytics_frame, poses))),
    "ultralytics-strings": lambda d, poses, names: write_json(
        d, [json.dumps(build_ultralytics_frame(pose)) for pose in poses]
    ),
    "ultralytics-appended": lambda d, poses, names: write_text(
        d, "walk.json", (json.dumps(build_ultralytics_frame(pose), indent=1) for pose in poses)
    ),
    "ultralytics-files": lambda d, poses, names: write_frame_files(
        d, map(build_ultralytics_frame, poses), "f{}.json"
    ),
    "ultralytics-csv": lambda d, poses, names: write_rows(
        d,
        [
            ["name", "keypoints"],
            *(["person", build_ultralytics_frame(pose)[0]["keypoints"]] for pose in poses),
        ],
    ),
    "mediapipe-frames": lambda d, poses, names: write_json(
        d,
        [
            {"frame": 0, "keypoints": []},
            *({"frame": n, "keypoints": build_landmarks(pose)} for n, pose in enumerate(poses, 1)),
        ],
    ),
    "mediapipe-tasks": lambda d, poses, names: write_json(
        d,
        {
            "frames": [
                {"timestamp_ms": 40 * n, "pose_landmarks": [build_landmarks(pose)]}
                for n, pose in enumerate(poses)
            ]
        },
    ),
    "json-lines": lambda d, poses, names: write_text(
        d, "walk.jsonl", (json.dumps({"detections": 1, "landmarks": build_landmarks(pose)}) for pose in poses)
    ),
    "csv-suffixed": lambda d, poses, names: write_rows(
        d, build_wide_rows(poses, range(len(names)), "L{joint}_{channel}")
    ),
    "csv-prefixed": lambda d, poses, names: write_rows(
        d, build_wide_rows(poses, range(1, len(names) + 1), "{channel}{joint}", "xyv")
    ),
    "csv-long": lambda d, poses, names: write_rows(
        d, build_long_rows(poses, range(len(names)), "landmark_id")
    ),
    "csv-no-header": lambda d, poses, names: write_rows(d, flatten(poses)),
    "csv-pandas": lambda d, poses, names: write_rows(
        d, [["", *range(poses[0].size)], *([n, *row] for n, row in enumerate(flatten(poses)))]
    ),
}
NAMED_WRITERS = {
    "npz-named": lambda d, poses, names: write_npz(d, keypoints=poses, joint_names=names, fps=25.0),
    "mmpose-demo": lambda d, poses, names: write_json(
        d,
        {
            "meta_info": {"keypoint_id2name": dict(enumerate(names))},
            "instance_info": [
                {"frame_id": n, "instances": [build_mmpose_instance(p)]} for n, p in enumerate(poses)
            ],
        },
    ),
    "coco-annotations": lambda d, poses, names: write_json(
        d,
        {
            "categories": [{"keypoints": names}],
            "annotations": [{"image_id": n, "keypoints": pose} for n, pose in enumerate(flatten(poses))],
        },
    ),
    "json-named-list": lambda d, poses, names: write_json(
        d, [{"keypoints": build_landmarks(pose, name=names)} for pose in poses]
    ),
    "json-named-keys": lambda d, poses, names: write_json(
        d,
        {
            f"frame_{n}": dict(zip(map(str.upper, names), build_landmarks(p), strict=True))
            for n, p in enumerate(poses)
        },
    ),
    "json-records": lambda d, poses, names: write_json(
        d, build_records(build_wide_rows(poses, names, "{joint}.{channel}"))
    ),
    "csv-named": lambda d, poses, names: write_rows(
        d, build_wide_rows(poses, names, "{channel}_{joint}"), delimiter=";"
    ),
    "csv-long-named": lambda d, poses, names: write_rows(
        d, build_long_rows(poses, [f"PoseLandmark.{name.upper()}" for name in names], "landmark")
    ),
    "csv-tuples": lambda d, poses, names: write_rows(
        d, [names, *(map(tuple, pose) for pose in poses.tolist())]
    ),
    "deeplabcut": lambda d, poses, names: write_rows(d, build_deeplabcut_rows({"": poses}, names)),
    "trc": write_trc,
}
CONTAINER_WRITERS = NUMBERED_WRITERS | NAMED_WRITERS
