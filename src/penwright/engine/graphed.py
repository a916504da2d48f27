"""The eager back end with each decoding step replayed from a CUDA graph.

A step of a small model is many short kernels, and Python launches them more slowly than a GPU runs them.
A graph fixes every shape and address, so steps are padded to a few sizes and the banks are kept from run to run.
It reads the weights where they lie, and so follows any change that is made to them in place.
"""

import itertools
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from penwright.engine.banks import Bank, Banks
from penwright.engine.cuda_graphs import Recorder
from penwright.engine.eager import EagerNetwork, Plan, Stack, to_floats
from penwright.engine.frontier import Floats
from penwright.engine.inference import inference
from penwright.engine.rowwise import RowwiseModel
from penwright.engine.shared import Span

_FEWEST_SLOTS = 128
_KEPT_GRAPHS = 64
_KEPT_SLOTS = 4096
"""An idle bank with more slots than this, over all its lanes, is freed once prompts are read into another."""


class _Graph(NamedTuple):
    inputs: list[Tensor]
    replay: Callable[[], Tensor]
    addresses: dict[Bank, object]

    def is_worth_keeping(self) -> bool:
        return all(
            bank.address is address and (bank.pools or bank.lanes * bank.slots <= _KEPT_SLOTS)
            for bank, address in self.addresses.items()
        )


class GraphedNetwork(EagerNetwork):
    """One serves all runs of a model, a pass at a time."""

    def __init__(self, model: Any) -> None:
        super().__init__(RowwiseModel(model))
        # A graph reads these addresses even after the model's owner has moved it elsewhere.
        self._weights = [tensor.detach() for tensor in itertools.chain(model.parameters(), model.buffers())]
        self._recorder = Recorder(model.device)
        self._graphs: OrderedDict[Hashable, _Graph] = OrderedDict()
        self._running = threading.Lock()

    def _run(self, stack: Stack, spans: Sequence[Span], own: Banks) -> Floats:
        # Prompts come in too many shapes to repay a recording.
        is_step = all(span.positions[0] == span.positions[-1] > 0 for span in spans)
        with self._running:
            states = self._step(spans) if is_step else super()._run(stack, spans, own)
            if not is_step and own is self._own:
                self._forget()
            if not np.isfinite(states).all():
                # No mask hides a key that is not a number, so later prompts must not inherit these lanes.
                self._own.clear()
                self._source.clear()
            return states

    @inference()
    def _step(self, spans: Sequence[Span]) -> Floats:
        plan, rows = self._plan(spans, self._own, _rounded_grid, _room), sum(len(span.tokens) for span in spans)
        # The extra rows repeat the last, so they write nothing new into the banks.
        padded = np.minimum(np.arange(_power_of_two(rows)), rows - 1)
        arrays = [array.take(padded, axis=1, mode="clip") if array.ndim == 2 else array for array in plan.inputs]
        graph = self._graph(plan, [torch.from_numpy(array) for array in arrays])
        return to_floats(graph.replay()[:rows])

    def _graph(self, plan: Plan, inputs: Sequence[Tensor]) -> _Graph:
        """The graph for these shapes and banks, with the inputs copied in."""
        addresses = {bank: bank.address for _, bank, _ in plan.places}
        key = (*(tensor.shape for tensor in inputs), *addresses.values(), torch.backends.cuda.matmul.fp32_precision)
        if key in self._graphs:
            self._graphs.move_to_end(key)
            for fixed, tensor in zip(self._graphs[key].inputs, inputs, strict=True):
                fixed.copy_(tensor, non_blocking=True)
        else:
            moved = [tensor.to(self._model.device) for tensor in inputs]
            replay = self._recorder.record(lambda: plan.run(self._model.decode, moved))
            self._graphs[key] = _Graph(moved, replay, addresses)
            if len(self._graphs) > _KEPT_GRAPHS:
                self._graphs.popitem(last=False)
        return self._graphs[key]

    def _forget(self) -> None:
        """Only its graphs hold an idle bank, so it goes with them."""
        self._graphs = OrderedDict((key, graph) for key, graph in self._graphs.items() if graph.is_worth_keeping())


def _rounded_grid(lanes: range, queries: int, extent: int) -> tuple[range, int, int]:
    count, extent = _room(lanes.stop, extent)
    return range(count), _power_of_two(queries), extent


def _room(lanes: int, slots: int) -> tuple[int, int]:
    return _half_octave(lanes), _half_octave(max(slots, _FEWEST_SLOTS))


def _power_of_two(size: int) -> int:
    return 1 << (size - 1).bit_length()


def _half_octave(size: int) -> int:
    """The next of 1, 2, 3, 4, 6, 8, 12 and so on: finer steps, for the sizes that cost memory."""
    power = _power_of_two(size)
    return power * 3 // 4 if size <= power * 3 // 4 else power
