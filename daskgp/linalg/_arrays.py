"""The tile graphs, applied to users' Dask arrays."""

from typing import Any

import numpy as np
lazy import dask.array as da

from .._common.typing import Array
from .._runtime import LazyGraph, Ref
from . import _cholesky
from . import _tiles as tiles
from ._layout import arrange, cut
from ._schur import BATCH
from ._substitution import backward, forward
from ._triangle import Triangle


def _sized(a: Any, name: str) -> da.Array:
    a = da.asarray(a)
    if a.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers. Its dtype is {a.dtype}.")
    a = a.astype(np.float64)
    return a.copy().compute_chunk_sizes() if np.isnan(a.size) else a


def _square(a: Any, block_size: int | None) -> da.Array:
    """Return a square matrix in square tiles."""
    a = _sized(a, "The matrix")
    if a.ndim != 2 or a.shape[0] != a.shape[1] or a.size == 0:
        raise ValueError(f"Expected a square matrix with rows. Got shape {a.shape}.")
    if block_size is not None and block_size < 1:
        raise ValueError(f"block_size must be at least 1. Got {block_size}.")
    sizes = tuple(arrange(a.shape[0], block_size)[1])
    own = a.chunks[0]
    is_good = own == a.chunks[1] and min(own) > 0 and 0.5 <= len(own) / len(sizes) <= 2
    return a if is_good and block_size is None else a.rechunk((sizes, sizes))


def cholesky(a: Any, lower: bool = False, *, block_size: int | None = None) -> da.Array:
    """Return the Cholesky factor of a positive definite matrix, lazily, in float64.

    Parameters
    ----------
    a : Dask array or array-like of shape (n, n)
        Only the triangle that ``lower`` names is read.
    lower : bool, default=False
        Return L, with ``a = L @ L.T``. Otherwise return ``L.T``, as SciPy does.
    block_size : int, optional
        The most rows in a tile. By default it is chosen from n, cores and memory.

    Returns
    -------
    Dask array of shape (n, n)
        Computing it takes n^3 / 3 flops, and raises ``LinAlgError`` if ``a`` is not
        positive definite.
    """
    a = _square(a, block_size)
    graph = LazyGraph()
    A = graph.blocks(a if lower else a.T)
    triangle, _ = _cholesky.cholesky(
        graph, a.chunks[0], lambda i, j: graph.inner(tiles.copy, A[i, j], "F")
    )
    return triangle.to_dask() if lower else triangle.to_dask().T


def _nonsingular(tile: Array) -> Array:
    if not tile.diagonal().all():
        raise np.linalg.LinAlgError("The matrix is singular: its diagonal has a zero.")
    return tile


def _substitute(L: da.Array, b: Any, by_L: bool, by_transpose: bool) -> da.Array:
    b = _sized(b, "b")
    if b.ndim not in (1, 2) or b.shape[0] != L.shape[0] or b.size == 0:
        raise ValueError(
            f"b must have shape ({L.shape[0]},) or ({L.shape[0]}, k). Got {b.shape}."
        )
    columns = b[:, None] if b.ndim == 1 else b
    widths = tuple(s.stop - s.start for s in cut(columns.shape[1], BATCH))
    graph, sizes = LazyGraph(), L.chunks[0]
    B = graph.blocks(columns.rechunk((sizes, widths)))
    factor = {(i, j): tile for (i, j), tile in graph.blocks(L).items() if j <= i}
    for i in range(len(sizes)):
        factor[i, i] = graph.task(("check", i), _nonsingular, factor[i, i])
    triangle = Triangle(graph, sizes, factor)
    blocks: dict[tuple[int, ...], Ref] = {}
    for q, width in enumerate(widths):
        X = {i: B[i, q] for i in range(len(sizes))}
        if by_L:
            fresh = {i: graph.inner(tiles.copy, tile, "C") for i, tile in X.items()}
            X = forward(triangle, fresh.__getitem__, width)
        if by_transpose:
            X = backward(triangle, X, width)
        blocks |= {(i, q): tile for i, tile in X.items()}
    x = graph.array("solution", blocks, (sizes, widths))
    return x[:, 0] if b.ndim == 1 else x


def solve_triangular(
    a: Any,
    b: Any,
    trans: int | str = 0,
    lower: bool = False,
    *,
    block_size: int | None = None,
) -> da.Array:
    """Solve ``a @ x = b`` for a triangular ``a``, lazily, in float64.

    Parameters
    ----------
    a : Dask array or array-like of shape (n, n)
        Only the triangle that ``lower`` names is read.
    b : Dask array or array-like of shape (n,) or (n, k)
    trans : {0, 1, "N", "T"}, default=0
        With 1 or "T", solve ``a.T @ x = b``.
    lower : bool, default=False
    block_size : int, optional
        As in :func:`cholesky`.

    Returns
    -------
    Dask array in the shape of ``b``
        Computing it takes n^2 k flops.
    """
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise ValueError(f"trans must be 0, 1, 'N' or 'T'. Got {trans!r}.")
    a = _square(a, block_size)
    by_L = bool(lower) == (trans in (0, "N"))
    return _substitute(a if lower else a.T, b, by_L, not by_L)


def cho_solve(
    c_and_lower: tuple[Any, bool], b: Any, *, block_size: int | None = None
) -> da.Array:
    """Solve ``a @ x = b``, given the Cholesky factor of ``a``, lazily, in float64.

    Parameters
    ----------
    c_and_lower : tuple
        The factor, and whether it is the lower one.
    b : Dask array or array-like of shape (n,) or (n, k)
    block_size : int, optional
        As in :func:`cholesky`.

    Returns
    -------
    Dask array in the shape of ``b``
        Computing it takes 2 n^2 k flops.
    """
    if not isinstance(c_and_lower, tuple | list) or len(c_and_lower) != 2:
        raise TypeError("Pass the factor with its side, as in cho_solve((L, True), b).")
    c, lower = c_and_lower
    c = _square(c, block_size)
    return _substitute(c if lower else c.T, b, True, True)
