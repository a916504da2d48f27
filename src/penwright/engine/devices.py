"""Where models run, and on how many threads. Importing this fits torch's threads to the machine."""

import os

import torch

from penwright.engine.cores import usable_cores
from penwright.errors import OptionError


def resolve_device(name: str) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise OptionError(f"The device {name!r} is not available here. Use 'auto' or 'cpu'.") from error


def limit_threads(processes: int = 1) -> None:
    """To this process's share of the cores, unless the environment names a number. The kernels follow torch."""
    share = max(1, usable_cores() // processes)
    if not (os.environ.get("OMP_NUM_THREADS") or os.environ.get("MKL_NUM_THREADS")) and torch.get_num_threads() > share:
        torch.set_num_threads(share)


limit_threads()
if hasattr(os, "register_at_fork"):
    # GNU OpenMP's threads do not survive a fork: in the child, torch would wait for them for ever.
    os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))
