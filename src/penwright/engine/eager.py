"""The shared cache in plain torch: for any device, for live weights, and until the compiled kernels are ready."""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from penwright.engine.banks import Bank, BankMemory, Banks, Layout, Pool, Room, Visit, by_bank, lay_out
from penwright.engine.frontier import Floats, Integers
from penwright.engine.inference import inference
from penwright.engine.rowwise import Memory, RowwiseModel, Side
from penwright.engine.shared import Span

type Stack = Callable[[Tensor, Tensor, Memory], Tensor]
type Grid = Callable[[range, int, int], tuple[range, int, int]]
"""From the lanes, the queries and the extent that a layout needs to those that it is given."""


def to_floats(tensor: Tensor) -> Floats:
    return tensor.float().cpu().numpy()


class Plan(NamedTuple):
    """One pass, as arrays that are still on the CPU."""

    inputs: list[Integers | Floats]
    """The tokens and positions as [2, rows], then the cells and the distances of each layout."""
    places: list[tuple[Side, Bank, int]]
    """Each layout's side, bank and first lane."""

    def run(self, stack: Stack, inputs: Sequence[Tensor]) -> Tensor:
        layouts: dict[Side, list[Layout]] = {"own": [], "source": []}
        for (side, bank, first_lane), cells, distances in zip(self.places, inputs[1::2], inputs[2::2], strict=True):
            layouts[side].append(Layout(bank, first_lane, cells, distances))
        tokens, positions = inputs[0]
        return stack(tokens, positions, BankMemory(layouts))


class EagerNetwork:
    def __init__(self, model: RowwiseModel) -> None:
        self._model = model
        self._own, self._source = Banks(), Banks()

    def new_pool(self) -> Pool:
        return Pool()

    def encode(self, spans: Sequence[Span]) -> Floats:
        return self._run(self._model.encode, spans, Banks())

    def decode(self, spans: Sequence[Span]) -> Floats:
        return self._run(self._model.decode, spans, self._own)

    def head(self, states: Floats) -> Floats:
        logits = self.head_on_device(states)
        if not logits.is_cuda:
            return to_floats(logits)
        # Logits are megabytes a step and soon dropped, so torch's cache of page-locked memory serves them well.
        return torch.empty(logits.shape, dtype=torch.float32, pin_memory=True).copy_(logits.float()).numpy()

    @inference()
    def head_on_device(self, states: Floats) -> Tensor:
        return self._model.head(torch.from_numpy(states).to(self._model.device).to(self._model.dtype))

    @inference()
    def _run(self, stack: Stack, spans: Sequence[Span], own: Banks) -> Floats:
        plan = self._plan(spans, own, _tight_grid, _spare_slots)
        return to_floats(plan.run(stack, [torch.from_numpy(array).to(self._model.device) for array in plan.inputs]))

    def _plan(self, spans: Sequence[Span], own: Banks, grid: Grid, room: Room) -> Plan:
        visits: dict[Side, list[Visit]] = {"own": [], "source": []}
        first_rows = itertools.accumulate((len(span.tokens) for span in spans), initial=0)
        for span, row in zip(spans, first_rows, strict=False):
            visits["own"].append(Visit(span.pool, row, span.slots, span.distances))
            if span.source is not None:
                everything = np.zeros((len(span.tokens), span.source_length), np.float32)
                visits["source"].append(Visit(span.source, row, span.slots, everything))
        tokens = [token for span in spans for token in span.tokens]
        plan = Plan([np.array([tokens, [position for span in spans for position in span.positions]], np.int64)], [])
        for side in visits:
            for bank, group in by_bank(visits[side], own if side == "own" else self._source).items():
                used = [visit.pool.lane for visit in group]
                queries, extent = map(max, zip(*(visit.distances.shape for visit in group), strict=True))
                lanes, queries, extent = grid(range(min(used), max(used) + 1), queries, extent)
                bank.reserve(lanes.stop, extent, room)
                plan.inputs.extend(lay_out(group, lanes, queries, extent))
                plan.places.append((side, bank, lanes.start))
        return plan


def _tight_grid(lanes: range, queries: int, extent: int) -> tuple[range, int, int]:
    return lanes, queries, extent


def _spare_slots(lanes: int, slots: int) -> tuple[int, int]:
    return lanes, slots + max(32, slots // 4)
