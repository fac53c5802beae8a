"""Data augmentation of training clips: per-identity body changes and per-clip nuisance factors."""

from dataclasses import dataclass

import numpy as np

from gaitsdk.poses.skeleton import (
    ANKLES,
    ELBOWS,
    FACE,
    HIPS,
    JOINT_COUNT,
    KNEES,
    MIRRORED_JOINTS,
    SHOULDERS,
    WRISTS,
    compute_body_size,
)
from gaitsdk.validation import FloatArray
from gaitsdk_train.datasets.cameras import project_to_camera


@dataclass(frozen=True)
class Augmentation:
    """Augmentation strengths. Spreads are standard deviations; lengths are fractions of the body size."""

    build: float = 0.04
    """The spread of the factor on each kind of bone, shared by an identity's clips in one batch."""
    cadence: float = 0.05
    """The spread of the factor on playing speed, shared in the same way."""
    pace: float = 0.02
    """The spread of a further factor on playing speed, for each clip."""
    mirror: float = 0.5
    """The probability that a clip is mirrored."""
    noise: float = 0.002
    """The spread of the error in each coordinate."""
    elevation: tuple[float, float] = (0.0, 25.0)
    """For 3D walks, the range of a camera's angle above the horizon, in degrees."""
    distance: tuple[float, float] = (4.0, 10.0)
    """For 3D walks, the range of a camera's distance, in metres."""

    def draw_speeds(
        self, identity_count: int, clips_per_identity: int, rng: np.random.Generator
    ) -> FloatArray:
        """Return a playback speed factor for each clip, of shape (identity_count * clips_per_identity,)."""
        log_speeds = rng.normal(0, self.cadence, (identity_count, 1)) + rng.normal(
            0, self.pace, (identity_count, clips_per_identity)
        )
        return np.exp(log_speeds.ravel(), dtype=np.float32)

    def apply(
        self, clips: FloatArray, identity_count: int, is_3d: bool, rng: np.random.Generator
    ) -> FloatArray:
        """Map clips of shape (clips, frames, 17, 3), grouped by identity, to image x, y and confidence."""
        length_changes = rng.normal(0, self.build, (identity_count, len(_BONE_MATRICES)))
        transforms = np.eye(JOINT_COUNT) + np.tensordot(length_changes, _BONE_MATRICES, 1)
        transforms = transforms.astype(np.float32).repeat(len(clips) // identity_count, axis=0)[:, None]
        if is_3d:
            ranges = (0.0, 360.0), self.elevation, self.distance
            cameras = (rng.uniform(low, high, len(clips)) for low, high in ranges)
            clips = project_to_camera(transforms @ clips, *cameras)
        else:
            clips = np.concatenate([transforms @ clips[..., :2], clips[..., 2:]], axis=-1)
        mirrored = np.flatnonzero(rng.random(len(clips)) < self.mirror)
        reflections = clips[mirrored].take(MIRRORED_JOINTS, axis=2)
        x = reflections[..., 0]
        reflections[..., 0] = 2 * x.mean(axis=(1, 2), keepdims=True) - x
        clips[mirrored] = reflections
        # Uniform noise of this width has the stated spread, and is far cheaper to draw than Gaussian noise.
        width = np.float32(self.noise * 12**0.5) * compute_body_size(clips[:, :1, :, :2])[..., None]
        for axis in range(2):
            clips[..., axis] += (rng.random(clips.shape[:-1], np.float32) - np.float32(0.5)) * width
        return clips


def _build_bone_matrices() -> FloatArray:
    """Return, for each bone type, the (17, 17) matrix of joint displacements that doubles its length."""
    joints = np.eye(JOINT_COUNT, dtype=np.float32)
    pelvis, neck = joints[HIPS].mean(axis=0), joints[SHOULDERS].mean(axis=0)
    arm, leg = [SHOULDERS, ELBOWS, WRISTS], [HIPS, KNEES, ANKLES]
    bones = [(neck - pelvis, [FACE, *arm]), (joints[FACE] - neck, [FACE])]
    for root, limb in ((neck, arm), (pelvis, leg)):
        starts = [root, *(joints[part] for part in limb[:-1])]
        bones += [(joints[limb[index]] - start, limb[index:]) for index, start in enumerate(starts)]
    matrices = np.zeros((len(bones), JOINT_COUNT, JOINT_COUNT), np.float32)
    for matrix, (bone, descendants) in zip(matrices, bones, strict=True):
        for part in descendants:
            matrix[part] = bone
    return matrices


_BONE_MATRICES = _build_bone_matrices()
