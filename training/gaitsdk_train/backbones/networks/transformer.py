"""What GaitFormer and GaitPT share around their published layers."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from gaitsdk.poses.skeleton import JOINT_COUNT
from gaitsdk_train.backbones.networks.discriminant import fit_discriminant

# With the published deviation of 1, the position table drowns the differences between people.
POSITION_DEVIATION = 0.2
# Added to each variance of the input, as a fraction of their mean. It limits the gain on noise.
_WHITENING_SHRINKAGE = 0.01


class TransformerBackbone(nn.Module):
    """Whitens the poses, runs `extract_features`, standardizes the features and applies `head`.

    Both normalizations are affine maps without learned parameters. They remove the mean pose and the mean
    feature, which are far larger than the differences between people.

    Attributes:
        frame_stride: In training mode, the network reads one random frame of every `frame_stride`.
    """

    head: nn.Linear
    input_mean: Tensor
    input_whitening: Tensor

    def __init__(self, feature_count: int) -> None:
        super().__init__()
        self.frame_stride = 1
        self.register_buffer("input_mean", torch.zeros(2 * JOINT_COUNT))
        self.register_buffer("input_whitening", torch.eye(2 * JOINT_COUNT))
        self.feature_norm = nn.BatchNorm1d(feature_count, affine=False)

    def forward(self, keypoints: Tensor) -> Tensor:
        features = self._encode_clips(keypoints)
        with torch.autocast(keypoints.device.type, enabled=False):
            embedding: Tensor = self.head(self.feature_norm(features.float()))
        return embedding

    def extract_features(self, poses: Tensor, frame_indices: Tensor | None) -> Tensor:
        """Map whitened poses, taken at `frame_indices` (None for all frames), to (batch, features)."""
        raise NotImplementedError

    @torch.no_grad()
    def fit_input(self, clips: Tensor) -> None:
        """Fit the whitening to clips of shape (batch, frames, 17, channels).

        It is the symmetric (ZCA) whitening, which keeps each output closest to its own joint.
        """
        points = clips[..., :2].reshape(-1, 2 * JOINT_COUNT).double()
        variances, axes = torch.linalg.eigh(points.T.cov())
        gains = (variances + _WHITENING_SHRINKAGE * variances.mean() + 1e-12).rsqrt()
        self.input_mean.copy_(points.mean(dim=0))
        self.input_whitening.copy_(axes * gains @ axes.T)

    @torch.no_grad()
    def fit_readout(self, batches: Iterable[Tensor]) -> None:
        """Replace `head` by a linear discriminant, from (identities, clips, frames, 17, channels) batches.

        The trained head specializes in the training identities, and a discriminant generalizes better.
        """
        features = torch.cat(
            [self._encode_clips(batch.flatten(0, 1)).unflatten(0, batch.shape[:2]) for batch in batches]
        )
        weight, mean = fit_discriminant(features, self.head.out_features)
        deviation = (features.var((0, 1)) + self.feature_norm.eps).sqrt()
        self.feature_norm.load_state_dict(
            self.feature_norm.state_dict() | {"running_mean": mean, "running_var": features.var((0, 1))}
        )
        self.head.weight.copy_(weight * deviation)
        if self.head.bias is not None:
            self.head.bias.zero_()

    def migrate_weights(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        """Return `weights`, with identity normalizations if their checkpoint has none."""
        return TransformerBackbone(self.head.in_features).state_dict() | weights

    def _encode_clips(self, keypoints: Tensor) -> Tensor:
        frame_indices = None
        if self.training and self.frame_stride > 1:
            frame_indices = self._draw_frame_indices(keypoints.shape[1])
            keypoints = keypoints.index_select(1, frame_indices)
        # People differ by about 1% of a coordinate, which bfloat16 would round away.
        with torch.autocast(keypoints.device.type, enabled=False):
            points = (keypoints[..., :2].flatten(2) - self.input_mean) @ self.input_whitening
        poses = torch.cat([points.unflatten(2, (JOINT_COUNT, 2)), keypoints[..., 2:]], dim=3)
        return self.extract_features(poses, frame_indices)

    def _draw_frame_indices(self, frame_count: int) -> Tensor:
        starts = torch.arange(0, frame_count, self.frame_stride, device=self.input_mean.device)
        # Frame 0 is always kept, because GaitFormer reads its output there.
        offsets = torch.randint_like(starts, self.frame_stride) * (starts > 0)
        return (starts + offsets).clamp(max=frame_count - 1)


def select_positions(positions: Tensor, frame_indices: Tensor | None) -> Tensor:
    """Return the rows of a (frames, width) position table at `frame_indices`, or all rows for None."""
    return positions if frame_indices is None else positions.index_select(0, frame_indices)
