"""torch and transformers make a million objects that never die. Searching them for cycles costs a command seconds."""

import atexit
import contextlib
import gc
import importlib
import os
import sys
from collections.abc import Iterator


def collect_seldom() -> None:
    """For the rest of the process, which must be the command's own."""
    young, middle, _ = gc.get_threshold()
    gc.set_threshold(young, middle, 1000)
    atexit.register(_skip_the_last_collection)


@contextlib.contextmanager
def importing_torch() -> Iterator[None]:
    gc.disable()
    try:
        if "penwright.loading" not in sys.modules:
            importlib.import_module("penwright.loading")
            gc.freeze()
        yield
    finally:
        gc.enable()


def _skip_the_last_collection() -> None:
    gc.freeze()
    # Triton, which comes with torch's CUDA build, would then list each of its objects as a leak.
    sys.stderr.flush()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
