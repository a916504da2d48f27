"""From checked prompts to results: splits jobs into searches, runs them, and puts their results back in order."""

import hashlib
import secrets
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from penwright.decoding import scheduler
from penwright.decoding.scheduler import Task
from penwright.decoding.strategy import Strategy
from penwright.decoding.tree import Host, Rules, Tree
from penwright.prompts import Encoded
from penwright.records import Generation, Prompt

BATCH_ROWS = 128
BATCH_SLOTS = 16_384
"""A default batch is full at this many hypotheses or this many cached tokens, whichever comes first."""


class Run(Host, Protocol):
    @property
    def settings(self) -> Mapping[str, Any]:
        """The model's part of each result's settings."""


class Search(NamedTuple):
    """Some of a job's samples, which are found together."""

    task: Task[list[Generation]]
    tree: Tree
    samples: range


@dataclass
class Job:
    """Everything that decides one prompt's results."""

    index: int
    prompt: Prompt
    encoded: Encoded
    strategy: Strategy
    rules: Rules
    seed: int | None
    samples: int

    def __post_init__(self) -> None:
        if self.seed is None:
            self.seed = fresh_seed()

    @property
    def answers(self) -> bool:
        """Whether the text is a reply to the prompt, as opposed to running on from it."""
        return self.encoded.chat or self.rules.start_token is not None

    def searches(self, run: Run, batch_size: int | None = None) -> Iterator[Search]:
        for first in range(0, self.samples, self.strategy.samples_per_search):
            samples = range(first, min(first + self.strategy.samples_per_search, self.samples))
            tree = Tree(run, self.encoded.tokens, self.rules, continues=not self.answers)
            load = 1 / batch_size if batch_size else self._load(len(samples))
            yield Search(Task(self._search(run, tree, samples), load), tree, samples)

    def _load(self, samples: int) -> float:
        rows = self.strategy.rows(samples)
        # Beams and candidates soon share their past, whereas random rows each keep their own.
        lines = rows if self.strategy.is_random else samples
        return max(rows / BATCH_ROWS, (len(self.encoded.tokens) + lines * self.rules.max_new_tokens) / BATCH_SLOTS)

    async def _search(self, run: Run, tree: Tree, samples: range) -> list[Generation]:
        try:
            found = await self.strategy.search(tree, [*sample_randoms(self.seed, self.encoded.tokens, samples)])
        finally:
            tree.close()
        if len(found) != len(samples) or not all(hypothesis.stop_reason for hypothesis in found):
            raise TypeError(f"{type(self.strategy).__name__}.search must return {len(samples)} finished hypotheses.")
        return [
            Generation(
                id=self.index,
                prompt=self.prompt,
                text=tree.text(hypothesis),
                tokens=list(hypothesis.tokens),
                stop_reason=hypothesis.stop_reason or "length",
                settings=self._settings(run, sample),
                logprobs=list(hypothesis.logprobs) if self.rules.logprobs else None,
                candidates=list(hypothesis.candidates) if self.rules.candidates else None,
                score=hypothesis.score,
            )
            for sample, hypothesis in zip(samples, found, strict=True)
        ]

    def _settings(self, run: Run, sample: int) -> dict[str, Any]:
        rules = self.rules
        return {
            **run.settings,
            "strategy": self.strategy.spec,
            "max_new_tokens": rules.max_new_tokens,
            "min_new_tokens": rules.min_new_tokens,
            "stop": list(rules.stop),
            "end_tokens": list(rules.end_tokens),
            "chat": self.encoded.chat,
            "answers": self.answers,
            "seed": self.seed if self.strategy.is_random else None,
            "sample": sample,
        }


def fresh_seed() -> int:
    return secrets.randbits(48)


def sample_randoms(seed: int | None, prompt: Sequence[Any], samples: range) -> Iterator[np.random.Generator]:
    """A function of the seed, the prompt and the sample's number: never of the prompt's place or neighbours."""
    digest = hashlib.sha256(repr((seed, prompt)).encode()).digest()
    return (np.random.default_rng([int.from_bytes(digest), sample]) for sample in samples)


def run_jobs(run: Run, jobs: Sequence[Job], batch_size: int | None) -> Iterator[Generation]:
    order: dict[Task[list[Generation]], None] = {}

    def tasks() -> Iterator[Task[list[Generation]]]:
        for job in jobs:
            for search in job.searches(run, batch_size):
                order[search.task] = None
                yield search.task

    for _ in scheduler.run(tasks()):
        while order and (results := (oldest := next(iter(order))).result) is not None:
            del order[oldest]
            yield from results
