"""Free memory and disk, and the refusal of work that does not fit."""

import math
import os
import shutil
import sys
import tempfile
from collections.abc import Hashable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple
lazy import resource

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
_WARM_WORKER = 260 * 2**20
_THREAD_ADDRESSES = (
    104 * 2**20
)  # A stack of 8 MiB, a malloc arena of 64 and BLAS's buffer.
_TERMINATE = "distributed.worker.memory.terminate"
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


def _free_in_cgroups() -> Iterator[tuple[Hashable, float]]:
    """Yield what is left under each limit of our control group, and of those above it."""
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controllers, name = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        limits, usage, total = _CGROUP_V1 if controllers else _CGROUP_V2
        reclaimable = f"{total}active_file ", f"{total}inactive_file "
        for level in (own := Path(name.lstrip("/")), *own.parents):
            group = _CGROUPS / controllers / level
            for limit in limits:
                # A container sees only some of the levels, and "max" is no number.
                with suppress(OSError, ValueError):
                    most, used = (int((group / f).read_text()) for f in (limit, usage))
                    lines = (group / "memory.stat").read_text().splitlines()
                    cache = sum(
                        int(s.split()[1]) for s in lines if s.startswith(reclaimable)
                    )
                    # The inode names a group alike in every container.
                    yield (group.stat().st_ino, limit), most - used + cache


def _ulimit(kind: str) -> float:
    if sys.platform != "linux":
        return math.inf
    limit = resource.getrlimit(getattr(resource, kind))[0]
    return math.inf if limit == resource.RLIM_INFINITY else limit


def _free_by_limit() -> dict[Hashable, float]:
    """Return the bytes left under each limit. Processes that share one name it alike."""
    process = psutil.Process()
    used = process.memory_info()
    free = {"host": psutil.virtual_memory().available, **dict(_free_in_cgroups())}
    for kind, taken in ("RLIMIT_AS", used.vms), ("RLIMIT_RSS", used.rss):
        free[process.pid, kind] = _ulimit(kind) - taken
    return free


def free_memory() -> float:
    """Return the bytes that this process can take, under every limit that binds it."""
    free = min(_free_by_limit().values())
    if (worker := running_worker()) and (limit := worker.memory_manager.memory_limit):
        free = min(free, limit - psutil.Process().memory_info().rss)
    return max(free, 0)


def thread_memory(n_threads: int) -> float:
    """Return what new threads take of the free memory: nothing, but under ``ulimit -v``."""
    return n_threads * _THREAD_ADDRESSES * math.isfinite(_ulimit("RLIMIT_AS"))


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


class Usage(NamedTuple):
    """What a worker reports, in bytes."""

    free: dict[Hashable, float]  # By limit.
    resident: float
    held: float
    stop: float  # The resident size at which it pauses or is killed.
    target: float  # The size at which it spills,
    counts_process: bool  # which is of the whole process, or else of its results alone.
    disk: float

    def capacity(self, n_sharing: Mapping[Hashable, int]) -> Capacity:
        """Return the worker's capacity, given how many workers are under each limit."""
        share = min(free / n_sharing[limit] for limit, free in self.free.items())
        unmanaged = max(self.resident - self.held, _WARM_WORKER)
        memory = max(min(self.stop, self.resident + share) - unmanaged, 0)
        kept = max(self.target - unmanaged * self.counts_process, 0)
        if kept >= memory:  # It would never spill.
            return Capacity(memory, KEPT_AT_MOST * memory, self.held, 0.0)
        return Capacity(memory, kept, self.held, self.disk)


def worker_usage(folders: list[str], dask_worker: Any) -> Usage:
    """Measure a worker, given every worker's local directory."""
    manager, own = dask_worker.memory_manager, dask_worker.local_directory
    in_memory, on_disk = getattr(dask_worker.data, "spilled_total", (0, 0))
    limit = manager.memory_limit or math.inf
    stop = manager.memory_pause_fraction or dask.config.get(_TERMINATE) or 1.0
    target = manager.memory_target_fraction or manager.memory_spill_fraction
    # Directories have unique names, so those in sight on one device share its space.
    device = os.stat(own).st_dev
    sharing = sum(os.path.isdir(d) and os.stat(d).st_dev == device for d in folders)
    most = (
        math.inf if manager.max_spill is False else max(manager.max_spill - on_disk, 0)
    )
    return Usage(
        free=_free_by_limit(),
        resident=psutil.Process().memory_info().rss,
        held=dask_worker.state.nbytes - in_memory,
        stop=limit * stop,
        target=limit * target
        if target and hasattr(dask_worker.data, "evict")
        else math.inf,
        counts_process=bool(manager.memory_spill_fraction),
        disk=min(free_disk(own) / sharing, most),
    )
