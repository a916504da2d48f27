"""Keys and values as torch tensors, padded so that one call attends for many prompts."""

import itertools
import weakref
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from penwright.engine.frontier import Floats, Integers
from penwright.engine.rowwise import Side

_SHORT = 63
"""Prompts up to this length all count as alike."""

type Room = Callable[[int, int], tuple[int, int]]
"""From the lanes and slots that a bank needs to those that it is given."""


class Bank:
    """Keys and values as [lanes, heads, slots, head size] per layer. Each prompt has a lane."""

    def __init__(self) -> None:
        self.pools: weakref.WeakValueDictionary[int, Pool] = weakref.WeakValueDictionary()
        self.tensors: dict[tuple[int, str], Tensor] = {}
        self.lanes = self.slots = 0
        self.address = object()
        """Changes when the tensors move."""

    def admit(self, pool: Pool) -> None:
        pool.bank, pool.lane = self, next(lane for lane in itertools.count() if lane not in self.pools)
        self.pools[pool.lane] = pool

    def reserve(self, lanes: int, slots: int, room: Room) -> None:
        """Growing one way gives up what no prompt uses the other way, so that a bank can outlive many runs."""
        if lanes <= self.lanes and slots <= self.slots:
            return
        pools = list(self.pools.values())
        lanes, slots = room(max(pool.lane for pool in pools) + 1, max(pool.extent for pool in pools))
        # If memory runs out halfway, only what both sizes have is left in every tensor.
        self.address, self.lanes, self.slots = object(), min(lanes, self.lanes), min(slots, self.slots)
        for name, old in self.tensors.items():
            self.tensors[name] = functional.pad(old, (0, 0, 0, slots - old.shape[2], 0, 0, 0, lanes - old.shape[0]))
        self.lanes, self.slots = lanes, slots

    def tensor(self, name: tuple[int, str], rows: Tensor) -> Tensor:
        if name not in self.tensors:
            self.tensors[name] = rows.new_zeros(self.lanes, rows.shape[1], self.slots, rows.shape[2])
        return self.tensors[name]


@dataclass(eq=False)
class Pool:
    """A prompt's claim on one lane of a bank, which lapses with this object."""

    bank: Bank | None = None
    lane: int = 0
    extent: int = 0


class Banks(weakref.WeakValueDictionary[int, Bank]):
    """A bank pads its lanes to the longest, so prompts share one only with others of about their length.

    It is freed with its last pool, unless something else holds it.
    """

    def for_length(self, length: int) -> Bank:
        return self.setdefault(max(length, _SHORT).bit_length(), Bank())


class Visit(NamedTuple):
    """One span's use of a pool, and its first row in the pass."""

    pool: Pool
    row: int
    slots: Integers
    distances: Floats


def by_bank(visits: Sequence[Visit], banks: Banks) -> dict[Bank, list[Visit]]:
    """A pool's first visit gives it a lane. The banks come in the same order whatever that of the visits."""
    groups: defaultdict[Bank, list[Visit]] = defaultdict(list)
    for visit in visits:
        pool, extent = visit.pool, visit.distances.shape[1]
        if pool.bank is None:
            banks.for_length(extent).admit(pool)
        assert pool.bank is not None
        pool.extent = extent
        groups[pool.bank].append(visit)
    return {bank: groups[bank] for bank in sorted(groups, key=id)}


def lay_out(visits: Sequence[Visit], lanes: range, queries: int, extent: int) -> tuple[Integers, Floats]:
    """The `cells` and `distances` of a `Layout`."""
    distances = np.full((len(lanes), queries, extent), np.inf, np.float32)
    for pool, _, _, block in visits:
        distances[pool.lane - lanes.start, : block.shape[0], : block.shape[1]] = block
    counts = [len(visit.slots) for visit in visits]
    first_rows, lane = np.array([(visit.row, visit.pool.lane - lanes.start) for visit in visits]).repeat(counts, 0).T
    place = np.concatenate([np.arange(count) for count in counts])
    return np.stack([first_rows + place, lane, place, np.concatenate([visit.slots for visit in visits])]), distances


class Layout:
    """Where some rows of a pass sit in a bank, and in the padded [lanes, queries] grid that attention takes."""

    def __init__(self, bank: Bank, first_lane: int, cells: Tensor, distances: Tensor) -> None:
        """`cells` is [4, rows]: each one's row in the pass, lane, place among that lane's queries, and slot.

        `distances` is [lanes, queries, extent].
        """
        self.bank, self.distances = bank, distances
        self.rows, self._lane, self._place, self._slot = cells
        self._lanes = slice(first_lane, first_lane + len(distances))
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
        self.bank.tensor((layer, name), rows)[self._lanes][self._lane, :, self._slot] = rows[self.rows]

    def attend(self, layer: int, query: Tensor, scale: float, window: float, bias: Tensor | None) -> Tensor:
        (lanes, queries, extent), (_, heads, size) = self.distances.shape, query.shape
        keys, values = (self.bank.tensors[layer, name][self._lanes, :, :extent] for name in ("key", "value"))
        grid = query.new_zeros(lanes, heads, queries, size)
        grid[self._lane, :, self._place] = query[self.rows]
        # Folding grouped heads into the query axis reads each key once; stock attention would copy it per head.
        mixed = functional.scaled_dot_product_attention(
            grid.view(lanes, keys.shape[1], -1, size),
            keys,
            values,
            attn_mask=self._mask(query, keys.shape[1], window, bias),
            scale=scale,
        )
        return mixed.reshape(lanes, heads, queries, -1)[self._lane, :, self._place]


@dataclass
class BankMemory:
    layouts: dict[Side, list[Layout]]

    def store(self, side: Side, layer: int, key: Tensor, value: Tensor) -> None:
        for layout in self.layouts[side]:
            layout.store(layer, "key", key)
            layout.store(layer, "value", value)

    def attend(self, side: Side, layer: int, query: Tensor, scale: float, window: float, bias: Tensor | None) -> Tensor:
        parts = [layout.attend(layer, query, scale, window, bias) for layout in self.layouts[side]]
        if len(parts) == 1:
            return parts[0]
        mixed, rows = torch.cat(parts), torch.cat([layout.rows for layout in self.layouts[side]])
        return mixed.new_zeros(len(query), *mixed.shape[1:]).index_copy_(0, rows, mixed)
