"""The sequence branch of the default embedder.

A network that pools its own nonlinear activations overfits the simulator. Here the temporal trunk only
decides how frames are combined: it yields weights and signed coefficients, which can undo swapped legs and
follow the phase of the stride. What they pool are the input features themselves. The trunk's summary of the
window (view, pace, activity) then rescales the result through a narrow bottleneck.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from gaitsdk_train.default_embedder.frame_features import FRAME_FEATURE_COUNT, FrameFeatures

SEQUENCE_DIMENSION = 128
_WIDTH = 96
_STEM_WIDTH = 112
_DILATIONS = (1, 2, 3)
_WEIGHT_COUNT = 4
_COEFFICIENT_COUNT = 12
_POOLED_WIDTH = 512
_BOTTLENECK_WIDTH = 16
# Traits that differ between left and right, which change sign when a walk is mirrored.
_ONE_SIDED_COUNT = 16
_FEATURE_LIMIT = 5.0


class _TemporalBlock(nn.Module):
    """A depthwise convolution and the window's mean mix frames; an MLP mixes channels."""

    def __init__(self, dilation: int) -> None:
        super().__init__()
        self.dilation = dilation
        self.norm = nn.LayerNorm(_WIDTH)
        self.taps = nn.Parameter(0.3 * torch.randn(2, _WIDTH))
        self.context = nn.Linear(_WIDTH, _WIDTH)
        self.mlp = nn.Sequential(nn.Linear(_WIDTH, 2 * _WIDTH), nn.GELU(), nn.Linear(2 * _WIDTH, _WIDTH))

    def forward(self, tokens: Tensor, is_inside: Tensor, mean_weights: Tensor) -> Tensor:
        normalized = self.norm(tokens).to(tokens.dtype) * is_inside
        padded = functional.pad(normalized, (0, 0, self.dilation, self.dilation))
        before, after = self.taps.to(tokens.dtype)
        mixed = normalized + padded[:, : -2 * self.dilation] * before + padded[:, 2 * self.dilation :] * after
        result: Tensor = tokens + self.mlp(mixed + self.context(mean_weights @ normalized))
        return result


class SequenceNetwork(nn.Module):
    """Maps the `FrameFeatures` of an even number of frames to a vector. Trailing empty frames are ignored."""

    feature_mean: Tensor
    feature_scale: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("feature_mean", torch.zeros(FRAME_FEATURE_COUNT))
        self.register_buffer("feature_scale", torch.ones(FRAME_FEATURE_COUNT))
        self.stem = nn.Linear(FRAME_FEATURE_COUNT + 1, _STEM_WIDTH)
        self.merge = nn.Linear(2 * _STEM_WIDTH, _WIDTH)
        self.blocks = nn.ModuleList(map(_TemporalBlock, _DILATIONS))
        self.norm = nn.LayerNorm(_WIDTH)
        moment_count = _WEIGHT_COUNT + _COEFFICIENT_COUNT
        self.frame_codes = nn.Linear(_WIDTH, 2 * moment_count)
        self.projection = nn.Linear(FRAME_FEATURE_COUNT, _POOLED_WIDTH, bias=False)
        is_connected = torch.rand(moment_count, _POOLED_WIDTH) < 0.3
        self.moment_mixing = nn.Parameter(0.5 * torch.randn(is_connected.shape) * is_connected + 0.05)
        self.pooled_norm = nn.BatchNorm1d(_POOLED_WIDTH)
        self.modulation = nn.Sequential(
            nn.Linear(_WIDTH, _BOTTLENECK_WIDTH),
            nn.LayerNorm(_BOTTLENECK_WIDTH),
            nn.Linear(_BOTTLENECK_WIDTH, _WIDTH),
            nn.GELU(),
            last_layer := nn.Linear(_WIDTH, _POOLED_WIDTH + SEQUENCE_DIMENSION),
        )
        last_layer.weight.data *= 0.1
        self.output = nn.Linear(_POOLED_WIDTH, SEQUENCE_DIMENSION)
        self.similarity_head = nn.Sequential(nn.Linear(_WIDTH + 2, 64), nn.GELU(), nn.Linear(64, 1))

    @torch.no_grad()
    def fit_standardization(self, features: FrameFeatures) -> None:
        values = features.values.clamp(-3, 3).where(features.is_known > 0, torch.nan).flatten(0, 1)
        self.feature_mean.copy_(values.nanmean(dim=0))
        self.feature_scale.copy_(1 / ((values - self.feature_mean).square().nanmean(dim=0).sqrt() + 1e-3))

    def forward(self, features: FrameFeatures) -> tuple[Tensor, Tensor]:
        """Return unit vectors, and the cosine that each is expected to have with its person's other walks."""
        values = ((features.values - self.feature_mean) * self.feature_scale).clamp(
            -_FEATURE_LIMIT, _FEATURE_LIMIT
        ) * features.is_known
        is_present = features.is_known[..., -1:]
        with torch.autocast("cuda", torch.bfloat16, enabled=values.is_cuda, cache_enabled=False):
            tokens, summary = self._encode_frames(values, is_present)
        codes = self.frame_codes(tokens).unflatten(-1, (2, -1)).flatten(1, 2).mT
        weights = (codes[:, :_WEIGHT_COUNT] + 1e4 * (is_present.mT - 1)).softmax(dim=-1)
        coefficients = codes[:, _WEIGHT_COUNT:].tanh().unflatten(1, (-1, _WEIGHT_COUNT)) * weights[:, None]
        means = weights @ values
        moments = torch.cat([means, 3 * coefficients.flatten(1, 2) @ (values - means[:, :1])], dim=1)
        pooled = self.pooled_norm((self.projection(moments) * self.moment_mixing).sum(dim=1))

        gain, shift = self.modulation(summary).split([_POOLED_WIDTH, SEQUENCE_DIMENSION], dim=-1)
        vectors = self.output(pooled * 2 * gain.sigmoid()) + shift
        vectors = torch.cat(
            [vectors[:, :_ONE_SIDED_COUNT] * features.sign, vectors[:, _ONE_SIDED_COUNT:]], -1
        )
        norms = vectors.norm(dim=-1, keepdim=True)
        evidence = torch.cat([summary, norms.log(), is_present.sum(dim=1).log1p() - 3], dim=-1)
        return vectors / norms, self.similarity_head(evidence.detach()).sigmoid()[:, 0]

    def _encode_frames(self, values: Tensor, is_present: Tensor) -> tuple[Tensor, Tensor]:
        """Return a token for each pair of frames, and the mean of the tokens."""
        frames = functional.gelu(self.stem(torch.cat([values, is_present], dim=-1)))
        tokens = self.merge(frames.unflatten(1, (-1, 2)).flatten(2))
        has_frame = is_present.unflatten(1, (-1, 2)).amax(dim=2)
        total = has_frame.sum(dim=1, keepdim=True)
        is_inside = (total - has_frame.cumsum(dim=1) + has_frame).clamp(max=1)
        mean_weights = (has_frame / total.clamp(min=1)).mT
        for block in self.blocks:
            tokens = block(tokens, is_inside.to(tokens.dtype), mean_weights)
        tokens = self.norm(tokens).float()
        return tokens, (mean_weights.mT * tokens).sum(dim=1)
