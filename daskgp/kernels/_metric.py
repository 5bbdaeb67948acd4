"""Squared distances between rows that hold categories and gaps.

    two numbers a, b       (a - b)^2
    two levels             0 if they are the same, and else 1
    a gap and a number b   (mean - b)^2, plus the distance between two gaps
    a gap and a level      1
    two gaps               the mean squared distance between two training rows

These are the distances between points of a Hilbert space, in which each level has an
axis, a feature's gaps share one, and each gap has one more of its own. So a kernel that
is valid in every dimension stays positive semi-definite. The shared axis lets a model
learn what it means to be missing, and a gap's own axis is what widens its band.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numba
import numpy as np

from .._common.jit import compiled
from .._common.typing import Array
from ._scales import Scales, mean_and_std

_NO_LEVEL = -1.2345e30


class Metric(NamedTuple):
    """What the distances need to know of each feature. The compiled loops take it whole."""

    is_category: Array
    centre: Array  # Where a gap is: the mean, or a code that no level has.
    apart: Array  # The squared distance between two gaps.

    @classmethod
    def of(cls, X: Array, is_category: Sequence[bool] = ()) -> Metric:
        """Learn the metric from training rows."""
        kinds = np.array(is_category or [False] * X.shape[1])
        mean, std = mean_and_std(X)
        with np.errstate(over="ignore"):
            apart = np.minimum(2 * std**2, np.finfo(np.float64).max / 4)
        for f in np.flatnonzero(kinds):  # The gaps count as one level here.
            shares = np.unique(X[:, f], return_counts=True)[1] / len(X)
            mean[f], apart[f] = -1.0, 1 - shares @ shares
        return cls(kinds, mean, apart)

    @classmethod
    def of_levels(cls, d: int) -> Metric:
        """Return the metric in which any two values are levels, and so is each gap."""
        return cls(np.ones(d, bool), np.full(d, _NO_LEVEL), np.ones(d))

    def taken(self, positions: Sequence[int]) -> Metric:
        """Return the metric of some of the features."""
        return Metric(*(field[list(positions)] for field in self))

    def filled(self, X: Array) -> Array:
        """Return rows with each gap at its centre."""
        return np.where(np.isnan(X), self.centre, X)

    def coordinates(self, X: Array) -> Array:
        """Return plain numbers that are spread as the rows are, to sort them by."""
        X = self.filled(X)
        std = X[:, self.is_category].std(axis=0)
        spread = np.sqrt(self.apart[self.is_category] / 2)
        X[:, self.is_category] *= spread / np.where(std > 0, std, 1.0)
        return X

    def scales(self, scales: Scales) -> Scales:
        """Return the data's scales, with each category's in its own unit of distance."""
        return scales._replace(
            std=np.where(self.is_category, np.sqrt(self.apart / 2), scales.std),
            spacing=np.where(self.is_category, 1.0, scales.spacing),
            extent=np.where(self.is_category, 1.0, scales.extent),
        )


@numba.njit(inline="always")
def _square(a: float, b: float, limit: float) -> float:
    """(a - b)^2, or 1 beyond a limit, which is 0 for levels and infinity for numbers."""
    square = (a - b) * (a - b)
    return 1.0 if square > limit else square


@numba.njit(inline="always")
def _place(a: float, limit: float, centre: float, apart: float) -> tuple[float, ...]:
    """Return where a is, its squared distance from there, and that from a gap."""
    lift = apart if limit else 0.0
    if a != a:
        return centre, lift, apart
    return a, 0.0, _square(a, centre, limit) + lift


@compiled()
def _complete_first(A: Array, Bt: Array) -> tuple[Array, int]:
    """Order the features so that the first few have no gaps, and come in threes."""
    gaps = np.zeros(len(Bt), np.int64)
    for f in range(len(Bt)):
        count = 0
        for j in range(Bt.shape[1]):
            count += Bt[f, j] != Bt[f, j]
        for i in range(len(A)):
            count += A[i, f] != A[i, f]
        gaps[f] = count
    complete = np.flatnonzero(gaps == 0)
    return np.append(complete, np.flatnonzero(gaps)), len(complete) // 3 * 3


@compiled()
def mixed_distances(A: Array, Bt: Array, w: Array, metric: Metric, out: Array) -> None:
    """As ``_loops.squared_distances``, in a metric."""
    (order, n_complete), n = _complete_first(A, Bt), Bt.shape[1]
    is_category, centre, apart = metric
    limit = np.where(is_category, 0.0, np.inf)
    for i in range(len(A)):
        for j in range(n):
            out[i, j] = 0.0
        for k in range(0, n_complete, 3):
            f, g, h = order[k], order[k + 1], order[k + 2]
            a0, a1, a2, w0, w1, w2 = A[i, f], A[i, g], A[i, h], w[f], w[g], w[h]
            l0, l1, l2 = limit[f], limit[g], limit[h]
            for j in range(n):
                out[i, j] += (
                    w0 * _square(a0, Bt[f, j], l0)
                    + w1 * _square(a1, Bt[g, j], l1)
                    + w2 * _square(a2, Bt[h, j], l2)
                )
        for k in range(n_complete, len(order)):
            f = order[k]
            w0, l0 = w[f], limit[f]
            a, lift, to_gap = _place(A[i, f], l0, centre[f], apart[f])
            for j in range(n):
                b = Bt[f, j]
                out[i, j] += w0 * (to_gap if b != b else _square(a, b, l0) + lift)


@compiled(reorder_sums=True)
def mixed_sums(A: Array, Bt: Array, metric: Metric, S: Array, out: Array) -> None:
    """out[i, f] = sum_j S[i, j] (the squared distance from A[i, f] to Bt[f, j])."""
    (order, n_complete), n = _complete_first(A, Bt), Bt.shape[1]
    is_category, centre, apart = metric
    limit = np.where(is_category, 0.0, np.inf)
    for i in range(len(A)):
        for k in range(0, n_complete, 3):
            f, g, h = order[k], order[k + 1], order[k + 2]
            a0, a1, a2, t0, t1, t2 = A[i, f], A[i, g], A[i, h], 0.0, 0.0, 0.0
            l0, l1, l2 = limit[f], limit[g], limit[h]
            for j in range(n):
                t0 += S[i, j] * _square(a0, Bt[f, j], l0)
                t1 += S[i, j] * _square(a1, Bt[g, j], l1)
                t2 += S[i, j] * _square(a2, Bt[h, j], l2)
            out[i, f], out[i, g], out[i, h] = t0, t1, t2
        for k in range(n_complete, len(order)):
            f = order[k]
            t0, l0 = 0.0, limit[f]
            a, lift, to_gap = _place(A[i, f], l0, centre[f], apart[f])
            for j in range(n):
                b = Bt[f, j]
                t0 += S[i, j] * (to_gap if b != b else _square(a, b, l0) + lift)
            out[i, f] = t0
