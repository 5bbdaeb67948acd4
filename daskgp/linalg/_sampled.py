"""Sums over a whole matrix in O(n^2), with a sample standing in for its inverse.

For m vectors U of random signs, ``Z = L^-T U / sqrt(m)`` has ``E[Z Z^T] = A^-1``. This is
Hutchinson's estimator, preconditioned by the factor itself.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .._common.typing import Array
from .._runtime import Backend
from . import _blas as blas
from . import _tiles as tiles
from ._factor import Matrix
from ._layout import cut

_BLOCK = 448  # Rows and columns made at once, so that they stay in the cache.
_TASKS_PER_THREAD = 3


def signs(n: int, m: int) -> Array:
    """Return U. It is always the same, so that a search is deterministic."""
    bits = np.random.default_rng(0).integers(2, size=(m, n))
    return 2.0 * np.ascontiguousarray(bits.T) - 1.0


def _blocks(n: int, part: int, n_parts: int) -> Iterator[tuple[slice, slice]]:
    """Deal out the blocks of the lower triangle, and give one part's rows and columns."""
    runs = cut(n, _BLOCK)
    for i, rows in enumerate(runs):
        for j in range((part - i * (i + 1) // 2) % n_parts, i + 1, n_parts):
            yield rows, runs[j]


def _total(
    backend: Backend, name: str, function: Callable[..., Array], *args: Any
) -> Array:
    """Return the sum of ``function(part, n_parts, *args)``, with a task for each part."""
    graph = backend.graph()
    count = _TASKS_PER_THREAD * graph.n_threads if graph.n_threads > 1 else 1
    shared = [graph.share(arg) for arg in args]
    parts = [
        graph.task((name, i), function, i, count, *shared, owner=i, cost=1.0)
        for i in range(count)
    ]
    return tiles.total(*graph.run(parts)[0])


def _contract(
    part: int, n_parts: int, term: Callable[..., Array], X: Array, U: Array, Z: Array
) -> Any:
    total: Any = 0.0
    for i, j in _blocks(len(X), part, n_parts):
        inverse = np.zeros((len(Z[i]), len(Z[j])), order="F" if i == j else "C")
        blas.add_product(inverse, Z[i], Z[j].T)
        total += term(inverse, X[i], None if i == j else X[j], U[i], U[j])
    return total


def contraction(
    backend: Backend, term: Callable[..., Array], X: Array, U: Array, Z: Array
) -> Array:
    """Return ``Factor.contract_inverse``, with Z Z^T for the inverse."""
    return _total(backend, "gradient", _contract, term, X, U, Z)


def _multiply(
    part: int, n_parts: int, block: Callable[..., Array], X: Array, V: Array
) -> Array:
    out = np.zeros(V.shape)
    for i, j in _blocks(len(X), part, n_parts):
        if i == j:
            blas.add_product(out[i], tiles.symmetric(block(X[i])), V[i])
        else:
            blas.add_product(out[i], A := block(X[i], X[j]), V[j])
            blas.add_product(out[j], A.T, V[i])
    return out


def product(backend: Backend, A: Matrix, V: Array) -> Array:
    """Return A V, making each entry of A's triangle once."""
    return _total(backend, "product", _multiply, A.block, A.X, V) + (
        A.diagonal[:, None] * V
    )
