"""Free memory, and the refusal of work that does not fit in it."""

import psutil
from dask.utils import format_bytes


def free_memory() -> float:
    """Return the bytes that this process can still take, within container limits."""
    from distributed.system import MEMORY_LIMIT

    used = psutil.Process().memory_info().rss
    return min(psutil.virtual_memory().available, MEMORY_LIMIT - used)


def require_memory(
    needed: float, work: str, remedy: str, available: float | None = None
) -> None:
    """Raise ``MemoryError`` if ``needed`` bytes exceed ``available``.

    By default that is this process's free memory.
    """
    if available is None:
        if needed < 2**24:  # Asking the system would take longer than the work.
            return
        available = free_memory()
    if needed > available:
        raise MemoryError(
            f"{work} needs {format_bytes(int(needed))} of memory, and "
            f"{format_bytes(int(available))} is available. {remedy}"
        )
