"""The paper's SetTransformer: a probe attends to its neighbours and to their identities' means."""

import torch
from torch import Tensor, nn

from gaitsdk_train.set_transformer.recipe import EnrollerRecipe, Pairing

MASKED = -1e4
_CODE_INIT_SCALE = 0.5
_KEY_INIT_SCALE = 8.0


class AttentionBlock(nn.Module):
    """Lee et al.'s multihead attention block, with layer normalisation and a mask for missing neighbours."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query, self.key, self.value, self.feed = (nn.Linear(width, width) for _ in range(4))
        self.attended_norm, self.fed_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        # Attention is initialized as cosine similarity, which a few dozen identities are too few to learn.
        with torch.no_grad():
            nn.init.orthogonal_(self.query.weight)
            self.key.weight.copy_(self.query.weight * _KEY_INIT_SCALE * heads / width**0.5)

    def forward(self, query_tokens: Tensor, tokens: Tensor, mask: Tensor) -> Tensor:
        queries = self.query(query_tokens)
        query, key, value = (
            part.unflatten(-1, (self.heads, -1)).transpose(1, 2)
            for part in (queries, self.key(tokens), self.value(tokens))
        )
        weights = (query @ key.transpose(2, 3) / queries.shape[-1] ** 0.5 + mask).softmax(dim=-1)
        attended = self.attended_norm(queries + (weights @ value).transpose(1, 2).flatten(2))
        result: Tensor = self.fed_norm(attended + self.feed(attended).relu())
        return result


class SetTransformer(nn.Module):
    """Maps the core's `neighbours` context to the log odds that each probe's identity is enrolled."""

    centre: Tensor
    spread: Tensor

    def __init__(self, dimension: int, recipe: EnrollerRecipe) -> None:
        super().__init__()
        self.recipe, width = recipe, recipe.width
        self.register_buffer("centre", torch.zeros(dimension))
        self.register_buffer("spread", torch.ones(()))
        self.embed = nn.Linear(dimension, width, bias=False)
        self.probe_code = nn.Parameter(_CODE_INIT_SCALE * torch.randn(width))
        self.codes = nn.Parameter(_CODE_INIT_SCALE * torch.randn(recipe.k, width))
        self.blocks = nn.ModuleList(AttentionBlock(width, recipe.heads) for _ in range(recipe.layers))
        self.head = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 1))

    @torch.no_grad()
    def fit_input(self, unit_vectors: Tensor) -> None:
        """Fit the input's mean and scale to `unit_vectors`, and initialize `embed` by PCA."""
        self.centre.copy_(unit_vectors.mean(dim=0))
        centred = unit_vectors - self.centre
        self.spread.copy_(centred.square().mean().sqrt().clamp(min=1e-6))
        width, dimension = self.embed.weight.shape
        axes = torch.linalg.eigh(centred.T @ centred).eigenvectors[:, -width:].T
        rotation = nn.init.orthogonal_(torch.empty(width, len(axes)))
        self.embed.weight.copy_(rotation @ axes * (width / dimension) ** 0.5)

    def forward(self, probe: Tensor, neighbours: Tensor, means: Tensor, codes: Tensor) -> Tensor:
        k, present = self.recipe.k, codes >= 0
        inputs = self._embed_vectors(torch.cat([probe[:, None], neighbours, means], dim=1))
        probe_token, neighbour_tokens, mean_tokens = inputs.split([1, k, k], dim=1)
        if self.recipe.pairing == Pairing.ADDITIVE:
            context, token_masks = [neighbour_tokens + mean_tokens], [present]
        else:
            code = (
                self.codes if self.recipe.pairing == Pairing.PER_INSTANCE else self.codes[codes.clamp(min=0)]
            )
            context, token_masks = [neighbour_tokens + code, mean_tokens + code], [present, present]
        tokens = torch.cat([probe_token + self.probe_code, *context], dim=1)
        mask = nn.functional.pad(torch.where(torch.cat(token_masks, dim=1), 0.0, MASKED), (1, 0))[
            :, None, None
        ]
        *inner_blocks, last_block = self.blocks
        for block in inner_blocks:
            tokens = block(tokens, tokens, mask)
        # Only the probe's position is read.
        log_odds: Tensor = self.head(last_block(tokens[:, :1], tokens, mask)).flatten()
        return log_odds

    def _embed_vectors(self, vectors: Tensor) -> Tensor:
        scaled = (vectors - self.centre) / self.spread
        if self.training:
            noisy = scaled + self.recipe.noise * torch.randn_like(scaled)
            scaled = noisy * (torch.rand_like(scaled) >= self.recipe.dropout) / (1 - self.recipe.dropout)
        embedded: Tensor = self.embed(scaled)
        return embedded
