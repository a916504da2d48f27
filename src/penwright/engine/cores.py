"""How many cores this process can keep busy."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path


def usable_cores(root: Path = Path("/")) -> int:
    """torch and Numba heed only the CPU affinity, Ray only a container's quota, and accelerate neither."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    # Rounded down, since threads that use up the quota are all stopped until its next period.
    return max(1, math.floor(min([allowed, *_quotas(root)])))


def _quotas(root: Path) -> Iterator[float]:
    """In cores, of this process's control group and those above it. A container sees its own group as the top one."""
    try:
        memberships = [line.split(":", 2) for line in (root / "proc/self/cgroup").read_text().splitlines()]
    except OSError:
        return
    for _, controllers, name in memberships:
        if not controllers:
            mount, files = "sys/fs/cgroup", ["cpu.max"]
        elif "cpu" in controllers.split(","):
            mount, files = "sys/fs/cgroup/cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        group = Path(name.lstrip("/"))
        for folder in (group, *group.parents):
            # No limit is spelt "max" in version 2, and -1 in version 1.
            with contextlib.suppress(OSError, ValueError):
                quota, period = map(int, " ".join((root / mount / folder / file).read_text() for file in files).split())
                if quota > 0:
                    yield quota / period
