"""A container's quota of processor time. More threads than it pays for would only be throttled."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path


def paid_cores(root: Path = Path("/")) -> int | None:
    """How many cores the process's quota of time pays for, if it has one."""
    return min(_quotas(root), default=None)


def _quotas(root: Path) -> Iterator[int]:
    """The limit of each of the process's control groups, of either version, and of those above them."""
    try:
        memberships = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for _, controllers, name in (line.split(":", 2) for line in memberships):
        if controllers and "cpu" not in controllers.split(","):
            continue
        group = Path(name.lstrip("/"))
        for folder in (root / "sys/fs/cgroup" / controllers / part for part in (group, *group.parents)):
            files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
            # No limit is "max" or -1, and a container shows only some of the folders.
            with contextlib.suppress(OSError, ValueError):
                quota, period = map(int, " ".join((folder / file).read_text() for file in files).split())
                if quota > 0:
                    yield math.ceil(quota / period)
