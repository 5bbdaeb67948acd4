"""The functions that the tasks of the tile algorithms run.

Each may overwrite its first argument, which is always made inside the same task, and
no other. A factorisation that has broken down passes ``None`` in place of tiles: that
is routine during a search, and an exception would fill the workers' logs.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._common.jit import compiled
from .._common.typing import Array
from . import _blas as blas

FLOPS_PER_ENTRY = 100.0  # Making an entry takes about as long as this many BLAS flops.


def copy(tile: Array | None, order: Any = "K", dtype: Any = None) -> Array | None:
    """Return a copy that the task may overwrite."""
    return None if tile is None else np.array(tile, dtype, order=order)


def subtract_outer(C: Array, A: Array, B: Array) -> None:
    """C -= A B^T."""
    blas.add_product(C, A, B.T, -1.0)


def subtract_square(C: Array, A: Array) -> None:
    """C -= A A^T, in the lower triangle."""
    blas.add_square(C, A, -1.0)


def subtract_product(C: Array, A: Array, B: Array) -> None:
    """C -= A B."""
    blas.add_product(C, A, B, -1.0)


def subtract_inner(C: Array, A: Array, B: Array) -> None:
    """C -= A^T B."""
    blas.add_product(C, A.T, B, -1.0)


def add_gram(C: Array, A: Array) -> None:
    """C += A^T A, in the lower triangle."""
    blas.add_square(C, A.T)


def subtract_gram(C: Array, A: Array) -> None:
    """C -= A^T A, in the lower triangle."""
    blas.add_square(C, A.T, -1.0)


def update(
    C: Array | None, step: Callable[..., None], arity: int, *tiles: Any
) -> Array | None:
    """Apply ``step(C, ...)`` to each run of ``arity`` tiles."""
    if C is None or any(tile is None for tile in tiles):
        return None
    for start in range(0, len(tiles), arity):
        step(C, *tiles[start : start + arity])
    return C


def total(*parts: Array) -> Array:
    """Return the sum, overwriting nothing."""
    return sum(parts[1:], parts[0])


def column_squares(V: Array) -> Array:
    """Return each column's sum of squares."""
    return np.einsum("ij,ij->j", V, V)


@compiled(reorder_sums=True)
def _upper_row_squares(U: Array) -> Array:
    sums = np.empty(len(U))
    for i in range(len(U)):
        row, total = U[i, i:], 0.0
        for j in range(len(row)):
            total += row[j] * row[j]
        sums[i] = total
    return sums


def lower_column_squares(M: Array) -> Array:
    """Return each column's sum of squares, for a lower triangular M."""
    return _upper_row_squares(np.require(M.T, requirements=["C", "A", "W"]))


def add_diagonal(A: Array, diagonal: Array | float) -> Array:
    """Return A + diag(diagonal), for a column-major A."""
    A.T.reshape(-1)[:: len(A) + 1] += diagonal
    return A


@compiled()
def _mirror(upper: Array) -> None:
    """Copy the upper triangle over the lower one, a cached strip at a time."""
    for start in range(0, len(upper), 32):
        for i in range(start + 1, len(upper)):
            for j in range(start, min(start + 32, i)):
                upper[i, j] = upper[j, i]


def symmetric(A: Array, diagonal: Array | None = None) -> Array:
    """Return the matrix that has a column-major A's lower triangle, and this diagonal."""
    if diagonal is not None:
        np.fill_diagonal(A, diagonal)
    _mirror(A.T)
    return A.T


def join_rows(upper: Array | None, lower: Array | None) -> Array | None:
    """Return one column-major tile from two, padding the upper one on the right."""
    if upper is None or lower is None:
        return None
    tile = np.zeros((len(upper) + len(lower), lower.shape[1]), order="F")
    tile[: len(upper), : upper.shape[1]], tile[len(upper) :] = upper, lower
    return tile


def join_columns(left: Array | None, right: Array | None) -> Array | None:
    """Return two tiles side by side."""
    return None if left is None or right is None else np.hstack([left, right])


def cholesky(A: Array | None) -> Array | None:
    """Return the Cholesky factor of a diagonal tile. Its upper part is undefined."""
    if A is not None:
        try:
            blas.cholesky(A)
        except np.linalg.LinAlgError:
            return None
    return A


def divide(A: Array | None, L: Array | None) -> Array | None:
    """Return A L^-T."""
    if A is None or L is None:
        return None
    return blas.solve(L, A.T).T


def log_determinant(L: Array | None) -> float:
    """Return log det(L L^T), or NaN after a breakdown."""
    return np.nan if L is None else 2.0 * float(np.log(L.diagonal(), dtype=float).sum())


def negated_product(A: Array, M: Array) -> Array:
    """Return -A M, for a lower triangular M."""
    return blas.multiply(M, A.T, transpose=True, scale=-1.0).T


def exposed(tile: Array | None, is_diagonal: bool) -> Array:
    """Return a tile of a factor as users see it: their own copy, zero above."""
    if tile is None:
        raise np.linalg.LinAlgError(
            "The matrix is not positive definite, or holds NaN or infinity. If it is "
            "singular, add a small number to its diagonal."
        )
    return np.tril(tile) if is_diagonal else tile.copy(order="K")
