"""Simulated walkers, written in each data set's layout.

Identities differ in build, cadence and swing far more than real people, so a few training steps separate
them. Each `write_*` returns the path to give to `read_data_set`.
"""

import json
import pickle

import numpy as np

from gaitsdk.poses.skeleton import JOINT_NAMES
from gaitsdk_train.datasets.cameras import project_to_camera

CASIA_B_SEQUENCES = ("nm-01", "nm-02", "nm-05", "bg-01", "cl-01")
CASIA_B_VIEWS = (36, 90, 144)
PSYMO_TRIPS = (("nm", 0), ("nm", 1), ("bg", 0))
PSYMO_CAMERAS = (45, 90)

_COCO_PARTS = {
    "Shoulder": 5,
    "Elbow": 7,
    "Wrist": 9,
    "Hand": 9,
    "Hip": 11,
    "Knee": 13,
    "Ankle": 15,
    "Foot": 15,
}
# Each Kinect joint, as the mean of some COCO joints.
KINECT = {
    "Head": [0],
    "Shoulder-Center": [5, 6],
    "Spine": [5, 6, 11, 12],
    "Hip-centro": [11, 12],
    **{
        f"{part}-{side}": [left + offset]
        for part, left in _COCO_PARTS.items()
        for side, offset in (("Right", 1), ("Left", 0))
    },
}


def simulate_3d_walk(identity, sequence=0, frames=60, fps=25):
    """COCO-17 in metres, y up, walking on the spot towards +z. `identity` and `sequence` are integers."""
    body_rng, noise_rng = np.random.default_rng([1, identity]), np.random.default_rng([2, identity, sequence])
    thigh, shin, torso, neck, upper_arm, forearm, shoulder, hip, stride, swing, cadence = np.array(
        [0.43, 0.42, 0.5, 0.22, 0.29, 0.26, 0.19, 0.1, 0.4, 0.35, 0.95]
    ) * body_rng.uniform(0.75, 1.25, 11)
    phase = 2 * np.pi * (cadence * np.arange(frames) / fps + noise_rng.random())

    def compute_bone_vector(length, angle):
        return length * np.stack([np.zeros(frames), -np.cos(angle), np.sin(angle)], axis=1)

    pose = np.zeros((frames, 17, 3))
    pose[:, :5] = [[0, 0, 0.1], [0.03, 0.03, 0.08], [-0.03, 0.03, 0.08], [0.07, 0, 0], [-0.07, 0, 0]]
    pose[:, :5, 1] += torso + neck
    for right, sign in enumerate((1, -1)):
        step = sign * np.sin(phase)
        pose[:, 5 + right], pose[:, 11 + right] = [sign * shoulder, torso, 0], [sign * hip, 0, 0]
        pose[:, 7 + right] = pose[:, 5 + right] + compute_bone_vector(upper_arm, -swing * step)
        pose[:, 9 + right] = pose[:, 7 + right] + compute_bone_vector(forearm, 0.3 - swing * step)
        pose[:, 13 + right] = pose[:, 11 + right] + compute_bone_vector(thigh, stride * step)
        pose[:, 15 + right] = pose[:, 13 + right] + compute_bone_vector(
            shin, stride * step - 0.4 - 0.3 * sign * np.cos(phase)
        )
    return (pose + np.array([0, thigh + shin, 0]) + noise_rng.normal(0, 0.002, pose.shape)).astype(np.float32)


def simulate_2d_walk(identity, sequence=0, view=90, frames=60):
    """(frames, 17, 3) in pixels of a 320 x 240 image, with a confidence of 0.9."""
    keypoints = project_to_camera(simulate_3d_walk(identity, sequence, frames)[None], view)[0]
    keypoints[..., 2] = 0.9
    return keypoints.astype(float).round(2)


def _generate_casia_b_walks(identities, takes, views, frames):
    for identity in identities:
        for index, sequence in enumerate(takes):
            for view in views:
                yield (
                    f"{identity:03}",
                    sequence,
                    f"{view:03}",
                    simulate_2d_walk(identity, index, view, frames),
                )


