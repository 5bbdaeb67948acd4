"""Correlated draws from a covariance that rounding may have left indefinite."""

from contextlib import nullcontext, suppress
from typing import Any

import numpy as np

from .._common.typing import Array
from .._runtime.placement import MATRIX
from .._runtime.rowwise import map_whole
from .._runtime.workarounds import one_blas_thread
from ..linalg import _blas as blas
from ..linalg import _tiles as tiles
from .jitter import with_jitter
from .prediction import Prediction

_INVALID = 1e-4  # Of the prior variance: an eigenvalue this negative is not rounding.


def sample(prediction: Prediction, n_draws: int, random: np.random.RandomState) -> Any:
    """Return draws, of shape (queries[, targets], draws)."""
    covariances, prior = prediction.covariances(), prediction.prior_variance()
    scale, m = prediction.posterior.data.y_scale, len(prediction.queries)
    normals = random.standard_normal((len(scale), n_draws, m)).transpose(2, 0, 1)
    groups = zip(covariances, np.split(normals, len(covariances), axis=1), strict=True)
    draws = [map_whole(_correlate, z.shape, C, prior, z) for C, z in groups]
    deviations = np.concatenate(draws, axis=1) * scale[:, None]
    return prediction.mean()[..., None] + (
        deviations if len(scale) > 1 else deviations[:, 0]
    )


def _root(covariance: Array, prior: float) -> Array:
    """Return R with R R^T = covariance, to the rounding of the prior variance."""

    def attempt(jitter: float) -> Array:
        blas.cholesky(L := tiles.add_diagonal(covariance.copy().T, jitter))
        return np.triu(L.T).T

    with suppress(np.linalg.LinAlgError):
        return attempt(0.0)
    if (R := with_jitter(attempt, len(covariance), prior)) is not None:
        return R
    values, vectors = np.linalg.eigh(covariance)
    if not values[0] >= -_INVALID * prior:
        raise np.linalg.LinAlgError(
            f"The covariance has an eigenvalue of {values[0]:.3g}, so the kernel is not "
            "a valid covariance for these inputs. Choose another kernel."
        )
    return vectors * np.sqrt(np.maximum(values, 0.0))


def _correlate(covariance: Array, prior_variance: Array, normals: Array) -> Array:
    """Give independent normal draws, of shape (m, ...), this covariance."""
    # A small threaded factorisation can stall for milliseconds when a core is busy.
    with one_blas_thread() if len(covariance) <= MATRIX.inline else nullcontext():
        R = _root(covariance, float(prior_variance.mean()))
    return (R @ normals.reshape(len(R), -1)).reshape(normals.shape)
