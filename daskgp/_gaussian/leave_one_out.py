"""Leave-one-out predictions in closed form (Rasmussen and Williams, equation 5.12)."""

import numpy as np

from .._common.typing import Array
from .._common.warnings import warn
from .posterior import Posterior

# That of a row which alone fixes a coefficient, to rounding.
_FULL_LEVERAGE = 1 - 1e-10


def leave_one_out(posterior: Posterior, include_noise: bool) -> tuple[Array, Array]:
    """Return each row's held-out mean and std, of shape (n, targets), in n^3 / 3 flops.

    With P = K^-1, less what the trend explains, row i's residual is alpha[i] / P[i, i]
    and its variance 1 / P[i, i].
    """
    data, caches = posterior.data, posterior.factors
    precision = np.column_stack([cache.factor().inverse_diagonal() for cache in caches])
    alone = np.zeros(len(data), dtype=bool)
    if basis := data.basis:
        precision -= np.column_stack(
            [(c.trend(basis).G ** 2).sum(axis=1) for c in caches]
        )
        alone = (basis.Q**2).sum(axis=1) > _FULL_LEVERAGE
    if alone.any():
        warn(
            f"Rows {np.flatnonzero(alone)} each fix a coefficient of the trend alone, so "
            "the other rows cannot predict them: their mean is NaN and their std is "
            "infinite. Use a trend with fewer columns.",
            RuntimeWarning,
        )
        precision[alone] = np.nan
    mean = data.Y - posterior.alpha / precision
    variance = 1 / precision - data.noise
    if not include_noise:
        variance -= posterior.hyperparameters.covariance.diagonal(data.X)[1][:, None]
    std = np.sqrt(np.maximum(variance, 0.0))
    std[alone] = np.inf
    return data.y_mean + mean * data.y_scale, std * data.y_scale
