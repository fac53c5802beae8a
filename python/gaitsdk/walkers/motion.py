"""Forward kinematics: from a walker's parameters to 3D joints over time."""

import math
from typing import NamedTuple

from gaitsdk.walkers.population import CURVE_INDEX, CURVES, HARMONIC_COUNT, Walkers
from gaitsdk.walkers.sampling import Array, Sampler

Vector = tuple[Array, Array, Array]

_RADIANS_PER_DEGREE = math.pi / 180
# The nose, eyes and ears relative to the point between the ears, in meters.
_FACE = ((0, 0.033, -0.033, 0.078, -0.078), (-0.012, 0.022, 0.022, 0, 0), (0.115, 0.088, 0.088, 0, 0))
# The stride length divided by the largest distance between the ankles, in motion capture.
_STRIDE_PER_ANKLE_GAP = 2.15
# Stride-to-stride variation, in each curve's unit.
_DRIFT_STD = {
    "thigh": 0.8,
    "knee": 1.2,
    "arm": 1.8,
    "elbow": 2.5,
    "thigh_abduction": 0.8,
    "shin_abduction": 1.0,
    "arm_abduction": 0.8,
    "head_pitch": 4,
    "head_roll": 2,
    "head_yaw": 8,
    "lean": 0.8,
    "shoulder_x": 0.5,
    "shoulder_z": 0.5,
    "sway": 1.2,
}


class Motion(NamedTuple):
    joints: Array
    """(rows, frames, 17, 3) in meters. The walker is above the origin, with +x to the left and +z ahead."""
    step_lengths: Array
    """(rows, frames): the distance walked since the previous frame, in meters."""


def compute_motion(
    sampler: Sampler, walkers: Walkers, times: Array, fps: float, stop_probability: Array
) -> Motion:
    """Pose each walker at `times` (rows, frames), in seconds, which are about 1 / `fps` apart."""
    xp, size = sampler.xp, walkers.dimensions
    row_count, frame_count = times.shape
    scale = size["stature"] / 1.7
    intervals = times - xp.concatenate([times[:, :1], times[:, :-1]], axis=1)

    stop_time = sampler.draw_uniform(-0.2, 1.2, row_count, 1) * times[:, -1:]
    has_stop = sampler.draw_bernoulli(stop_probability, row_count, 1)
    amplitude = 1 - has_stop * xp.exp(
        -(((times - stop_time) / sampler.draw_uniform(0.4, 1, row_count, 1)) ** 4)
    )
    amplitude = amplitude * (1 + 0.025 * sampler.draw_smooth_noise(fps, row_count, frame_count))
    cadence = xp.exp(walkers.terms[:, :, CURVE_INDEX["log_cadence"], :1].mean(axis=1)) / xp.sqrt(scale[:, 0])
    cadence = cadence * (1 + 0.025 * sampler.draw_smooth_noise(0.6 * fps, row_count, frame_count))
    strides = xp.cumsum(cadence * intervals * (0.6 + 0.4 * amplitude), axis=1)
    # The right side is about half a stride behind the left.
    side_lag = sampler.to_array([[0.0], [0.5]]) + 0.004 * sampler.draw_normal(row_count, 2, 1)
    phase = 2 * math.pi * (strides[:, None] + sampler.draw_unit(row_count, 1, 1) + side_lag)
    waves = [wave(k * phase) for k in range(1, HARMONIC_COUNT + 1) for wave in (xp.cos, xp.sin)]
    values = walkers.terms[..., 1:] @ (xp.stack(waves, axis=2) * amplitude[:, None, None])
    values = values + walkers.terms[..., :1]
    curves = {name: values[:, :, index] for index, name in enumerate(CURVES)}
    drift = sampler.draw_smooth_noise(0.7 * fps, row_count, frame_count, len(_DRIFT_STD), 2)
    for index, (name, std) in enumerate(_DRIFT_STD.items()):
        curves[name] = curves[name] + std * drift[:, :, index].swapaxes(1, 2)
    # The legs straighten as the walker stops.
    curves["thigh"] = curves["thigh"] - 7 * (1 - amplitude[:, None])
    curves["knee"] = curves["knee"] - 21 * (1 - amplitude[:, None])

    joints = _compute_joints(sampler, size, curves)
    joints[..., 1] -= xp.amin(joints[:, :, 15:, 1], axis=(1, 2), keepdims=True) - 0.07
    joints = joints * scale[..., None]
    gap_power = ((joints[:, :, 15, 2] - joints[:, :, 16, 2]) ** 2).mean(axis=1, keepdims=True)
    gap = xp.sqrt(2 * gap_power / ((amplitude**2).mean(axis=1, keepdims=True) + 1e-3))
    speed = _STRIDE_PER_ANKLE_GAP * gap * cadence * amplitude * (1 + 0.08 * xp.cos(2 * phase[:, 0]))
    return Motion(joints, speed * intervals)


