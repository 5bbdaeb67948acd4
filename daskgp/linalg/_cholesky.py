"""The Cholesky factorisation, as a graph over tiles."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._runtime import Graph, Ref, identity
from . import _tiles as tiles
from ._layout import panels
from ._substitution import forward
from ._sums import Term, chain, distributed_sum
from ._triangle import Tiles, Triangle


def cholesky(
    graph: Graph,
    b: Sequence[int],
    source: Callable[[int, int], Ref],
    memory: float = math.inf,
    rounded: Callable[..., Any] | None = None,
) -> tuple[Triangle, list[Ref]]:
    """Return the factor of A in tiles of ``b`` rows, and each diagonal tile's log det.

    ``source(i, j)`` is an inner call that makes the column-major tile A[i, j], and
    ``memory`` the bytes of tiles that a worker keeps, if it spills the rest.
    The algorithm is left-looking, so no tile of A outlives its task::

        L[j, j] = chol(A[j, j] - sum_k L[j, k] L[j, k]^T)
        L[i, j] = (A[i, j] - sum_k L[i, k] L[j, k]^T) L[j, j]^-T

    If there is a ``rounded``, it turns each tile to float32 after its term for k = 0.
    """
    triangle = Triangle(graph, b, {}, dtype=np.float32 if rounded else np.float64)
    L, owner = triangle.L, triangle.layout.owner
    log_dets: list[Ref] = []
    sent: Tiles = {}

    def updated(
        name: str, i: int, j: int, step: Callable[..., None], terms: list[Term]
    ) -> Ref:
        A, shape = source(i, j), (b[i], b[j])
        if rounded and terms:
            first = terms.pop(0).inputs
            A = graph.inner(tiles.update, A, step, len(first), *first)
            A = graph.inner(rounded, A)
        label = (name, i, j) if i > j else (name, j)
        return distributed_sum(triangle, label, A, step, terms, owner(i, j), shape, "F")

    def diagonal(j: int) -> None:
        terms = [Term((L[j, k],), owner(j, k), j - k) for k in range(j)]
        A, target = updated("syrk", j, j, tiles.subtract_square, terms), owner(j, j)
        cost = b[j] ** 2 * (sum(b[:j]) + b[j] / 3)
        L[j, j] = graph.task(
            ("cholesky", j), tiles.cholesky, A, owner=target, cost=cost
        )
        log_dets.append(
            graph.task(("logdet", j), tiles.log_determinant, L[j, j], owner=target)
        )

    def replica(j: int, k: int, by: int, after: Ref) -> Ref:
        """Return L[j, k] under a temporary key: its replicas die with column j."""
        if by == owner(j, k):
            return L[j, k]
        if (j, k) not in sent:
            sent[j, k] = triangle.renamed(("send", j, k), L[j, k], owner(j, k), after)
        return sent[j, k]

    def below(i: int, j: int, gate: Ref) -> None:
        row = [replica(j, k, owner(i, k), gate) for k in range(j + 1)]
        terms = [Term((L[i, k], row[k]), owner(i, k), j - k) for k in range(j)]
        A, target = updated("gemm", i, j, tiles.subtract_outer, terms), owner(i, j)
        cost = b[i] * b[j] * (2 * sum(b[:j]) + b[j])
        L[i, j] = graph.task(
            ("trsm", i, j), tiles.divide, A, row[j], owner=target, cost=cost
        )

    diagonal(0)
    for panel in panels(b, memory * triangle.layout.n_groups):
        behind = panel.start - triangle.layout.lookahead
        gate = log_dets[behind] if behind >= 0 else None
        for i in range(panel.start + 1, len(b)):
            for j in range(panel.start, min(panel.stop, i)):
                below(i, j, gate)
            if i <= panel.stop:  # The critical path goes ahead of the rest.
                diagonal(i)
    return triangle, log_dets


def append_row(
    triangle: Triangle, source: Callable[[int, int], Ref], size: int, most: int
) -> tuple[Triangle, Ref]:
    """Return the factor with ``size`` more rows, and what they add to its log det.

    The new tiles are the solution of L X = A[:, last], so only they travel. They join
    the row above if both fit in ``most`` rows, so that tiles stay large.
    """
    graph = triangle.graph
    L = dict(triangle.L)
    b = triangle.sizes
    layout = triangle.layout
    last = len(b)
    X = forward(triangle, lambda j: graph.inner(np.transpose, source(last, j)), size)
    i = last - (b[-1] + size <= most)
    owner, terms = layout.owner(i, i), [Term((tile,)) for tile in X.values()]
    A = chain(
        graph, ("syrk", last), source(last, last), tiles.subtract_gram, terms, owner
    )
    corner = graph.task(("cholesky", last), tiles.cholesky, A, owner=owner)
    log_det = graph.task(("logdet", last), tiles.log_determinant, corner, owner=owner)
    row = [graph.inner(np.transpose, tile) for tile in X.values()] + [corner]
    if i < last:
        row[-2:] = [graph.inner(tiles.join_columns, *row[-2:])]
        row = [graph.inner(tiles.join_rows, L[i, j], t) for j, t in enumerate(row)]
    for j, tile in enumerate(row):
        L[i, j] = graph.task(("append", i, j), identity, tile, owner=layout.owner(i, j))
    return Triangle(graph, [*b[:i], sum(b[i:]) + size], L, layout), log_det
