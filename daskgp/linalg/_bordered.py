"""A hierarchical factor with a few more rows, which a dense border holds.

New rows would change their neighbours' skeletons on every level of the tree. So with
``V = W^-1 B`` for the old root W, the new root is ``[[W, 0], [V^T, chol(C - V^T V)]]``.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from .._common.typing import Array
from . import _blas as blas
from . import _tiles as tiles
from ._factor import Border, Factor, Matrix, Solver
from ._layout import cut

_BATCH_ENTRIES = 2**24  # Of B, whitened together.


class Base(Factor, Protocol):
    """A factor that knows how it was made."""

    @property
    def solver(self) -> Solver: ...

    @property
    def most_columns(self) -> int:
        """How many columns it can whiten in the time or the memory that it took itself."""


@dataclass(frozen=True, eq=False)
class BorderedFactor:
    """A ``Factor`` that does small work itself, and factorises anew for large work."""

    base: Base
    matrix: Matrix
    V: Array
    L: Array

    @classmethod
    def of(cls, base: Base, matrix: Matrix, V: Array) -> BorderedFactor | None:
        """Add the rows that V has no columns for yet, unless the border grows too wide."""
        n, X = len(V), matrix.X
        if len(X) - n > base.most_columns:
            return None
        V = np.hstack([V, base.whiten(matrix.block(X[:n], X[n + V.shape[1] :]))])
        L = tiles.add_diagonal(matrix.block(X[n:]), matrix.diagonal[n:])
        tiles.subtract_gram(L, V)
        blas.cholesky(L)
        return cls(base, matrix, V, L)

    @property
    def log_determinant(self) -> float:
        return self.base.log_determinant + tiles.log_determinant(self.L)

    @property
    def is_local(self) -> bool:
        return self.base.is_local

    @cached_property
    def _whole(self) -> Factor:
        return self.base.solver.factorise(self.matrix)

    def is_alive(self) -> bool:
        return self.base.is_alive() and vars(self).get("_whole", self.base).is_alive()

    def local(self) -> BorderedFactor | None:
        return self if self.is_local else None

    def whiten(self, B: Array) -> Array:
        Z = self.base.whiten(B[: len(self.V)])
        return np.vstack([Z, blas.solve(self.L, B[len(Z) :] - self.V.T @ Z)])

    def solve(self, B: Array) -> Array:
        n, X = len(self.V), self.matrix.X
        new = blas.solve(self.L, self.whiten(B)[n:], True)
        old = self.base.solve(B[:n] - self.matrix.block(X[:n], X[n:]) @ new)
        return np.vstack([old, new])

    def schur_diagonal(self, border: Border, queries: Any) -> Any:
        X, m = self.matrix.X, queries.shape[0]
        if not isinstance(queries, np.ndarray) or m > self.base.most_columns:
            return self._whole.schur_diagonal(border, queries)
        runs = cut(m, max(_BATCH_ENTRIES // len(X) // border.width, 1))
        whitened = (self.whiten(border.cross(X, queries[run])) for run in runs)
        squares = np.concatenate(list(map(tiles.column_squares, whitened)))
        return border.diagonal(queries, squares)

    def schur_complement(self, border: Border, queries: Any) -> Any:
        return self._whole.schur_complement(border, queries)

    def inverse_diagonal(self) -> Array:
        return self._whole.inverse_diagonal()

    def contract_inverse(
        self, term: Callable[..., Array], U: Array, n_probes: int = 0
    ) -> Array:
        return self._whole.contract_inverse(term, U)

    def extended(self, matrix: Matrix) -> Factor | None:
        if "_whole" in vars(self):
            return self._whole.extended(matrix)
        return BorderedFactor.of(self.base, matrix, self.V)

    def lower(self) -> Any:
        return self._whole.lower()
