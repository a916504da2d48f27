"""The state of torch in which the engine runs a model."""

import contextlib
import threading
from collections.abc import Iterator

import torch


class _WithoutCudnnAttention:
    """cuDNN plans anew for each shape, and every new token makes one.

    torch has one switch for the whole process, so the last thread to leave puts it back.
    """

    def __init__(self) -> None:
        self._lock, self._users, self._was_enabled = threading.Lock(), 0, False

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._was_enabled = torch.backends.cuda.cudnn_sdp_enabled()
                torch.backends.cuda.enable_cudnn_sdp(False)
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                torch.backends.cuda.enable_cudnn_sdp(self._was_enabled)


_without_cudnn_attention = _WithoutCudnnAttention()


@contextlib.contextmanager
def inference() -> Iterator[None]:
    # A caller's autocast, as in a training loop, would change the precision that the model was loaded in.
    with torch.inference_mode(), torch.autocast("cpu", enabled=False):
        if not torch.cuda.is_initialized():
            yield
            return
        with torch.autocast("cuda", enabled=False), _without_cudnn_attention:
            yield