def _compute_joints(sampler: Sampler, size: dict[str, Array], curves: dict[str, Array]) -> Array:
    """`curves` have shape (rows, 2 sides, frames); the result has shape (rows, frames, 17, 3)."""
    xp, side = sampler.xp, sampler.to_array([[1], [-1]])

    def average_sides(values: Array) -> Array:
        return values.mean(axis=1, keepdims=True)

    def rotate_pair(first: Array, second: Array, degrees: Array) -> tuple[Array, Array]:
        cos, sin = xp.cos(degrees * _RADIANS_PER_DEGREE), xp.sin(degrees * _RADIANS_PER_DEGREE)
        return cos * first - sin * second, sin * first + cos * second

    def add_offsets(point: Vector, joint: str) -> Vector:
        x, y, z = (curves[f"{joint}_{axis}"] / 100 for axis in "xyz")
        return point[0] + side * x, point[1] + y, point[2] + z

    def add_bone(
        start: Vector, length: Array, flexion: Array, abduction: Array, inward_rotation: Array
    ) -> Vector:
        y, x = rotate_pair(-length, 0.0, -abduction)
        y, z = rotate_pair(y, 0.0, -flexion)
        z, x = rotate_pair(z, x, -inward_rotation)
        return start[0] + side * x, start[1] + y, start[2] + z

    sway, bounce = average_sides(side * curves["sway"]) / 100, average_sides(curves["bounce"]) / 100
    hip = add_offsets((sway + side * size["half_hip_width"], bounce, 0.0), "hip")
    thigh, rotation = curves["thigh"], curves["leg_rotation"]
    knee = add_bone(hip, size["thigh"], thigh, curves["thigh_abduction"], rotation)
    ankle = add_bone(knee, size["shin"], thigh - curves["knee"], curves["shin_abduction"], rotation)

    chest_y, chest_z = rotate_pair(size["torso"], 0.0, average_sides(curves["lean"]))
    shoulder = add_offsets((sway + side * size["half_shoulder_width"], bounce + chest_y, chest_z), "shoulder")
    arm, rotation = curves["arm"], curves["arm_rotation"]
    elbow = add_bone(shoulder, size["upper_arm"], arm, curves["arm_abduction"], 0.3 * rotation)
    wrist = add_bone(elbow, size["forearm"], arm + curves["elbow"], curves["forearm_abduction"], rotation)

    x, y, z = (size["head_scale"] * sampler.to_array(axis)[:, None] for axis in _FACE)
    y, z = rotate_pair(y, z, average_sides(curves["head_pitch"]))
    x, y = rotate_pair(x, y, average_sides(side * curves["head_roll"]))
    z, x = rotate_pair(z, x, average_sides(side * curves["head_yaw"]))
    head = add_offsets((1.1 * shoulder[0], bounce + chest_y + size["neck"], 1.25 * chest_z), "head")
    face = (x + average_sides(head[0]), y + average_sides(head[1]), z + average_sides(head[2]))

    parts = (
        *(face, shoulder, add_offsets(elbow, "elbow"), add_offsets(wrist, "wrist")),
        *(hip, add_offsets(knee, "knee"), add_offsets(ankle, "ankle")),
    )
    axes = [xp.concatenate([part[axis] for part in parts], axis=1).swapaxes(1, 2) for axis in range(3)]
    return xp.stack(axes, axis=-1)
