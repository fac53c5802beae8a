"""GaitPT (Catruna, Cosma and Radoi, FG 2024): a pyramid of spatial and temporal transformers."""

import torch
from torch import Tensor, nn

from gaitsdk.poses.preprocessing import CLIP_FRAMES
from gaitsdk_train.backbones.networks.encoder import EncoderLayer
from gaitsdk_train.backbones.networks.transformer import (
    POSITION_DEVIATION,
    TransformerBackbone,
    select_positions,
)

# Consecutive joints make a limb, and consecutive limbs a pair. The nose is in both halves of the face.
_JOINT_ORDER = (0, 1, 3, 0, 2, 4, 5, 7, 9, 6, 8, 10, 11, 13, 15, 12, 14, 16)
# For each stage: the input width of a merged token, the token count and the model width.
_STAGES = ((2, 18, 32), (96, 6, 64), (128, 3, 128), (384, 1, 256))
_LAYER_COUNT = 3
_DROPOUT = 0.0
_CLASS_TOKEN_DEVIATION = 0.02


class GaitPT(TransformerBackbone):
    """Maps clips of shape (batch, frames, 17, 2) to embeddings of shape (batch, dimension)."""

    joint_order: Tensor

    def __init__(self, dimension: int = 128, frames: int = CLIP_FRAMES) -> None:
        feature_count = sum(tokens * width for _, tokens, width in _STAGES)
        super().__init__(feature_count)
        self.register_buffer("joint_order", torch.tensor(_JOINT_ORDER), persistent=False)
        self.stages = nn.ModuleList(_Stage(*shape, frames) for shape in _STAGES)
        self.head = nn.Linear(feature_count, dimension)

    def extract_features(self, poses: Tensor, frame_indices: Tensor | None) -> Tensor:
        hidden, summaries = poses[..., :2].index_select(2, self.joint_order), []
        for stage in self.stages:
            hidden, summary = stage(hidden, frame_indices)
            summaries.append(summary)
        return torch.cat(summaries, dim=1)


class _Stage(nn.Module):
    def __init__(self, input_width: int, tokens: int, width: int, frames: int) -> None:
        super().__init__()
        self.tokens = tokens
        self.merge = nn.Linear(input_width, width)
        self.spatial = _SpatialBlock(tokens, width) if tokens > 1 else nn.Identity()
        self.class_token = nn.Parameter(_CLASS_TOKEN_DEVIATION * torch.randn(1, 1, width))
        self.positions = nn.Parameter(POSITION_DEVIATION * torch.randn(frames + 1, width))
        self.temporal = _build_encoder(width)

    def forward(self, hidden: Tensor, frame_indices: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return the next stage's input (batch, frames, tokens, width) and this stage's summary."""
        hidden = self.spatial(self.merge(hidden.flatten(2).unflatten(2, (self.tokens, -1))))
        tracks = hidden.transpose(1, 2).flatten(0, 1)
        tracks = torch.cat([self.class_token.expand(tracks.shape[0], -1, -1), tracks], dim=1)
        positions = torch.cat([self.positions[:1], select_positions(self.positions[1:], frame_indices)])
        tracks = self.temporal(tracks + positions).unflatten(0, (-1, self.tokens))
        return hidden + tracks[:, :, 1:].transpose(1, 2), tracks[:, :, 0].flatten(1)


class _SpatialBlock(nn.Module):
    def __init__(self, tokens: int, width: int) -> None:
        super().__init__()
        # Whitened joints all have a mean of zero, so only this table tells them apart.
        self.positions = nn.Parameter(torch.randn(tokens, width))
        self.encoder = _build_encoder(width)

    def forward(self, hidden: Tensor) -> Tensor:
        hidden = hidden + self.positions
        result: Tensor = hidden + self.encoder(hidden.flatten(0, 1)).view_as(hidden)
        return result


def _build_encoder(width: int) -> nn.Sequential:
    return nn.Sequential(
        *(EncoderLayer(width, 4 * width, _DROPOUT) for _ in range(_LAYER_COUNT)), nn.LayerNorm(width)
    )
