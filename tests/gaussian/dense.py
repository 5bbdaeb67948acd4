"""A factor in plain SciPy, which shares no code with the tiles: an oracle for them."""

from dataclasses import dataclass

import dask.array as da
import numpy as np
from scipy.linalg import cho_solve, cholesky, solve_triangular


def symmetric(lower):
    return np.tril(lower) + np.tril(lower, -1).T


def like(queries, values):
    if isinstance(queries, np.ndarray):
        return values
    return da.from_array(values, (queries.chunks[0], -1))


class DenseFactor:
    is_local = True

    def __init__(self, matrix):
        A = symmetric(matrix.block(matrix.X)) + np.diag(matrix.diagonal)
        self.X, self.L = matrix.X, cholesky(A, lower=True)
        self.log_determinant = 2 * np.log(self.L.diagonal()).sum()

    def is_alive(self):
        return True

    def local(self):
        return self

    def solve(self, B):
        return cho_solve((self.L, True), B)

    def whiten(self, B):
        return solve_triangular(self.L, B, lower=True)

    def schur_diagonal(self, border, queries):
        V = self.whiten(border.cross(self.X, rows := np.asarray(queries)))
        return like(queries, border.diagonal(rows, (V * V).sum(axis=0)))

    def schur_complement(self, border, queries):
        V = self.whiten(border.cross(self.X, rows := np.asarray(queries)))
        return like(queries, symmetric(border.corner(rows) - V.T @ V))

    def inverse_diagonal(self):
        return self.solve(np.eye(len(self.L))).diagonal().copy()

    def contract_inverse(self, term, U, n_probes=0):
        return term(self.solve(np.eye(len(self.L))), self.X, None, U, U)

    def extended(self, matrix):
        return None

    def lower(self):
        return da.from_array(self.L)


@dataclass
class DenseSolver:
    block_size: int | None = None
    n_factorised = 0

    def factorise(self, matrix):
        DenseSolver.n_factorised += 1
        return DenseFactor(matrix)

    def factor_bytes(self, n):
        return 8 * n * n

    def for_subsets(self):
        return self
