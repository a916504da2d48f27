"""A job's chunks on Ray Data, with a model in each actor. Reading and writing stay in the calling process."""

import contextlib
import itertools
import logging
import os
import pickle
import re
import socket
import warnings
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from penwright.batch.job import Identity, Job, Request
from penwright.batch.worker import Outcome, Worker, chunks_of
from penwright.engine.cores import usable_cores
from penwright.engine.frontier import batches
from penwright.errors import MissingExtraError, ModelError, OptionError, PenwrightError

_CHUNK_RESULTS = 256
"""A chunk's results come back together, so it is what a kill costs each actor."""
_BATCHES_IN_CHUNK, _FEWEST_ROWS = 4, 16
_WINDOW_BYTES = 32_000_000
"""For each actor. Ray Data cannot draw on a stream, so the input goes to it a window at a time."""
_RETRIES = 8
"""Ray's default is to try for ever, even a chunk that kills every actor by running out of memory."""
_PATIENCE = 20
_ADDRESS = re.compile(r"auto|local|[^/\s]+:\d{1,5}")


@dataclass(frozen=True)
class Ray:
    """Where a job runs. Without an address, Ray is started on this machine, unless this process already uses it."""

    address: str | None = None
    workers: int | None = None
    """By default one for each GPU, or on CPUs one for each core. Fewer share out the cores."""

    def __post_init__(self) -> None:
        if self.workers is not None and not 1 <= self.workers <= 10_000:
            raise OptionError(f"workers={self.workers} is not valid. It should be from 1 to 10,000.")
        if self.address and not _ADDRESS.fullmatch(self.address):
            raise OptionError(
                f"Ray Data cannot use the address {self.address!r:.80}. On a node, give HOST:PORT or auto."
            )

    def outcomes(self, job: Job, identity: Identity, requests: Iterable[Request]) -> Generator[Outcome]:
        """In the order of the rows. Ray is not started if there are none."""
        if (device := job.loading.get("device", "auto")) not in ("auto", "cpu", "cuda"):
            raise OptionError(f"Each actor gets its own GPU, so the device is auto, cpu or cuda, not {device!r}.")
        requests = iter(requests)
        if not (first := list(itertools.islice(requests, 1))):
            return
        with self._connected() as ray:
            nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
            pool = plan_pool(nodes, self.workers, device, _needs_cpu(job.loading))
            chunks = map(pickle.dumps, _shared_out(job, itertools.chain(first, requests), pool.workers))
            for window in batches(chunks, len, _WINDOW_BYTES * pool.workers):
                yield from _compute(ray, job, identity, window, pool)

    @contextlib.contextmanager
    def _connected(self) -> Iterator[Any]:
        # Ray's core would print notes on its own workings, which it marks as errors.
        os.environ.setdefault("RAY_BACKEND_LOG_LEVEL", "fatal")
        try:
            import ray.data
        except ImportError as error:
            raise MissingExtraError("Running on Ray", "ray") from error
        with contextlib.ExitStack() as stack:
            if not ray.is_initialized():
                stack.callback(ray.shutdown)
                try:
                    self._connect(ray, stack)
                except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
                    where = f"reach Ray at {self.address}" if self.address else "start Ray"
                    raise OptionError(f"Cannot {where}: {_last_line(error)}") from error
            yield ray

    def _connect(self, ray: Any, stack: contextlib.ExitStack) -> None:
        quiet = {"logging_level": logging.ERROR, "log_to_driver": False}
        if not self.address or self.address == "local":
            stack.enter_context(_on_loopback())
            cores = max(self.workers or 0, usable_cores())
            ray.init("local", num_cpus=cores, include_dashboard=False, **quiet)
            return
        if self.address != "auto":
            # Ray itself would go on knocking at a wrong address for many minutes.
            host, _, port = self.address.rpartition(":")
            socket.create_connection((host.strip("[]"), int(port)), _PATIENCE).close()
        ray.init(self.address, **quiet)


@contextlib.contextmanager
def _on_loopback() -> Iterator[None]:
    """Ray has no public way to do this.

    It swaps a loopback address for the machine's own, unless clusters are off as they are on macOS. And with the
    dashboard and usage reports off, the dashboard's process still starts, and asks three clouds' metadata services.
    """
    from unittest import mock

    switches = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
    with (
        mock.patch.dict(os.environ, switches),
        mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        mock.patch("ray._private.node.Node.start_api_server"),
    ):
        yield


