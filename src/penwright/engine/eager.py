"""The shared cache in plain torch: for GPUs, for live weights, and until the compiled kernels are ready."""

import itertools
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from penwright.engine.frontier import Floats, Integers
from penwright.engine.rowwise import Memory, RowwiseModel, Side
from penwright.engine.shared import Span

_SHORT = 63
"""Prompts up to this length all count as alike."""


class _Bank:
    """Keys and values as [lanes, heads, slots, head size] per layer, so that one call attends for all prompts."""

    def __init__(self) -> None:
        self.lanes: weakref.WeakValueDictionary[int, _Pool] = weakref.WeakValueDictionary()
        self.tensors: dict[tuple[int, str], Tensor] = {}

    def admit(self, pool: "_Pool") -> None:
        pool.bank, pool.lane = self, next(lane for lane in itertools.count() if lane not in self.lanes)
        self.lanes[pool.lane] = pool

    def reserve(self, name: tuple[int, str], rows: Tensor, lanes: int, slots: int) -> Tensor:
        old = self.tensors.get(name, rows.new_zeros(0, rows.shape[1], 0, rows.shape[2]))
        if lanes > old.shape[0] or slots > old.shape[2]:
            more_slots = slots + max(32, slots // 4) - old.shape[2] if slots > old.shape[2] else 0
            self.tensors[name] = functional.pad(old, (0, 0, 0, more_slots, 0, 0, 0, max(0, lanes - old.shape[0])))
        return self.tensors[name]


@dataclass(eq=False)
class _Pool:
    """A prompt's claim on one lane of a bank, which lapses with this object."""

    bank: _Bank | None = None
    lane: int = 0


_Banks: TypeAlias = defaultdict[int, _Bank]
"""A bank pads its lanes to the longest, so prompts share one only with others of about their length."""


class _Visit(NamedTuple):
    """One span's use of a pool, and its first row in the pass."""

    pool: _Pool
    row: int
    slots: Integers
    distances: Floats


class EagerNetwork:
    def __init__(self, model: RowwiseModel) -> None:
        self._model = model
        self._own: _Banks = defaultdict(_Bank)
        self._source: _Banks = defaultdict(_Bank)

    def new_pool(self) -> _Pool:
        return _Pool()

    def encode(self, spans: Sequence[Span]) -> Floats:
        return self._run(self._model.encode, spans, defaultdict(_Bank))

    def decode(self, spans: Sequence[Span]) -> Floats:
        return self._run(self._model.decode, spans, self._own)

    @torch.inference_mode()
    def head(self, states: Floats) -> Floats:
        return to_floats(self._model.head(torch.from_numpy(states).to(self._model.device, self._model.dtype)))

    @torch.inference_mode()
    def _run(self, stack: Callable[[Tensor, Tensor, Memory], Tensor], spans: Sequence[Span], own: _Banks) -> Floats:
        device = self._model.device
        visits: dict[Side, list[_Visit]] = {"own": [], "source": []}
        for span, row in zip(
            spans, itertools.accumulate((len(span.tokens) for span in spans), initial=0), strict=False
        ):
            visits["own"].append(_Visit(span.pool, row, span.slots, span.distances))
            if span.source is not None:
                everything = np.zeros((len(span.tokens), span.source_length), np.float32)
                visits["source"].append(_Visit(span.source, row, span.slots, everything))
        layouts = {side: _lay_out(visits[side], own if side == "own" else self._source, device) for side in visits}
        tokens = torch.tensor([token for span in spans for token in span.tokens], device=device)
        positions = torch.tensor([position for span in spans for position in span.positions], device=device)
        return to_floats(stack(tokens, positions, _Memory(layouts)))


def to_floats(tensor: Tensor) -> Floats:
    return tensor.to("cpu", torch.float32).numpy()


def _lay_out(visits: list[_Visit], banks: _Banks, device: torch.device) -> list["_Layout"]:
    groups: defaultdict[Any, list[_Visit]] = defaultdict(list)
    for visit in visits:
        if visit.pool.bank is None:
            banks[max(visit.distances.shape[1], _SHORT).bit_length()].admit(visit.pool)
        groups[visit.pool.bank].append(visit)
    return [_Layout(bank, group, device) for bank, group in groups.items()]


class _Layout:
    """Where some rows of a pass sit in a bank, and in the padded [lanes, queries] grid that attention takes."""

    def __init__(self, bank: _Bank, visits: list[_Visit], device: torch.device) -> None:
        def joined(parts: Iterable[Integers]) -> Tensor:
            return torch.from_numpy(np.concatenate(list(parts))).to(device)

        lanes = [visit.pool.lane for visit in visits]
        self.bank, self.lanes = bank, slice(min(lanes), max(lanes) + 1)
        queries, self.extent = np.max([visit.distances.shape for visit in visits], axis=0).tolist()
        grid = np.full((self.lanes.stop - self.lanes.start, queries, self.extent), np.inf, np.float32)
        for pool, _, _, block in visits:
            grid[pool.lane - self.lanes.start, : block.shape[0], : block.shape[1]] = block
        self.distances = torch.from_numpy(grid).to(device)
        self.rows = joined(visit.row + np.arange(len(visit.slots)) for visit in visits)
        self.row_lanes = joined(np.full(len(visit.slots), visit.pool.lane) for visit in visits)
        self.row_slots = joined(visit.slots for visit in visits)
        self.cells = (self.row_lanes - self.lanes.start, joined(np.arange(len(visit.slots)) for visit in visits))
        self._masks: dict[float, tuple[Tensor | None, Tensor]] = {}

    def _mask(self, query: Tensor, key_heads: int, window: float, bias: Tensor | None) -> Tensor:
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

    def store(self, layer: int, name: str, rows: Tensor) -> None:
        stored = self.bank.reserve((layer, name), rows, self.lanes.stop, self.extent)
        stored[self.row_lanes, :, self.row_slots] = rows[self.rows]

    def attend(self, layer: int, query: Tensor, scale: float, window: float, bias: Tensor | None) -> Tensor:
        keys, values = (self.bank.tensors[layer, name][self.lanes, :, : self.extent] for name in ("key", "value"))
        (lanes, queries, _), (_, heads, size), (lane, place) = self.distances.shape, query.shape, self.cells
        grid = query.new_zeros(lanes, heads, queries, size)
        grid[lane, :, place] = query[self.rows]
        # Folding grouped heads into the query axis reads each key once; stock attention would copy it per head.
        mixed = functional.scaled_dot_product_attention(
            grid.view(lanes, keys.shape[1], -1, size),
            keys,
            values,
            attn_mask=self._mask(query, keys.shape[1], window, bias),
            scale=scale,
        )
        return mixed.reshape(lanes, heads, queries, -1)[lane, :, place]


@dataclass
class _Memory:
    layouts: dict[Side, list[_Layout]]

    def store(self, side: Side, layer: int, key: Tensor, value: Tensor) -> None:
        for layout in self.layouts[side]:
            layout.store(layer, "key", key)
            layout.store(layer, "value", value)

    def attend(self, side: Side, layer: int, query: Tensor, scale: float, window: float, bias: Tensor | None) -> Tensor:
        parts = [layout.attend(layer, query, scale, window, bias) for layout in self.layouts[side]]
        if len(parts) == 1:
            return parts[0]
        mixed = torch.cat(parts)
        return torch.empty_like(mixed).index_copy_(0, torch.cat([layout.rows for layout in self.layouts[side]]), mixed)
