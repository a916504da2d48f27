"""The shared cache in plain torch: for GPUs, for live weights, and until the compiled kernels are ready."""

import itertools
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from penwright.engine.frontier import Floats
from penwright.engine.rowwise import Memory, RowwiseModel, Side
from penwright.engine.shared import Span


class _Bank:
    """Keys and values as [lanes, heads, slots, head size] per layer, so that one call attends for all prompts."""

    def __init__(self) -> None:
        self.lanes: weakref.WeakValueDictionary[int, _Pool] = weakref.WeakValueDictionary()
        self.tensors: dict[tuple[int, str], Tensor] = {}

    def lane(self, pool: "_Pool") -> int:
        if pool.lane is None:
            pool.lane = next(lane for lane in itertools.count() if lane not in self.lanes)
            self.lanes[pool.lane] = pool
        return pool.lane

    def reserve(self, name: tuple[int, str], rows: Tensor, lanes: int, slots: int) -> Tensor:
        old = self.tensors.get(name, rows.new_zeros(0, rows.shape[1], 0, rows.shape[2]))
        if lanes > old.shape[0] or slots > old.shape[2]:
            more_slots = slots + max(32, slots // 4) - old.shape[2] if slots > old.shape[2] else 0
            self.tensors[name] = functional.pad(old, (0, 0, 0, more_slots, 0, 0, 0, max(0, lanes - old.shape[0])))
        return self.tensors[name]


@dataclass(eq=False)
class _Pool:
    """A prompt's claim on one lane of a bank, which lapses with this object."""

    lane: int | None = None


class EagerNetwork:
    def __init__(self, model: RowwiseModel) -> None:
        self._model = model
        self._own, self._source = _Bank(), _Bank()

    def new_pool(self) -> _Pool:
        return _Pool()

    def encode(self, spans: Sequence[Span]) -> Floats:
        return self._run(self._model.encode, spans, _Bank())

    def decode(self, spans: Sequence[Span]) -> Floats:
        return self._run(self._model.decode, spans, self._own)

    @torch.inference_mode()
    def head(self, states: Floats) -> Floats:
        return to_floats(self._model.head(torch.from_numpy(states).to(self._model.device, self._model.dtype)))

    @torch.inference_mode()
    def _run(self, stack: Callable[[Tensor, Tensor, Memory], Tensor], spans: Sequence[Span], own: _Bank) -> Floats:
        device = self._model.device
        layouts: dict[Side, _Layout] = {
            "own": _Layout(own, [span.pool for span in spans], spans, [span.distances for span in spans], device)
        }
        if spans[0].source is not None:
            everything = [np.zeros((len(span.tokens), span.source_length), np.float32) for span in spans]
            layouts["source"] = _Layout(self._source, [span.source for span in spans], spans, everything, device)
        tokens = torch.tensor([token for span in spans for token in span.tokens], device=device)
        positions = torch.tensor([position for span in spans for position in span.positions], device=device)
        return to_floats(stack(tokens, positions, _Memory(layouts)))


def to_floats(tensor: Tensor) -> Floats:
    return tensor.to("cpu", torch.float32).numpy()


class _Layout:
    """Where the rows of a pass sit in a bank, and in the padded [lanes, queries] grid that attention takes."""

    def __init__(
        self, bank: _Bank, pools: list[_Pool], spans: Sequence[Span], distances: list[Floats], device: torch.device
    ) -> None:
        lanes = [bank.lane(pool) for pool in pools]
        counts = [len(span.tokens) for span in spans]
        self.bank = bank
        self.lanes = slice(min(lanes), max(lanes) + 1)
        self.extent = max(block.shape[1] for block in distances)
        grid = np.full((self.lanes.stop - self.lanes.start, max(counts), self.extent), np.inf, np.float32)
        for lane, block in zip(lanes, distances, strict=True):
            grid[lane - self.lanes.start, : block.shape[0], : block.shape[1]] = block
        self.distances = torch.from_numpy(grid).to(device)
        self.row_lanes = torch.from_numpy(np.repeat(lanes, counts)).to(device)
        self.row_slots = torch.from_numpy(np.concatenate([span.slots for span in spans])).to(device)
        places = torch.from_numpy(np.concatenate([np.arange(count) for count in counts])).to(device)
        self.cells = (self.row_lanes - self.lanes.start, places)
        self._masks: dict[float, tuple[Tensor | None, Tensor]] = {}

    def mask(self, query: Tensor, key_heads: int, window: float, bias: Tensor | None) -> Tensor:
        """Additive, with the query heads that share a key head folded into the query axis."""
        if window not in self._masks or self._masks[window][0] is not bias:
            lanes, _, extent = self.distances.shape
            if bias is None:
                distances = self.distances.repeat(1, query.shape[1] // key_heads, 1)[:, None]
                mask = query.new_zeros(distances.shape).masked_fill_(distances >= window, -torch.inf)
            else:
                reach = bias.shape[1] // 2
                mask = bias[:, self.distances.clamp(-reach, reach).long() + reach]
                mask = mask.masked_fill_(self.distances >= window, -torch.inf)
                mask = mask.transpose(0, 1).reshape(lanes, key_heads, -1, extent).contiguous()
            self._masks[window] = (bias, mask)
        return self._masks[window][1]


@dataclass
class _Memory:
    layouts: dict[Side, _Layout]

    def store(self, side: Side, layer: int, key: Tensor, value: Tensor) -> None:
        layout = self.layouts[side]
        for name, rows in (("key", key), ("value", value)):
            stored = layout.bank.reserve((layer, name), rows, layout.lanes.stop, layout.extent)
            stored[layout.row_lanes, :, layout.row_slots] = rows

    def attend(self, side: Side, layer: int, query: Tensor, scale: float, window: float, bias: Tensor | None) -> Tensor:
        layout = self.layouts[side]
        keys, values = (layout.bank.tensors[layer, name][layout.lanes, :, : layout.extent] for name in ("key", "value"))
        lanes, queries, _ = layout.distances.shape
        _, heads, size = query.shape
        lane, place = layout.cells
        grid = query.new_zeros(lanes, heads, queries, size)
        grid[lane, :, place] = query
        # Folding grouped heads into the query axis reads each key once; stock attention would copy it per head.
        mixed = functional.scaled_dot_product_attention(
            grid.view(lanes, keys.shape[1], -1, size),
            keys,
            values,
            attn_mask=layout.mask(query, keys.shape[1], window, bias),
            scale=scale,
        )
        return mixed.reshape(lanes, heads, queries, -1)[lane, :, place]
