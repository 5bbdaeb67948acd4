"""The Schur complement ``C - V^T V``, with ``V = L^-1 B``, a batch of queries at a time."""

import math

from .._common.typing import Array
from .._runtime import Ref, identity
from . import _tiles as tiles
from ._factor import Border
from ._layout import cut
from ._substitution import forward
from ._sums import Term, chain
from ._triangle import Triangle, Window

BATCH = 1024  # Columns solved together. Memory is n times this, per thread.
_SMALLEST_BATCH = 256  # Fewer columns waste much of BLAS's rate.

type Batches = list[tuple[Ref, int]]  # Queries, and how many they are.


def batches(m: int, width: int, n_threads: int) -> list[slice]:
    """Cut m queries into batches, enough for all threads if each gets a fair few."""
    count = math.ceil(m * width / BATCH / n_threads) * n_threads
    return cut(m, math.ceil(max(m / count, _SMALLEST_BATCH / width)))


def _diagonal(border: Border, queries: Array, *squares: Array) -> Array:
    return border.diagonal(queries, tiles.total(*squares))


def _whiten(
    triangle: Triangle, X: list[Ref], border: Border, queries: Ref, m: int, after: Ref
) -> tuple[dict[int, Ref], Ref]:
    """Return one batch's tiles of V, and its part of the diagonal."""
    graph, owners = triangle.graph, triangle.owners
    V = forward(
        triangle,
        lambda i: graph.inner(border.cross, X[i], queries),
        m * border.width,
        after=after,
    )
    squares = [
        graph.task(("squares", i), tiles.column_squares, V[i], owner=owners[i])
        for i in V
    ]
    arguments = border, queries, *squares
    return V, graph.task(("variance",), _diagonal, *arguments, owner=owners[-1])


def diagonal(triangle: Triangle, X: Array, border: Border, jobs: Batches) -> list[Ref]:
    """Return each batch's part of the diagonal. Only a few are in memory at once."""
    window, rows = Window(triangle.graph), triangle.share(X)
    for job in jobs:
        after = window.gate(len(rows))
        window.results.append(_whiten(triangle, rows, border, *job, after)[1])
    return window.results


def lower_blocks(
    triangle: Triangle, X: Array, border: Border, jobs: Batches
) -> dict[tuple[int, int], Ref]:
    """Return the blocks (a, b), b <= a, between batches."""
    graph, rows, blocks = triangle.graph, triangle.share(X), {}
    whitened = [_whiten(triangle, rows, border, *job, None) for job in jobs]
    for a, (V, own_diagonal) in enumerate(whitened):
        for b, (U, _) in enumerate(whitened[: a + 1]):
            label, owner = ("covariance", a, b), a + b
            C = graph.inner(border.corner, jobs[a][0], jobs[b][0] if b < a else None)
            step = tiles.subtract_inner if b < a else tiles.subtract_gram
            terms = [Term((V[i], U[i]) if b < a else (V[i],)) for i in V]
            block = chain(graph, label, C, step, terms, owner)
            if b == a:
                block = graph.inner(tiles.symmetric, block, own_diagonal)
            blocks[a, b] = graph.task(label, identity, block, owner=owner)
    return blocks
