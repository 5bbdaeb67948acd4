"""The targets, their trend and their known noise, in the model's own units."""

from typing import Any, NamedTuple

import numpy as np

from ._common.inputs import as_variances
from ._common.typing import Array
from ._gaussian.trend import Span, Trend
from ._scaling import TargetScaling, centre_and_spread, scale_targets

_DEFAULT_ALPHA = 1e-10  # scikit-learn's, in the model's units.


class Observations(NamedTuple):
    """Arrays have a row for each sample, and a column for each target or for all."""

    Y: Array
    scaling: TargetScaling
    trend: Trend | None
    span: Span | None  # Of the trend's basis.
    residuals: Array  # What the trend leaves for the kernel to explain.
    floor: Array  # What ``alpha`` adds to the diagonal.
    noise: Array  # That and ``noise_variance``.


def _trend(kind: Any, X: Array) -> Trend | None:
    if kind is None:
        return None
    if X.ndim == 2 and X.dtype.kind in "biuf":
        return Trend(kind, *centre_and_spread(X.astype(np.float64, copy=False)))
    if kind == "linear":
        raise ValueError(
            "trend='linear' needs numeric features. Pass a callable instead."
        )
    return Trend(kind, np.zeros(0), np.zeros(0))


def with_known(floor: Array, noise_variance: Any, Y: Array, scale: Array) -> Array:
    """Add known noise, which is in y's units, to a floor in the model's."""
    noise = np.full((len(Y), floor.shape[1]), floor)
    if noise_variance is None:
        return noise
    return noise + as_variances(noise_variance, "noise_variance", Y.shape) / scale**2


def merged(noise: Array) -> Array:
    """Keep one column if every target has the same noise, so they share a factor."""
    if noise.shape[1] > 1 and (noise == noise[:, :1]).all():
        return noise[:, :1].copy()
    return noise


def observe(
    parameters: Any, X: Array, y: Array, noise_variance: Any, normalize: bool
) -> Observations:
    """Apply the estimator's ``trend`` and ``alpha`` to the data."""
    trend = _trend(parameters.trend, X)
    span = Span.of(trend(X)) if trend else None
    # Centring would add a constant that a basis without one leaves out on purpose.
    centre = span is None or span.constant() is not None
    Y, scaling = scale_targets(y.reshape(len(X), -1), normalize, centre)

    residuals, share = Y, 1.0
    if span is not None:  # A steep trend can make up nearly all of y's variance.
        residuals = Y - span.Q @ (span.Q.T @ Y)
        share = float(np.mean(residuals**2)) if normalize else 1.0
        if np.abs(residuals).max() <= 1e-12 * np.abs(Y).max():  # Only rounding is left.
            residuals, share = 1e-6 * Y, 1e-12

    if parameters.alpha is None:
        floor = np.full((1, 1), _DEFAULT_ALPHA * min(share, 1.0))
    else:
        floor = as_variances(parameters.alpha, "alpha", Y.shape)
        if isinstance(parameters.normalize_y, str):
            floor = floor / scaling.scale**2
    noise = merged(with_known(floor, noise_variance, Y, scaling.scale))
    return Observations(Y, scaling, trend, span, residuals, floor, noise)
