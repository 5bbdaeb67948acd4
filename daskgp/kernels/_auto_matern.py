"""The default kernel, whose starting values and bounds come from the data."""

import math
from typing import Any

import numpy as np
from sklearn.gaussian_process.kernels import (
    ConstantKernel,
    Hyperparameter,
    Kernel,
    Matern,
    StationaryKernelMixin,
    WhiteKernel,
)

from .._common.typing import Array
from ._describe import describe
from ._scales import Scales

# Bounds as multiples of y's variance, and of each feature's standard deviation. At
# the least noise the kernel matrix is still about positive definite in float64.
_RANGES = {
    "amplitude": (1e-5, 1e5),
    "length_scale": (1e-5, 1e5),
    "noise_level": (1e-8, 1e5),
}
_UNIT_VALUES = {"amplitude": 1.0, "length_scale": 1.0, "noise_level": 0.1}


class AutoMatern(StationaryKernelMixin, Kernel):
    """Amplitude x Matern 5/2 with a length scale per feature, plus white noise.

    This is the kernel that ``kernel=None`` stands for. With
    ``r = |(a - b) / length_scale|``::

        k(a, b) = amplitude (1 + sqrt(5) r + 5 r^2 / 3) exp(-sqrt(5) r) + noise

    :class:`~daskgp.DistributedExactGPRegressor` takes every value left at None from
    the data. Used anywhere else, None stands for the value that suits standardised
    data, with one length scale for all features.

    Parameters
    ----------
    amplitude : float, optional
        The signal's variance. With ``normalize_y`` it is a multiple of y's variance.
    length_scale : float or array of shape (n_features,), optional
        In the units of each feature. That of a time may be a duration, and two levels
        of a category are 1 apart.
    noise_level : float, optional
        The noise's variance, in the units of ``amplitude``.
    amplitude_bounds, length_scale_bounds, noise_level_bounds : pair or "fixed", optional
        ``length_scale_bounds`` may also hold one pair for each feature.
    """

    _in_units = "length_scale"

    def __init__(
        self,
        amplitude: float | None = None,
        length_scale: Any = None,
        noise_level: float | None = None,
        amplitude_bounds: Any = None,
        length_scale_bounds: Any = None,
        noise_level_bounds: Any = None,
    ) -> None:
        self.amplitude = amplitude
        self.length_scale = length_scale
        self.noise_level = noise_level
        self.amplitude_bounds = amplitude_bounds
        self.length_scale_bounds = length_scale_bounds
        self.noise_level_bounds = noise_level_bounds

    def _setting(self, name: str) -> tuple[Any, Any]:
        value, bounds = getattr(self, name), getattr(self, f"{name}_bounds")
        return (
            _UNIT_VALUES[name] if value is None else value,
            _RANGES[name] if bounds is None else bounds,
        )

    def _hyperparameter(self, name: str) -> Hyperparameter:
        value, bounds = self._setting(name)
        return Hyperparameter(name, "numeric", bounds, np.size(value))

    @property
    def hyperparameter_amplitude(self) -> Hyperparameter:
        return self._hyperparameter("amplitude")

    @property
    def hyperparameter_length_scale(self) -> Hyperparameter:
        return self._hyperparameter("length_scale")

    @property
    def hyperparameter_noise_level(self) -> Hyperparameter:
        return self._hyperparameter("noise_level")

    @property
    def theta(self) -> Array:
        """The logarithms of the free hyperparameters."""
        return self._expanded().theta

    @theta.setter
    def theta(self, theta: Array) -> None:
        Kernel.theta.fset(self, theta)

    def _expanded(self) -> Kernel:
        """Return the same kernel in scikit-learn's parts."""
        return ConstantKernel(*self._setting("amplitude")) * Matern(
            *self._setting("length_scale"), nu=2.5
        ) + WhiteKernel(*self._setting("noise_level"))

    def _adapt(self, scales: Scales) -> None:
        """Replace every None by a value taken from the data."""
        varies = scales.std > 0
        unit = np.where(varies, scales.std, 1.0)
        if self.length_scale is None:
            # A constant feature says nothing, so it starts switched off.
            factor = np.where(
                varies, math.sqrt(varies.sum()), _RANGES["length_scale"][1]
            )
            self.length_scale = unit * factor
        extent = np.column_stack([np.minimum(scales.extent, unit), unit])
        if np.size(self.length_scale) != len(unit):
            extent = np.sqrt((extent**2).sum(axis=0, keepdims=True))
        if self.length_scale_bounds is None:
            self.length_scale_bounds = extent * _RANGES["length_scale"]
        for name in ("amplitude", "noise_level"):
            if getattr(self, name) is None:
                setattr(self, name, scales.variance * _UNIT_VALUES[name])
            if getattr(self, f"{name}_bounds") is None:
                setattr(
                    self, f"{name}_bounds", np.multiply(scales.variance, _RANGES[name])
                )

    def __call__(
        self, X: Array, Y: Array | None = None, eval_gradient: bool = False
    ) -> Any:
        """Return k(X, Y), or k(X) with its noise, and the gradient if asked."""
        return self._expanded()(X, Y, eval_gradient=eval_gradient)

    def diag(self, X: Array) -> Array:
        """Return the diagonal of k(X)."""
        return self._expanded().diag(X)

    def __repr__(self) -> str:
        return describe(self, list(_RANGES))