class Pool(NamedTuple):
    workers: int
    cores: int
    gpus: int
    """Of each worker, as are the cores."""


def plan_pool(nodes: Sequence[Mapping[str, float]], workers: int | None, device: str, needs_cpu: bool) -> Pool:
    """`nodes` are the resources of each machine. More workers than fit are left for an autoscaler to place."""
    gpus = int(sum(node.get("GPU", 0) for node in nodes))
    if device == "cuda" and not (gpus or workers):
        raise OptionError("Ray has no GPU here. Use the device 'cpu', or ask an autoscaler for some with --workers.")
    if device == "cuda" or (device == "auto" and gpus and not needs_cpu):
        return Pool(workers or gpus, 1, 1)
    cores = [int(node.get("CPU", 0)) for node in nodes]
    workers = workers or max(1, sum(cores))
    fitting = (each for each in range(1, max(cores) + 1) if sum(count // each for count in cores) >= workers)
    return Pool(workers, max(fitting, default=1), 0)


def _needs_cpu(loading: Mapping[str, Any]) -> bool:
    return loading.get("precision") == "int8" or loading.get("backend") == "compiled"


def _shared_out(job: Job, requests: Iterator[Request], workers: int) -> Iterator[list[Request]]:
    """A short input is cut finer, so that every actor has some."""
    options = job.checked_options
    results = max(_FEWEST_ROWS, _BATCHES_IN_CHUNK * options.batch_size) if options.batch_size else _CHUNK_RESULTS
    rows = max(1, results // options.samples)
    start = list(itertools.islice(requests, rows * workers))
    return chunks_of(itertools.chain(start, requests), -(-len(start) // workers))


def _compute(ray: Any, job: Job, identity: Identity, window: Sequence[bytes], pool: Pool) -> Iterator[Outcome]:
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    dataset = ray.data.from_items(window, override_num_blocks=len(window))
    context = dataset.context
    context.execution_options.preserve_order = True
    context.enable_progress_bars = context.print_on_execution_start = False
    # A chunk may rightly take longer than Ray's half an hour.
    context.execution_no_progress_timeout_s = -1
    with warnings.catch_warnings():
        # Nothing has yet taken the place of max_task_retries.
        warnings.filterwarnings("ignore", "`ray_remote_args` is deprecated")
        dataset = dataset.map_batches(
            _Actor,
            fn_constructor_args=(job, identity, Path.cwd()),
            # A chunk that queued behind another would leave some other actor idle.
            compute=ray.data.ActorPoolStrategy(size=min(pool.workers, len(window)), max_tasks_in_flight_per_actor=1),
            num_cpus=pool.cores,
            num_gpus=pool.gpus,
            max_task_retries=_RETRIES,
        )
    try:
        for block in dataset.iter_batches(batch_size=None, prefetch_batches=0):
            for packed in block["item"]:
                if isinstance(outcomes := pickle.loads(packed), PenwrightError):
                    raise outcomes
                yield from outcomes
    except ray.exceptions.RayError as error:
        raise PenwrightError(
            f"Ray gave up: {_last_line(error)} If memory ran out, lower --workers or --batch-size. "
            "The same command resumes."
        ) from error


class _Actor:
    def __init__(self, job: Job, identity: Identity, folder: Path) -> None:
        # Relative names of models and pictures then mean what they do to the caller.
        with contextlib.suppress(OSError):
            os.chdir(folder)
        self._worker = Worker(job, identity)

    def __call__(self, block: Mapping[str, Iterable[bytes]]) -> dict[str, list[bytes]]:
        return {"item": [pickle.dumps(self._outcomes(pickle.loads(chunk))) for chunk in block["item"]]}

    def _outcomes(self, chunk: Sequence[Request]) -> list[Outcome] | PenwrightError:
        """A user's mistake goes back as a value, since Ray would bury it in a traceback."""
        try:
            return list(self._worker.outcomes(chunk))
        except PenwrightError as error:
            return error if isinstance(error, OptionError | ModelError) else PenwrightError(str(error))


def _last_line(error: Exception) -> str:
    return str(error).strip().rpartition("\n")[2][:300] or type(error).__name__
