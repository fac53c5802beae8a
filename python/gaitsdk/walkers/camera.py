"""Projecting simulated walkers through a pinhole camera as they cross its view."""

from typing import NamedTuple

from gaitsdk.walkers.motion import Motion
from gaitsdk.walkers.sampling import Array, Sampler

_IMAGE_CENTER = (960, 540)
_FOCAL_LENGTH = 1100
_MIN_DISTANCE_METERS = 1.8
_FOLLOWING_PROBABILITY = 0.12
# A longer path would leave the view of a fixed camera, so it is compressed to this duration's length.
_MAX_CROSSING_SECONDS = 3.3


class Projection(NamedTuple):
    points: Array
    """(rows, frames, 17, 2) in pixels."""
    views: Array
    """(rows, frames): the direction from which the walker is seen, in radians from the front."""
    pixels_per_meter: Array
    """(rows, frames), at the hips."""


def project_to_camera(
    sampler: Sampler, motion: Motion, fps: float, views: Array, camera_count: int, turn_probability: Array
) -> Projection:
    """Project each walk from its entry of `views` (rows,), in radians; pi / 2 is the walker's left.

    Consecutive rows are divided among `camera_count` mountings, between hip height and a ceiling.
    """
    xp = sampler.xp
    row_count, frame_count = motion.step_lengths.shape

    def draw_mounting(low: float, high: float) -> Array:
        """Each walk has its group's value or, in some groups, its own."""
        shared = sampler.repeat_rows(sampler.draw_uniform(low, high, camera_count, 1), row_count)
        return shared + is_moved * (sampler.draw_uniform(low, high, row_count, 1) - shared)

    moved_fraction = sampler.draw_bernoulli(0.45, camera_count, 1) * sampler.draw_unit(camera_count, 1)
    is_moved = sampler.draw_bernoulli(sampler.repeat_rows(moved_fraction, row_count), row_count, 1)
    seconds = sampler.to_array(range(frame_count)) / fps
    duration = frame_count / fps
    turn = sampler.draw_bernoulli(turn_probability, row_count, 1) * sampler.draw_uniform(
        -1.2, 1.2, row_count, 1
    )
    turn_time = duration * sampler.draw_unit(row_count, 1)
    heading = turn * xp.tanh((seconds - turn_time) * sampler.draw_uniform(0.5, 2, row_count, 1))
    heading = views[:, None] + heading - heading.mean(axis=1, keepdims=True)

    # The apparent speed as a fraction of the true one: 0 if the camera follows, and 1 if it is fixed.
    apparent_speed = xp.clip(draw_mounting(0, 1) / _FOLLOWING_PROBABILITY - 1, 0, 1)
    steps = motion.step_lengths * apparent_speed * min(1.0, _MAX_CROSSING_SECONDS / duration)
    across, away = -xp.cumsum(steps * xp.sin(heading), axis=1), -xp.cumsum(steps * xp.cos(heading), axis=1)
    away = (
        away - xp.amin(away, axis=1, keepdims=True) + _MIN_DISTANCE_METERS + xp.exp(draw_mounting(-0.5, 2.4))
    )
    distance = away.mean(axis=1, keepdims=True)
    across = (
        across
        - across.mean(axis=1, keepdims=True)
        + distance * sampler.draw_uniform(-0.15, 0.15, row_count, 1)
    )
    height = 0.8 + draw_mounting(0, 1) ** 2.5 * xp.clip(0.6 * distance, None, 3.5)

    heading = (heading + 0.04 * sampler.draw_smooth_noise(fps, row_count, frame_count))[..., None]
    left, up, forward = (motion.joints[..., axis] for axis in range(3))
    x = across[..., None] + left * xp.cos(heading) - forward * xp.sin(heading)
    z = away[..., None] - left * xp.sin(heading) - forward * xp.cos(heading)
    y = height[..., None] - up
    tilt = (xp.arctan2(height - 0.9, distance) + draw_mounting(-0.12, 0.12))[..., None]
    y, z = y * xp.cos(tilt) - z * xp.sin(tilt), y * xp.sin(tilt) + z * xp.cos(tilt)
    roll = (draw_mounting(-1, 1) ** 3 * 0.06)[..., None] + 0.01 * sampler.draw_normal(row_count, 1, 1)
    zoom = _FOCAL_LENGTH / xp.clip(z, 0.5, None)
    aspect = 1 + (draw_mounting(-1, 1) ** 5 * 0.08)[..., None]
    points = xp.stack([(x - roll * y) * zoom * aspect, (y + roll * x) * zoom], axis=-1)
    # A hand-held camera shakes.
    shake = sampler.draw_bernoulli(0.25, row_count, 1, 1) * sampler.draw_uniform(0, 0.025, row_count, 1, 1)
    shake = shake * sampler.draw_smooth_noise(0.4 * fps, row_count, frame_count, 2) * zoom[:, :, 11:12]
    points = points + shake[:, :, None] + sampler.to_array(_IMAGE_CENTER)
    return Projection(points, heading[..., 0] - xp.arctan2(across, away), zoom[:, :, 11])
