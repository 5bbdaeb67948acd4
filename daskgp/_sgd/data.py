"""The caller's data, as checked partitions of rows at the workers."""

import itertools
import numbers
from typing import Any

import dask
import numpy as np
import scipy.sparse
from sklearn.utils.validation import column_or_1d
lazy import pandas as pd

from .._common.inputs import (
    NO_WEIGHT,
    as_features,
    as_targets,
    as_weights,
    has_sparse_columns,
    is_lazy,
    lazy_features,
    materialise,
    require_finite,
    sparse_table,
    whole_rows,
)
from .._common.pairing import is_pandas, require_same_order, shared_partitions
from .._common.typing import Array
from .._runtime import check_cluster, current_backend
from .block import Block
from .flow import Flow
from .granularity import place_rows
from .loops import NOTHING, fresh
from .partitions import Partitions, Rows, as_rows, hold, join, summarised
from .sparse import Compressed


def as_matrix(X: Any, min_rows: int = 1) -> Any:
    """Return checked float64 rows: CSR if X is sparse, and else an array."""
    if has_sparse_columns(X):
        X = sparse_table(X)
    if not scipy.sparse.issparse(X):
        return as_features(X, min_rows=min_rows)
    if X.ndim != 2 or X.shape[0] < min_rows or not 0 < X.shape[1] < 2**31 - 1:
        raise ValueError(
            "Sparse X must have two dimensions, at least one row and from 1 to "
            f"2**31 - 2 columns, but its shape is {X.shape}."
        )
    if X.dtype.kind == "c":
        raise ValueError("Complex data not supported. Pass the real part of X.")
    X = X.tocsr().astype(np.float64, copy=False)
    finite = np.isfinite(X.data, out=fresh(len(X.data), bool))
    if not finite.all():
        first = np.argmin(finite)
        require_finite(X.data[first].reshape(1, 1), "X", [int(X.indices[first])])
    return X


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
    X: Any, y: Any, weights: Any, n_partitions: int | None, min_rows: int = 1
) -> Partitions:
    """Return the partitions that hold rows of some weight, with their summaries.

    With ``min_rows=0`` there may be none.
    """
    if is_lazy(X):
        chunks = _from_dask(X, y, weights)
        if len({summary.is_sparse for summary in chunks.summaries}) > 1:
            raise ValueError(
                "X mixes sparse and dense chunks. Convert them all, with "
                "X.map_blocks(scipy.sparse.csr_array)."
            )
        if n_partitions not in (None, len(chunks.refs)):
            chunks = _regroup(chunks, n_partitions)
    else:
        chunks = _from_memory(X, y, weights, n_partitions, min_rows)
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
        X = self._X if isinstance(self._X, Compressed) else as_matrix(self._X, 0)
        return as_rows(X, *self._labels)


def _from_memory(
    X: Any, y: Any, weights: Any, n_partitions: int | None, min_rows: int
) -> Partitions:
    X, y, weights = materialise(X=X, y=y, sample_weight=weights)
    # Tables are converted and checked in their partitions, in parallel.
    is_table = type(X) is np.ndarray or hasattr(X, "iloc")
    if not (is_table and X.ndim == 2 and X.size > 0) or has_sparse_columns(X):
        X = as_matrix(X, min_rows)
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


def _checked_chunk(*parts: Any) -> Rows:
    X, y, weights = _unbundled(*parts)
    n_rows = X.shape[0]
    if len(y) != n_rows:
        raise ValueError(
            f"A chunk of X has {n_rows} rows, and the same chunk of y has {len(y)}. "
            "Take both from one collection, or call compute_chunk_sizes() on them."
        )
    y, weights = _as_target(y, n_rows), _as_weights(weights, n_rows)
    return as_rows(as_matrix(X, 0), y, weights)


def _n_rows(chunk: Any) -> int:
    return (chunk[0] if isinstance(chunk, tuple) else chunk).shape[0]


def _chunks_of(collection: Any) -> tuple[list[Any], tuple[int, ...] | None]:
    """Return a collection's delayed chunks of rows, and their lengths if known."""
    if not hasattr(collection, "chunks"):
        return collection.to_delayed(), None
    lengths = collection.chunks[0]
    chunks = whole_rows(collection).to_delayed(optimize_graph=False)
    return list(chunks.ravel()), None if np.isnan(lengths).any() else lengths


def _from_dask(X: Any, y: Any, weights: Any) -> Partitions:
    check_cluster()
    if X.ndim != 2:
        lazy_features(X)  # Raises the error that says what X should be.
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
    delayed = [dask.delayed(_checked_chunk)(*own) for own in parts]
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
