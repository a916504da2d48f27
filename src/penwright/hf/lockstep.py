"""Runs penwright's searches in step, because transformers' processors and criteria take a whole batch at a time."""

import sys
from collections.abc import Coroutine, Generator, Iterable, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, cast

import numpy as np

from penwright.decoding import scheduler
from penwright.decoding.text import Detokenizer
from penwright.decoding.tree import Host, Rules, Tree
from penwright.engine.frontier import Branches, Frontier, Growth
from penwright.hf.engines import frontier_for
from penwright.hf.request import Request


@dataclass
class Pause:
    """A search awaits this to show `value` to the caller of `Lockstep.advance`, and to wait for the next such call."""

    value: Any
    method = "pause"
    """No frontier has this method, so the scheduler leaves the search waiting."""

    def __await__(self) -> Generator[Any]:
        yield self


class Lockstep:
    """One search for each prompt. Closing it frees their keys and values."""

    def __init__(self, searches: Iterable[Coroutine[Any, Any, Any]]) -> None:
        self._tasks = [scheduler.Task(search, load=1) for search in searches]

    def advance(self, prompts: Sequence[int]) -> None:
        """Run these prompts' searches, in shared forward passes, until each pauses again or ends."""
        tasks, batch = [self._tasks[prompt] for prompt in prompts], scheduler.Batch[Any]()
        for task in tasks:
            batch.add(task)
        while any(task.call and task.call.method != Pause.method for task in tasks):
            batch.step()
        for task in tasks:
            if task.error:
                raise task.error

    def shown(self, prompt: int) -> Any:
        """The value of the pause at which this prompt's search waits."""
        return cast(Pause, self._tasks[prompt].call).value

    def close(self) -> None:
        for task in self._tasks:
            task.end()


def plant[OwnTree: Tree](request: Request, kind: type[OwnTree], end_tokens: tuple[int, ...] = ()) -> list[OwnTree]:
    """A tree for each prompt. They have no limit or filter of their own: those come from the request."""
    start = request.openings[0][0] if request.has_encoder else None
    frontier = frontier_for(request.model, start)
    if request.has_encoder and len(request.openings[0]) > 1:
        frontier = _Prefixed(frontier, [opening[1:] for opening in request.openings])
    # Nothing here is ever read as text.
    detokenizer = Detokenizer(SimpleNamespace(decode=lambda tokens, **options: ""))
    host = cast(Host, SimpleNamespace(frontier=frontier, detokenizer=detokenizer))
    rules = Rules(max_new_tokens=sys.maxsize, end_tokens=end_tokens, start_token=start)
    return [kind(host, prompt, rules) for prompt in request.prompts]


class _Prefixed:
    """Has the decoder read the caller's `decoder_input_ids` as part of the prompts, which all start together."""

    def __init__(self, frontier: Frontier, prefixes: Sequence[Sequence[int]]) -> None:
        self._frontier, self._prefixes = frontier, prefixes
        self.extend, self.logits = frontier.extend, frontier.logits

    def start(self, prompts: Sequence[Sequence[int]]) -> list[Branches]:
        started = self._frontier.start(prompts)
        for tokens in zip(*self._prefixes, strict=True):
            self.extend([Growth(branches, [0], [token]) for branches, token in zip(started, tokens, strict=True)])
            for branches in started:
                branches.prompt_states = np.concatenate([branches.prompt_states, branches.states])
        return started
