"""The pre-norm transformer encoder of GaitFormer and GaitPT."""

import torch
from torch import Tensor, nn

_HEAD_COUNT = 8


class EncoderLayer(nn.Module):
    """Has the parameters of `nn.TransformerEncoderLayer`, but drops out only the two residual branches."""

    def __init__(self, width: int, hidden_width: int, dropout: float, first_token_only: bool = False) -> None:
        """With `first_token_only`, the layer computes only the first token's output."""
        super().__init__()
        self.first_token_only = first_token_only
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.combine = nn.Sequential(nn.Linear(width, width), nn.Dropout(dropout))
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, hidden_width),
            nn.GELU(),
            nn.Linear(hidden_width, width),
            nn.Dropout(dropout),
        )

    def forward(self, tokens: Tensor) -> Tensor:
        query, key, value = (
            part.unflatten(2, (_HEAD_COUNT, -1)).transpose(1, 2)
            for part in self.project(tokens).chunk(3, dim=2)
        )
        if self.first_token_only:
            query, tokens = query[:, :, :1], tokens[:, :1]
        if torch.compiler.is_exporting():
            # The fused operator exports with extra NaN checks, which slow ONNX Runtime down.
            attended = ((query * query.shape[-1] ** -0.5) @ key.transpose(2, 3)).softmax(-1) @ value
        else:
            attended = nn.functional.scaled_dot_product_attention(query, key, value)
        tokens = tokens + self.combine(attended.transpose(1, 2).flatten(2))
        result: Tensor = tokens + self.feed_forward(tokens)
        return result
