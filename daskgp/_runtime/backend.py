"""What runs a graph and holds its results, in this process."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any

from dask.callbacks import Callback
from dask.task_spec import TaskRef

from .graph import DaskGraph, Graph, Ref
from .progress import track
from .resources import KEPT_AT_MOST, SMALLEST_TILE, TASK_BYTES, Capacity, free_memory
from .workarounds import one_blas_thread


class Backend:
    """The calling thread. Subclasses add a pool of threads or a cluster."""

    n_threads = 1
    n_owners = 1
    is_cluster = False
    client: Any = None  # The ``distributed`` client, on a cluster.

    def graph(self) -> Graph:
        """Return an empty graph."""
        return Graph()

    def memory(self) -> float:
        """Return the bytes available for results and running tasks."""
        return free_memory()

    def measure(self) -> list[Capacity]:
        """Return what each of a cluster's workers has now. With none, nothing limits us."""
        return [Capacity(math.inf, math.inf, 0.0, 0.0)]

    @cached_property
    def capacities(self) -> list[Capacity]:
        """What each worker had when first asked."""
        return self.measure()

    def largest_tile(self) -> float:
        """Return the most rows in a tile for which running tasks keep to their share."""
        each = (1 - KEPT_AT_MOST) * self.memory() / self.n_threads
        return max(math.sqrt(each / TASK_BYTES), SMALLEST_TILE)

    def holds(self, handles: Iterable[Ref]) -> bool:
        """Say whether kept results can still be used."""
        return True


INLINE = Backend()


class Local(Backend):
    """Runs graphs with ``get``, which is usually Dask's threaded scheduler."""

    def __init__(self, get: Callable[..., Any], n_threads: int) -> None:
        self.get = get
        self.n_threads = n_threads

    def graph(self) -> Graph:
        return _LocalGraph(self)


class _LocalGraph(DaskGraph):
    def __init__(self, backend: Local) -> None:
        super().__init__()
        self._get = backend.get
        self.n_threads = backend.n_threads

    def run(
        self, fetch: Sequence[Ref], keep: Sequence[Ref] = ()
    ) -> tuple[list[Any], list[Ref]]:
        advance = track(sum(self.costs.values()))

        # These schedulers have no priorities, but take tasks from the end of a list.
        def reorder(dsk: Any, state: dict[str, Any]) -> None:
            state["ready"].sort(key=lambda key: self.priorities.get(key, 0))

        def finished(key: Any, value: Any, dsk: Any, state: Any, worker: Any) -> None:
            reorder(dsk, state)
            advance(self.costs.get(key, 0.0))

        wanted = [*fetch, *keep]
        keys = [ref.key for ref in wanted if isinstance(ref, TaskRef)]
        callbacks = [*Callback.active, (None, reorder, None, finished, None)]
        with one_blas_thread():
            made = iter(self._get(self.tasks, keys, callbacks=callbacks))
        values = [next(made) if isinstance(ref, TaskRef) else ref for ref in wanted]
        return values[: len(fetch)], values[len(fetch) :]
