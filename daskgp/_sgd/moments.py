"""The means and variances of columns, merged over partitions without cancellation."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .._common.jit import compiled
from .._common.typing import Array
from .loops import frozen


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
    total = weights.sum(axis=0)
    shares = weights / np.where(total > 0, total, 1.0)
    # Offsets from one of the means leave a constant column exactly constant.
    with np.errstate(over="ignore", invalid="ignore"):
        offsets = means - means[0]
        offset = (shares * offsets).sum(axis=0)
        variance = (shares * (variances + (offsets - offset) ** 2)).sum(axis=0)
    return means[0] + offset, variance


def is_far(mean: Array, variance: Array) -> Array:
    """Say which columns, such as years, would pass for the intercept if not centred."""
    return np.abs(mean) > 2 * np.sqrt(variance)
