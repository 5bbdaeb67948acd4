"""The caller's data, as checked partitions of rows at the workers."""

import itertools
import numbers
from collections.abc import Callable
from functools import partial
from typing import Any

import dask
import numpy as np
import scipy.sparse
from sklearn.utils.validation import column_or_1d
lazy import pandas as pd

from .._common.inputs import (
    NO_WEIGHT,
    MissingValues,
    as_targets,
    as_weights,
    is_lazy,
    materialise,
    require_table,
    whole_rows,
)
from .._common.pairing import is_pandas, require_same_order, shared_partitions
from .._common.typing import Array
from .._runtime import check_cluster, current_backend
from .block import Block
from .features import as_matrix, is_sparse
from .flow import Flow
from .granularity import place_rows
from .loops import NOTHING
from .partitions import Partitions, Rows, as_rows, hold, join, summarised
from .sparse import Compressed

type Reader = Callable[[Any], Any]


class _Incomplete:
    """Stands for rows with gaps. Workers would log an exception as a failure."""

    def summary(self) -> None:
        return None


def _rows(X: Any, y: Array, weights: Array) -> Any:
    try:
        return as_rows(X if isinstance(X, Compressed) else as_matrix(X, 0), y, weights)
    except MissingValues:
        if is_sparse(X):
            raise
        return _Incomplete()


def _as_weights(weights: Any, n_rows: int) -> Array:
    return NOTHING if weights is None else as_weights(weights, n_rows)


def _as_target(y: Any, n_rows: int) -> Array:
    if n_rows == 0 and np.shape(y)[:1] == (0,):
        return NOTHING
    y = as_targets(y, n_rows)
    return y if y.ndim == 1 else column_or_1d(y, warn=True)


