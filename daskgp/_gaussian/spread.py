"""What merging rows changes in the likelihood.

Let c observations of one value f have noise s each, a mean m, and squared deviations
from m that sum to S. Their density is that of m, with noise s / c, times a factor
without f:

    prod_i N(y_i | f, s) = N(m | f, s / c) exp(-S / 2s) / sqrt(c (2 pi s)^(c - 1))

s is the known noise plus the kernel's white noise, so it depends on theta.
"""

from functools import cached_property

import numpy as np

from .._common.typing import Array
from ..kernels._covariance import Covariance
from .data import Data, Repeats


def row_noise(data: Data, covariance: Covariance) -> Array:
    """Return s, the noise of one observation at each row, in the shape of ``data.noise``."""
    return data.noise + covariance.diagonal(data.X)[1][:, None]


def added_diagonal(data: Data, covariance: Covariance) -> Array:
    """Return what to add to k(X), which has white noise, to make each row's noise s / c."""
    if data.repeats is None:
        return data.noise
    white, counts = covariance.diagonal(data.X)[1], data.repeats.counts
    return data.noise / counts[:, None] + ((1 / counts - 1) * white)[:, None]


class Spread:
    """The logarithm of that factor, summed over the rows and targets."""

    def __init__(self, data: Data, repeats: Repeats, covariance: Covariance) -> None:
        """Raises ``LinAlgError`` if rows repeat with no noise, as K is then singular."""
        self._X, self._covariance, self._counts = data.X, covariance, repeats.counts
        self._rows = (repeats.counts != 1) | repeats.squares.any(axis=1)
        self._c, self._S = repeats.counts[self._rows, None], repeats.squares[self._rows]
        self._s = row_noise(data, covariance)[self._rows]
        if not (self._s > 0).all():
            raise np.linalg.LinAlgError("Rows with no noise repeat.")

    @classmethod
    def of(cls, data: Data, covariance: Covariance) -> Spread | None:
        """Return None if each row is one observation."""
        return data.repeats and cls(data, data.repeats, covariance)

    @property
    def value(self) -> float:
        c, S, s = self._c, self._S, self._s
        return -0.5 * float(np.sum(S / s + np.log(c) + (c - 1) * np.log(2 * np.pi * s)))

    @cached_property
    def _ds(self) -> Array:
        return self._covariance.noise_derivatives(self._X[self._rows])

    def gradient(self) -> Array:
        c, S, s = self._c, self._S, self._s
        return 0.5 * np.sum((S / s - (c - 1)) / s, axis=1) @ self._ds

    def curvature(self) -> Array:
        """Return this term's part of the average information matrix."""
        # S / s^3 itself would overflow in extreme units.
        V = np.hypot.reduce(np.sqrt(self._S / self._s) / self._s, axis=1)[:, None]
        V = V * self._ds
        return 0.5 * V.T @ V

    def diagonal_derivatives(self) -> Array:
        """Return d ``added_diagonal`` / dtheta, of shape (rows, p).

        The kernel's own derivatives lack this part of dK/dtheta.
        """
        derivatives = np.zeros((len(self._X), len(self._covariance.roles)))
        derivatives[self._rows] = (1 / self._c - 1) * self._ds
        return derivatives
