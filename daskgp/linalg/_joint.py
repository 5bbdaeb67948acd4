"""Means and variances of many queries, from one tree that holds the rows and the queries.

A factor's own skeletons have not seen the queries, which may lie in its gaps. New ones
cost about as much as a factorisation, and then each query only as much as a row.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from .._common.typing import Array
from .._runtime import Backend, Graph, Ref
from .._runtime.placement import MATRIX, place
from . import _sweeps as sweeps
from . import _tiles as tiles
from ._accuracy import Conditioning, checked_queries, probes, true_product, unusual_rows
from ._factor import Border, Matrix
from ._layout import cut
from ._ranks import Budget, estimate
from ._skeletonisation import Box, Branch, Ordered, skeletonise

_COST = 3  # Of a tree with queries and a pass down it, in factorisations.
_SLACK = 100  # A variance averages the errors in many entries, which a solve does not.
_MISSED = (
    1e-6  # A relative error in B's entries that no tolerance or rounding explains.
)
_MOST_QUERIES = 2**16  # So many may join at once, or as many as there are rows.
_FEWEST_ENTRIES = 1e9  # Of B. Fewer take about as long as measuring ranks does.


def batches(n: int, m: int) -> list[slice]:
    """Cut m queries into batches whose trees take no more memory than the rows' own."""
    return cut(m, max(n, _MOST_QUERIES))


def _sweep(
    graph: Graph, root: Branch, ordered: Ref, up: sweeps.Up, V: Array, down: sweeps.Down
) -> list[Array]:
    kept = sweeps.upward(graph, root, up, sweeps.rows_of(graph, V))
    return sweeps.downward(graph, root, ordered, down, kept)


def _misses_entries(
    backend: Backend, root: Branch, ordered: Ordered, shared: Ref, variance: float
) -> bool:
    """Say whether the skeletons lose an entry between any query and an unusual row."""

    def swept(up: sweeps.Up, V: Array, down: sweeps.Down) -> Array:
        return np.concatenate(_sweep(backend.graph(), root, shared, up, V, down))

    diagonal = ordered.matrix.diagonal
    B, V = probes(len(diagonal)), np.zeros((len(diagonal), 1))
    rows = unusual_rows(diagonal, B, swept(Box.forward, B, sweeps.substitute))
    V[rows] = 1.0
    found = swept(sweeps.gather, V, sweeps.border_product)[:, 0]
    runs = np.array_split(np.arange(len(found)), len(rows))
    true = np.concatenate([ordered.cross(rows, run).sum(axis=0) for run in runs])
    return bool((np.abs(found - true) > _MISSED * (variance + np.abs(true))).any())


def _jointly(
    matrix: Matrix,
    border: Border,
    queries: Array,
    sweep: Callable[[Graph, Branch, Ref, Array], list[Array]],
    is_exact: Callable[[Array, Conditioning], bool],
    most_flops: float,
    slack: float = 1.0,
) -> Array | None:
    """Return the results of ``sweep``, or None unless they are both quick and exact."""
    backend = place(MATRIX, len(matrix.X))
    ordered, orders = Ordered.of(matrix._replace(nearby=()), border, queries)
    shared, budget = backend.graph().share(ordered), Budget(backend, most_flops)
    conditioning = Conditioning.of(matrix, orders[0])
    for attempt in conditioning.attempts(slack):
        made = skeletonise(backend, ordered, shared, attempt, budget)
        if made is None or math.isnan(made[1]):
            break
        if _misses_entries(backend, made[0], ordered, shared, conditioning.variance):
            break
        parts = sweep(backend.graph(), made[0], shared, orders[0])
        if is_exact(found := sweeps.in_order(parts, orders[1]), conditioning):
            return found
        del made  # Its memory goes before the next attempt.
    return None


def explained(
    matrix: Matrix,
    border: Border,
    queries: Array,
    directly: Callable[[Array], Array],
    column_flops: float,
    factor_flops: float,
) -> Array:
    """Return the diagonal of B^T A^-1 B, as ``directly`` does at a cost for each column."""
    m, most = len(queries), column_flops * len(queries)
    if border.width > 1 or _COST * factor_flops * (1 + m / len(matrix.X)) > most:
        return directly(queries)
    true = directly(queries[some := checked_queries(m)])
    left = border.diagonal(queries[some], true).max(axis=1)

    def sweep(graph: Graph, root: Branch, ordered: Ref, order: Array) -> list[Array]:
        return sweeps.downward(graph, root, ordered, sweeps.diagonal)

    def is_exact(found: Array, known: Conditioning) -> bool:
        # The weights of a prediction have squares that sum to at most left / least.
        cancelled = true + known.variance * left / known.least
        return known.agrees(found[some] - true, left, cancelled)

    found = _jointly(matrix, border, queries, sweep, is_exact, most, _SLACK)
    return directly(queries) if found is None else found


def _by_query(border: Border, queries: Array, X: Array) -> Array:
    return border.cross(X, queries).T


def _product(matrix: Matrix, border: Border, queries: Array, V: Array) -> Array | None:
    def sweep(graph: Graph, root: Branch, ordered: Ref, order: Array) -> list[Array]:
        return _sweep(
            graph, root, ordered, sweeps.gather, V[order], sweeps.border_product
        )

    def is_exact(found: Array, known: Conditioning) -> bool:
        size = np.abs(found).max(axis=0)
        return known.agrees(found[some] - true, size, np.sqrt(squares))

    block = partial(_by_query, border, queries[some := checked_queries(len(queries))])
    true, squares = true_product(block, matrix.X, V)
    most = len(V) * len(queries) * tiles.FLOPS_PER_ENTRY
    return _jointly(matrix, border, queries, sweep, is_exact, most)


def product(matrix: Matrix, border: Border, queries: Array, V: Array) -> Array | None:
    """Return B^T V, or None if making all of B's entries is the better way."""
    n, m, parts = len(V), len(queries), []
    if border.size > 1 or n * m < _FEWEST_ENTRIES:
        return None
    runs = batches(n, m)
    joint = _COST * estimate(matrix).flops * (len(runs) + m / n)
    if joint > n * m * tiles.FLOPS_PER_ENTRY:
        return None
    for run in runs:
        if (part := _product(matrix, border, queries[run], V)) is None:
            return None
        parts.append(part)
    return np.concatenate(parts)
