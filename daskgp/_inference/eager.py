"""Predictions for queries in memory. ``lazy`` has the same functions for Dask arrays."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .._runtime import Graph, Ref, current_backend
from .._typing import Array
from ..linalg._factor import INLINE_FLOPS
from ..linalg._layout import cut
from .matrix import share_rows
from .posterior import BATCH, Posterior, batches
from .quantities import Expansion, Value
from .solution import Solution

_FLOPS_PER_ENTRY = 100.0  # A kernel value takes about as long as this many BLAS flops.
_CLUSTER_FLOPS = 5e10  # Less than this is done here before a cluster could start it.
_BATCHES_PER_GRAPH = 64  # Keeps the graph, too, from growing with the queries.


def whole(function: Callable[..., Array], shape: tuple[int, ...], *args: Any) -> Array:
    """Return ``function(*args)``, which has the given shape."""
    return function(*args)


def expand(expansion: Expansion, queries: Array) -> Array:
    """Evaluate an expansion at each query."""
    m = len(queries)
    flops = _FLOPS_PER_ENTRY * len(expansion.X) * m * expansion.quantity.width
    if flops < 2 * INLINE_FLOPS:
        return expansion(queries)
    graph = current_backend(allow_cluster=flops > _CLUSTER_FLOPS).graph()
    shared = graph.share(expansion)
    count = max(2 * graph.n_threads, flops / 2e10)
    parts = [
        graph.task(("mean", q), Expansion.__call__, shared, batch, owner=q, cost=1.0)
        for q, batch in enumerate(
            share_rows(graph, queries, cut(m, math.ceil(m / count)))
        )
    ]
    return np.concatenate(graph.run(parts)[0])


def prior_variance(quantity: Value, queries: Array) -> Array:
    """Return the variances before any data."""
    return quantity.prior_variance(queries)


def _prepare(
    quantity: Value, solution: Solution, queries: Array
) -> tuple[Graph, Posterior, list[slice], tuple[list[Ref], list[int]]]:
    built, columns = solution.factor.built(), len(queries) * quantity.width
    triangle = built.triangle(built.n * columns * (built.n + _FLOPS_PER_ENTRY))
    graph = triangle.graph
    rows = batches(len(queries), quantity.width, graph.n_threads)
    jobs = share_rows(graph, queries, rows), [s.stop - s.start for s in rows]
    return graph, Posterior(quantity, solution.K.X, triangle), rows, jobs


def variance(quantity: Value, solution: Solution, queries: Array) -> Array:
    """Return the predictive variances, in n^2 flops each."""
    parts = []
    for rows in cut(
        len(queries), math.ceil(BATCH * _BATCHES_PER_GRAPH / quantity.width)
    ):
        graph, posterior, _, jobs = _prepare(quantity, solution, queries[rows])
        parts += graph.run(posterior.variances(*jobs))[0]
    return np.concatenate(parts)


def covariance(quantity: Value, solution: Solution, queries: Array) -> Array:
    """Return the predictive covariance, which is exactly symmetric."""
    graph, posterior, rows, jobs = _prepare(quantity, solution, queries)
    blocks = posterior.covariances(*jobs)
    values = graph.run(list(blocks.values()))[0]
    out = np.empty((len(queries), len(queries)))
    for a, b in reversed(blocks):
        block = values.pop()
        out[rows[a], rows[b]], out[rows[b], rows[a]] = block, block.T
    return out
