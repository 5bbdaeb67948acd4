"""Telling a Cholesky failure that is only rounding from one that is a fault."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from ..kernels._covariance import Covariance
from ..linalg._factor import Matrix

MOST_JITTER = 1e-8  # Relative to the diagonal. Rounding cannot explain more.
_GROWTH = 100  # Each try costs a factorisation, so there are at most five.
_PROBE_ROWS = 1000  # Their eigenvalues take a moment.


def with_jitter[T](attempt: Callable[[float], T], n: int, diagonal: float) -> T | None:
    """Return the first ``attempt(jitter)`` that raises no ``LinAlgError``, if any.

    Jitter grows from the rounding error of n terms of the size of ``diagonal``.
    """
    relative = 10 * max(n, 10) * float(np.finfo(np.float64).eps)
    while True:
        with suppress(np.linalg.LinAlgError):
            return attempt(min(relative, MOST_JITTER) * diagonal)
        if relative >= MOST_JITTER:
            return None
        relative *= _GROWTH


def mean_diagonal(K: Matrix, covariance: Covariance) -> float:
    """Return the average variance in a kernel matrix."""
    with np.errstate(all="ignore"):
        return float(np.mean(covariance.variance(K.X) + K.diagonal))


def evident_fault(K: Matrix, diagonal: float) -> str | None:
    """Name a fault that a sample of the matrix proves, which spares the retries."""
    rows = slice(None, None, -(-len(K.X) // _PROBE_ROWS))
    with np.errstate(all="ignore"):
        sample = K.block(K.X[rows]) + np.diag(K.diagonal[rows])
    if not (np.isfinite(sample).all() and np.isfinite(diagonal)):
        return (
            "It gives NaN or infinity on this data. Check its hyperparameters, and "
            "rescale features that are large enough to overflow."
        )
    smallest = np.linalg.eigvalsh(sample)[0]
    if smallest < -MOST_JITTER * abs(diagonal):
        return (
            f"It has an eigenvalue of {smallest:.3g}, far beyond rounding, so the "
            "kernel is not a valid covariance for these inputs and more noise would "
            "only hide that. Choose another kernel. (ExpSineSquared, for one, is valid "
            "only for a single feature.)"
        )
    return None
