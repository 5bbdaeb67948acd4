"""A cheap likelihood, with the kernel's overall amplitude a and its noise s profiled out.

Once K = Q T Q^T with T tridiagonal, the likelihood of a K + s I costs O(n) for any a
and s. It treats a trend as known, and is used only to choose starts.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.linalg.lapack import dormqr, dpotrf, dsytrd, dtrtrs

from .._common.jit import compiled
from .._common.typing import Array
from ..kernels._nodes import Role
from .objective import Likelihood, Step
from .problem import Problem

_RATIOS = np.geomspace(1e-8, 1e2, 32)  # Of the noise to the signal's variance.
# A climb that starts with no noise, or no signal, hardly ever finds any.
_QUIETEST, _NOISIEST = _RATIOS.searchsorted([1e-5, 1.0])
_WORK = 4096  # Room for LAPACK's blocked algorithms.


def _tridiagonal(K: Array, Y: Array) -> Array:
    """Return as columns T's diagonal, the entries to the left of that, and Q^T Y."""
    Q, diagonal, left, tau, _ = dsytrd(K, lower=True, lwork=_WORK, overwrite_a=True)
    rotated = dormqr("L", "T", Q[1:, :-1], tau, Y[1:], _WORK + Y.shape[1])[0]
    T = np.zeros((len(K), 2 + Y.shape[1]))
    T[:, 0], T[1:, 1], T[0, 2:], T[1:, 2:] = diagonal, left, Y[0], rotated
    return T


def _diagonal(K: Array, Y: Array, known: float) -> Array:
    """Return a T that serves only for a = 1 and s = 0, in a quarter of the time."""
    K.flat[:: len(K) + 1] += known
    L, failed = dpotrf(K, lower=True, clean=False, overwrite_a=True)
    T, roots = np.zeros((len(K), 2 + Y.shape[1])), L.diagonal()[:, None]
    T[:, :1] = np.nan if failed else roots**2 - known
    T[:, 2:] = roots * dtrtrs(L, Y, lower=True)[0]
    return T


@compiled()
def _sums(T: Array, ratio: float) -> tuple[float, float]:
    """Return log det(T + ratio I), and the sum of z^T (T + ratio I)^-1 z, by L D L^T."""
    log_det, squares, pivot, z = 0.0, 0.0, 1.0, np.zeros(T.shape[1])
    for i in range(len(T)):
        multiplier = T[i, 1] / pivot
        pivot = T[i, 0] + ratio - multiplier * T[i, 1]
        log_det += np.log(pivot)
        for t in range(2, T.shape[1]):
            z[t] = T[i, t] - multiplier * z[t]
            squares += z[t] ** 2 / pivot
    return log_det, squares


@compiled()
def _grid(T: Array, ratios: Array, known: float, has_a: bool, has_s: bool) -> Array:
    """Return the value, a and s, for the best a at each ratio that the kernel allows."""
    grid, n, t = np.empty((len(ratios), 3)), len(T), T.shape[1] - 2
    for r in range(len(ratios)):
        a = _sums(T, ratios[r])[1] / (n * t) if has_a else 1.0
        s = a * ratios[r] * has_s
        log_det, squares = _sums(T, (s + known) / a)
        value = -0.5 * (squares / a + t * (log_det + n * np.log(a)))
        grid[r] = value if np.isfinite(value) else -np.inf, a, s
    return grid


class Profile:
    """The sum over some blocks of rows. Each block needs two rows or more."""

    def __init__(self, problem: Problem, likelihood: Likelihood) -> None:
        space, scales, guess = (
            problem.space,
            problem.scales,
            likelihood.covariance.guess,
        )
        self._likelihood, self._Y = likelihood, likelihood.data.residuals()
        self._space, self._ratios = space, _RATIOS * scales.variance
        self._is_a, self._is_s = space.has(Role.AMPLITUDE), space.has(Role.NOISE)
        # The move of the amplitudes that multiplies the whole kernel by e.
        more = guess(scales._replace(variance=math.e * scales.variance))
        self._louder = more[self._is_a]
        if len(self._louder):
            self._louder -= guess(scales)[self._is_a]
        silent = likelihood.covariance.at(np.where(self._is_s, -np.inf, more))
        known = likelihood.data.noise.mean(axis=1) + silent.diagonal(likelihood.X)[1]
        # A mean of c observations, times the root of c, has the noise of one.
        self._roots = np.sqrt(likelihood.data.counts)[:, None]
        self._is_merged = bool((self._roots != 1).any())
        self._Y = self._roots * self._Y
        self._known, self._uneven = known.min(), known - known.min()
        self._reduce: Callable[[Array, Array], Array] = _tridiagonal
        if not (len(self._louder) or self._is_s.any()):  # Nothing is profiled out.
            self._reduce = partial(_diagonal, known=self._known)
            self._ratios = self._ratios[:1]

    def __call__(self, theta: Array, blocks: list[Array]) -> Step:
        """Return theta with its best a and s, and its value up to a constant."""
        covariance, parts = self._likelihood.covariance.at(theta), []
        for rows in blocks:
            K = covariance.block(self._likelihood.X[rows], noise=False)
            if self._is_merged:
                K *= self._roots[rows] * self._roots[rows].T
            K.flat[:: len(K) + 1] += self._uneven[rows]
            parts.append(self._reduce(K, self._Y[rows]))
        T, has_s = np.concatenate(parts), bool(self._is_s.any())
        grid = _grid(T, self._ratios, self._known, len(self._louder) > 0, has_s)
        best, theta = grid[:, 0].argmax(), theta.copy()
        value, a, s = grid[min(max(best, _QUIETEST), _NOISIEST) if has_s else best]
        if value > -np.inf:
            theta[self._is_a] += self._louder * math.log(a)
            theta[self._is_s] = math.log(s) if has_s else 0.0
        return Step(self._space.clip(theta), float(grid[best, 0]), 0.0)
