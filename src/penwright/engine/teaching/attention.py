"""Differentiable attention over texts that are laid end to end. Nothing else in a pass ever sees padding."""

import torch
from torch import Tensor
from torch.nn import functional

from penwright.engine.rowwise import Side
from penwright.engine.teaching.grids import Grid
from penwright.engine.teaching.layers import drop

_SHORT = 256
"""Up to this many keys, holding all scores at once is cheap."""


class PackedMemory:
    """The `Memory` of one pass of one stack.

    `crossing` holds the decoder's tokens and the source's, source by source. All the texts of a source lie along one
    query axis, so they share its keys and values.
    """

    def __init__(self, own: Grid, *, causal: bool, crossing: tuple[Grid, Grid] | None = None) -> None:
        self._grids: dict[Side, tuple[Grid, Grid]] = {"own": (own, own), "source": crossing or (own, own)}
        self._causal = causal
        self._stored: tuple[Tensor, ...] = ()
        self._masks: dict[tuple[Side, float], tuple[Tensor | None, list[Tensor]]] = {}

    def store(self, side: Side, layer: int, key: Tensor, value: Tensor) -> None:
        self._stored = (key, value)

    def attend(
        self,
        side: Side,
        layer: int,
        query: Tensor,
        scale: float,
        window: float,
        bias: Tensor | None,
        dropout: float = 0.0,
    ) -> Tensor:
        queries, keys = self._grids[side]
        key, value = self._stored
        if (side, window) not in self._masks or self._masks[side, window][0] is not bias:
            masks = [self._mask(real, side, window, bias).to(value.dtype) for real in keys.masks]
            self._masks[side, window] = (bias, masks)
        # Rotary positions leave queries and keys in float32 under mixed precision.
        grids = queries.pad(query.to(value.dtype)), keys.pad(key.to(value.dtype)), keys.pad(value)
        is_plain = self._causal and side == "own" and bias is None and window == torch.inf
        return queries.unpad(
            [
                mix(q, k, v, mask, scale, dropout, is_plain)
                for q, k, v, mask in zip(*grids, self._masks[side, window][1], strict=True)
            ]
        )

    def _mask(self, real: Tensor, side: Side, window: float, bias: Tensor | None) -> Tensor:
        """Additive, and broadcast to [texts, heads, queries, keys]."""
        places = torch.arange(real.shape[1], device=real.device)
        distances = places[:, None] - places
        # Padding comes last, so a causal mask hides it from every real token.
        is_causal = self._causal and side == "own"
        hidden = ((distances < 0) | (distances >= window))[None, None] if is_causal else ~real[:, None, None]
        if bias is None:
            return torch.where(hidden, -torch.inf, 0.0)
        reach = bias.shape[1] // 2
        by_distance = functional.embedding(distances.clamp(-reach, reach) + reach, bias.t())
        return torch.where(hidden, -torch.inf, by_distance.permute(2, 0, 1)).contiguous()


def mix(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    scale: float,
    dropout: float = 0,
    is_plain: bool = False,
) -> Tensor:
    """All are [texts, tokens, heads, size]. The mask is additive; a plain one is causal and nothing more."""
    query, key, value = query.transpose(1, 2), key.transpose(1, 2), value.transpose(1, 2)
    if (sharing := query.shape[1] // key.shape[1]) > 1:
        key, value = key.repeat_interleave(sharing, 1), value.repeat_interleave(sharing, 1)
    learns_in_bfloat16 = query.requires_grad and query.dtype is torch.bfloat16 and key.shape[2] <= _SHORT
    if query.device.type == "cpu" and (dropout or (mask is not None and mask.requires_grad) or learns_in_bfloat16):
        # torch's fused CPU kernel does neither of the first two, and takes three times as long for the third.
        scores = (query * scale) @ key.transpose(2, 3)
        return (drop((scores if mask is None else scores.add_(mask)).softmax(-1), dropout) @ value).transpose(1, 2)
    return functional.scaled_dot_product_attention(
        query, key, value, None if is_plain else mask, dropout, is_causal=is_plain, scale=scale
    ).transpose(1, 2)
