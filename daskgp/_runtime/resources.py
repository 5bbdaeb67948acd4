"""Free memory and disk, and the refusal of work that does not fit."""

import shutil
import tempfile
from pathlib import Path
from typing import Any

import dask
import psutil
from dask.utils import format_bytes
lazy import distributed

SMALL = 2**24  # Bytes for which asking the system takes longer than the work.


def running_worker() -> Any:
    """Return the Dask worker whose task this thread is running, or None."""
    try:
        return distributed.get_worker()
    except ValueError:
        return None


def free_memory() -> float:
    """Return the bytes that this process can take, within its container or worker."""
    limit = distributed.system.MEMORY_LIMIT
    if worker := running_worker():
        limit = min(limit, worker.memory_manager.memory_limit or limit)
    used = psutil.Process().memory_info().rss
    return max(min(psutil.virtual_memory().available, limit - used), 0)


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
    """Return the folder under which Dask spills."""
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
