"""Runs many searches at once. Each is a coroutine that awaits the model, and all that wait share one call to it."""

from collections import defaultdict
from collections.abc import Coroutine, Generator, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar, get_args

from penwright.engine.frontier import Frontier

Method = Literal["start", "extend", "logits"]
_Result = TypeVar("_Result")


@dataclass(slots=True)
class Call:
    """Awaiting this adds `item` to the next batched call of a frontier's method, and gives its share of the result."""

    frontier: Frontier
    method: Method
    item: Any

    def __await__(self) -> Generator["Call", Any, Any]:
        return (yield self)


@dataclass(eq=False)
class Task(Generic[_Result]):
    search: Coroutine[Call, Any, _Result]
    load: float
    """The share of a full batch that it takes up."""
    call: Call | None = None
    result: _Result | None = None

    def resume(self, answer: Any = None) -> None:
        try:
            self.call = self.search.send(answer)
        except StopIteration as finished:
            self.call, self.result = None, finished.value


def run(tasks: Iterable[Task[_Result]]) -> Iterator[list[Task[_Result]]]:
    """Yield after every step, with the tasks that finished in it. Waiting tasks take the room that those leave."""
    waiting = iter(tasks)
    upcoming = next(waiting, None)
    active: list[Task[_Result]] = []
    try:
        while active or upcoming:
            load = sum(task.load for task in active)
            # Reading prompts takes a pass of its own, so room is left to build up and several are read together.
            if load <= 0.75:
                while upcoming and (not active or load + upcoming.load <= 1 + 1e-9):
                    upcoming.resume()
                    active.append(upcoming)
                    load, upcoming = load + upcoming.load, next(waiting, None)
            step(active)
            finished = [task for task in active if task.call is None]
            active = [task for task in active if task.call is not None]
            yield finished
    finally:
        for task in [*active, upcoming] if upcoming else active:
            task.search.close()


def step(tasks: list[Task[_Result]]) -> None:
    """Answer the waiting calls, in the order in which a search makes them, so that searches fall into step."""
    for method in get_args(Method):
        groups: defaultdict[Frontier, list[tuple[Task[_Result], Any]]] = defaultdict(list)
        for task in tasks:
            if task.call is not None and task.call.method == method:
                groups[task.call.frontier].append((task, task.call.item))
        for frontier, group in groups.items():
            answers = getattr(frontier, method)([item for _, item in group]) or [None] * len(group)
            for (task, _), answer in zip(group, answers, strict=True):
                task.resume(answer)
