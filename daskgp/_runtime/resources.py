"""Free memory and disk, and the refusal of work that does not fit."""

import math
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import dask
import psutil
from dask.utils import format_bytes, parse_bytes
lazy import distributed

SMALL = 2**24  # Bytes for which asking the system takes longer than the work.
# Of the memory, as on Dask's workers. Running tasks need the rest.
KEPT_WHEN_SPILLING = 0.6
KEPT_AT_MOST = 0.75  # Tiles are sized so that running tasks take the last quarter.
TASK_TILES = 10  # The most that a running task holds.
TASK_BYTES = 8 * TASK_TILES  # For each entry of a tile.
SMALLEST_TILE = 128  # Rows. With fewer, scheduling would take all the time.
# A fresh worker grows to about this as it imports our libraries and compiles our loops.
_WARM_WORKER = 320 * 2**20
_MEMBERSHIP, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# The files of limits and of usage, and the prefix of totals in memory.stat.
_CGROUP_V1 = ["memory.limit_in_bytes"], "memory.usage_in_bytes", "total_"
_CGROUP_V2 = ["memory.max", "memory.high"], "memory.current", ""


def running_worker() -> Any:
    """Return the Dask worker whose task this thread is running, or None."""
    try:
        return distributed.get_worker()
    except ValueError:
        return None


def _free_in_cgroups() -> Iterator[int]:
    """Yield what is left under each limit of our control group, and of those above it."""
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controllers, name = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        limits, usage, total = _CGROUP_V1 if controllers else _CGROUP_V2
        for level in (own := Path(name.lstrip("/")), *own.parents):
            group = _CGROUPS / controllers / level
            for limit in limits:
                # A container sees only some of the levels, and "max" is no number.
                with suppress(OSError, ValueError):
                    free = int((group / limit).read_text()) - int(
                        (group / usage).read_text()
                    )
                    lines = (group / "memory.stat").read_text().splitlines()
                    # Reclaimable.
                    cache = (f"{total}active_file ", f"{total}inactive_file ")
                    yield free + sum(
                        int(s.split()[1]) for s in lines if s.startswith(cache)
                    )


def free_memory() -> float:
    """Return the bytes that this process can take, under every limit that binds it."""
    process = psutil.Process()
    used = process.memory_info()
    free = [psutil.virtual_memory().available, *_free_in_cgroups()]
    if sys.platform == "linux":
        for kind, taken in (psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_RSS, used.rss):
            if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                free.append(limit - taken)
    if (worker := running_worker()) and worker.memory_manager.memory_limit:
        free.append(worker.memory_manager.memory_limit - used.rss)
    return max(min(free), 0)


def require_memory(needed: float, work: str, remedy: str) -> None:
    """Raise ``MemoryError`` if ``needed`` bytes exceed this process's free memory."""
    if needed < SMALL:
        return
    available = free_memory()
    if needed > available:
        raise MemoryError(
            f"{work} needs {format_bytes(int(needed))} of memory, and "
            f"{format_bytes(int(available))} is available. {remedy}"
        )


def spill_folder() -> str:
    """Return the folder under which Dask spills. It may not exist yet."""
    return dask.config.get("temporary-directory", None) or tempfile.gettempdir()


def free_disk(folder: str) -> float:
    """Return the bytes free for a folder, or 0 if its files would live in memory."""
    path = Path(folder).resolve()
    mounts = [
        m for m in psutil.disk_partitions(all=True) if path.is_relative_to(m.mountpoint)
    ]
    if (
        mounts
        and max(reversed(mounts), key=lambda m: len(m.mountpoint)).fstype == "tmpfs"
    ):
        return 0.0
    return shutil.disk_usage(next(p for p in (path, *path.parents) if p.exists())).free


def spill_room() -> float:
    """Return the bytes that this process may spill."""
    most = dask.config.get("distributed.worker.memory.max-spill", False)
    return min(
        free_disk(spill_folder()), math.inf if most is False else parse_bytes(most)
    )


class Capacity(NamedTuple):
    """The bytes that one worker has for us."""

    memory: float  # For results and running tasks, once it has spilled all that it can.
    kept: float  # The most results that it keeps in memory.
    held: float  # The results that it has in memory already.
    disk: float


def worker_capacity(hosts: dict[str, str], dask_worker: Any) -> Capacity:
    """Measure a worker, given the host of every worker by its local directory."""
    manager, own = dask_worker.memory_manager, dask_worker.local_directory
    in_memory, on_disk = getattr(dask_worker.data, "spilled_total", (0, 0))
    held = dask_worker.state.nbytes - in_memory
    resident = psutil.Process().memory_info().rss
    unmanaged = max(resident - held, _WARM_WORKER)
    on_host = free_memory() / list(hosts.values()).count(hosts[own]) + resident

    # A worker stops at its pause fraction, and failing that its nanny kills it.
    limit = manager.memory_limit or math.inf
    stop = manager.memory_pause_fraction or dask.config.get(
        "distributed.worker.memory.terminate"
    )
    memory = max(min(limit * (stop or 1.0), on_host) - unmanaged, 0)
    target = limit * (
        manager.memory_target_fraction or manager.memory_spill_fraction or math.inf
    )
    # Without a spill fraction it weighs its results alone, and not the whole process.
    kept = max(target - (unmanaged if manager.memory_spill_fraction else 0), 0)
    # It would never spill.
    if kept >= memory or not hasattr(dask_worker.data, "evict"):
        return Capacity(memory, KEPT_AT_MOST * memory, held, 0.0)

    # Directories have unique names, so those in sight on one device share its space.
    device = os.stat(own).st_dev
    sharing = sum(os.path.isdir(d) and os.stat(d).st_dev == device for d in hosts)
    most = (
        math.inf if manager.max_spill is False else max(manager.max_spill - on_disk, 0)
    )
    return Capacity(memory, kept, held, min(free_disk(own) / sharing, most))
