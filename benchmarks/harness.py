"""Runs contestants in their own processes and environments, in alternating turns, and reports medians.

Workers import this file too, so it uses the standard library alone.
"""

import argparse
import json
import os
import platform
import resource
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

HERE = Path(__file__).parent


def arguments(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, help="a folder with wikitext/ and multi30k/ (see docs/benchmarks.md)")
    parser.add_argument("--peers", default=str(HERE.parent / ".peers/bin/python"), help="the peers' Python")
    parser.add_argument("--llama-server", default=shutil.which("llama-server"), help="llama.cpp's, if not on the PATH")
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    return parser


def environment(threads: int, **extra: str) -> dict[str, str]:
    quiet = {"HF_HUB_DISABLE_PROGRESS_BARS": "1", "TRANSFORMERS_VERBOSITY": "error", "PYTHONWARNINGS": "ignore"}
    quiet["TQDM_DISABLE"] = "1"
    return os.environ | quiet | {"OMP_NUM_THREADS": str(threads)} | extra


class Worker:
    """A script that has loaded its model and answers requests through `serve`."""

    def __init__(self, python: str, script: str, *script_arguments: str, threads: int) -> None:
        command = [python, str(HERE / script), *script_arguments]
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=environment(threads))

    def __call__(self, **request: Any) -> Any:
        assert self._process.stdin
        assert self._process.stdout
        print(json.dumps(request), file=self._process.stdin, flush=True)
        if not (answer := self._process.stdout.readline()):
            raise SystemExit(f"{self._process.args!r:.200} failed.")
        return json.loads(answer)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.communicate()


def serve(answer: Callable[..., Any]) -> None:
    """The worker's side: call `answer` with each request's keywords. What libraries print goes to standard error."""
    replies, sys.stdout = sys.stdout, sys.stderr
    for line in sys.stdin:
        print(json.dumps(answer(**json.loads(line))), file=replies, flush=True)


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


class Cost(NamedTuple):
    seconds: float
    peak: float
    """Resident megabytes."""


def cost(command: Sequence[object], environment: Mapping[str, str]) -> Cost:
    """Of a whole process. A child's peak starts from its parent's, so this file, run by itself, is the parent."""
    ended = subprocess.run([sys.executable, __file__, *map(str, command)], env=environment, capture_output=True)
    if ended.returncode:
        raise SystemExit(f"{command!r:.300} failed:\n{ended.stderr.decode()}")
    return Cost(*json.loads(ended.stdout))


def medians(contestants: Mapping[str, Callable[[], float]], turns: int) -> dict[str, float]:
    """Each turn runs everyone once, so that a change in the machine's speed falls on all alike."""
    results = [{name: measure() for name, measure in contestants.items()} for _ in range(turns)]
    return {name: statistics.median(turn[name] for turn in results) for name in contestants}


def memory(field: str, process: int | str = "self") -> float:
    """A process's `VmRSS` (resident) or `VmHWM` (peak), in megabytes. Linux only."""
    lines = Path(f"/proc/{process}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) * 1024 / 1e6


def machine(threads: int) -> str:
    names = [
        line.partition(":")[2].strip()
        for line in Path("/proc/cpuinfo").read_text().splitlines()
        if "model name" in line
    ]
    return f"{names[0] if names else platform.machine()}, {threads} threads"


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Markdown, a row at a time as the rows are measured."""
    print(f"\n| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


if __name__ == "__main__":
    taken = seconds(lambda: subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True))
    print([taken, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e6])
