"""Counts the cores that this process may use."""

import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath


def usable_cores(root: Path = Path("/")) -> int:
    """Returns the cores in the process's affinity mask, or fewer if its cgroup or a parent cgroup has a quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = [quota for folder in _cgroup_folders(root) if (quota := _quota_in(folder)) is not None]
    return max(1, min([cores, *quotas]))


def _cgroup_folders(root: Path) -> Iterator[Path]:
    """Yields the folders of the process's cgroup and its parents. A container may mount only the topmost."""
    try:
        lines = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for line in lines:
        _, controllers, path = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):  # A line of cgroup v2 names no controllers.
            continue
        own = PurePosixPath(path.lstrip("/"))
        for mount in dict.fromkeys([controllers, "cpu"] if controllers else [""]):
            for group in (own, *own.parents):
                yield root / "sys/fs/cgroup" / mount / group


def _quota_in(folder: Path) -> int | None:
    """Returns a cgroup's quota in whole cores, or None if it has none."""
    try:
        if (folder / "cpu.max").exists():
            quota, period = (folder / "cpu.max").read_text().split()
        else:
            quota, period = ((folder / f"cpu.cfs_{part}_us").read_text() for part in ("quota", "period"))
        return int(quota) // int(period) if int(quota) > 0 else None
    except (OSError, ValueError):  # The quota may be "max".
        return None
