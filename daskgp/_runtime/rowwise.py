"""Functions of arrays that run at once on NumPy's, and lazily on Dask's."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
lazy import dask.array as da

from .._common.typing import Array
from .backend import INLINE, Backend
from .graph import Ref
from .lazy import LazyGraph

_TASK_FLOPS = 2e10  # Tasks no longer than this keep the progress bar moving.


def map_rows(
    name: str,
    function: Callable[..., Array],
    shape: tuple[int, ...],
    *arrays: Any,
    backend: Backend = INLINE,
    flops: float = 0.0,
) -> Any:
    """Return ``function(*arrays)``, which makes an array of ``shape`` from each row.

    ``backend`` shares the ``flops`` for NumPy arrays. Dask arrays have the same chunks
    of whole rows, whose sizes may be unknown.
    """
    if not isinstance(arrays[0], np.ndarray):
        return _map_blocks(name, function, shape, *arrays)
    if backend is INLINE:
        return function(*arrays)
    graph, n = backend.graph(), len(arrays[0])
    count = min(max(2 * graph.n_threads, math.ceil(flops / _TASK_FLOPS)), n)
    shared, parts = graph.share(function), []
    for i, batch in enumerate(
        zip(*(np.array_split(a, count) for a in arrays), strict=True)
    ):
        own = (graph.share(rows, i) for rows in batch)
        parts.append(
            graph.task((name, i), operator.call, shared, *own, owner=i, cost=1)
        )
    return np.concatenate(graph.run(parts)[0])


def _map_blocks(
    name: str, function: Callable[..., Array], shape: tuple[int, ...], *arrays: da.Array
) -> da.Array:
    graph = LazyGraph()
    shared = graph.share(function)
    inputs = zip(*(graph.blocks(array).values() for array in arrays), strict=True)
    blocks = {
        (q, *[0] * len(shape)): graph.task((name, q), operator.call, shared, *row)
        for q, row in enumerate(inputs)
    }
    return graph.array(name, blocks, (arrays[0].chunks[0], *((s,) for s in shape)))


def map_whole(
    function: Callable[..., Array], shape: tuple[int, ...], *arrays: Any
) -> Any:
    """Return ``function(*arrays)``, of the given shape: one task, if the first is lazy."""
    if isinstance(arrays[0], np.ndarray):
        return function(*arrays)
    # dask.delayed would rewrite the arrays' graphs, and drop the futures that they hold.
    graph = LazyGraph()

    def reference(array: Any) -> Ref:
        if isinstance(array, np.ndarray):
            return graph.share(array)
        (block,) = graph.blocks(array.rechunk(-1)).values()
        return block

    result = graph.task(("whole",), function, *map(reference, arrays))
    return graph.array("whole", {(0,) * len(shape): result}, [(s,) for s in shape])


def with_row_chunks(array: da.Array, sizes: tuple[int, ...]) -> da.Array:
    """Return the array with its rows in chunks of these sizes."""
    # Dask takes longer to find that nothing changes than a small prediction does.
    return array if array.chunks[0] == sizes else array.rechunk({0: sizes})


def with_known_rows(array: Any) -> Any:
    """Return the array with known chunks, none of them empty, counting rows if need be."""
    if isinstance(array, np.ndarray):
        return array
    if np.isnan(array.shape[0]):
        array = array.copy().compute_chunk_sizes()
    if array.shape[0] == 0:
        raise ValueError("X has no rows. Pass at least one sample.")
    return with_row_chunks(array, tuple(size for size in array.chunks[0] if size))
