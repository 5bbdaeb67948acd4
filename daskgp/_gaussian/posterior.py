"""The graphs of predictive variances and covariances, a batch of queries at a time."""

import math
from collections.abc import Sequence

import numpy as np

from .._common.jit import compiled
from .._common.typing import Array
from .._runtime import Ref, identity
from ..linalg import _tiles as tiles
from ..linalg._graphs import Triangle
from ..linalg._layout import cut
from ..linalg._sums import Term, chain
from ..linalg._window import Window
from .matrix import share_rows
from .quantities import Value

BATCH = 1024  # Columns solved together. Memory is n times this, per thread.


def batches(m: int, width: int, n_threads: int) -> list[slice]:
    """Cut m queries into batches, enough for all threads if each gets a fair few."""
    count = math.ceil(m * width / BATCH / n_threads) * n_threads
    return cut(m, math.ceil(max(m / count, 256 / width)))


def unexplained(quantity: Value, queries: Array, *explained: Array) -> Array:
    """Return the prior variances, less the sum of what the training rows explain."""
    variance = quantity.prior_variance(queries)
    variance[:, quantity.informed()] -= tiles.total(*explained).reshape(
        len(queries), -1
    )
    return np.maximum(variance, 0.0)  # Rounding can take away more than there is.


@compiled()
def mirrored(upper: Array) -> Array:
    """Copy the upper triangle over the lower one, in place, a cached strip at a time."""
    for start in range(0, len(upper), 32):
        for i in range(start + 1, len(upper)):
            for j in range(start, min(start + 32, i)):
                upper[i, j] = upper[j, i]
    return upper


def _prior_block(value: Value, A: Array, B: Array | None) -> Array:
    if B is None:
        return value.covariance.upper(A, value.noise).T
    return value.covariance.cross(B, A).T


def _finish_corner(block: Array, variance: Array) -> Array:
    np.fill_diagonal(block, variance[:, 0])  # So that std is exactly the root of it.
    return mirrored(block.T)


class Posterior:
    """Adds to a graph the tasks for V = L^-1 k(X, queries), and what follows from V."""

    def __init__(self, quantity: Value, X: Array, triangle: Triangle) -> None:
        self._graph = triangle.graph
        self._triangle = triangle
        self._quantity = quantity
        self._rows = triangle.rows()
        self._X = share_rows(self._graph, X, self._rows)

    def _cross(self, i: int, queries: Ref) -> Ref:
        """Return a call that makes tile i of k(X, queries). A table has all the queries."""
        if (table := self._quantity.table) is not None:
            order = "K" if len(self._rows) == 1 else "C"  # Sums want rows.
            return self._graph.inner(tiles.copy, table[:, self._rows[i]].T, order)
        return self._graph.inner(self._quantity.cross, self._X[i], queries)

    def _whiten(
        self, queries: Ref, size: int, after: Ref
    ) -> tuple[dict[int, Ref], Ref]:
        """Return the tiles of V, and the variances k(x, x) - v^T v."""
        graph, owners, quantity = self._graph, self._triangle.owners, self._quantity
        V = self._triangle.forward(
            lambda i: self._cross(i, queries),
            size * len(quantity.informed()),
            after=after,
        )
        explained = [
            graph.task(("explained", i), tiles.column_squares, V[i], owner=owners[i])
            for i in V
        ]
        arguments = quantity, queries, *explained
        return V, graph.task(("variance",), unexplained, *arguments, owner=owners[-1])

    def variances(self, queries: Sequence[Ref], sizes: Sequence[int]) -> list[Ref]:
        """Return each batch's variances. Only a few batches are in memory at once."""
        window = Window(self._graph)
        for batch, size in zip(queries, sizes, strict=True):
            window.results.append(
                self._whiten(batch, size, window.gate(len(self._X)))[1]
            )
        return window.results

    def covariances(
        self, queries: Sequence[Ref], sizes: Sequence[int]
    ) -> dict[tuple[int, int], Ref]:
        """Return blocks (a, b), b <= a, of k(queries) - V^T V."""
        graph, blocks = self._graph, {}
        whitened = [
            self._whiten(*job, None) for job in zip(queries, sizes, strict=True)
        ]
        for a, (V, variance) in enumerate(whitened):
            for b, (U, _) in enumerate(whitened[: a + 1]):
                label, owner = ("covariance", a, b), a + b
                other = queries[b] if b < a else None
                prior = graph.inner(_prior_block, self._quantity, queries[a], other)
                step = tiles.subtract_inner if b < a else tiles.subtract_gram
                terms = [Term((V[i], U[i]) if b < a else (V[i],)) for i in V]
                block = chain(graph, label, prior, step, terms, owner)
                if b == a:
                    block = graph.inner(_finish_corner, block, variance)
                blocks[a, b] = graph.task(label, identity, block, owner=owner)
        return blocks
