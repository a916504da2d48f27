"""Runs many searches at once. Each is a coroutine that awaits the model, and all that wait share one call to it."""

from collections import defaultdict
from collections.abc import Callable, Coroutine, Generator, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, get_args

from penwright.engine.frontier import Frontier

Method = Literal["start", "extend", "logits"]


@dataclass(slots=True)
class Call:
    """Awaiting this adds `item` to the next batched call of a frontier's method, and gives its share of the result."""

    frontier: Frontier
    method: Method
    item: Any

    def __await__(self) -> Generator[Call, Any, Any]:
        return (yield self)


@dataclass(eq=False)
class Task[Result]:
    search: Coroutine[Call, Any, Result]
    load: float
    """The share of a full batch that it takes up."""
    call: Call | None = None
    result: Result | None = None
    error: Exception | None = None
    """Kept instead of raised, so that one search's failure need not end the others."""

    def resume(self, answer: Any = None) -> None:
        try:
            self.call = self.search.send(answer)
        except StopIteration as finished:
            self.call, self.result = None, finished.value
        except Exception as error:
            self.end(error)

    def end(self, error: Exception | None = None) -> None:
        """Give the search up, which frees its keys and values."""
        self.search.close()
        self.call, self.error = None, error


class Batch[Result]:
    """The tasks that share forward passes. They join and leave between steps."""

    def __init__(self) -> None:
        self.tasks: list[Task[Result]] = []
        self.load = 0.0

    def has_room(self, task: Task[Result], capacity: float = 1) -> bool:
        return not self.tasks or self.load + task.load <= capacity + 1e-9

    def add(self, task: Task[Result]) -> None:
        task.resume()
        self.tasks.append(task)
        self.load += task.load

    def step(self) -> list[Task[Result]]:
        """Returns the tasks that leave. Calls are answered in a search's own order, so that searches fall into step."""
        for method in get_args(Method):
            groups: defaultdict[Frontier, list[Task[Result]]] = defaultdict(list)
            for task in self.tasks:
                if task.call is not None and task.call.method == method:
                    groups[task.call.frontier].append(task)
            for frontier, group in groups.items():
                _answer(getattr(frontier, method), group)
        over = [task for task in self.tasks if task.call is None]
        self.tasks = [task for task in self.tasks if task.call is not None]
        self.load = sum(task.load for task in self.tasks)
        return over


def run[Result](tasks: Iterable[Task[Result]]) -> Iterator[None]:
    """Yield after every step, and raise the first failure. Waiting tasks take the room that finished ones leave."""
    waiting, batch = iter(tasks), Batch[Result]()
    upcoming = next(waiting, None)
    try:
        while batch.tasks or upcoming:
            # Reading prompts takes a pass of its own, so room is left to build up and several are read together.
            if batch.load <= 0.75:
                while upcoming and batch.has_room(upcoming):
                    batch.add(upcoming)
                    upcoming = next(waiting, None)
            for task in batch.step():
                if task.error:
                    raise task.error
            yield
    finally:
        for task in [*batch.tasks, upcoming] if upcoming else batch.tasks:
            task.end()


def _answer[Result](method: Callable[[list[Any]], list[Any] | None], tasks: list[Task[Result]]) -> None:
    try:
        answers = method([task.call.item for task in tasks if task.call]) or [None] * len(tasks)
    except Exception as error:
        for task in tasks:
            task.end(error)
    else:
        for task, answer in zip(tasks, answers, strict=True):
            task.resume(answer)