def _bounds(n_rows: int, n_partitions: int) -> list[tuple[int, int]]:
    count = max(1, min(n_partitions, n_rows))
    return list(itertools.pairwise(n_rows * i // count for i in range(count + 1)))


def partition(
    X: Any,
    y: Any,
    weights: Any,
    n_partitions: int | None,
    min_rows: int = 1,
    read: Reader | None = None,
) -> Partitions | None:
    """Return the partitions that hold rows of some weight, with their summaries.

    With ``min_rows=0`` there may be none. Any of X but a Dask collection is materialised
    already. ``read`` makes a matrix of its rows; without it, gaps in X give None.
    """
    if is_lazy(X):
        chunks = _from_dask(X, y, weights, read)
    else:
        chunks = _from_memory(
            read(X) if read else X, y, weights, n_partitions, min_rows
        )
    if not all(chunks.summaries):
        return None
    if is_lazy(X):
        if len({summary.is_sparse for summary in chunks.summaries}) > 1:
            raise ValueError(
                "X mixes sparse and dense chunks. Convert them all, with "
                "X.map_blocks(scipy.sparse.csr_array)."
            )
        if n_partitions not in (None, len(chunks.refs)):
            chunks = _regroup(chunks, n_partitions)
    if min_rows and not any(summary.target.n_rows for summary in chunks.summaries):
        raise ValueError("X has no rows, and fitting needs at least one.")
    chunks = chunks.with_weight()
    if min_rows and not chunks.refs:
        raise ValueError(NO_WEIGHT)
    return chunks


class _Slice:
    """Some of the caller's rows. Dask would search a plain tuple for tasks."""

    def __init__(self, X: Any, y: Array, weights: Array, first: int, stop: int) -> None:
        if scipy.sparse.issparse(X):
            self._X = Compressed.of(X).cut(first, stop)
        else:
            self._X = getattr(X, "iloc", X)[first:stop]
        self._labels = y[first:stop], weights[first:stop]

    def rows(self) -> Rows:
        return _rows(self._X, *self._labels)


def _from_memory(
    X: Any, y: Any, weights: Any, n_partitions: int | None, min_rows: int
) -> Partitions:
    # Tables are converted and checked in their partitions, in parallel.
    is_table = type(X) is np.ndarray or hasattr(X, "iloc")
    if not (is_table and X.ndim == 2 and X.size > 0) or is_sparse(X):
        X = as_matrix(X, min_rows, allow_nan=True)
    n_rows = X.shape[0]
    y, weights = _as_target(y, n_rows), _as_weights(weights, n_rows)

    backend, n_partitions = place_rows(X.size, n_rows, n_partitions)
    bounds = _bounds(n_rows, n_partitions)
    flow = Flow(backend, range(len(bounds)))
    slices = [flow.share(_Slice(X, y, weights, *bounds[i]), i) for i in flow.nodes]
    return summarised(backend, flow.inner(_Slice.rows, slices), flow.nodes)


def _unbundled(chunk: Any, bundled: list[int], *labels: Any) -> tuple[Any, Any, Any]:
    # Tasks that only unpacked a tuple would be sent to any worker, and the rows too.
    X, *own = chunk if isinstance(chunk, tuple) else (chunk,)
    y, weights = (
        dict(enumerate(labels)) | dict(zip(bundled, own, strict=True))
    ).values()
    return X, y, weights


def _unequal_indexes(*parts: Any) -> dict[str, pd.Index]:
    """Return a chunk's indexes, unless they are equal and so cannot decide the pairing."""
    named = zip(("X", "y", "sample_weight"), _unbundled(*parts), strict=True)
    indexes = {name: d.index for name, d in named if is_pandas(d)}
    pairs = itertools.pairwise(indexes.values())
    return {} if all(a.equals(b) for a, b in pairs) else indexes


def _checked_chunk(read: Reader | None, *parts: Any) -> Rows:
    X, y, weights = _unbundled(*parts)
    n_rows = X.shape[0]
    if len(y) != n_rows:
        raise ValueError(
            f"A chunk of X has {n_rows} rows, and the same chunk of y has {len(y)}. "
            "Take both from one collection, or call compute_chunk_sizes() on them."
        )
    y, weights = _as_target(y, n_rows), _as_weights(weights, n_rows)
    return _rows(read(X) if read else X, y, weights)


def _n_rows(chunk: Any) -> int:
    return (chunk[0] if isinstance(chunk, tuple) else chunk).shape[0]


def _chunks_of(collection: Any) -> tuple[list[Any], tuple[int, ...] | None]:
    """Return a collection's delayed chunks of rows, and their lengths if known."""
    if not hasattr(collection, "chunks"):
        return collection.to_delayed(), None
    lengths = collection.chunks[0]
    chunks = whole_rows(collection).to_delayed(optimize_graph=False)
    return list(chunks.ravel()), None if np.isnan(lengths).any() else lengths


def _from_dask(X: Any, y: Any, weights: Any, read: Reader | None) -> Partitions:
    check_cluster()
    require_table(X)
    if y is None:
        as_targets(y, 0)
    if hasattr(X, "chunks"):
        (chunks, lengths), bundled = _chunks_of(X), list[int]()
    else:
        (chunks, bundled), lengths = shared_partitions(X, y, weights), None

    def aligned(values: Any, check: Any) -> list[Any]:
        nonlocal lengths
        if values is None or isinstance(values, numbers.Real):
            return [values] * len(chunks)
        if is_lazy(values):
            own, sizes = _chunks_of(values)
            if len(own) == len(chunks) and (not sizes or lengths in (None, sizes)):
                return own
            if sizes and lengths and sum(sizes) == sum(lengths):
                return _chunks_of(values.rechunk({0: lengths}))[0]
        lengths = lengths or dask.compute(*map(dask.delayed(_n_rows), chunks))
        (values,) = materialise(values=values)
        rows = check(values, sum(lengths))
        if is_pandas(values):
            rows = pd.Series(rows, values.index).iloc
        return [rows[a:b] for a, b in itertools.pairwise(np.cumsum([0, *lengths]))]

    labels = (
        aligned(None if i in bundled else values, check)
        for i, (values, check) in enumerate([(y, _as_target), (weights, _as_weights)])
    )
    parts = [
        (chunk, bundled, *own) for chunk, *own in zip(chunks, *labels, strict=True)
    ]
    check = dask.delayed(partial(_checked_chunk, read))
    delayed = [check(*own) for own in parts]
    is_indexed = sum(map(is_pandas, (X, y, weights))) > 1
    notes = [dask.delayed(_unequal_indexes)(*own) for own in parts if is_indexed]
    held, indexes = hold(current_backend(), delayed, notes)
    if unequal := list(filter(None, indexes)):
        first, *others = unequal
        require_same_order({k: first[k].append([o[k] for o in others]) for k in first})
    return held


def _cut(rows: Rows, first: int, stop: int) -> Block:
    return rows.take(slice(max(first, 0), stop), labelled=True)


def _regroup(chunks: Partitions, n_partitions: int) -> Partitions:
    """Cut the rows where they would be cut if they were in memory."""
    edges = [0, *itertools.accumulate(s.target.n_rows for s in chunks.summaries)]
    if edges[-1] == 0:
        return chunks
    graph, calls = chunks.backend.graph(), []
    for first, stop in _bounds(edges[-1], n_partitions):
        pieces = [
            graph.inner(_cut, rows, first - low, stop - low)
            for rows, low, high in zip(chunks.refs, edges, edges[1:], strict=False)
            if low < stop and high > first
        ]
        calls.append(graph.inner(join, *pieces))
    return summarised(chunks.backend, calls, list(range(len(calls))), chunks.streamed)
