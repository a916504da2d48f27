"""The network of every process: a Transformer without a causal mask, which computes no padding outside attention."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from penwright.diffusion.batch import Batch
from penwright.engine.onednn import Linear
from penwright.engine.teaching import MaskedLM
from penwright.engine.teaching.attention import mix
from penwright.engine.teaching.layers import drop

HEAD_SIZE = 64
_NEIGHBOURS = (-2, -1, 1, 2)
_REACH = 32
"""A token knows how far it is from either end of its text, up to this many places."""
_TIME_WAVES = 32


class Ports(NamedTuple):
    """What a process feeds a network and needs of it."""

    outputs: int
    tokens: int = 0
    """How many different tokens it is given."""
    floats: int = 0
    """Or how many numbers for each place."""
    time: bool = True
    outputs_are_logits: bool = True


class Denoiser(nn.Module):
    head: nn.Module

    def forward(
        self, inputs: Tensor, batch: Batch, time: np.ndarray | None = None, rows: Tensor | None = None
    ) -> Tensor:
        """[tokens] or [tokens, floats] -> what `head` reads, for `rows` only.

        `time` runs from 0 to 1, and is [texts] or [tokens].
        """
        raise NotImplementedError

    @property
    def head_weights(self) -> Sequence[Tensor]:
        return [weight for weight in self.head.parameters() if weight.requires_grad]


class PretrainedDenoiser(Denoiser):
    def __init__(self, network: MaskedLM) -> None:
        super().__init__()
        self.network, self.head = network, network.head

    def forward(
        self, inputs: Tensor, batch: Batch, time: np.ndarray | None = None, rows: Tensor | None = None
    ) -> Tensor:
        states: Tensor = self.network(inputs, batch.grid)
        return states if rows is None else states.index_select(0, rows)


class Transformer(Denoiser):
    head: Linear

    def __init__(self, ports: Ports, width: int, layers: int, image_features: int = 0, dropout: float = 0.0) -> None:
        super().__init__()
        self.embed = nn.Embedding(ports.tokens, width) if ports.tokens else _mlp(ports.floats, 4 * width, width)
        self.ends = nn.Embedding(2 * _REACH, width)
        self.time = _mlp(2 * _TIME_WAVES, width, width) if ports.time else None
        self.image = (
            nn.Sequential(nn.LayerNorm(image_features), Linear(image_features, 2 * width)) if image_features else None
        )
        self.blocks = nn.ModuleList(_Block(width, dropout, sees_image=bool(image_features)) for _ in range(layers))
        self.norm, self.head = nn.LayerNorm(width), Linear(width, ports.outputs)
        if isinstance(self.embed, nn.Embedding):
            nn.init.normal_(self.embed.weight, std=0.2)
        nn.init.normal_(self.ends.weight, std=0.02)
        nn.init.normal_(self.head.weight, std=0.02)

    def forward(
        self, inputs: Tensor, batch: Batch, time: np.ndarray | None = None, rows: Tensor | None = None
    ) -> Tensor:
        layout = batch.memo.get(_Layout) or batch.memo.setdefault(_Layout, _Layout(batch))
        x = self.embed(inputs).float() + self.ends(layout.from_ends).sum(1)
        if self.time is not None:
            assert time is not None
            angles = time[:, None] * np.geomspace(1, 200, _TIME_WAVES)
            waves = batch.tensor(np.hstack([np.sin(angles), np.cos(angles)], dtype=np.float32))
            x = x + (self.time(waves) if len(time) == len(x) else self.time(waves).index_select(0, layout.owners))
        memories = []
        if self.image is not None:
            # All layers attend to the same keys and values.
            memory = self.image(batch.images).unflatten(2, (2, -1, HEAD_SIZE))
            memories = [memory[group].unbind(2) for group in batch.grid.groups]
        for block in self.blocks:
            x = block(x, layout, memories, rows if block is self.blocks[-1] else None)
        states: Tensor = self.norm(x)
        return states


class _Layout:
    def __init__(self, batch: Batch) -> None:
        places, to_end = batch.places, batch.lengths[batch.owners] - 1 - batch.places
        self.grid, self.owners = batch.grid, batch.tensor(batch.owners)
        self.from_ends = batch.tensor(np.minimum(np.stack([places, to_end], 1), _REACH - 1) + np.array([0, _REACH]))
        is_inside = (-places[:, None] <= _NEIGHBOURS) & (to_end[:, None] >= _NEIGHBOURS)
        self.has_neighbour = batch.tensor(is_inside.T[:, :, None].astype(np.float32))
        """[distances, tokens, 1]: whether the token at that distance is of the same text."""
        angles = np.arange(batch.lengths.max())[:, None] * np.geomspace(1, 1e-3, HEAD_SIZE // 2)
        self.turns = batch.tensor(np.exp(1j * angles).astype(np.complex64)[places, None, None])
        self.masks = [
            None if real.all() else torch.where(real[:, None, None], 0, -torch.inf) for real in self.grid.masks
        ]


class _Block(nn.Module):
    def __init__(self, width: int, dropout: float, *, sees_image: bool) -> None:
        super().__init__()
        self.dropout = dropout
        self.neighbours = nn.Parameter(torch.randn(len(_NEIGHBOURS), width) / math.sqrt(8))
        self.attention_norm, self.mlp_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.query_key_value, self.attended = Linear(width, 3 * width, bias=False), Linear(width, width, bias=False)
        self.look = nn.Sequential(nn.LayerNorm(width), Linear(width, width, bias=False)) if sees_image else None
        self.seen = Linear(width, width, bias=False) if sees_image else None
        self.mlp = _mlp(width, 4 * width, width)

    def forward(self, x: Tensor, layout: _Layout, memories: Sequence[Sequence[Tensor]], rows: Tensor | None) -> Tensor:
        x = x + self._drop(self.attended(self._attend(self.attention_norm(x), layout)))
        if self.look is not None and self.seen is not None:
            queries = layout.grid.pad(self.look(x).unflatten(1, (-1, HEAD_SIZE)))
            seen = [_attention(query, *memory) for query, memory in zip(queries, memories, strict=True)]
            x = x + self._drop(self.seen(layout.grid.unpad(seen)))
        local = self._with_neighbours(self.mlp_norm(x), layout)
        if rows is not None:
            x, local = x.index_select(0, rows), local.index_select(0, rows)
        return x + self._drop(self.mlp(local))

    def _attend(self, x: Tensor, layout: _Layout) -> Tensor:
        """With rotary positions (Su et al. 2021)."""
        query_key, value = self.query_key_value(x).unflatten(1, (3, -1, HEAD_SIZE)).split([2, 1], 1)
        turned = torch.view_as_complex(query_key.float().unflatten(3, (-1, 2))) * layout.turns
        all_three = torch.cat([torch.view_as_real(turned).flatten(3).to(value.dtype), value], 1)
        grids = zip((grid.unbind(2) for grid in layout.grid.pad(all_three)), layout.masks, strict=True)
        return layout.grid.unpad([_attention(query, key, value, mask) for (query, key, value), mask in grids])

    def _with_neighbours(self, x: Tensor, layout: _Layout) -> Tensor:
        """Attention takes much of a short run to find a mask's neighbours, so each channel is handed them."""
        x = x.to(torch.get_autocast_dtype(x.device.type)) if torch.is_autocast_enabled(x.device.type) else x
        total, presences, weights = x, layout.has_neighbour.to(x.dtype), self.neighbours.to(x.dtype)
        for distance, present, weight in zip(_NEIGHBOURS, presences, weights, strict=True):
            total = total.addcmul(x.roll(-distance, 0) * present, weight)
        return total

    def _drop(self, x: Tensor) -> Tensor:
        return drop(x, self.dropout) if self.training and self.dropout else x


def _attention(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = None) -> Tensor:
    return mix(query, key, value, mask, HEAD_SIZE**-0.5).flatten(2)


def _mlp(inputs: int, hidden: int, outputs: int) -> nn.Module:
    return nn.Sequential(Linear(inputs, hidden), nn.GELU(), Linear(hidden, outputs))
