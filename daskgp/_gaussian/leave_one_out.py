"""Leave-one-out predictions in closed form (Rasmussen and Williams, equation 5.12)."""

import numpy as np

from .._common.typing import Array
from .._common.warnings import warn
from .functionals import Value
from .posterior import Posterior
from .prediction import Prediction
from .spread import row_noise

# That of a row which alone fixes a coefficient, to rounding.
_FULL_LEVERAGE = 1 - 1e-10
# A variance below this share of its row's noise has lost half its digits to cancellation.
_SWAMPED = 1e-8


def leave_one_out(posterior: Posterior, include_noise: bool) -> tuple[Array, Array]:
    """Return each row's held-out mean and std, of shape (n, targets), in n^3 / 3 flops.

    With P = K^-1, less what the trend explains, row i's residual is alpha[i] / P[i, i]
    and its variance 1 / P[i, i]. Both follow for the rows as given from the merged ones.
    """
    data, caches = posterior.data, posterior.factors
    precision = np.column_stack([cache.factor().inverse_diagonal() for cache in caches])
    alone = np.zeros(len(data), dtype=bool)
    if basis := data.basis:
        precision -= np.column_stack(
            [(c.trend(basis).G ** 2).sum(axis=1) for c in caches]
        )
        alone = (basis.Q**2).sum(axis=1) > _FULL_LEVERAGE
    given, covariance = data.given, posterior.hyperparameters.covariance
    noise, weights = row_noise(data, covariance), given.counts[:, None]
    if data.merge:
        group = data.merge.group
        noise, share = noise[group], weights / data.counts[group, None]
        others = weights * (1 - share) / np.where(share < 1, noise, 1.0)
        precision = share**2 * precision[group] + others
        alone = alone[group] & (share[:, 0] == 1)
    if alone.any():
        warn(
            f"Rows {np.flatnonzero(alone)} each fix a coefficient of the trend alone, so "
            "the other rows cannot predict them: their mean is NaN and their std is "
            "infinite. Use a trend with fewer columns.",
            RuntimeWarning,
        )
        precision[alone] = np.nan
    mean = given.Y - posterior.alpha_as_given() / precision
    variance = 1 / precision - noise / weights
    # So noisy a row has no say in its own prediction, and need not be left out.
    is_swamped = variance < _SWAMPED * noise / weights
    if (rows := is_swamped.any(axis=1)).any():
        latent = Prediction(posterior, Value(covariance, False), given.X[rows]).std()
        own = np.square(latent.reshape(len(latent), -1) / data.y_scale)
        own = own[:, : len(caches)]  # Targets that share a factor share this too.
        variance[rows] = np.where(is_swamped[rows], own, variance[rows])
    if include_noise:  # All but alpha and the jitter.
        variance = variance + (noise - given.noise)
        variance = variance if given.known is None else variance + given.known
    std = np.sqrt(np.maximum(variance, 0.0))
    std[alone] = np.inf
    return data.y_mean + mean * data.y_scale, std * data.y_scale
