"""Dask's single-machine schedulers."""

from collections.abc import Callable, Sequence
from typing import Any

from dask.callbacks import Callback
from dask.task_spec import TaskRef

from .backend import Backend
from .graph import DaskGraph, Graph, Ref
from .progress import track
from .workarounds import one_blas_thread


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
            made = iter(
                self._get(
                    self.tasks, keys, num_workers=self.n_threads, callbacks=callbacks
                )
            )
        values = [next(made) if isinstance(ref, TaskRef) else ref for ref in wanted]
        return values[: len(fetch)], values[len(fetch) :]
