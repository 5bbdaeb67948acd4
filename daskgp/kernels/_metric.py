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
def _from(a: float, f: int, metric: Metric) -> tuple[float, float, float]:
    """Return where a is, and its squared distances from there and from a gap."""
    centre, lift = metric.centre[f], metric.apart[f]
    if a != a:
        return centre, lift, lift
    return a, 0.0, 1.0 if metric.is_category[f] else (a - centre) ** 2 + lift


@numba.njit(inline="always")
def _between_levels(a: float, b: float, to_gap: float) -> float:
    return to_gap if b != b else 0.0 if a == b else 1.0


@numba.njit(inline="always")
def _between_numbers(a: float, b: float, lift: float, to_gap: float) -> float:
    return to_gap if b != b else (a - b) * (a - b) + lift


@compiled()
def mixed_distances(A: Array, Bt: Array, w: Array, metric: Metric, out: Array) -> None:
    """As ``_loops.squared_distances``, in a metric."""
    d, n = Bt.shape
    for i in range(len(A)):
        row = out[i]
        for j in range(n):
            row[j] = 0.0
        for f in range(d):
            (a, lift, to_gap), b, weight = _from(A[i, f], f, metric), Bt[f], w[f]
            if metric.is_category[f]:
                for j in range(n):
                    row[j] += weight * _between_levels(a, b[j], to_gap)
            else:
                for j in range(n):
                    row[j] += weight * _between_numbers(a, b[j], lift, to_gap)


@compiled(reorder_sums=True)
def mixed_sums(A: Array, Bt: Array, metric: Metric, S: Array, out: Array) -> None:
    """out[i, f] = sum_j S[i, j] (the squared distance from A[i, f] to Bt[f, j])."""
    d, n = Bt.shape
    for i in range(len(A)):
        slopes = S[i]
        for f in range(d):
            (a, lift, to_gap), b, total = _from(A[i, f], f, metric), Bt[f], 0.0
            if metric.is_category[f]:
                for j in range(n):
                    total += slopes[j] * _between_levels(a, b[j], to_gap)
            else:
                for j in range(n):
                    total += slopes[j] * _between_numbers(a, b[j], lift, to_gap)
            out[i, f] = total
