"""The sequence network's per-frame input, which is invariant to image position, scale and mirroring."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from gaitsdk.poses.gait_features import SEQUENCE_FPS
from gaitsdk.poses.skeleton import ANKLES, HIPS, JOINT_COUNT, KNEES, MIRRORED_JOINTS, SHOULDERS

# The thighs, shins and sides of the torso, whose lengths add up to twice the body size.
_BODY_BONES = ((11, 13), (12, 14), (13, 15), (14, 16), (5, 11), (6, 12))
_BONES = (
    *_BODY_BONES,
    *((5, 7), (6, 8), (7, 9), (8, 10)),
    *((5, 6), (11, 12), (13, 14), (15, 16), (3, 4), (1, 2), (0, 3), (0, 4), (3, 5), (4, 6)),
)
_VECTOR_COUNT = JOINT_COUNT + len(_BONES)
# The x, y and length of each vector; the confidences; the hips' deviation from a straight path, the rate
# of approach and the lateral speed.
FRAME_FEATURE_COUNT = 3 * _VECTOR_COUNT + JOINT_COUNT + 4


class FrameFeatures(NamedTuple):
    values: Tensor
    """(windows, frames, FRAME_FEATURE_COUNT)."""
    is_known: Tensor
    """The same shape: 0 where a value depends on a missing joint or frame, otherwise 1."""
    sign: Tensor
    """(windows, 1): -1 if the window was mirrored to make the person face right, otherwise 1."""
    placement: Tensor
    """(windows, 4): one pixel, the feet's x and y, and the lateral speed per second, all in body sizes.

    For a fixed camera and level ground, the inverse of a person's height is linear in the first three.
    """


class FrameFeatureExtractor(nn.Module):
    """Maps keypoints of shape (windows, frames, 17, 3) to `FrameFeatures`. It has no trained parameters."""

    vector_matrix: Tensor
    mirrored_joints: Tensor

    def __init__(self) -> None:
        super().__init__()
        # Each column is a joint's offset from the hips, or a bone.
        vector_matrix = torch.eye(JOINT_COUNT, _VECTOR_COUNT)
        vector_matrix[HIPS, :JOINT_COUNT] -= 0.5
        for column, (start, end) in enumerate(_BONES, JOINT_COUNT):
            vector_matrix[start, column], vector_matrix[end, column] = -1, 1
        self.register_buffer("vector_matrix", vector_matrix, persistent=False)
        self.register_buffer("mirrored_joints", torch.tensor(MIRRORED_JOINTS), persistent=False)

    def forward(self, keypoints: Tensor) -> FrameFeatures:
        # Frames are the last axis, along which ONNX Runtime vectorizes broadcasts, gathers and sums.
        joints = keypoints.permute(0, 3, 2, 1)
        confidence = joints[:, 2]
        is_seen = confidence.sign()
        is_known = torch.maximum(is_seen, is_seen[:, self.mirrored_joints])
        is_present = is_known[:, SHOULDERS.start] * is_known[:, HIPS.start :].amin(dim=1)
        is_present = is_present[:, None]
        # A missing joint, whose coordinates are zero, takes those of the other side.
        points = joints[:, :2] + joints[:, :2, self.mirrored_joints] * (1 - is_seen[:, None])
        hips = points[:, :, HIPS].mean(dim=2)
        points = points - hips[:, :, None]

        frame_count = is_present.sum(dim=2, keepdim=True).clamp(min=1)
        usual_confidence = (confidence.amax(dim=1, keepdim=True) * is_present).sum(
            2, keepdim=True
        ) / frame_count
        confidence = (confidence / usual_confidence.clamp(min=1e-30)).clamp(max=1.1)
        weights = is_present * confidence[:, HIPS.start :].mean(dim=1, keepdim=True) ** 3 + 1e-12
        weights = weights / weights.sum(dim=2, keepdim=True)

        def average_frames(values: Tensor) -> Tensor:
            return (values * weights).sum(dim=2, keepdim=True)

        # Knees bend forwards, so they lie ahead of the line from the hips to the ankles.
        feet = points[:, :, ANKLES].mean(dim=2)
        knee_lead = average_frames(points[:, 0, KNEES].sum(dim=1, keepdim=True) - feet[:, :1])
        is_mirrored = (knee_lead < 0).float()
        sign = 1 - 2 * is_mirrored
        axis_signs = torch.cat([sign, torch.ones_like(sign)], dim=1)
        identity = torch.eye(JOINT_COUNT, device=keypoints.device)
        permutation = identity + is_mirrored * (identity[self.mirrored_joints] - identity)
        confidence = permutation @ confidence
        vector_matrix = self.vector_matrix.T @ permutation
        vectors = vector_matrix[:, None] @ (points * axis_signs[..., None])
        is_known = (1 - 2 * vector_matrix.abs() @ (1 - is_known)).clamp(min=0) * is_present
        lengths = (vectors * vectors).sum(dim=1).sqrt()
        size = lengths[:, JOINT_COUNT : JOINT_COUNT + len(_BODY_BONES)].sum(dim=1, keepdim=True) / 2

        # A straight line through the log size and the hips' path removes the effect of distance.
        times = torch.arange(keypoints.shape[1], device=keypoints.device) / SEQUENCE_FPS
        times = times - average_frames(times)
        track = torch.cat([size.clamp(min=1e-15).log(), hips * axis_signs], dim=1)
        track_mean = average_frames(track)
        slopes = average_frames((track - track_mean) * times) / (average_frames(times * times) + 1e-2)
        trend = track_mean + slopes * times
        inverse_size = (-trend[:, :1]).exp()
        pixel_values = [
            vectors.flatten(1, 2),
            lengths,
            (track - trend)[:, 1:],
            slopes[:, 1:2].expand_as(size),
        ]
        values = [torch.cat(pixel_values, dim=1) * inverse_size, slopes[:, :1].expand_as(size), confidence]
        masks = [is_known] * 3 + [is_present.expand(-1, FRAME_FEATURE_COUNT - 3 * _VECTOR_COUNT, -1)]

        placement = torch.cat(
            [torch.ones_like(sign), average_frames(hips + feet), slopes[:, 1:2].abs()], dim=1
        )
        placement = placement * (-track_mean[:, :1]).exp()
        return FrameFeatures(
            torch.cat(values, dim=1).mT, torch.cat(masks, dim=1).mT, sign[:, 0], placement[..., 0]
        )
