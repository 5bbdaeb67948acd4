"""The scales of users' data, from which hyperparameters take their starting values."""

import math
from typing import NamedTuple

import numpy as np

from .._common.typing import Array

_ROUNDING = 8 * np.finfo(np.float64).eps
_SAMPLE_ROWS = 256
_LARGEST = 1e145  # A std whose longest length scale, 1e5 times as much, has a square.


class Scales(NamedTuple):
    """What the data suggests for the hyperparameters. Arrays have an entry a feature."""

    X: Array  # Some of the rows.
    std: Array  # 0 where a feature does not vary.
    spacing: Array  # The median gap between its distinct values.
    extent: Array  # Its range if every gap were that long, which no outlier stretches.
    periods: Array  # NaN where none is known.
    variance: float  # The part of y's mean square that a kernel should explain.
    rows: int
    zoom: float = np.inf  # Length scales, in distances between neighbouring rows.
    length_factor: float = 1.0  # Multiplies them at the end.

    def lengths(self) -> Array:
        """Return length scales, from two gaps up to the distance between typical rows."""
        d = int(np.count_nonzero(self.std)) or 1
        side = np.maximum(
            self.zoom * self.extent / self.rows ** (1 / d), 2 * self.spacing
        )
        return self.length_factor * np.minimum(side, self.std * d**0.5)


def is_vectors(X: Array) -> bool:
    """Say whether X's rows are vectors of floats, and not other objects."""
    return X.ndim == 2 and X.dtype == np.float64


def has_gaps(X: Array) -> bool:
    """Say whether X's rows are vectors, of which some have a missing value."""
    return is_vectors(X) and math.isnan(X.min(initial=0.0))


def mean_and_std(values: Array) -> tuple[Array, Array]:
    """Return each column's mean and standard deviation, or 0 if that is only rounding.

    Gaps are left out, and a column with nothing else has a mean of 0.
    """
    size = np.abs(values).max(axis=0)
    if np.isnan(size).any():
        known = (column[~np.isnan(column), None] for column in values.T)
        found = np.hstack([mean_and_std(k) if len(k) else [[0.0]] * 2 for k in known])
        return found[0], found[1]
    unit = np.ldexp(1.0, np.frexp(size)[1] - 1)  # Keeps squares from overflowing.
    # Differences from the first row are exact where a column is nearly constant.
    offsets = (values - values[0]) / unit
    mean = offsets.sum(axis=0) / len(values)
    std = np.sqrt(np.square(offsets - mean).sum(axis=0) / len(values)) * unit
    return values[0] + mean * unit, std * (std > _ROUNDING * size)


def spacing_and_extent(X: Array) -> tuple[Array, Array]:
    """Return ``Scales.spacing`` and ``Scales.extent``, which are 1 if there are no gaps."""
    values = np.sort(X.T)
    gaps = np.full(values.shape, np.inf)
    gaps[:, :-1] = values[:, 1:] - values[:, :-1]
    gaps[gaps <= _ROUNDING * np.abs(values)] = np.inf
    gaps.sort()
    count = np.isfinite(gaps).sum(axis=1)
    spacing = np.where(count, gaps[np.arange(len(gaps)), (count - 1) // 2], 1.0)
    return spacing, spacing * np.maximum(count, 1)


def data_scales(X: Array, Y: Array, noise: Array) -> Scales:
    """Return the scales of X, and of the Y that a kernel must explain."""
    vectors = X if is_vectors(X) else np.zeros((1, 1))
    (mean, std), (spacing, extent) = mean_and_std(vectors), spacing_and_extent(vectors)
    if not (std < _LARGEST).all():
        raise ValueError(
            f"Feature {np.argmin(std < _LARGEST)} of X has values so large that their "
            "squares overflow. Drop the rows that hold a fill value, or rescale it."
        )
    squares, weights = Y * Y, None
    if np.ptp(noise) > 0 and (typical := np.median(squares)) > 0:
        # Noisy rows say little.
        weights = np.broadcast_to(1 / (noise + typical), Y.shape)
    variance = float(np.average(squares, weights=weights)) or 1.0
    sample, periods = X[:: -(-len(X) // _SAMPLE_ROWS)], np.full(len(std), np.nan)
    if has_gaps(sample):
        sample = np.where(np.isnan(sample), mean, sample)
    return Scales(sample, std, spacing, extent, periods, variance, len(X))
