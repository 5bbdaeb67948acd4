"""A periodic kernel that is valid in any number of dimensions."""

from typing import Any

import numpy as np
from sklearn.gaussian_process.kernels import (
    ExpSineSquared,
    Hyperparameter,
    Kernel,
    NormalizedKernelMixin,
    StationaryKernelMixin,
)

from .._common.typing import Array
from ._describe import describe
from ._maps import untie
from ._wrappers import OnColumns


def _product(factors: list[Kernel]) -> Kernel:
    """Multiply by halves: a gradient evaluates each factor once for each level above it."""
    half = len(factors) // 2
    return _product(factors[:half]) * _product(factors[half:]) if half else factors[0]


class Periodic(StationaryKernelMixin, NormalizedKernelMixin, Kernel):
    """The product over features of scikit-learn's ``ExpSineSquared``::

        k(a, b) = exp(-2 sum_f sin^2(pi (a_f - b_f) / periodicity_f) / length_scale_f^2)

    ``ExpSineSquared`` itself is not positive definite for more than one feature.

    Parameters
    ----------
    length_scale : float or array of shape (n_features,), default=1.0
        Has no unit. Smaller values allow more detail within a period.
    periodicity : float or array of shape (n_features,), default=1.0
        In the units of each feature. That of a time may be a duration.
    length_scale_bounds, periodicity_bounds : pair or "fixed", default=(1e-5, 1e5)
    """

    _in_units = "periodicity"

    def __init__(
        self,
        length_scale: Any = 1.0,
        periodicity: Any = 1.0,
        length_scale_bounds: Any = (1e-5, 1e5),
        periodicity_bounds: Any = (1e-5, 1e5),
    ) -> None:
        self.length_scale = length_scale
        self.periodicity = periodicity
        self.length_scale_bounds = length_scale_bounds
        self.periodicity_bounds = periodicity_bounds

    @property
    def hyperparameter_length_scale(self) -> Hyperparameter:
        size = np.size(self.length_scale)
        return Hyperparameter("length_scale", "numeric", self.length_scale_bounds, size)

    @property
    def hyperparameter_periodicity(self) -> Hyperparameter:
        size = np.size(self.periodicity)
        return Hyperparameter("periodicity", "numeric", self.periodicity_bounds, size)

    def _expanded(self, n_features: int) -> tuple[Kernel, Array]:
        """Return the product, and the entry of our theta behind each of its own."""
        values, bounds, sources, offset = [], [], [], 0
        for h in (self.hyperparameter_length_scale, self.hyperparameter_periodicity):
            if h.n_elements not in (1, n_features):
                raise ValueError(
                    f"{h.name} has {h.n_elements} entries, but X has {n_features} "
                    "features. Give one value, or one for each feature."
                )
            values.append(np.broadcast_to(getattr(self, h.name), n_features))
            bounds.append("fixed" if h.fixed else (1e-5, 1e5))
            if not h.fixed:
                sources.append(offset + np.arange(n_features) % h.n_elements)
                offset += h.n_elements
        factors = [
            OnColumns(ExpSineSquared(length, period, *bounds), f)
            for f, (length, period) in enumerate(zip(*values, strict=True))
        ]
        return _product(factors), np.array(sources, dtype=int).T.ravel()

    def __call__(self, X: Any, Y: Any = None, eval_gradient: bool = False) -> Any:
        """Return k(X, Y) or k(X), and the gradient if asked."""
        product, sources = self._expanded(np.atleast_2d(X).shape[1])
        result = product(X, Y, eval_gradient=eval_gradient)
        return (result[0], untie(result[1], sources)) if eval_gradient else result

    def __repr__(self) -> str:
        return describe(self, ["length_scale", "periodicity"])
