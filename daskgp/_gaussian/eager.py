"""Predictions for queries in memory. ``lazy`` has the same functions for Dask arrays."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from .._common.typing import Array
from .._rowwise import map_rows
from .._runtime import Graph, Ref
from ..linalg._layout import cut
from ..linalg._tiles import column_squares
from .matrix import share_rows
from .posterior import BATCH, Posterior, batches, unexplained
from .quantities import FLOPS_PER_ENTRY, Value
from .solution import Solution

_NARROW = 512
_NARROW_FLOPS = 2e11  # Longer work goes through Dask, which shows its progress.
_TABLE_ENTRIES = 640 * BATCH  # 5 MB
_BATCHES_PER_GRAPH = 64  # Keeps the graph, too, from growing with the queries.


def whole(function: Callable[..., Array], shape: tuple[int, ...], *args: Any) -> Array:
    """Return ``function(*args)``, which has the given shape."""
    return function(*args)


def expand(
    function: Callable[[Array], Array],
    shape: tuple[int, ...],
    queries: Array,
    flops: float,
) -> Array:
    """Return ``function(queries)``, which takes ``flops`` and has ``shape`` for each."""
    return map_rows("mean", function, queries, flops * len(queries))


def combine(
    function: Callable[..., Array], shape: tuple[int, ...], *parts: Array
) -> Array:
    """Return a cheap ``function`` of arrays with the same rows. Each has ``shape``."""
    return function(*parts)


def tabulated(quantity: Value, solution: Solution, X: Array, queries: Array) -> Value:
    """Return the quantity with its covariances with X made once, if they are few."""
    built = solution.factor.built()
    columns = len(queries) * quantity.width
    most = min(BATCH if len(built.sizes) == 1 else _NARROW, _TABLE_ENTRIES / len(X))
    if columns <= most and not built.backend.is_cluster:
        return quantity.tabulated(X, queries)
    return quantity


def prior_variance(quantity: Value, queries: Array) -> Array:
    """Return the variances before any data."""
    return quantity.prior_variance(queries)


def _prepare(
    quantity: Value, solution: Solution, queries: Array
) -> tuple[Graph, Posterior, list[slice], tuple[list[Ref], list[int]]]:
    built, width = solution.factor.built(), len(quantity.informed())
    if built.backend.is_cluster:  # Then the queries may be cut, and a table cannot be.
        quantity = replace(quantity, table=None)
    flops = built.n * len(queries) * width * (built.n + FLOPS_PER_ENTRY)
    # Too few columns to give each thread a batch are shared better by BLAS's own threads.
    is_narrow = len(queries) * width <= _NARROW and flops < _NARROW_FLOPS
    stays = quantity.table is not None or (is_narrow and quantity.covariance.is_fused)
    triangle = built.triangle(0.0 if stays else flops)
    graph = triangle.graph
    rows = batches(len(queries), width, graph.n_threads)
    jobs = share_rows(graph, queries, rows), [s.stop - s.start for s in rows]
    return graph, Posterior(quantity, solution.K.X, triangle), rows, jobs


def variance(quantity: Value, solution: Solution, queries: Array) -> Array:
    """Return the predictive variances, in n^2 flops each."""
    if (table := quantity.table) is not None and len(table) == 1:
        built = solution.factor.built()
        if not built.backend.is_cluster:
            v = built.whiten(table[0])
            return unexplained(quantity, queries, column_squares(v[:, None]))
    parts = []
    for rows in cut(
        len(queries), math.ceil(BATCH * _BATCHES_PER_GRAPH / quantity.width)
    ):
        graph, posterior, _, jobs = _prepare(quantity, solution, queries[rows])
        parts += graph.run(posterior.variances(*jobs))[0]
    return np.concatenate(parts)


def covariance(quantity: Value, solution: Solution, queries: Array) -> Array:
    """Return the predictive covariance, which is exactly symmetric."""
    if len(queries) == 1:  # So that it rounds as the std does.
        return variance(quantity, solution, queries)
    graph, posterior, rows, jobs = _prepare(quantity, solution, queries)
    blocks = posterior.covariances(*jobs)
    values = graph.run(list(blocks.values()))[0]
    if len(values) == 1:
        return values[0]
    out = np.empty((len(queries), len(queries)))
    for a, b in reversed(blocks):
        block = values.pop()
        out[rows[a], rows[b]], out[rows[b], rows[a]] = block, block.T
    return out
