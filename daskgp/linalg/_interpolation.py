"""The interpolative decomposition: a few columns of a matrix that give all the others.

The columns are the pivots of an LU factorisation of a random sketch, as in Dong and
Martinsson (2023). Unlike a pivoted QR, that runs at the rate of matrix products. Where
rounding sets the limit, least squares on those columns gains another digit.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from .._common.jit import compiled
from .._common.typing import Array
from . import _blas as blas

_SPARE = 6  # Rows of a sketch beyond the rank. What is left of them is the error.
_GROUPS = 32  # A sketch with more than twice so many rows is made in two cheaper steps.
# The units of rounding that k pivots leave are a + b sqrt(k). Below that, ranks are noise.
_LU_FLOOR, _QR_FLOOR = (6.0, 0.5), (2.0, 0.2)
_FEW_PIVOTS = 16  # Up to here least squares is hardly more accurate than LU.
_OVERSAMPLING = 1.25  # Rows of a sketch for each column that least squares may use.
_EPS = float(np.finfo(np.float64).eps)
_UNSEEN = 10  # By which the error in rows outside the sample may exceed that within it.
_NORMALS = 2**20
_STRIP = 1024  # Columns of those groups that are mixed at once, within the cache.


class Tolerance(NamedTuple):
    """The norm of the error to leave in a column, unless noise in the entries is more."""

    column: float
    noise: float

    def unit(self, size: float, m: int) -> float:
        """Return the noise in a sketch of m rows, whose entries have this size."""
        return max(_EPS * size, self.noise * math.sqrt(m))


class Skeleton(NamedTuple):
    """``M[:, order[k:]] = M[:, order[:k]] T``, where ``order[:k]`` rises."""

    order: Array
    T: Array

    @property
    def kept(self) -> Array:
        """The k columns that stand for all."""
        return self.order[: len(self.T)]

    def gathered(self, V: Array) -> Array:
        """Return the U with ``M V = M[:, kept] U``."""
        return V[self.kept] + self.T @ V[self.order[len(self.T) :]]

    def spread(self, U: Array) -> Array:
        """Return ``M^T W``, given ``U = M[:, kept]^T W``."""
        V = np.empty((len(self.order), U.shape[1]))
        V[self.kept], V[self.order[len(self.T) :]] = U, self.T.T @ U
        return V


@cache
def _pool() -> Array:
    return np.random.default_rng(0).standard_normal(_NORMALS)


def _normals(*shape: int) -> Array:
    """Return the same normal numbers each time, so that a lost task can be run again."""
    if (size := math.prod(shape)) > _NORMALS:
        return np.random.default_rng(0).standard_normal(shape)
    return _pool()[:size].reshape(shape)


@cache
def _rotation() -> Array:
    return np.linalg.qr(_normals(_GROUPS, _GROUPS))[0]


def _sketch(M: Array, rows: int) -> Array:
    """Return at least so many random combinations of all M's rows, which it may rotate."""
    (m, c), g = M.shape, _GROUPS
    if rows <= 2 * g or m < 4 * g:
        return _normals(rows, m) @ M
    # Mix g runs of rows, and then the rows within each run. Any left over join last.
    run, each = m // g, math.ceil(rows / g)
    mixed, G = M[: g * run].reshape(g, -1), _normals(each, g, run + g)
    for start in range(0, run * c, _STRIP):  # In place: new memory would take longer.
        mixed[:, start : start + _STRIP] = (
            _rotation() @ mixed[:, start : start + _STRIP]
        )
    Y = (G[:, :, : m % g] @ M[g * run :]).reshape(each, g, c)
    Y += (G[:, :, g:].swapaxes(0, 1) @ mixed.reshape(g, run, c)).swapaxes(0, 1)
    return Y.reshape(-1, c)


@compiled()
def _rounding(unit: float, rank: int) -> float:
    """Return the error that noise of this size leaves after some pivots."""
    return unit * (_LU_FLOOR[0] + _LU_FLOOR[1] * math.sqrt(rank))


@compiled()
def _rank(Ut: Array, tolerance: float, unit: float) -> int:
    """Return the first of a run of small rows in U, which is Ut's lower triangle.

    Row i of U is what i pivots leave of one column.
    """
    k = 0
    for i in range(min(Ut.shape)):
        if i == k + _SPARE:
            break
        allowed = max(tolerance, _rounding(unit, i))
        for j in range(i, len(Ut)):
            if abs(Ut[j, i]) > allowed:
                k = i + 1
                break
    return k


def _least_squares(
    Y: Array, tolerance: Tolerance, m: int, most: int
) -> tuple[Array, int]:
    """Return R of ``Y = Q R``, and how many of the first columns give the others."""
    R, k = np.linalg.qr(Y, "r"), np.arange(most)
    left = np.cumsum((R * R)[::-1], axis=0).max(axis=1)[::-1] / len(Y)
    floor = tolerance.unit(math.sqrt(left[0]), m) * (
        _QR_FLOOR[0] + _QR_FLOOR[1] * np.sqrt(k)
    )
    errors = np.sqrt(left[k] / (1 - k / len(Y)))
    enough = np.flatnonzero(errors <= np.maximum(tolerance.column / 2, floor))
    return R, enough[0] if len(enough) else most


def interpolate(M: Array, tolerance: Tolerance, guess: int) -> tuple[Skeleton, float]:
    """Return a skeleton of M's columns, and the error that it was allowed.

    ``guess`` is a likely rank, which only saves time. M's rows may be rotated.
    """
    k, unit, most, rows = 0, 0.0, min(M.shape), min(guess, *M.shape) + _SPARE
    while most:
        Y = _sketch(M, rows)
        unit, order = tolerance.unit(max(Y.max(), -Y.min()), len(M)), blas.lu(F := Y.T)
        k = min(_rank(Y, tolerance.column, unit), most)
        if k + _SPARE <= len(Y):
            break
        rows = min(2 * rows, most + _SPARE)
    allowed = max(_rounding(unit, k), tolerance.column)
    if k > _FEW_PIVOTS and allowed > tolerance.column:
        most = min(len(Y), most)
        Y = _sketch(M, int(_OVERSAMPLING * most) + _SPARE)[:, order]
        R, k = _least_squares(Y, tolerance, len(M), most)
        F = R.T
    elif k:
        np.fill_diagonal(F[:k], 1.0)
    if k == 0:
        return Skeleton(np.arange(M.shape[1]), np.zeros((0, M.shape[1]))), allowed
    T, rising = F[k:, :k].T, order[:k].argsort()  # T^T = F21 F11^-1
    order[:k] = order[rising]
    return Skeleton(
        order, (blas.solve(F[:k, :k], T, True) if T.size else T)[rising]
    ), allowed


def holds(skeleton: Skeleton, M: Array, allowed: float) -> bool:
    """Say whether a skeleton gives other rows of its matrix nearly as well as its own."""
    (order, T), k = skeleton, len(skeleton.T)
    Y = (_normals(2, len(M)) @ M)[:, order]
    error = np.abs(Y[:, k:] - Y[:, :k] @ T).max()
    return not error > _UNSEEN * allowed
