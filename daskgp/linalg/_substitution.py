"""Forward and backward substitution: as graphs over tiles, and for one local vector."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from .._common.typing import Array
from .._runtime import Ref
from .._runtime.workarounds import one_blas_thread
from . import _blas as blas
from . import _tiles as tiles
from ._sums import Term, distributed_sum
from ._triangle import Tiles, Triangle

_MOST_THREADS = 8  # These use all of the memory's bandwidth.


def _divided(
    B: Ref, L: Tiles, inverses: Sequence[Ref], i: int, transpose: bool
) -> tuple[Any, ...]:
    """Return the call for L[i, i]^-1 B, or L[i, i]^-T B. A product is the faster."""
    if inverses:
        return blas.multiply, inverses[i], B, transpose
    return blas.solve, L[i, i], B, transpose


def forward(
    triangle: Triangle,
    source: Callable[[int], Ref],
    width: int,
    first: int = 0,
    after: Ref = None,
    inverses: Sequence[Ref] = (),
) -> dict[int, Ref]:
    """Solve L X = B, for the part of L from tile ``first`` on.

    ``source(i)`` is an inner call that makes B[i], with ``width`` columns.
    ``inverses`` are those of the diagonal tiles, if they are at hand::

        X[i] = L[i, i]^-1 (B[i] - sum_{k<i} L[i, k] X[k])
    """
    graph = triangle.graph
    L = triangle.L
    b = triangle.sizes
    owner = triangle.layout.owner
    X: dict[int, Ref] = {}
    for i in range(first, len(b)):
        terms = [Term((L[i, k], X[k]), owner(i, k), i - k) for k in X]
        target, label, step = owner(i, i), ("forward-sum", i), tiles.subtract_product
        B = distributed_sum(
            triangle, label, source(i), step, terms, target, (b[i], width)
        )
        X[i] = graph.task(
            ("forward", i),
            *_divided(B, L, inverses, i, False),
            owner=target,
            cost=width * b[i] * (2 * sum(b[first:i]) + b[i]),
            after=after if i == first else None,
        )
    return X


def backward(
    triangle: Triangle, B: dict[int, Ref], width: int, inverses: Sequence[Ref] = ()
) -> dict[int, Ref]:
    """Solve L^T X = B, for the trailing part of L that B has rows for::

    X[i] = L[i, i]^-T (B[i] - sum_{k>i} L[k, i]^T X[k])
    """
    graph = triangle.graph
    L = triangle.L
    b = triangle.sizes
    owner = triangle.layout.owner
    X: dict[int, Ref] = {}
    for i in sorted(B, reverse=True):
        terms = [Term((L[k, i], X[k]), owner(k, i), k - i) for k in X]
        target, label, step = owner(i, i), ("backward-sum", i), tiles.subtract_inner
        start = graph.inner(tiles.copy, B[i])
        rest = distributed_sum(
            triangle, label, start, step, terms, target, (b[i], width)
        )
        X[i] = graph.task(
            ("backward", i),
            *_divided(rest, L, inverses, i, True),
            owner=target,
            cost=width * b[i] * (2 * sum(b[i + 1 :]) + b[i]),
        )
    return X


def substitute_vector(
    L: Tiles, rows: Sequence[slice], x: Array, transpose: bool, n_threads: int
) -> None:
    """x = L^-1 x, or L^-T x, for a contiguous x and tiles in this process.

    Each entry of the factor is read once, so the speed is that of memory, and a graph's
    bookkeeping would take as long as the work. Plain threads share the tile rows.
    """
    parts, solved = [x[own] for own in rows], list[threading.Event]()
    order = range(len(rows))[:: -1 if transpose else 1]

    def solve_row(i: int) -> None:
        for k in order[: order.index(i)]:
            if solved:
                solved[k].wait()
            if transpose:
                blas.add_product(parts[i][:, None], L[k, i].T, parts[k][:, None], -1.0)
            else:
                blas.add_columns(parts[i], L[i, k].T, parts[k], -1.0)
        blas.solve_vector(L[i, i], parts[i], transpose)

    # Pools refuse work once the main thread has returned.
    if n_threads == 1 or not threading.main_thread().is_alive():
        for i in order:
            solve_row(i)
        return
    waiting = iter(order)
    solved += [threading.Event() for _ in rows]

    # Rows start in order and wait only for earlier ones, so they cannot deadlock.
    @one_blas_thread()
    def take_rows() -> None:
        try:
            for i in waiting:
                solve_row(i)
                solved[i].set()
        except BaseException:
            for event in solved:
                event.set()
            raise

    # The caller has a core already, and goes on while the others start.
    with ThreadPoolExecutor(n_others := min(n_threads, _MOST_THREADS) - 1) as pool:
        others = [pool.submit(take_rows) for _ in range(n_others)]
        take_rows()
    for other in others:
        other.result()
