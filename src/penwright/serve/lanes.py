"""How the orders for one model share its forward passes. A lane belongs to that model's thread."""

import dataclasses
import time
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

from penwright.decoding.jobs import Run
from penwright.decoding.scheduler import Batch, Task
from penwright.diffusion_model import DiffusionModel
from penwright.model import Model
from penwright.options import FOR_EACH_PROMPT
from penwright.records import Generation
from penwright.serve.limits import Limits
from penwright.serve.orders import Order
from penwright.serve.pieces import Piece, Reader
from penwright.style_model import StyleModel

News: TypeAlias = tuple[Order, Piece | Exception]

_STREAM_SECONDS = 0.04
"""Streams are fed this often: as smooth to a reader as a token at a time, and far cheaper where steps are quick."""
_BATCHES_IN_TURN = 4


class Lane(Protocol):
    @property
    def running(self) -> int: ...

    @property
    def waiting(self) -> int: ...

    def admit(self, order: Order) -> None:
        """Raises if the model cannot take the order."""

    def step(self) -> list[News]: ...


@dataclass
class _Search:
    order: Order
    task: Task[list[Generation]]
    readers: list[Reader]

    def news(self) -> list[News]:
        if self.task.error:
            self.order.is_cancelled = True
            return [(self.order, self.task.error)]
        return [(self.order, piece) for reader in self.readers if (piece := reader.read())]


class SharedSteps:
    """For a generator: searches of any strategies join and leave one batch between its steps."""

    def __init__(self, model: Model, find: Callable[[str], Model], limits: Limits) -> None:
        self._model, self._find, self._limits = model, find, limits
        self._run: Run | None = None
        self._batch = Batch[list[Generation]]()
        self._running: dict[Task[list[Generation]], _Search] = {}
        self._waiting: deque[_Search] = deque()
        self._fed = 0.0

    @property
    def running(self) -> int:
        return len(self._running)

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    def admit(self, order: Order) -> None:
        jobs = self._model.plan(order.prompts, order.strategy, **order.options)
        lengths = [len(job.encoded.tokens) for job in jobs]
        self._limits.require("max_prompt_tokens", "The prompt's number of tokens", max(lengths), "prompt")
        order.prompt_tokens = sum(lengths)
        self._run = self._run or self._model.begin(self._find)
        for job in jobs:
            # A default length may be more than the limit.
            most = min(job.rules.max_new_tokens, self._limits.max_tokens)
            job.rules = dataclasses.replace(job.rules, max_new_tokens=most)
            for search in job.searches(self._run):
                readers = [
                    Reader(search, number, job.index * job.samples + sample, self._model.tokenizer)
                    for number, sample in enumerate(search.samples)
                ]
                self._waiting.append(_Search(order, search.task, readers))

    def step(self) -> list[News]:
        self._drop_cancelled()
        while self._waiting and self._batch.has_room(self._waiting[0].task):
            search = self._waiting.popleft()
            self._running[search.task] = search
            self._batch.add(search.task)
        over = [self._running.pop(task) for task in self._batch.step()]
        if is_due := time.monotonic() >= self._fed + _STREAM_SECONDS:
            self._fed = time.monotonic()
        streams = (search for search in self._running.values() if search.order.body.stream)
        fed = [search for search in streams if is_due or not search.readers[0].has_begun]
        if not (self._running or self._waiting):
            self._run = None
        return [item for search in over + fed if not search.order.is_cancelled for item in search.news()]

    def _drop_cancelled(self) -> None:
        for search in (*self._running.values(), *self._waiting):
            if search.order.is_cancelled:
                search.task.end()
        self._waiting = deque(search for search in self._waiting if not search.order.is_cancelled)


@dataclass
class _Texts:
    orders: list[Order]
    steps: Iterator[Generation | None]
    owners: Iterator[tuple[Order, int]]


class WholeTexts:
    """For a diffusion or style run, whose texts are written whole.

    Waiting orders with the same settings become one batch. Batches with different settings take turns step by step,
    so that a slow sampler does not hold up the others.
    """

    def __init__(self, model: DiffusionModel | StyleModel) -> None:
        self._model = model
        self._waiting: dict[Hashable, list[Order]] = {}
        self._running = OrderedDict[Hashable, _Texts]()

    @property
    def running(self) -> int:
        return sum(len(texts.orders) for texts in [*self._running.values()])

    @property
    def waiting(self) -> int:
        return sum(map(len, [*self._waiting.values()]))

    def admit(self, order: Order) -> None:
        self._begin([order])
        order.prompt_tokens = sum(self._model.count_tokens(str(prompt)) for prompt in order.prompts)
        shared = tuple(item for item in order.options.items() if item[0] not in FOR_EACH_PROMPT)
        self._waiting.setdefault((order.strategy, shared), []).append(order)

    def step(self) -> list[News]:
        for key in [key for key in self._waiting if key not in self._running]:
            if len(self._running) < _BATCHES_IN_TURN:
                self._running[key] = self._begin([order for order in self._waiting.pop(key) if not order.is_cancelled])
        key, texts = next(iter(self._running.items()))
        try:
            if all(order.is_cancelled for order in texts.orders):
                del self._running[key]
                return []
            result = next(texts.steps)
        except Exception as error:
            del self._running[key]
            return self._failed(texts.orders, error)
        self._running.move_to_end(key)
        if result is None:
            return []
        order, choice = next(texts.owners)
        if choice + 1 == order.choices:
            texts.orders.remove(order)
        return [(order, Piece(choice, result.text, result=result))]

    def _begin(self, orders: list[Order]) -> _Texts:
        if not orders:
            return _Texts([], iter(()), iter(()))
        options: dict[str, Any] = {**orders[0].options}
        for name in FOR_EACH_PROMPT:
            each = [order.options.get(name) for order in orders for _ in order.prompts]
            if any(value is not None for value in each):
                options[name] = each
        prompts = [prompt for order in orders for prompt in order.prompts]
        steps = self._model.generate_in_steps(prompts, orders[0].strategy, **options)
        return _Texts(orders, steps, iter([(order, choice) for order in orders for choice in range(order.choices)]))

    def _failed(self, orders: list[Order], error: Exception) -> list[News]:
        """Which order of a batch failed shows only when each runs alone."""
        if len(orders) == 1:
            return [(orders[0], error)]
        self._waiting |= {order: [order] for order in orders}
        return []
