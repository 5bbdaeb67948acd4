"""Bringing the chunks of Dask collections into our graphs, where they are."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import dask

from .._runtime.backend import Backend
from .._runtime.graph import Ref
from .._runtime.local import Local

_MEMORY_SHARE = 0.5  # Of the free memory, what chunks may take in this process.


@dataclass(frozen=True)
class Chunks:
    """Values that tasks can take, with the worker and a small summary of each."""

    backend: Backend
    refs: list[Ref]
    owners: list[int]
    summaries: list[Any]
    streamed: bool = False
    spent: Sequence[Ref] = ()  # Releasing these now would delay the next graph.


class _Recipe:
    """Computes a chunk again. Dask would merge a bare ``Delayed`` into the graph."""

    def __init__(self, chunk: Any) -> None:
        self._chunk = chunk

    def __call__(self) -> Any:
        return self._chunk.compute(scheduler="synchronous")


def _keep_if_small(value: Any, summarise: Callable[[Any], Any], limit: float) -> Any:
    return value if sys.getsizeof(value) <= limit else None, summarise(value)


def hold(
    backend: Backend,
    delayed: Sequence[Any],
    summarise: Callable[[Any], Any],
    notes: Sequence[Any],
) -> tuple[Chunks, list[Any]]:
    """Compute delayed values and hold them, and fetch small ``notes`` in the same pass.

    A cluster's workers spill what does not fit. The local schedulers cannot, so
    there a value that exceeds its share of memory is computed again for each use.
    """
    if backend.is_cluster:
        return _hold_on_cluster(backend, delayed, summarise, notes)
    local = backend if isinstance(backend, Local) else Local(dask.get, 1)
    limit = _MEMORY_SHARE * backend.memory() / len(delayed)
    keep = dask.delayed(_keep_if_small)
    held, noted = dask.compute(
        [keep(chunk, summarise, limit) for chunk in delayed],
        notes,
        scheduler=local.get,
        num_workers=local.n_threads,
    )
    graph = local.graph()
    refs = [
        graph.inner(_Recipe(chunk)) if value is None else value
        for chunk, (value, _) in zip(delayed, held, strict=True)
    ]
    streamed = any(value is None for value, _ in held)
    return Chunks(local, refs, [0] * len(refs), [s for _, s in held], streamed), noted


def _hold_on_cluster(
    cluster: Any,
    delayed: Sequence[Any],
    summarise: Callable[[Any], Any],
    notes: Sequence[Any],
) -> tuple[Chunks, list[Any]]:
    client, count = cluster.client, len(delayed)
    futures = client.compute([*delayed, *map(dask.delayed(summarise), delayed), *notes])
    try:
        refs, small = futures[:count], client.gather(futures[count:])
    except BaseException:
        # The client keeps a task's error, whose traceback would keep these for good.
        for future in futures:
            future.release()
        raise
    holders = client.who_has(refs)
    owner_of = {address: i for i, address in enumerate(cluster.addresses)}
    owners = [
        next((owner_of[a] for a in holders.get(ref.key, ()) if a in owner_of), i)
        for i, ref in enumerate(refs)
    ]
    return Chunks(cluster, refs, owners, small[:count], spent=futures[count:]), small[
        count:
    ]
