"""The scales of users' data, from which hyperparameters take their starting values."""

from typing import NamedTuple

import numpy as np

from .._common.typing import Array

_ROUNDING = 8 * np.finfo(np.float64).eps
_SAMPLE_ROWS = 256


class Scales(NamedTuple):
    """What the data suggests for the hyperparameters."""

    X: Array  # Some of the rows.
    std: Array  # Each feature's standard deviation, and 0 where it has none.
    robust_std: (
        Array  # The same, or less where outliers or gaps make up nearly all of it.
    )
    variance: float  # The part of y's mean square that a kernel should explain.
    length_factor: float = 1.0  # Length scales as a multiple of the usual guess.


def is_vectors(X: Array) -> bool:
    """Say whether X's rows are vectors of floats, and not other objects."""
    return X.ndim == 2 and X.dtype == np.float64


def mean_and_std(values: Array) -> tuple[Array, Array]:
    """Return each column's mean and standard deviation, or 0 if that is only rounding."""
    size = np.abs(values).max(axis=0)
    unit = np.ldexp(1.0, np.frexp(size)[1] - 1)  # Keeps squares from overflowing.
    # Differences from the first row are exact where a column is nearly constant.
    offsets = (values - values[0]) / unit
    std = offsets.std(axis=0) * unit
    return values[0] + offsets.mean(axis=0) * unit, std * (std > _ROUNDING * size)


def _robust_std(X: Array, std: Array) -> Array:
    """Return the std that a column would have with its long gaps closed, if far less."""
    if len(X) <= 10:
        return std
    gaps = np.diff(np.sort(X.T))
    gaps[gaps <= _ROUNDING * np.abs(X).max(axis=0)[:, None]] = np.inf
    gaps.sort()
    count, column = np.isfinite(gaps).sum(axis=1), np.arange(len(gaps))
    median = (gaps[column, (count - 1) // 2] + gaps[column, count // 2]) / 2
    closed = np.where(count < 10, np.inf, np.maximum(count, 1) * median / 2)
    return np.where(closed < std / 20, closed, std)


def data_scales(X: Array, Y: Array, noise: Array) -> Scales:
    """Return the scales of X, and of the Y that a kernel must explain."""
    std = robust_std = np.zeros(1)
    if is_vectors(X):
        std = mean_and_std(X)[1]
        robust_std = _robust_std(X, std)
    squares, weights = Y * Y, None
    if np.ptp(noise) > 0 and (typical := np.median(squares)) > 0:
        # Noisy rows say little.
        weights = np.broadcast_to(1 / (noise + typical), Y.shape)
    variance = float(np.average(squares, weights=weights)) or 1.0
    return Scales(X[:: -(-len(X) // _SAMPLE_ROWS)], std, robust_std, variance)
