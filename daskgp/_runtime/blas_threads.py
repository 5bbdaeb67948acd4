"""One BLAS thread per task, with the caller's setting restored afterwards."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import scipy.linalg  # noqa: F401  Loads SciPy's BLAS before the libraries are listed.
from threadpoolctl import ThreadpoolController

# The limit is process-wide, so overlapping users share it: the first one in sets
# it and the last one out restores it.
_lock = threading.Lock()
_users = 0
_original: list[int] = []


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def _get() -> list[int]:
    return [library.num_threads or 1 for library in _blas().lib_controllers]


def _set(counts: list[int]) -> None:
    # threadpoolctl ignores other threads' changes until the thread that made the
    # last one leaves a ``limit`` block. Leaving an empty block hands control back
    # and keeps the change, so that another thread can undo it.
    with _blas().select(user_api=[]).limit():
        for library, count in zip(_blas().lib_controllers, counts, strict=True):
            library.set_num_threads(count)


def callers_blas_threads() -> int:
    """Return the number of threads that BLAS may use outside our tasks."""
    with _lock:
        return max(_original if _users else _get(), default=1)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Hold BLAS to one thread. Safe to nest, and to overlap between threads."""
    global _users, _original
    with _lock:
        if _users == 0:
            _original = _get()
            _set([1] * len(_original))
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if _users == 0:
                _set(_original)
