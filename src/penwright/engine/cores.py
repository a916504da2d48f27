"""How many cores this process can keep busy, and how much memory it can fill."""

import contextlib
import math
import os
from collections.abc import Iterator, Sequence
from pathlib import Path


def usable_cores(root: Path = Path("/")) -> int:
    """torch and Numba heed only the CPU affinity, Ray only a container's quota, and accelerate neither."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    limits = _limits(root, "cpu", ["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"])
    # Rounded down, since threads that use up the quota are all stopped until its next period.
    return max(1, min([allowed, *(quota // period for quota, period in limits)]))


def usable_memory(root: Path = Path("/")) -> float:
    """In bytes. A container is shown all of its host's."""
    whole = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else math.inf
    return min([whole, *(most for (most,) in _limits(root, "memory", ["memory.max"], ["memory.limit_in_bytes"]))])


def _limits(root: Path, controller: str, version_2: Sequence[str], version_1: Sequence[str]) -> Iterator[list[int]]:
    """The numbers in these files, for this process's control group and each above it that sets a limit.

    A container sees its own group as the top one.
    """
    try:
        memberships = [line.split(":", 2) for line in (root / "proc/self/cgroup").read_text().splitlines()]
    except OSError:
        return
    for _, controllers, name in memberships:
        if not controllers:
            mount, files = root / "sys/fs/cgroup", version_2
        elif controller in controllers.split(","):
            mount, files = root / "sys/fs/cgroup" / controller, version_1
        else:
            continue
        group = Path(name.lstrip("/"))
        for folder in (group, *group.parents):
            # No limit is spelt "max" in version 2, and -1 or a vast number in version 1.
            with contextlib.suppress(OSError, ValueError):
                numbers = [int(word) for file in files for word in (mount / folder / file).read_text().split()]
                if min(numbers) > 0:
                    yield numbers
