"""The scales of users' data, and the units in which the model works."""

from dataclasses import dataclass

import numpy as np

from ._common.typing import Array
from .kernels._nodes import Scales

_ROUNDING = 8 * np.finfo(np.float64).eps
_SAMPLE_ROWS = 256


def centre_and_spread(values: Array) -> tuple[Array, Array]:
    """Return each column's mean and standard deviation, or 0 if that is only rounding."""
    size = np.abs(values).max(axis=0)
    unit = np.ldexp(1.0, np.frexp(size)[1] - 1)  # Keeps squares from overflowing.
    # Differences from the first row are exact where a column is nearly constant.
    offsets = (values - values[0]) / unit
    spread = offsets.std(axis=0) * unit
    return values[0] + offsets.mean(axis=0) * unit, spread * (spread > _ROUNDING * size)


@dataclass(frozen=True)
class TargetScaling:
    """y = centre + scale * (y in the model's units), for each target."""

    centre: Array
    scale: Array

    @classmethod
    def identity(cls, n_targets: int) -> TargetScaling:
        """Return the scaling that changes nothing."""
        return cls(np.zeros(n_targets), np.ones(n_targets))


def scale_targets(
    Y: Array, normalize: bool, centred: bool
) -> tuple[Array, TargetScaling]:
    """Return Y, of shape (n, targets), in the model's units, and the way back."""
    if not normalize:
        return Y, TargetScaling.identity(Y.shape[1])
    centre, spread = centre_and_spread(Y)
    scale = np.where(spread > 0, spread, 1.0)
    if not centred:
        return Y / scale, TargetScaling(np.zeros_like(centre), scale)
    return (Y - centre) / scale * (spread > 0), TargetScaling(centre, scale)


def _fine_spread(X: Array, spread: Array) -> Array:
    """Return the spread that a column would have with its long gaps closed, if far less."""
    if len(X) <= 10:
        return spread
    gaps = np.diff(np.sort(X.T))
    gaps[gaps <= _ROUNDING * np.abs(X).max(axis=0)[:, None]] = np.inf
    gaps.sort()
    count, column = np.isfinite(gaps).sum(axis=1), np.arange(len(gaps))
    median = (gaps[column, (count - 1) // 2] + gaps[column, count // 2]) / 2
    closed = np.where(count < 10, np.inf, np.maximum(count, 1) * median / 2)
    return np.where(closed < spread / 20, closed, spread)


def data_scales(X: Array, Y: Array, noise: Array) -> Scales:
    """Return what starting values are taken from. Y is what the kernel must explain."""
    spread = fine = np.zeros(1)
    if X.ndim == 2 and X.dtype == np.float64:
        spread = centre_and_spread(X)[1]
        fine = _fine_spread(X, spread)
    squares, weights = Y * Y, None
    if np.ptp(noise) > 0 and (typical := np.median(squares)) > 0:
        weights = np.broadcast_to(
            1 / (noise + typical), Y.shape
        )  # Noisy rows say little.
    sample = X[:: -(-len(X) // _SAMPLE_ROWS)]
    return Scales(
        sample, spread, fine, float(np.average(squares, weights=weights)) or 1.0
    )
