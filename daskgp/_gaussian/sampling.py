"""Correlated draws from a covariance that rounding may have left indefinite."""

from contextlib import nullcontext, suppress

import numpy as np

from .._common.typing import Array
from .._runtime.workarounds import one_blas_thread
from ..linalg import _blas as blas
from ..linalg._layout import INLINE_ROWS
from .matrix import relative_jitters


def _root(covariance: Array, prior: float) -> Array:
    """Return R with R R^T = covariance, to the rounding of the prior variance."""
    for relative in (0.0, *relative_jitters(len(covariance))):
        padded = covariance.copy()
        padded.reshape(-1)[:: len(padded) + 1] += relative * prior
        with suppress(np.linalg.LinAlgError):
            blas.cholesky(padded.T)
            return np.triu(padded).T
    values, vectors = np.linalg.eigh(covariance)
    if not values[0] >= -1e-4 * prior:
        raise np.linalg.LinAlgError(
            f"The covariance has an eigenvalue of {values[0]:.3g}, so the kernel is not "
            "a valid covariance for these inputs. Choose another kernel."
        )
    return vectors * np.sqrt(np.maximum(values, 0.0))


def correlate(covariance: Array, prior_variance: Array, normals: Array) -> Array:
    """Give independent normal draws, of shape (m, ...), this covariance."""
    # A small threaded factorisation can stall for milliseconds when a core is busy.
    with one_blas_thread() if len(covariance) <= INLINE_ROWS else nullcontext():
        R = _root(covariance, float(prior_variance.mean()))
    return (R @ normals.reshape(len(R), -1)).reshape(normals.shape)
