"""A kernel at one set of values, as users read it and as tasks evaluate it."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.gaussian_process.kernels import Kernel

from .._common.inputs import require_unmasked
from .._common.typing import Array
from ..kernels._covariance import Covariance
from ..kernels._prepare import copied


@dataclass(frozen=True)
class Hyperparameters:
    """Setting a scikit-learn kernel's theta is slow, so that waits until it is asked for."""

    template: Kernel  # Our own copy, which never changes. Its free values may be older.
    covariance: Covariance
    theta: Array | None = None  # None stands for the template's own values.
    n_learned: int = 0  # The rows that they are learned on, or 0 if they are fixed.

    def at(self, theta: Array) -> Hyperparameters:
        """Return the kernel with its free hyperparameters at ``exp(theta)``."""
        return Hyperparameters(
            self.template, self.covariance.at(theta), theta, self.n_learned
        )

    def checked(self, theta: Any) -> Array:
        """Return a user's theta as a vector of floats."""
        require_unmasked(theta, "theta")
        size = len(self.covariance.roles)
        theta = np.array(theta, dtype=np.float64).ravel()
        if len(theta) != size or any(map(math.isnan, theta.tolist())):
            raise ValueError(
                f"theta must hold the logarithms of the kernel's {size} free "
                f"hyperparameters, as kernel_.theta does. Got {theta}."
            )
        return theta

    def to_kernel(self) -> Kernel:
        """Return a new scikit-learn kernel with these values."""
        kernel = copied(self.template)
        if self.theta is not None:
            kernel.theta = self.theta
        return kernel
