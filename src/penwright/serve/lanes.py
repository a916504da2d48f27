"""How the orders for one model share its forward passes. A lane belongs to that model's thread."""

import dataclasses
import time
from collections import deque
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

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

type News = tuple[Order, Piece | Exception]

_STREAM_SECONDS = 0.04
"""Streams are fed this often: as smooth to a reader as a token at a time, and far cheaper where steps are quick."""
_OVERFLOW = 2
"""An order's first search may fill the batch this many times over, so that a large order keeps nobody waiting."""
_BATCHES_IN_TURN = 4
_GATHERING_SECONDS = 0.5
"""Orders wait this long at most for a running batch with their settings, and meanwhile gather into the next one."""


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
        self._waiting: dict[Order, deque[_Search]] = {}
        self._fed = 0.0

    @property
    def running(self) -> int:
        return len(self._running)

    @property
    def waiting(self) -> int:
        return sum(map(len, [*self._waiting.values()]))

    def admit(self, order: Order) -> None:
        jobs = self._model.plan(order.prompts, order.strategy, **order.options)
        lengths = [len(job.encoded.tokens) for job in jobs]
        self._limits.require("max_prompt_tokens", "The prompt's number of tokens", max(lengths), "prompt")
        order.prompt_tokens = sum(lengths)
        self._run = self._run or self._model.begin(self._find)
        body = order.body
        most = min(body.max_tokens or max(body.usual_tokens, body.min_tokens), self._limits.max_tokens)
        for job in jobs:
            job.rules = dataclasses.replace(job.rules, max_new_tokens=min(most, job.rules.max_new_tokens))
            for search in job.searches(self._run):
                readers = [
                    Reader(search, number, job.index * job.samples + sample, self._model.tokenizer)
                    for number, sample in enumerate(search.samples)
                ]
                self._waiting.setdefault(order, deque()).append(_Search(order, search.task, readers))

    def step(self) -> list[News]:
        self._drop_cancelled()
        self._fill()
        over = [self._running.pop(task) for task in self._batch.step()]
        if is_due := time.monotonic() >= self._fed + _STREAM_SECONDS:
            self._fed = time.monotonic()
        streams = (search for search in self._running.values() if search.order.body.stream)
        fed = [search for search in streams if is_due or not search.readers[0].has_begun]
        if not (self._running or self._waiting):
            self._run = None
        return [item for search in over + fed if not search.order.is_cancelled for item in search.news()]

    def _fill(self) -> None:
        served = {search.order for search in self._running.values()}
        if all(self._start(order, _OVERFLOW) for order in [*self._waiting] if order not in served):
            while self._waiting and self._start(next(iter(self._waiting)), 1):
                pass

    def _start(self, order: Order, capacity: float) -> bool:
        searches = self._waiting[order]
        if not self._batch.has_room(searches[0].task, capacity):
            return False
        search = searches.popleft()
        self._running[search.task] = search
        self._batch.add(search.task)
        if not searches:
            del self._waiting[order]
        return True

    def _drop_cancelled(self) -> None:
        gone = [search for order in [*self._waiting] if order.is_cancelled for search in self._waiting.pop(order)]
        for search in gone + [search for search in self._running.values() if search.order.is_cancelled]:
            search.task.end()


@dataclass
class _Texts:
    key: Hashable
    orders: list[Order]
    steps: Iterator[Generation | None]
    owners: Iterator[tuple[Order, int]]
    start: float = dataclasses.field(default_factory=time.monotonic)


class WholeTexts:
    """For a diffusion or style run, whose texts are written whole.

    Waiting orders with the same settings become one batch. Batches take turns step by step, so that a slow one does
    not hold up the others.
    """

    def __init__(self, model: DiffusionModel | StyleModel) -> None:
        self._model = model
        self._waiting: dict[Order, Hashable] = {}
        """With what the orders of one batch have in common."""
        self._running = deque[_Texts]()

    @property
    def running(self) -> int:
        return sum(len(texts.orders) for texts in self._running.copy())

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    def admit(self, order: Order) -> None:
        self._steps([order])
        order.prompt_tokens = sum(self._model.count_tokens(str(prompt)) for prompt in order.prompts)
        shared = tuple(item for item in order.options.items() if item[0] not in FOR_EACH_PROMPT)
        self._waiting[order] = (order.strategy, shared, order.options["control"] is None)

    def step(self) -> list[News]:
        self._waiting = {order: key for order, key in self._waiting.items() if not order.is_cancelled}
        self._running = deque(texts for texts in self._running if not all(one.is_cancelled for one in texts.orders))
        self._fill()
        if not self._running:
            return []
        texts = self._running[0]
        try:
            result = next(texts.steps)
        except Exception as error:
            return self._failed(self._running.popleft().orders, error)
        self._running.rotate(-1)
        if result is None:
            return []
        order, choice = next(texts.owners)
        if choice + 1 == order.choices:
            texts.orders.remove(order)
        return [(order, Piece(choice, result.text, result=result))]

    def _fill(self) -> None:
        gathering = {texts.key for texts in self._running if time.monotonic() < texts.start + _GATHERING_SECONDS}
        ready = [key for key in dict.fromkeys(self._waiting.values()) if key not in gathering]
        for key in ready[: _BATCHES_IN_TURN - len(self._running)]:
            orders = [order for order, own in self._waiting.items() if own == key]
            self._waiting = {order: own for order, own in self._waiting.items() if own != key}
            owners = [(order, choice) for order in orders for choice in range(order.choices)]
            self._running.append(_Texts(key, orders, self._steps(orders), iter(owners)))

    def _steps(self, orders: list[Order]) -> Iterator[Generation | None]:
        """This checks the orders, and computes nothing yet."""
        options: dict[str, Any] = {**orders[0].options}
        for name in FOR_EACH_PROMPT:
            each = [order.options.get(name) for order in orders for _ in order.prompts]
            if any(value is not None for value in each):
                options[name] = each
        prompts = [prompt for order in orders for prompt in order.prompts]
        return self._model.generate_in_steps(prompts, orders[0].strategy, **options)

    def _failed(self, orders: list[Order], error: Exception) -> list[News]:
        """Which order of a batch failed shows only when each runs alone."""
        if len(orders) == 1:
            return [(orders[0], error)]
        self._waiting |= {order: order for order in orders}
        return []
