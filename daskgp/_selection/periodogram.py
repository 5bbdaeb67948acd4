"""Likely periods: the peaks of the Lomb-Scargle periodogram, by FFT.

Rounding the times to a fine grid, as Press and Rybicki (1989) do with interpolation,
makes the sums for all frequencies one transform.
"""

import numpy as np
from scipy.fft import fft, next_fast_len

from .._common.typing import Array

_OVERSAMPLING = 8  # Grid points to a typical gap, and frequencies to a peak's width.
_PEAKS = 4
_REACH = 8  # Extents from the median, beyond which rows would make the grid too long.
_TREND_DEGREE = 3  # A trend would leak into every frequency.


def likely_periods(Y: Array, t: Array, spacing: float, extent: float) -> Array:
    """Return the highest peaks' periods, and NaN for any that are missing.

    The highest may be a harmonic, so twice and three times its period come too.
    """
    t = (t - np.median(t)) / spacing
    is_near = np.abs(t) <= _REACH * extent / spacing
    t, Y = t[is_near] - t[is_near].min(), Y[is_near]
    trend = np.vander(t / max(t.max(), 1), _TREND_DEGREE + 1)
    Y = Y - trend @ np.linalg.lstsq(trend, Y)[0]
    cells = np.rint(t * _OVERSAMPLING).astype(int)
    size = next_fast_len(_OVERSAMPLING * (int(cells.max()) + 1))
    k = np.arange(1, size // (2 * _OVERSAMPLING))  # Up to half a cycle in each gap.
    # With S = sum y exp(-i w t) and W = mean exp(-2 i w t), least squares on a sine and a
    # cosine explains (|S|^2 - Re(S^2 conj W)) / (1 - |W|^2), times 2 / n.
    W, power = fft(np.bincount(cells), size)[2 * k] / len(t), np.zeros(len(k))
    for y in Y.T:
        S = fft(np.bincount(cells, y), size)[k]
        power += np.abs(S) ** 2 - (S**2 * W.conj()).real
    power /= np.maximum(1 - np.abs(W) ** 2, 1 / len(t))
    found = spacing * size / _OVERSAMPLING / k[peaks(power)]
    found = np.append(found, np.full(_PEAKS, np.nan))[:_PEAKS]
    return np.append(found, found[0] * np.array([2, 3]))


def peaks(values: Array) -> Array:
    """Return where the local maxima are, the highest first. Either end can be one."""
    padded = np.concatenate([[-np.inf], values, [-np.inf]])
    found = np.flatnonzero((values > padded[:-2]) & (values >= padded[2:]))
    return found[np.argsort(-values[found], kind="stable")]
