"""Reuse of small temporary arrays on Dask's workers.

Dask starts workers with ``MALLOC_TRIM_THRESHOLD_`` set, so that freed memory returns to
the system. glibc then maps fresh pages for every array above 128 KiB, and the page
faults triple the time of the loops that work in cache-sized strips.
"""

import ctypes
import platform
from contextlib import AbstractContextManager, nullcontext
from functools import cache

import psutil

from .hold import Hold

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # From malloc.h
_REUSED = 2**21  # Tiles are larger, and still return at once.


def _set(trim: int, mmap: int) -> None:
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_TRIM_THRESHOLD, trim)
    libc.mallopt(_M_MMAP_THRESHOLD, mmap)


@cache
def reused_memory() -> AbstractContextManager[None]:
    """Return a block in which this process keeps a few megabytes of freed memory."""
    if platform.libc_ver()[0] != "glibc":
        return nullcontext()
    # What glibc read at start-up. A LocalCluster changes its parent's os.environ later.
    try:
        environment = psutil.Process().environ()
    except psutil.AccessDenied:  # As in a server that has dropped its privileges.
        return nullcontext()
    trim = environment.get("MALLOC_TRIM_THRESHOLD_", "")
    is_eager = trim.isdigit() and int(trim) < _REUSED
    if not is_eager or "MALLOC_MMAP_THRESHOLD_" in environment:
        return nullcontext()
    return Hold(lambda: _set(8 * _REUSED, _REUSED), lambda _: _set(int(trim), 2**17))
