"""How small the gradient must be for a fit to stop, and how small it can get.

Both follow from the directions along which the scaled columns barely vary. A flat
direction can hide a large gain behind a small gradient. One that is as flat as the
inputs' rounding errors offers only a fit to those errors, with huge coefficients.
"""

from collections.abc import Sequence

import numpy as np

from .._common.typing import Array
from .._runtime.workarounds import one_blas_thread
from .loops import NOTHING, reciprocal
from .moments import Moments
from .records import Frame, Summary

_SAMPLE = 1024  # Rows of each partition.
_NARROW = 128  # The most columns whose least curvature is measured.
_ASSUMED_CURVATURE = 1e-12  # Columns that agree to six digits.
_WHOLE, _SINGLE, _DOUBLE = range(3)  # Each holds the values of those before it.
_SUMMED = 64 * np.finfo(float).eps  # The error of a mean.
# Rounding's share of a column's variance. It is larger the farther the mean is from 0.
_ORDINARY, _COARSEST = 4 * float(np.finfo(np.float32).eps) ** 2, 1e-8
_FLAT = 1e-13  # A measured curvature below this is itself rounding.
_SIGNIFICANT = 10.0  # Times the squared gradient that rounding errors cause by chance.


def _stride(X: Array) -> int:
    return max(1, len(X) // _SAMPLE)


def precision(X: Array) -> Array:
    """Say which type each column's values seem to have had, whatever they have now."""
    sample = X[:: _stride(X)]
    with np.errstate(over="ignore"):
        single = sample.astype(np.float32)
    is_single = (single == sample).all(axis=0)
    is_whole = ((sample == np.rint(sample)) & (np.abs(sample) < 2**24)).all(axis=0)
    # Halves and quarters leave the last bits empty, as rounding would not.
    is_whole |= is_single & ~(single.view(np.uint32) & 15).any(axis=0)
    return np.where(is_whole, _WHOLE, np.where(is_single, _SINGLE, _DOUBLE))


def scattered(values: Array) -> Array:
    """Return a sample of a sparse matrix's values. A stride could stay in one column."""
    places = np.arange(min(_SAMPLE, len(values))) * (5**0.5 - 1) / 2 % 1
    return values[(places * len(values)).astype(int)]


def epsilon(summaries: Sequence[Summary]) -> Array:
    """Return the relative rounding error of each dense column, or of all sparse ones."""
    finest = np.max([summary.precision for summary in summaries], axis=0)
    return np.where(finest == _SINGLE, np.finfo(np.float32).eps, np.finfo(float).eps)


def varies(mean: Array, variance: Array, eps: Array) -> Array:
    """Say which columns vary by more than the rounding errors of a constant."""
    return np.sqrt(variance) > np.maximum(2 * eps, _SUMMED) * np.abs(mean)


def scatter(X: Array, weights: Array, mean: Array) -> Array:
    """Estimate the weighted sum of (x - mean)(x - mean)' from a sample, if narrow."""
    if X.shape[1] > _NARROW:
        return NOTHING
    stride = _stride(X)
    with one_blas_thread(), np.errstate(over="ignore", invalid="ignore"):
        sample = X[::stride] - mean
        if weights.size:
            sample *= np.sqrt(weights[::stride, None])
        return stride * (sample.T @ sample)


def _hessian(
    summaries: Sequence[Summary], frame: Frame, alpha: float
) -> tuple[Array, Array]:
    """Return the scaled objective's Hessian in the columns that vary, and those."""
    used = np.flatnonzero(frame.gram[:-1] > 1e-300)
    weights = np.array([summary.columns.weight for summary in summaries])
    offsets = np.array([summary.columns.mean for summary in summaries]) - frame.centre
    total = sum(s.scatter for s in summaries) + offsets.T * weights @ offsets
    H = total[np.ix_(used, used)] / weights.sum() + alpha * np.eye(len(used))
    scale = (frame.gram[used] + alpha) ** -0.5
    H = scale[:, None] * H * scale
    return H if np.isfinite(H).all() else np.zeros_like(H), used


def least_curvature(summaries: Sequence[Summary], frame: Frame, alpha: float) -> float:
    """Estimate the objective's least curvature on the scaled data, or 0 if too small."""
    if not summaries[0].scatter.size:
        return _ASSUMED_CURVATURE
    with one_blas_thread():
        H, _ = _hessian(summaries, frame, alpha)
        least = np.linalg.eigvalsh(H).min(initial=1.0)
    return float(least) if least > _FLAT else 0.0


def rounding(
    summaries: Sequence[Summary], frame: Frame, columns: Moments, gram: Array
) -> float:
    """Return the squared gradient, per unit of loss, that rounding of X can explain.

    ``columns`` and ``gram`` describe the dense columns, or the centred sparse ones.
    """
    n_rows = sum(summary.target.n_rows for summary in summaries)
    eps = epsilon(summaries)
    squares = (eps * columns.mean) ** 2 + eps**2 * columns.variance
    shares = np.minimum(squares * reciprocal(gram), _COARSEST)
    total = np.minimum(shares, _ORDINARY).sum()
    # A coarse column must not end the search in finer ones that it has no part in.
    if shares.max(initial=0.0) > _ORDINARY and summaries[0].scatter.size:
        with one_blas_thread():
            H, used = _hessian(summaries, frame, 0.0)
            curvatures, directions = np.linalg.eigh(H)
        along = shares[used] @ directions**2
        total += along[curvatures < _SIGNIFICANT * along + _FLAT].sum()
    elif not any((summary.precision == _DOUBLE).any() for summary in summaries):
        total = shares.sum()
    if summaries[0].is_sparse:
        total += eps[0] ** 2 * sum(summary.n_values for summary in summaries) / n_rows
    return float(2 * _SIGNIFICANT * total / n_rows)
