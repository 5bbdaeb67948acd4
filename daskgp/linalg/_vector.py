"""Substitution for a single vector, through tiles in this process.

Each entry of the factor is read once, so the speed is that of memory, and scheduling
tasks would take as long as the work. One core cannot use all of the memory's bandwidth,
so plain threads share the rows of a large factor.
"""

import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from .._common.typing import Array
from .._runtime import current_backend
from .._runtime.workarounds import one_blas_thread
from . import _blas as blas

_THREADED_ROWS = 4000  # With fewer, starting the threads costs what they save.
_MOST_THREADS = 8


def substitute(
    L: Mapping[tuple[int, int], Array],
    rows: Sequence[slice],
    x: Array,
    transpose: bool,
    inline: bool,
) -> None:
    """x = L^-1 x, or L^-T x, for a contiguous x. ``inline`` rules out threads."""
    parts, started = [x[own] for own in rows], dict[int, Future[None]]()
    order = range(len(rows))[:: -1 if transpose else 1]

    def solve_row(i: int) -> None:
        for k in order[: order.index(i)]:
            if started:
                started[k].result()
            if transpose:
                blas.add_product(parts[i][:, None], L[k, i].T, parts[k][:, None], -1.0)
            else:
                blas.add_columns(parts[i], L[i, k].T, parts[k], -1.0)
        blas.solve_vector(L[i, i], parts[i], transpose)

    n_threads = 1
    # Pools refuse work once the main thread has returned.
    if len(x) >= _THREADED_ROWS and not inline and threading.main_thread().is_alive():
        n_threads = current_backend(allow_cluster=False).n_threads
    if n_threads == 1:
        for i in order:
            solve_row(i)
        return
    # Rows start in order and wait only for earlier ones, so they cannot deadlock.
    with one_blas_thread(), ThreadPoolExecutor(min(n_threads, _MOST_THREADS)) as pool:
        for i in order:
            started[i] = pool.submit(solve_row, i)
        started[order[-1]].result()