def write_casia_b_csv(path, identities, takes=CASIA_B_SEQUENCES, views=CASIA_B_VIEWS, frames=50):
    """GaitGraph's CSV. Identities are numbers; the standard split tests those from 75 on."""
    lines = [",".join(["image_name", *(f"{joint}_{v}" for joint in JOINT_NAMES for v in ("x", "y", "conf"))])]
    for subject, sequence, view, keypoints in _generate_casia_b_walks(identities, takes, views, frames):
        for frame, pose in enumerate(keypoints.reshape(frames, -1).tolist(), 1):
            lines.append(",".join([f"./{subject}-{sequence}-{view}/{frame:06}.jpg", *map(str, pose)]))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(lines) + "\n")
    return path


def write_casia_b_tree(root, identities, takes=CASIA_B_SEQUENCES, views=CASIA_B_VIEWS, frames=50):
    """The same walks as `write_casia_b_csv`, in FastPoseGait's tree of pickles."""
    for subject, sequence, view, keypoints in _generate_casia_b_walks(identities, takes, views, frames):
        (root / subject / sequence / view).mkdir(parents=True)
        (root / subject / sequence / view / f"{view}.pkl").write_bytes(pickle.dumps(keypoints))
    return root


def write_alphapose(path, keypoints):
    path.parent.mkdir(parents=True, exist_ok=True)
    entries = [
        {"image_id": f"{frame}.jpg", "category_id": 1, "keypoints": pose.ravel().tolist(), "score": 2.5}
        for frame, pose in enumerate(keypoints)
    ]
    path.write_text(json.dumps(entries))


def write_psymo(root, identities, trips=PSYMO_TRIPS, cameras=PSYMO_CAMERAS, frames=50, separator="_"):
    """Identities are numbers; the standard split tests those from 251 on."""
    for identity in identities:
        for index, (variation, run) in enumerate(trips):
            for camera in cameras:
                for direction in (0, 1):
                    stem = separator.join(
                        map(str, (f"{identity:03}", f"{camera:02}", direction, run, variation))
                    )
                    keypoints = simulate_2d_walk(
                        identity, 2 * index + direction, camera + 180 * direction, frames
                    )
                    write_alphapose(
                        root / "semantic_data/skeletons" / str(identity) / f"{stem}.json", keypoints
                    )
    return root


def write_directories(root, names, walks=3, frames=50):
    for identity, name in enumerate(names):
        for sequence in range(walks):
            write_alphapose(
                root / name / f"walk{sequence}.json", simulate_2d_walk(identity, sequence, frames=frames)
            )
    return root


def simulate_kinect_walk(identity, sequence, frames):
    points = simulate_3d_walk(identity, sequence, frames, fps=30)
    return np.stack([points[:, joints].mean(axis=1) for joints in KINECT.values()], axis=1)


def write_kgbd(root, identities, walks=3, frames=90):
    """Identities are numbers; the standard split tests those from 101 on."""
    for identity in identities:
        (root / f"Person{identity:03}").mkdir(parents=True)
        for sequence in range(1, walks + 1):
            lines = [
                f"{name};{x:.3f};{y:.3f};{z:.3f}\n"
                for pose in simulate_kinect_walk(identity, sequence, frames).tolist()
                for name, (x, y, z) in zip(KINECT, pose, strict=True)
            ]
            (root / f"Person{identity:03}" / f"{sequence}.txt").write_text("".join(lines))
    return root


def write_packed(path, identities, walks=3, frames=90):
    """The same walks as `write_kgbd`, in one `.npz`."""
    points = [
        simulate_kinect_walk(identity, sequence, frames)
        for identity in identities
        for sequence in range(1, walks + 1)
    ]
    np.savez(
        path,
        keypoints_mm=(1000 * np.concatenate(points)).round().astype(np.int16),
        offsets=frames * np.arange(len(points) + 1),
        identity=np.repeat(list(identities), walks),
        recording=np.arange(len(points)),
        joint_names=list(KINECT),
        fps=30,
    )
    return path
