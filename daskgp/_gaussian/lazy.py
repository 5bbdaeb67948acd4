"""Predictions for Dask queries, as Dask arrays that hold on to the model they used."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
lazy import dask.array as da

from .._common.typing import Array
from .._runtime import LazyGraph, Ref, current_backend
from . import eager
from .posterior import Posterior, batches
from .quantities import Value
from .solution import Solution


def sized(queries: da.Array) -> da.Array:
    """Return the queries with known chunk sizes, counting their rows if need be."""
    if np.isnan(queries.shape[0]):
        queries = queries.copy().compute_chunk_sizes()
    if queries.shape[0] == 0:
        raise ValueError("X has no rows. Pass at least one sample.")
    return _in_chunks(queries, tuple(size for size in queries.chunks[0] if size))


def whole(
    function: Callable[..., Array], shape: tuple[int, ...], *args: Any
) -> da.Array:
    """Return ``function(*args)``, which has the given shape, as one task."""
    # dask.delayed would rewrite the arrays' graphs, and drop the futures that they hold.
    graph = LazyGraph()

    def reference(value: Any) -> Ref:
        if not isinstance(value, da.Array):
            return graph.share(value)
        (block,) = graph.blocks(value.rechunk(-1)).values()
        return block

    result = graph.task(("whole",), function, *map(reference, args))
    return graph.array(
        "whole", {(0,) * len(shape): result}, [(size,) for size in shape]
    )


def _by_block(
    name: str, function: Callable[..., Array], shape: tuple[int, ...], *parts: da.Array
) -> da.Array:
    graph = LazyGraph()
    shared = graph.share(function)
    inputs = zip(*(graph.blocks(part).values() for part in parts), strict=True)
    blocks = {
        (q, *[0] * len(shape)): graph.task((name, q), operator.call, shared, *row)
        for q, row in enumerate(inputs)
    }
    return graph.array(name, blocks, (parts[0].chunks[0], *((size,) for size in shape)))


def expand(
    function: Callable[[Array], Array],
    shape: tuple[int, ...],
    queries: da.Array,
    flops: float,
) -> da.Array:
    """Return ``function(queries)``, a block at a time. Chunk sizes may be unknown."""
    return _by_block("mean", function, shape, queries)


def combine(
    function: Callable[..., Array], shape: tuple[int, ...], *parts: da.Array
) -> da.Array:
    """Return a ``function`` of arrays that have the same chunks of whole rows."""
    return _by_block("combine", function, shape, *parts)


def tabulated(
    quantity: Value, solution: Solution, X: Array, queries: da.Array
) -> Value:
    """Return the quantity as it is, since the queries are not known yet."""
    return quantity


def _in_chunks(array: da.Array, sizes: tuple[int, ...]) -> da.Array:
    # Dask takes longer to find that nothing changes than a small prediction does.
    return array if array.chunks[0] == sizes else array.rechunk({0: sizes})


def prior_variance(quantity: Value, queries: da.Array) -> da.Array:
    """Return the variances before any data."""
    return _by_block("variance", quantity.prior_variance, (quantity.width,), queries)


def _prepare(
    quantity: Value, solution: Solution, queries: da.Array
) -> tuple[Any, Posterior, list[Ref], tuple[int, ...]]:
    triangle = solution.factor.built().lazy_triangle()
    graph: Any = triangle.graph
    rows = batches(queries.shape[0], quantity.width, graph.n_threads)
    sizes = tuple(s.stop - s.start for s in rows)
    given = queries.chunks[0]
    if max(given) <= max(sizes) and len(given) <= 2 * len(sizes):
        sizes = given  # Nearly as good, and no rows have to move.
    blocks = list(graph.blocks(_in_chunks(queries, sizes)).values())
    return graph, Posterior(quantity, solution.K.X, triangle), blocks, sizes


def variance(quantity: Value, solution: Solution, queries: da.Array) -> da.Array:
    """Return the predictive variances, in the chunks of the queries."""
    backend = current_backend()
    if solution.factor.built().is_elsewhere(backend) and not backend.is_cluster:
        # The factor may not fit in this process, so the queries go to it.
        function = partial(eager.variance, quantity, solution)
        return _by_block("variance", function, (quantity.width,), queries)
    graph, posterior, blocks, sizes = _prepare(quantity, solution, queries)
    results = {(q, 0): ref for q, ref in enumerate(posterior.variances(blocks, sizes))}
    array = graph.array("variance", results, (sizes, (quantity.width,)))
    return _in_chunks(array, queries.chunks[0])


def covariance(quantity: Value, solution: Solution, queries: da.Array) -> da.Array:
    """Return the predictive covariance."""
    graph, posterior, blocks, sizes = _prepare(quantity, solution, queries)
    lower = posterior.covariances(blocks, sizes)
    upper = {
        (b, a): graph.task(("transpose", b, a), np.transpose, block)
        for (a, b), block in lower.items()
        if b < a
    }
    return graph.array("covariance", lower | upper, (sizes, sizes))
