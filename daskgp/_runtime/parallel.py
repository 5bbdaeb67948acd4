"""Mapping functions over the same items again and again."""

from collections.abc import Callable, Sequence
from typing import Any

from .backend import Backend
from .placement import run_inline

_TASKS_PER_THREAD = 4  # Enough to even out the load, and few enough to cost little.


class _Batch:
    """Items that travel together. Dask would search a plain list for tasks."""

    def __init__(self, items: Sequence[Any]) -> None:
        self.items = items


def _apply(function: Callable[..., Any], batch: _Batch, args: _Batch) -> list[Any]:
    return [run_inline(function, item, *args.items) for item in batch.items]


class ParallelMap:
    """Deals items to the workers once, for any number of maps. Calls nest no tasks."""

    def __init__(self, backend: Backend, items: Sequence[Any]) -> None:
        self._backend = backend
        self._size = len(items)
        count = min(len(items), _TASKS_PER_THREAD * backend.n_threads)
        graph = backend.graph()
        self._batches = [graph.share(_Batch(items[i::count]), i) for i in range(count)]

    def __call__(self, function: Callable[..., Any], *args: Any) -> list[Any]:
        """Return ``[function(item, *args) for item in items]``."""
        graph = self._backend.graph()
        name = function.__name__.strip("_").replace("_", "-")
        shared = graph.share(_Batch(args))
        tasks = [
            graph.task((name, i), _apply, function, batch, shared, owner=i, cost=1.0)
            for i, batch in enumerate(self._batches)
        ]
        results: list[Any] = [None] * self._size
        for i, values in enumerate(graph.run(tasks)[0]):
            results[i :: len(tasks)] = values
        return results
