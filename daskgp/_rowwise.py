"""Applying a function to many rows, on the backend that the amount of work calls for."""

import math
import operator
from collections.abc import Callable

import numpy as np

from ._common.typing import Array
from ._runtime import current_backend

_THREAD_FLOPS = 2e8  # Less than this is done before threads could share it.
_CLUSTER_FLOPS = 5e10  # And less than this before a cluster could start it.
_TASK_FLOPS = 2e10


def map_rows(
    name: str, function: Callable[[Array], Array], rows: Array, flops: float
) -> Array:
    """Return ``function(rows)``, for a function that treats each row on its own."""
    if flops < _THREAD_FLOPS:
        return function(rows)
    graph = current_backend(allow_cluster=flops > _CLUSTER_FLOPS).graph()
    count = min(max(2 * graph.n_threads, math.ceil(flops / _TASK_FLOPS)), len(rows))
    shared = graph.share(function)
    parts = [
        graph.task(
            (name, i), operator.call, shared, graph.share(batch, i), owner=i, cost=1.0
        )
        for i, batch in enumerate(np.array_split(rows, count))
    ]
    return np.concatenate(graph.run(parts)[0])
