"""Adding the known noise of queries to predictions, in NumPy or lazily."""

from typing import Any

import numpy as np
lazy import dask.array as da

from .inputs import as_variances
from .typing import Array


def _variances(noise_variance: Any, shape: tuple[int, ...]) -> Array:
    variances = as_variances(noise_variance, "noise_variance", shape)
    return variances[:, 0] if len(shape) == 1 else variances


def noisy_std(std: Any, noise_variance: Any) -> Any:
    """Widen stds of shape (queries[, targets])."""
    return np.sqrt(std**2 + _variances(noise_variance, std.shape))


def noisy_covariance(covariance: Any, noise_variance: Any) -> Any:
    """Add to the diagonal of a covariance of shape (queries, queries[, targets])."""
    variances = _variances(noise_variance, covariance.shape[1:])
    rows = np.arange(len(variances))
    if isinstance(covariance, np.ndarray):
        covariance[rows, rows] += variances
        return covariance
    is_own = da.from_array(rows, (covariance.chunks[0],))[:, None] == rows
    return (
        covariance + (is_own if variances.ndim == 1 else is_own[..., None]) * variances
    )
