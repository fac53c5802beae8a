"""A simulated pose estimator: its conventions, its noise and its gross errors."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from gaitsdk.poses.skeleton import MIRRORED_JOINTS
from gaitsdk.walkers.camera import Projection
from gaitsdk.walkers.sampling import Array, Sampler

# For each joint, its index among the nose, eyes, ears, shoulders, elbows, wrists, hips, knees and ankles.
_PAIR_INDEX = [0, *np.repeat(range(1, 9), 2).tolist()]
_TWIN = list(MIRRORED_JOINTS)
_SIDE = [0, *[1, -1] * 8]
# All of these are per pair; lengths are in meters.
_NOISE_STD = (0.0035, 0.0035, 0.004, 0.009, 0.014, 0.017, 0.009, 0.0095, 0.011)
_BIAS_STD = (0.004, 0.003, 0.005, 0.007, 0.008, 0.008, 0.011, 0.009, 0.006)
_OCCLUSION_FROM_SIDE = (0, 0.8, 1, 0.3, 1, 0.9, 0.2, 0.25, 0.12)
_OCCLUSION_FROM_BEHIND = (1, 1, 0.1, 0, 0, 0.25, 0, 0, 0)
_IS_FACE = (1, 1, 1, 0, 0, 0, 0, 0, 0)
_IS_ARM = (0, 0, 0, 0, 1, 1, 0, 0, 0)
_IS_LEG = (0, 0, 0, 0, 0, 0, 0, 1, 1)
# Joints whose errors are correlated, and the standard deviation of each group's share.
_ERROR_GROUPS = (
    *(((0, 1, 2, 3, 4), 1.3), ((5, 6), 0.7), ((11, 12), 0.9), ((13, 14), 0.5), ((15, 16), 0.3)),
    *(((7, 9), 0.7), ((8, 10), 0.7), ((13, 15), 0.4), ((14, 16), 0.4), ((5, 7), 0.4), ((6, 8), 0.4)),
    ((11, 12, 13, 14), 0.4),
)


@dataclass(frozen=True)
class PoseEstimator:
    """The distribution from which each site's pose estimator is drawn.

    Attributes:
        degradation: The range of footage quality: 0 is sharp, and 1 is a blurred person 70 pixels tall.
        diversity: 0 gives typical conventions. 1 draws them from the range of real estimators: where joints
            are marked, what confidence means, smoothing, and whether a face or confidences are reported.
        mistakes: A factor on the rate of gross errors, such as swapped legs and lost joints or frames.
    """

    degradation: tuple[float, float] = (0.15, 0.15)
    diversity: float = 0.0
    mistakes: float = 1.0

    @classmethod
    def typical(cls) -> Self:
        """Return an ordinary estimator on good footage."""
        return cls()


class SiteEstimators:
    """One pose estimator for each site, applied to that site's consecutive rows."""

    def __init__(
        self, sampler: Sampler, estimator: PoseEstimator, site_count: int, person_count: int, clothing: Array
    ) -> None:
        self._sampler, self._xp = sampler, sampler.xp
        self._diversity, self._mistakes = estimator.diversity, estimator.mistakes
        self._site_count, self._person_count, self._row_count = site_count, person_count, len(clothing)
        degradation = sampler.draw_uniform(*estimator.degradation, site_count)
        self._clothing = clothing[:, None, None]
        walk_factor = self._xp.exp(0.4 * sampler.draw_normal(self._row_count))
        self._degradation = (sampler.repeat_rows(degradation, self._row_count) * walk_factor)[:, None, None]
        self._side = sampler.to_array(_SIDE)
        groups = [[std * (joint in joints) for joint in range(17)] for joints, std in _ERROR_GROUPS]
        mixing = np.concatenate([0.75 * np.eye(17), groups])
        self._error_mixing = sampler.to_array(mixing / np.linalg.norm(mixing, axis=0).mean())

    def displace_joints(self, joints: Array) -> Array:
        """Move 3D `joints` (rows, frames, 17, 3) to where the estimator would mark them."""
        sampler, xp = self._sampler, self._xp

        def draw_offsets(count: int) -> Array:
            offsets = (sampler.draw_normal(count, 3, len(self._error_mixing)) @ self._error_mixing).swapaxes(
                1, 2
            )
            mirrored = offsets[:, _TWIN] * sampler.to_array([-1, 1, 1])
            offsets = (0.7 * offsets + 0.5 * mirrored) * self._expand_pairs(_BIAS_STD)[:, None]
            return sampler.repeat_rows(offsets, self._row_count)

        offsets = 2 * self._diversity * draw_offsets(self._site_count) + 0.3 * draw_offsets(
            self._person_count
        )
        offsets = offsets + (0.2 + 0.9 * self._clothing) * draw_offsets(self._row_count)
        offsets[:, 11:13, 1] += self._diversity * self._draw_site_uniform(-0.05, 0.05)[:, 0]
        offsets[:, 11:13, 0] += (
            self._diversity * self._draw_site_uniform(-0.03, 0.02)[:, 0] * self._side[11:13]
        )
        offsets[:, :5, 1] += self._diversity * self._draw_site_uniform(-0.03, 0.05)[:, 0]
        # A coat widens the body.
        widening = self._expand_pairs((0, 0, 0, 0.012, 0.015, 0.006, 0.009, 0, 0)) * self._side
        offsets[..., 0] += (
            self._clothing[:, 0] * widening * sampler.draw_uniform(-0.5, 1.5, self._row_count, 1)
        )
        # Errors that follow the pose, as when a bent knee is marked too high or a coat swings.
        swing = joints[:, :, [9, 10, 13, 14, 15, 16], 2]
        swing = (swing - swing.mean(axis=1, keepdims=True)) / 0.25
        swing = xp.concatenate([swing, xp.abs(swing) - 0.7], axis=-1)
        coupling = 0.3 * self._draw_site_normal(12, 51)
        coupling = coupling + (0.1 + 0.15 * self._clothing) * sampler.draw_normal(self._row_count, 12, 51)
        pose_errors = (swing @ coupling).reshape(joints.shape) * self._expand_pairs(_BIAS_STD)[:, None]
        return joints + offsets[:, None] + pose_errors

    def estimate_keypoints(self, projection: Projection, fps: float) -> Array:
        """Return keypoints of shape (rows, frames, 17, 3), with zeros for missing joints."""
        xp = self._xp
        # Coordinates come before joints until the end: (rows, frames, 2, 17).
        points, scale = projection.points.swapaxes(2, 3), projection.pixels_per_meter[..., None, None]
        sin, cos = xp.sin(projection.views)[..., None], xp.cos(projection.views)[..., None]
        far_side = xp.clip(-self._side * sin, 0, None) ** 2 * self._expand_pairs(_OCCLUSION_FROM_SIDE)
        # The far arm is visible when it swings clear of the trunk.
        clearance = xp.abs(points[:, :, 0] - points[:, :, 0, [5, 6, 11, 12]].mean(axis=-1, keepdims=True))
        is_clear = xp.clip(clearance / scale[..., 0] / 0.15 - 1, 0, 1) * self._expand_pairs(_IS_ARM)
        occlusion = far_side * (1 - self._draw_site_uniform(0.1, 0.8) * is_clear)
        occlusion = xp.maximum(
            occlusion, xp.clip(-1.4 * cos, 0, 1) * self._expand_pairs(_OCCLUSION_FROM_BEHIND)
        )

        points = self._apply_pose_prior(points, far_side, cos, fps)
        noise, noise_level = self._draw_noise(projection.views, occlusion, fps)
        points = points + scale * noise
        confidence = self._draw_confidence(occlusion, noise_level, fps)
        points, confidence = self._swap_sides(points, confidence, scale, sin, fps)
        points, confidence = self._add_outliers(points, confidence, scale, fps)
        return self._apply_output_format(self._add_lag(points, fps), confidence, fps)

    def _apply_pose_prior(self, points: Array, far_side: Array, cos: Array, fps: float) -> Array:
        """Replace what the estimator cannot see by what it expects."""
        xp, sampler = self._xp, self._sampler
        # Seen from the front or back, a lifted leg is estimated nearly level with the other.
        leveling = self._draw_site_uniform(0, 0.45) * cos**2 * self._draw_walk_uniform(0.4, 1)
        twins = points[..., _TWIN]
        points = points + (leveling * self._expand_pairs(_IS_LEG))[:, :, None] * (twins - points) * (
            sampler.to_array([[0], [1]])
        )
        # The far arm is placed on the near arm, or where it hangs on average.
        shoulders = points[..., 5:7].mean(axis=-1, keepdims=True)
        resting = shoulders + (points - shoulders).mean(axis=1, keepdims=True)
        copying = self._draw_site_uniform(-0.2, 0.8) + 0.3 * self._draw_smooth_noise(0.3 * fps, points, 1)
        guess = resting + xp.clip(copying + self._draw_walk_uniform(-0.3, 0.3), 0, 1)[..., None] * (
            twins - resting
        )
        weight = self._draw_site_uniform(0.1, 0.7) + self._degradation * self._draw_walk_uniform(0, 0.7)
        weight = xp.clip(weight, 0, 1) * far_side * self._expand_pairs(_IS_ARM)
        points = points + weight[:, :, None] * (guess - points)
        # At low resolution, both arms swing less than they should.
        damping = xp.clip(self._degradation * self._draw_walk_uniform(0, 0.4), 0, 0.8) * self._expand_pairs(
            _IS_ARM
        )
        points = points + damping[:, :, None] * (resting - points)
        # Left and right are drawn closer together or further apart, depending on the view.
        contraction = 0.05 * self._draw_site_normal(1, 9) * (1 - cos**2)
        contraction = contraction + 0.012 * (1 + self._degradation) * sampler.draw_normal(
            self._row_count, 1, 9
        )
        contraction = contraction[..., _PAIR_INDEX] * self._expand_pairs(
            (1, 1, 1, 1, 0.3, 0.3, 1.5, 0.3, 0.2)
        )
        return points + contraction[:, :, None] * (points[..., _TWIN] - points)

    def _draw_noise(self, views: Array, occlusion: Array, fps: float) -> tuple[Array, Array]:
        """Return errors in meters (rows, frames, 2, 17), and each joint's log noise factor."""
        sampler, xp = self._sampler, self._xp
        source_count = len(self._error_mixing)
        noise = (
            sampler.draw_normal(*views.shape, 2, source_count) * self._draw_site_uniform(0.4, 1.4)[..., None]
        )
        noise = noise + 0.65 * self._draw_smooth_noise(0.1 * fps, views, 2, source_count)
        noise = noise + 0.35 * self._draw_smooth_noise(0.45 * fps, views, 2, source_count)
        noise = noise + self._draw_site_uniform(0.08, 0.35)[..., None] * sampler.draw_normal(
            self._row_count, 1, 2, source_count
        )
        noise_level = 0.3 * self._draw_smooth_noise(0.15 * fps, views, 17)
        noise_level = noise_level + 0.2 * self._draw_smooth_noise(0.5 * fps, views, 1)
        std = self._expand_pairs(_NOISE_STD) * xp.exp(
            noise_level + 0.25 * self._draw_site_normal(1, 9)[..., _PAIR_INDEX]
        )
        std = std * (0.5 + 1.1 * self._degradation + 0.2 * self._clothing) * (1 + 0.6 * occlusion)
        noise = noise @ self._error_mixing * std[:, :, None] * sampler.to_array([[1.3], [0.52]])

        # Biases that depend on the view: the estimator's own, and those that a person's appearance causes.
        waves = xp.stack([wave(k * views) for k in (1, 2, 3) for wave in (xp.sin, xp.cos)], axis=-1)
        bias = self._draw_site_normal(12, source_count) * self._draw_site_uniform(0.1, 0.8)
        person_bias = sampler.draw_normal(self._person_count, 12, source_count)
        bias = (bias + 0.2 * sampler.repeat_rows(person_bias, self._row_count)) @ self._error_mixing
        bias = waves @ (bias * self._expand_pairs(_BIAS_STD)).reshape(self._row_count, 6, 34)
        return noise + bias.reshape(noise.shape), noise_level

    def _draw_confidence(self, occlusion: Array, noise_level: Array, fps: float) -> Array:
        """Estimators report anything from a heatmap's peak to a saturated probability of being visible."""
        xp = self._xp
        saturation = self._draw_site_uniform(0, 1)
        logit = (
            1.3 + 3 * saturation + (0.2 + saturation) * 0.7 * self._draw_site_normal(1, 9)[..., _PAIR_INDEX]
        )
        is_face = self._expand_pairs(_IS_FACE)
        face_penalty = xp.clip(self._draw_site_uniform(-0.4, 1.2), 0, 1)
        penalty = self._draw_site_uniform(0.15, 1.3) * (1 + 5 * saturation)
        penalty = penalty * xp.exp(0.3 * self._draw_site_normal(1, 9)[..., _PAIR_INDEX])
        penalty = penalty * (1 + is_face * (face_penalty - 1))
        logit = logit - penalty * occlusion - is_face * face_penalty * self._degradation * saturation * 1.5
        logit = logit - self._draw_site_uniform(0.2, 1.5) * noise_level - 0.4 * self._degradation
        jitter = self._draw_smooth_noise(0.1 * fps, occlusion, 17) + self._sampler.draw_normal(
            self._row_count, 1, 17
        )
        return 1 / (1 + xp.exp(-logit - self._draw_site_uniform(0.1, 0.45) * jitter))

    def _swap_sides(
        self, points: Array, confidence: Array, scale: Array, sin: Array, fps: float
    ) -> tuple[Array, Array]:
        """Confuse left and right for a frame, for a step or for seconds, and merge the legs."""
        xp, sampler = self._xp, self._sampler
        rate = self._mistakes * (self._degradation * xp.exp(0.7 * self._draw_site_normal(1, 1)) + 0.05)

        def draw_bursts(period_seconds: float, probability: Array) -> Array:
            """Half of the walks get all of the bursts."""
            is_affected = 2 * sampler.draw_bernoulli(0.5, self._row_count, 1, 1)
            return self._draw_bursts(period_seconds * fps, points, probability * is_affected)

        from_side = 0.15 + 0.85 * sin**2
        ankle_gap = (points[:, :, :1, 15] - points[:, :, :1, 16]) / scale[..., 0]
        # The estimator keeps the same leg in front, so the legs appear to bounce off each other.
        is_behind = ankle_gap * sampler.draw_sign(self._row_count, 1, 1) * sin**2 > 0.03
        legs = draw_bursts(0.05, 0.05 * rate * from_side) ^ draw_bursts(0.3, 0.05 * rate * from_side)
        legs = legs ^ (is_behind & draw_bursts(1.0, 0.2 * rate * from_side))
        body = draw_bursts(0.08, 0.015 * rate) ^ draw_bursts(0.6, 0.012 * rate)
        is_swapped = body ^ (legs & (self._expand_pairs(_IS_LEG) > 0))
        is_swapped = is_swapped ^ (draw_bursts(0.1, 0.02 * rate) & (self._expand_pairs(_IS_ARM) > 0))
        is_swapped = is_swapped ^ (draw_bursts(0.05, 0.015 * rate) & (sampler.to_array(range(17)) >= 15))
        points = xp.where(is_swapped[:, :, None], points[..., _TWIN], points)
        confidence = xp.where(body, confidence[..., _TWIN], confidence)

        # In passing from one labeling to the other, or when they are close, the legs merge.
        merging = sampler.to_array(draw_bursts(0.08, 0.05 * rate * from_side))
        merging = merging * sampler.draw_uniform(0, 0.8, *points.shape[:2], 2)[..., [0, *[0, 1] * 8]]
        merging = merging + xp.exp(-((ankle_gap / 0.15) ** 2)) * sin**2 * self._draw_site_uniform(0, 0.3)
        merging = merging * self._expand_pairs(_IS_LEG)
        points = points + merging[:, :, None] * (points[..., _TWIN] - points)
        return points, confidence * (1 - merging * self._draw_site_uniform(0, 0.5))

    def _add_outliers(
        self, points: Array, confidence: Array, scale: Array, fps: float
    ) -> tuple[Array, Array]:
        """Misplace single joints, the head or the whole pose, and cut the body off at the image's edge."""
        xp, sampler = self._xp, self._sampler
        row_count, frame_count = points.shape[:2]
        rate = self._mistakes * (0.3 + self._degradation)
        is_lost = sampler.draw_bernoulli(0.004 * rate, row_count, frame_count, 17)
        is_head_lost = sampler.to_array(self._draw_bursts(0.5 * fps, points, 0.025 * rate))
        is_lost = xp.maximum(is_lost, 0.5 * is_head_lost * self._expand_pairs(_IS_FACE))

        frames = sampler.to_array(range(frame_count))[:, None]
        from_edge = xp.abs(frames - (frame_count - 1) * sampler.draw_bernoulli(0.5, row_count, 1, 1)) / fps
        edge_weight = xp.clip(1 - from_edge / self._draw_walk_uniform(0.05, 0.7), 0, 1)
        edge_kind = sampler.draw_one_hot((0.15 * self._mistakes, 0.25 * self._mistakes, 1), row_count)[
            :, None
        ]
        # At the bottom edge the legs are squashed into view. At a side edge the whole pose degrades.
        cut = edge_weight * edge_kind[..., :1] * self._draw_walk_uniform(0.1, 0.8)
        bottom = xp.amax(points[:, :, 1], axis=-1, keepdims=True) - cut * scale[..., 0]
        excess = xp.clip(points[:, :, 1] - bottom, 0, None)
        points = points - excess[:, :, None] * sampler.to_array([[0], [1]])
        confidence = confidence * xp.exp(-excess / scale[..., 0] * self._draw_walk_uniform(1, 9))
        is_lost = xp.maximum(is_lost, 0.4 * edge_weight**2 * edge_kind[..., 1:2])
        points = points + 0.1 * scale * is_lost[:, :, None] ** 1.5 * sampler.draw_normal(*points.shape)
        return points, confidence * (1 - is_lost * sampler.draw_unit(*is_lost.shape))

    def _add_lag(self, points: Array, fps: float) -> Array:
        """Some estimators smooth their output over time."""
        xp = self._xp
        time_constant = xp.clip(self._draw_site_uniform(-0.08, 0.05), 1e-3, None)[..., None]
        weight = xp.exp(-1 / (fps * time_constant)) * self._diversity
        for _ in range(2):
            points = points + 0.6 * weight * (
                xp.concatenate([points[:, :1], points[:, :-1]], axis=1) - points
            )
        return points

    def _apply_output_format(self, points: Array, confidence: Array, fps: float) -> Array:
        xp = self._xp

        def draw_site_flag(probability: float) -> Array:
            return self._sampler.to_array(self._draw_site_uniform(0, 1) < probability * self._diversity)

        is_face = self._expand_pairs(_IS_FACE)
        has_head_only = draw_site_flag(0.12) * is_face
        points = points + has_head_only[:, :, None] * (points[..., 3:5].mean(axis=-1, keepdims=True) - points)
        confidence = confidence + has_head_only * (
            confidence[..., 5:7].mean(axis=-1, keepdims=True) - confidence
        )
        is_present = confidence > draw_site_flag(0.25) * self._draw_site_uniform(0.1, 0.5)
        is_present = is_present & (draw_site_flag(0.03) * is_face == 0)
        loss_rate = self._mistakes * (0.007 + 0.05 * self._degradation * self._draw_walk_uniform(0, 1) ** 2)
        is_detected = ~self._draw_bursts(0.12 * fps, points, loss_rate)
        confidence = xp.maximum(confidence, draw_site_flag(0.12))
        keypoints = xp.concatenate([points, confidence[:, :, None]], axis=2).swapaxes(2, 3)
        return keypoints * (is_present & is_detected)[..., None]

    def _expand_pairs(self, values: tuple[float, ...]) -> Array:
        return self._sampler.to_array([values[index] for index in _PAIR_INDEX])

    def _draw_site_uniform(self, low: float, high: float) -> Array:
        """Draw (rows, 1, 1) with one value for each site. Without diversity it is the middle of the range."""
        deviation = self._sampler.draw_uniform(-0.5, 0.5, self._site_count, 1, 1) * self._diversity
        return self._sampler.repeat_rows(low + (high - low) * (0.5 + deviation), self._row_count)

    def _draw_site_normal(self, *shape: int) -> Array:
        deviation = self._sampler.draw_normal(self._site_count, *shape) * self._diversity
        return self._sampler.repeat_rows(deviation, self._row_count)

    def _draw_walk_uniform(self, low: float, high: float) -> Array:
        return self._sampler.draw_uniform(low, high, self._row_count, 1, 1)

    def _draw_bursts(self, period_frames: float, like: Array, probability: Array) -> Array:
        """Draw a mask (rows, frames, 1) that is true with about `probability`, in runs of frames."""
        return 1 / (1 + self._xp.exp(1.7 * self._draw_smooth_noise(period_frames, like, 1))) < probability

    def _draw_smooth_noise(self, period_frames: float, like: Array, *shape: int) -> Array:
        return self._sampler.draw_smooth_noise(period_frames, self._row_count, like.shape[1], *shape)
