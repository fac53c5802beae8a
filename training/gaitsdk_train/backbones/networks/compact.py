"""A small temporal convolutional network for edge devices."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from gaitsdk.errors import InvalidArgument
from gaitsdk.poses.skeleton import FACE, JOINT_COUNT, MIRRORED_JOINTS
from gaitsdk_train.backbones.networks.discriminant import fit_discriminant

# The points are the head, then COCO's twelve body joints: shoulders 1 and 2, down to ankles 11 and 12.
_POINT_COUNT = 1 + JOINT_COUNT - FACE.stop
_LIMBS = ((1, 3), (3, 5), (7, 9), (9, 11), (1, 7), (0, 1))
_BONES = (*_LIMBS, *((a + (a > 0), b + 1) for a, b in _LIMBS), (1, 2), (7, 8))
_FEATURE_COUNT = 4 * _POINT_COUNT + 5 * len(_BONES)
_WIDTH = 160
_POOLED_WIDTH = 5 * _WIDTH


class Compact(nn.Module):
    """Reads joints, their velocities, and each bone's vector, direction and length, then pools over time.

    The loss sees the last layer through a projector, which overfits to the training identities. So the
    embedding is read instead from several layers, for the clip and its mirror image, by `fit_readout`.
    """

    outline: Tensor

    def __init__(self, dimension: int = 128) -> None:
        super().__init__()
        if dimension > _POOLED_WIDTH:
            raise InvalidArgument(
                f"The compact backbone has at most {_POOLED_WIDTH} dimensions, not {dimension}."
            )
        self.register_buffer("outline", _build_outline_matrix(), persistent=False)
        self.input_norm = nn.BatchNorm2d(_FEATURE_COUNT)
        self.embed = _build_convolution(_FEATURE_COUNT, _WIDTH, 1)
        self.shorten = _build_convolution(_WIDTH, _WIDTH, 3, stride=2)
        self.blocks = nn.ModuleList(
            _build_convolution(_WIDTH, _WIDTH, 3, dilation=step) for step in (1, 2, 4)
        )
        self.widen = _build_convolution(_WIDTH, 2 * _WIDTH, 1)
        self.projector = nn.Sequential(nn.BatchNorm1d(2 * _WIDTH), nn.Linear(2 * _WIDTH, 128))
        self.readout = nn.Linear(_POOLED_WIDTH, dimension).requires_grad_(False)

    def forward(self, keypoints: Tensor) -> Tensor:
        if self.training:
            embedding: Tensor = self.projector(
                _average_over_time(self._compute_layer_outputs(keypoints)[-1]).float()
            )
        else:
            embedding = self.readout(self._compute_pooled_features(keypoints))
        return embedding

    @torch.no_grad()
    def fit_readout(self, batches: Iterable[Tensor]) -> None:
        """Fit `readout` by shrinkage LDA, from batches of shape (identities, clips, frames, 17, channels)."""
        pooled = torch.cat(
            [self._compute_pooled_features(b.flatten(0, 1)).unflatten(0, b.shape[:2]) for b in batches]
        )
        weight, mean = fit_discriminant(pooled, self.readout.out_features)
        self.readout.weight.copy_(weight)
        self.readout.bias.copy_(-weight @ mean)

    def _compute_pooled_features(self, keypoints: Tensor) -> Tensor:
        points = keypoints[..., :2]
        mirrored = points[:, :, MIRRORED_JOINTS] * points.new_tensor([-1, 1])
        pooled = torch.cat(
            [
                _average_over_time(layer)
                for layer in self._compute_layer_outputs(torch.cat([points, mirrored]))
            ],
            dim=1,
        )
        return torch.unflatten(pooled, 0, (2, -1)).sum(0)

    def _compute_layer_outputs(self, keypoints: Tensor) -> list[Tensor]:
        # Identities differ by about 1% in their coordinates, which half precision cannot represent.
        with torch.autocast(keypoints.device.type, enabled=False):
            features = self.input_norm(
                self._compute_input_features(keypoints).unsqueeze(1).permute(0, 3, 1, 2)
            )
        embedded = self.embed(features)
        hidden = shortened = self.shorten(embedded)
        for block in self.blocks:
            hidden = hidden + block(hidden)
        return [embedded, shortened, hidden, self.widen(hidden)]

    def _compute_input_features(self, keypoints: Tensor) -> Tensor:
        outline = keypoints[..., :2].flatten(2) @ self.outline
        points, x, y = outline.split([2 * _POINT_COUNT, len(_BONES), len(_BONES)], dim=2)
        velocity = points - torch.cat([points[:, :1], points[:, :-1]], dim=1)
        length = (x * x + y * y + 1e-4).sqrt()
        return torch.cat([outline, velocity, length, x / length, y / length], dim=2)


def _average_over_time(layer: Tensor) -> Tensor:
    return layer.permute(0, 2, 3, 1).mean((1, 2))


def _build_outline_matrix() -> Tensor:
    """Return the matrix that maps a flattened pose to its points, its bones' x, and its bones' y."""
    joints = torch.eye(JOINT_COUNT)
    # Pose estimators disagree most on the face, and 3D skeletons have none, so it counts as one point.
    points = torch.cat([joints[FACE].mean(0, keepdim=True), joints[FACE.stop :]])
    bones = torch.stack([points[end] - points[start] for start, end in _BONES])
    axes = torch.eye(2)
    return torch.cat([torch.kron(points, axes), torch.kron(bones, axes[:1]), torch.kron(bones, axes[1:])]).T


def _build_convolution(
    input_channels: int, output_channels: int, kernel_size: int, stride: int = 1, dilation: int = 1
) -> nn.Sequential:
    # Two-dimensional, because CPU kernels are faster on channels-last images than on sequences.
    padding = (0, kernel_size // 2 * dilation)
    return nn.Sequential(
        nn.Conv2d(
            input_channels, output_channels, (1, kernel_size), (1, stride), padding, (1, dilation), bias=False
        ),
        nn.BatchNorm2d(output_channels),
        nn.ReLU(inplace=True),
    )
