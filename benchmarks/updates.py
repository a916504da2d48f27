"""Times training runs that take turns, one update each, so that a change in the machine's speed falls on all alike."""

import contextlib
import json
import os
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence

import harness

UNCOUNTED = 2
"""The first updates allocate memory."""


def race(commands: Mapping[str, Sequence[str]], turns: int, threads: int) -> dict[str, dict[str, float]]:
    """Each worker's tokens and seconds over the counted updates, and its peak memory."""
    with contextlib.ExitStack() as stack:
        workers = {name: stack.enter_context(harness.Worker(*one, threads=threads)) for name, one in commands.items()}
        found = [{name: worker() for name, worker in workers.items()} for _ in range(UNCOUNTED + turns)][UNCOUNTED:]
    return {
        name: found[-1][name] | {key: sum(turn[name][key] for turn in found) for key in ("tokens", "seconds")}
        for name in commands
    }


class Turns:
    """The worker's side. Its process ends when no more updates are asked for."""

    def __init__(self, device: str = "cpu") -> None:
        self._replies, sys.stdout, self._on_gpu = sys.stdout, sys.stderr, device != "cpu"
        self.folder = tempfile.TemporaryDirectory()
        self._wait()

    def report(self, tokens: int) -> None:
        import torch

        if self._on_gpu:
            torch.cuda.synchronize()
        seconds = time.perf_counter() - self._start
        peak = torch.cuda.max_memory_allocated() / 1e6 if self._on_gpu else harness.memory("VmHWM")
        print(json.dumps({"tokens": tokens, "seconds": seconds, "peak": peak}), file=self._replies, flush=True)
        self._wait()

    def train(self, objective: str, steps: int, **options: object) -> None:
        """`penwright.train`, which validates and saves nothing within the steps."""
        import penwright as pw

        watcher = pw.Watcher()
        watcher.step = lambda row, _: self.report(row["tokens"])
        options |= {"steps": steps + 1, "save_every": steps + 1, "hold_out": 0}
        pw.train(objective, out=self.folder.name, watcher=watcher, **options)

    def _wait(self) -> None:
        if not sys.stdin.readline():
            self.folder.cleanup()
            os._exit(0)
        self._start = time.perf_counter()
