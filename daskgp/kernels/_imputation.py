"""What a row's known numbers say of its missing ones, if all are jointly normal.

With precision matrix P, the missing entries m of a standardised row z, given the known
ones k, have covariance ``C = P[m, m]^-1`` and mean ``-C P[m, k] z[k]``.
"""

import numpy as np

from .._common.jit import compiled
from .._common.typing import Array

_MOST_STEPS = 100
_TOLERANCE = 1e-3  # On a correlation. Its sampling error is larger at most sizes.


@compiled()
def impute(Z: Array, P: Array) -> tuple[Array, Array]:
    """Overwrite the gaps of Z with their means.

    Return each entry's variance, and the sum of the rows' covariance matrices.
    """
    n, d = Z.shape
    variances, total = np.zeros((n, d)), np.zeros((d, d))
    gaps, C, pull = np.empty(d, np.int64), np.empty((d, d)), np.empty(d)
    for i in range(n):
        m = 0
        for f in range(d):
            if Z[i, f] != Z[i, f]:
                gaps[m], Z[i, f] = f, 0.0
                m += 1
        for a in range(m):
            pull[a] = 0.0
            for f in range(d):
                pull[a] += P[gaps[a], f] * Z[i, f]
            for b in range(m):
                C[a, b] = P[gaps[a], gaps[b]]
        _invert(C, m)
        for a in range(m):
            variances[i, gaps[a]] = C[a, a]
            for b in range(m):
                Z[i, gaps[a]] -= C[a, b] * pull[b]
                total[gaps[a], gaps[b]] += C[a, b]
    return variances, total


@compiled()
def _invert(C: Array, m: int) -> None:
    """Invert the positive definite C[:m, :m] in place, by Gauss-Jordan elimination."""
    for a in range(m):
        pivot, C[a, a] = C[a, a], 1.0
        for c in range(m):
            C[a, c] /= pivot
        for b in range(m):
            if b != a:
                factor, C[b, a] = C[b, a], 0.0
                for c in range(m):
                    C[b, c] -= factor * C[a, c]


def normal_fit(Z: Array) -> tuple[Array, Array]:
    """Return the mean and the precision matrix of standardised rows, by EM.

    The prior is as many uncorrelated rows as there are columns, so that few rows never
    seem to determine a column.
    """
    n, d = Z.shape
    mean, covariance = np.zeros(d), np.eye(d)
    for _ in range(_MOST_STEPS if np.isnan(Z).any() else 1):
        filled, before = np.subtract(Z, mean, order="C"), covariance
        unknown = impute(filled, np.linalg.inv(covariance))[1]
        mean += (shift := filled.mean(axis=0))
        filled -= shift
        covariance = (filled.T @ filled + unknown + d * np.eye(d)) / (n + d)
        if np.abs(covariance - before).max() < _TOLERANCE:
            break
    return mean, np.linalg.inv(covariance)
