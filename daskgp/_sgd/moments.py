"""The means and variances of columns, merged over partitions without cancellation."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._common.jit import compiled
from .._common.typing import Array
from .loops import frozen

_EXTREME = 1e40  # Its square, times weights from 1e-200 to 1e200, is still a float.


@compiled(reorder_sums=True)
def _moments(X: Array, weights: Array) -> tuple[float, Array, Array]:
    n, d = X.shape
    first, second, total = np.zeros(d), np.zeros(d), 0.0
    # Sums about one of the rows do not cancel, however far the data is from zero.
    origin = X[np.argmax(weights) if weights.size else 0].copy()
    for i in range(n):
        weight = weights[i] if weights.size else 1.0
        total += weight
        for j in range(d):
            z = X[i, j] - origin[j]
            first[j] += weight * z
            second[j] += weight * z * z
    first /= total
    return total, origin + first, np.maximum(second / total - first * first, 0.0)


@dataclass(frozen=True)
class Moments:
    """The weighted mean and variance of each of some columns."""

    n_rows: int
    weight: float
    mean: Array
    variance: Array

    @staticmethod
    def of(X: Array, weights: Array) -> Moments:
        """Return the moments of a matrix's columns."""
        if len(X) == 0 or (weights.size and not weights.any()):
            return Moments(len(X), 0.0, *np.zeros((2, X.shape[1])))
        return Moments(len(X), *_moments(frozen(X), frozen(weights)))

    @property
    def size(self) -> Array:
        """The rough magnitude of each column."""
        return np.abs(self.mean) + np.sqrt(self.variance)

    @staticmethod
    def merge(parts: Sequence[Moments]) -> Moments:
        """Return the moments of the parts' rows together."""
        n_rows = sum(part.n_rows for part in parts)
        parts = [part for part in parts if part.weight > 0] or parts[:1]
        weight = sum(part.weight for part in parts)
        weights = np.array([[part.weight] for part in parts])
        means = np.array([part.mean for part in parts])
        variances = np.array([part.variance for part in parts])
        return Moments(n_rows, weight, *pooled(weights, means, variances))


def pooled(weights: Array, means: Array, variances: Array) -> tuple[Array, Array]:
    """Return each column's mean and variance, given a row of them for each part."""
    with np.errstate(over="ignore", invalid="ignore"):
        total = weights.sum(axis=0)
        shares = weights / np.where(total > 0, total, 1.0)
        # Offsets from one of the means leave a constant column exactly constant.
        offsets = means - means[0]
        offset = (shares * offsets).sum(axis=0)
        variance = (shares * (variances + (offsets - offset) ** 2)).sum(axis=0)
    return means[0] + offset, variance


def is_far(mean: Array, variance: Array) -> Array:
    """Say which columns, such as years, would pass for the intercept if not centred."""
    return np.abs(mean) > 2 * np.sqrt(variance)


def is_extreme(size: Array) -> Array:
    """Say which magnitudes are so far from 1 that their powers may leave the floats."""
    return ~((size > 1 / _EXTREME) & (size < _EXTREME))


def extreme_keys(keys: Array, size: Array, values: Any, y: Array) -> Array:
    """Return the keys of extreme values, given rough sizes. The last is the target's.

    Only the suspects are read, since a size of 0 may also mean a column of zeros.
    """
    suspects = np.flatnonzero(is_extreme(size))
    found = largest(values, y, suspects)
    return keys[suspects[is_extreme(found) & (found > 0)]]


def largest(values: Any, y: Array, columns: Array) -> Array:
    """Return the largest magnitudes in some columns, and in y for the one after all."""
    found, own = np.zeros(len(columns)), columns < values.shape[1]
    if own.any() and len(y):
        tops = abs(values[:, columns[own]]).max(axis=0)
        found[own] = tops if isinstance(tops, np.ndarray) else tops.toarray()
    if not own.all():
        found[-1] = np.abs(y).max(initial=0.0)
    return found
