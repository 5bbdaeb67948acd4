"""Partitions of rows, held at the workers for many passes."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import dask
import numpy as np
import scipy.sparse

from .._common.typing import Array
from .._runtime.backend import Backend, Local
from .._runtime.graph import Ref
from .block import Block, Table
from .dense import DenseRows
from .flow import Flow
from .loops import frozen
from .records import Summary
from .sparse import Compressed, SparseRows

type Rows = DenseRows | SparseRows

_MEMORY_SHARE = 0.5  # Of the free memory, what chunks may take in this process.


@dataclass(frozen=True)
class Partitions:
    """Rows that tasks can take, with the worker and a small summary of each."""

    backend: Backend
    refs: list[Ref]
    owners: list[int]
    summaries: list[Summary]
    streamed: bool = False  # Whether some are computed again for each use.
    spent: Sequence[Ref] = ()  # Releasing these now would delay the next graph.

    @property
    def is_sparse(self) -> bool:
        return self.summaries[0].is_sparse

    @property
    def n_features(self) -> int:
        return self.summaries[0].n_features

    @property
    def n_values(self) -> int:
        return sum(summary.n_values for summary in self.summaries)

    def fetch(self, name: str, function: Callable[..., Any], *args: Any) -> list[Any]:
        """Return ``function(rows, *args)`` for each partition."""
        flow = Flow(self.backend, self.owners)
        return flow.run(flow.each(name, function, self.refs, *args))

    def map(self, function: Callable[..., Any], *args: Any) -> Partitions:
        """Return the partitions ``function(rows, *args)``."""
        calls = Flow(self.backend, self.owners).inner(function, self.refs, *args)
        return summarised(self.backend, calls, self.owners, self.streamed)

    def with_table(self, table: Table) -> Partitions:
        """Return these partitions and one more, made here."""
        rows = join(table.block(self.n_features, self.is_sparse))
        refs, summaries = [*self.refs, rows], [*self.summaries, rows.summary()]
        return replace(self, refs=refs, owners=[*self.owners, 0], summaries=summaries)

    def with_weight(self) -> Partitions:
        """Return the partitions that hold rows of some weight."""
        used = [i for i, own in enumerate(self.summaries) if own.target.weight > 0]
        refs, owners = [self.refs[i] for i in used], [self.owners[i] for i in used]
        summaries = [self.summaries[i] for i in used]
        return replace(self, refs=refs, owners=owners, summaries=summaries)


def summarised(
    backend: Backend, calls: list[Ref], owners: list[int], streamed: bool = False
) -> Partitions:
    """Return the partitions that some calls make. Hold them unless ``streamed``."""
    flow = Flow(backend, owners)
    refs = calls if streamed else flow.keep("rows", calls)
    summaries = flow.run(flow.each("summary", _summary, refs), refs)
    return Partitions(backend, refs, owners, summaries, streamed)


def _summary(rows: Rows) -> Summary:
    return rows.summary()


class _Recipe:
    """Computes a chunk again. Dask would merge a bare ``Delayed`` into the graph."""

    def __init__(self, chunk: Any) -> None:
        self._chunk = chunk

    def __call__(self) -> Any:
        return self._chunk.compute(scheduler="synchronous")


def _keep_if_small(value: Rows, limit: float) -> Any:
    return value if sys.getsizeof(value) <= limit else None, value.summary()


def hold(
    backend: Backend, delayed: Sequence[Any], notes: Sequence[Any]
) -> tuple[Partitions, list[Any]]:
    """Compute delayed values and hold them, and fetch small ``notes`` in the same pass.

    A cluster's workers spill what does not fit. The local schedulers cannot, so
    there a value that exceeds its share of memory is computed again for each use.
    """
    if backend.is_cluster:
        return _hold_on_cluster(backend, delayed, notes)
    local = backend if isinstance(backend, Local) else Local(dask.get, 1)
    limit = _MEMORY_SHARE * backend.memory() / len(delayed)
    keep = dask.delayed(_keep_if_small)
    held, noted = dask.compute(
        [keep(chunk, limit) for chunk in delayed],
        notes,
        scheduler=local.get,
    )
    graph = local.graph()
    refs = [
        graph.inner(_Recipe(chunk)) if value is None else value
        for chunk, (value, _) in zip(delayed, held, strict=True)
    ]
    streamed = any(value is None for value, _ in held)
    summaries = [summary for _, summary in held]
    return Partitions(local, refs, [0] * len(refs), summaries, streamed), noted


def _hold_on_cluster(
    cluster: Any, delayed: Sequence[Any], notes: Sequence[Any]
) -> tuple[Partitions, list[Any]]:
    client, count = cluster.client, len(delayed)
    futures = client.compute([*delayed, *map(dask.delayed(_summary), delayed), *notes])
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
    held = Partitions(cluster, refs, owners, small[:count], spent=futures[count:])
    return held, small[count:]


def as_rows(X: Any, y: Array, weights: Array) -> Rows:
    """Return a partition of checked rows: an array, a CSR matrix or its arrays."""
    if isinstance(X, np.ndarray):
        return DenseRows(frozen(X), frozen(y), frozen(weights))
    X = X if isinstance(X, Compressed) else Compressed.of(X)
    return SparseRows(X, frozen(y), frozen(weights))


def join(*blocks: Block) -> Rows:
    """Return the rows of several blocks as one partition."""
    X, y, weights = zip(*((b.X, b.y, b.weights) for b in blocks), strict=True)
    stack = np.concatenate if isinstance(X[0], np.ndarray) else scipy.sparse.vstack
    return as_rows(stack(X), np.concatenate(y), np.concatenate(weights))
