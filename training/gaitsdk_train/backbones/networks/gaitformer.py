"""GaitFormer (Cosma and Radoi, Sensors 2022): a transformer with one token for each frame."""

import torch
from torch import Tensor, nn

from gaitsdk.poses.preprocessing import CLIP_FRAMES
from gaitsdk.poses.skeleton import JOINT_COUNT, SHOULDERS
from gaitsdk_train.backbones.networks.encoder import EncoderLayer
from gaitsdk_train.backbones.networks.transformer import (
    POSITION_DEVIATION,
    TransformerBackbone,
    select_positions,
)

_WIDTH = 256
_DROPOUT = 0.0
_NECK = JOINT_COUNT
_OPENPOSE_ORDER = (0, _NECK, 6, 8, 10, 5, 7, 9, 12, 14, 16, 11, 13, 15, 2, 1, 4, 3)


class GaitFormer(TransformerBackbone):
    """Maps (batch, frames, 17, 3) to (batch, dimension). `layers` is 4 (small), 8 (medium) or 12 (large)."""

    joint_order: Tensor

    def __init__(self, dimension: int = 128, frames: int = CLIP_FRAMES, layers: int = 4) -> None:
        super().__init__(_WIDTH)
        self.register_buffer("joint_order", torch.tensor(_OPENPOSE_ORDER), persistent=False)
        self.embed = nn.Linear(3 * len(_OPENPOSE_ORDER), _WIDTH)
        self.positions = nn.Parameter(POSITION_DEVIATION * torch.randn(frames, _WIDTH))
        self.encoder = nn.Sequential(
            *(
                EncoderLayer(_WIDTH, 2 * _WIDTH, _DROPOUT, first_token_only=index == layers - 1)
                for index in range(layers)
            )
        )
        self.head = nn.Linear(_WIDTH, dimension, bias=False)

    def extract_features(self, poses: Tensor, frame_indices: Tensor | None) -> Tensor:
        neck = poses[:, :, SHOULDERS].mean(2, keepdim=True)
        tokens = self.embed(torch.cat([poses, neck], dim=2).index_select(2, self.joint_order).flatten(2))
        features: Tensor = self.encoder(tokens + select_positions(self.positions, frame_indices))[:, 0]
        return features
