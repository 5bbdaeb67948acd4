"""Every change that we make to a process as a whole. None outlives the call."""

import ctypes
import platform
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import psutil
import scipy.linalg  # noqa: F401  Loads SciPy's BLAS before the libraries are listed.
from threadpoolctl import ThreadpoolController


class Hold:
    """A block that is safe to nest, and to overlap between threads.

    The first user in calls ``make``, and the last one out passes its result to ``undo``.
    """

    def __init__(self, make: Callable[[], Any], undo: Callable[[Any], None]) -> None:
        self._make, self._undo = make, undo
        self._users = 0
        self.lock = threading.Lock()
        self.original: Any = None  # While it is held.

    def __enter__(self) -> None:
        with self.lock:
            if self._users == 0:
                self.original = self._make()
            self._users += 1

    def __exit__(self, *exc_info: object) -> None:
        with self.lock:
            self._users -= 1
            if self._users == 0:
                self._undo(self.original)
                self.original = None


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def blas_kernels() -> set[str | None]:
    """Return the processor that each BLAS has chosen its code for, if it tells."""
    return {library.get("architecture") for library in _blas().info()} or {None}


def _get() -> list[int]:
    return [library.num_threads or 1 for library in _blas().lib_controllers]


def _set(counts: list[int]) -> None:
    # threadpoolctl ignores other threads' changes until the thread that made the
    # last one leaves a ``limit`` block. Leaving an empty block hands control back
    # and keeps the change, so that another thread can undo it.
    with _blas().select(user_api=[]).limit():
        for library, count in zip(_blas().lib_controllers, counts, strict=True):
            library.set_num_threads(count)


def _limit() -> list[int]:
    original = _get()
    _set([1] * len(original))
    return original


_hold = Hold(_limit, _set)


def callers_blas_threads() -> int:
    """Return the number of threads that BLAS may use outside our tasks."""
    with _hold.lock:
        return max(_hold.original or _get(), default=1)


def one_blas_thread() -> AbstractContextManager[None]:
    """Hold BLAS to one thread. Safe to nest, and to overlap between threads."""
    return _hold


_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # From malloc.h
_REUSED = 2**21  # Tiles are larger, and still return at once.


def _mallopt(trim: int, mmap: int) -> None:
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
    return Hold(
        lambda: _mallopt(8 * _REUSED, _REUSED), lambda _: _mallopt(int(trim), 2**17)
    )
