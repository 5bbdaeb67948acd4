"""One BLAS thread per task, with the caller's setting restored afterwards."""

from contextlib import AbstractContextManager
from functools import cache

import scipy.linalg  # noqa: F401  Loads SciPy's BLAS before the libraries are listed.
from threadpoolctl import ThreadpoolController

from .hold import Hold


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
