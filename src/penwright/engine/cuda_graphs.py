"""Records the kernels that a function launches on a CUDA GPU, so that one launch replays them all."""

import contextlib
import functools
import gc
import threading
import warnings
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from penwright.engine.frontier import UnsupportedError

_recording = threading.Lock()


class Recorder:
    """Its recordings share their working memory, so a replay's result lasts only until the next replay."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._last: torch.cuda.CUDAGraph | None = None

    def record(self, function: Callable[[], Tensor]) -> Callable[[], Tensor]:
        """`function` may also be run, so running it twice must do no harm."""
        graph = torch.cuda.CUDAGraph()
        with _recording, _on_side_stream(self._device), _without_collection():
            if self._last is None:
                _require_no_waiting(function)
            # A thread's first product sets up cuBLAS, which cannot be recorded.
            torch.cuda.current_blas_handle()
            graph.capture_begin(self._last.pool() if self._last else None, capture_error_mode="thread_local")
            try:
                result = function()
            finally:
                graph.capture_end()
        self._last = graph

        def replay() -> Tensor:
            graph.replay()
            return result

        return replay


@functools.cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """One for all models, since cuBLAS keeps a workspace for every stream that it has seen."""
    return torch.cuda.Stream(device)


@contextlib.contextmanager
def _on_side_stream(device: torch.device) -> Iterator[None]:
    """The default stream cannot be recorded."""
    usual, side = torch.cuda.current_stream(device), _side_stream(device)
    side.wait_stream(usual)
    try:
        with torch.cuda.device(device), torch.cuda.stream(side):
            yield
    finally:
        usual.wait_stream(side)


@contextlib.contextmanager
def _without_collection() -> Iterator[None]:
    """Freeing some other graph would spoil the recording. torch's own remedy, a full collection, takes far longer."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _require_no_waiting(function: Callable[[], Tensor]) -> None:
    """Checked beforehand, because a recording that fails leaves torch's random numbers unusable on that GPU."""
    mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True, action="always") as caught:
        torch.cuda.set_sync_debug_mode("warn")
        try:
            function()
        finally:
            torch.cuda.set_sync_debug_mode(mode)
    if any("called a synchronizing" in str(warning.message) for warning in caught or ()):
        raise UnsupportedError("it waits for values from the GPU in the middle of a pass")
