"""The factor of K, and the weights that give the posterior mean."""

import math

import numpy as np

from .._common.typing import Array
from ..linalg._factor import TiledFactor
from .matrix import TrainingCovariance
from .trend import Span, TrendFactors


class Solution:
    """``alpha = K^-1 (Y - H beta)``, for targets that share their noise.

    ``span`` holds H, the trend's basis on the training rows. Without a trend it and
    beta are None.
    """

    def __init__(
        self,
        K: TrainingCovariance,
        factor: TiledFactor,
        span: Span | None,
        alpha: Array,
        beta: Array | None = None,
        trend: TrendFactors | None = None,
    ) -> None:
        self.K = K
        self.factor = factor
        self.span = span
        self.alpha = alpha
        self.beta = beta
        self._trend = trend

    @classmethod
    def of(
        cls, K: TrainingCovariance, factor: TiledFactor, span: Span | None, Y: Array
    ) -> Solution:
        """Solve for the targets Y. Raises ``LinAlgError`` if K has no factor."""
        if span is None:
            return cls(K, factor, span, factor.built().solve(Y))
        t = Y.shape[1]
        # Taking out ordinary least squares first spares a cancellation later.
        ordinary = span.Q.T @ Y
        Y = Y - span.Q @ ordinary
        solved = factor.built().solve(np.hstack([Y, span.Q]))
        trend = TrendFactors.of(span, solved[:, t:])
        z = trend.G.T @ Y
        beta = span.T @ ordinary + trend.C @ z
        return cls(K, factor, span, solved[:, :t] - trend.G @ z, beta, trend)

    def trend(self) -> TrendFactors | None:
        """Return the factors of the trend's uncertainty, if there is a trend."""
        if self._trend is None and (span := self.span):
            self._trend = TrendFactors.of(span, self.factor.built().solve(span.Q))
        return self._trend

    def log_likelihood(self, Y: Array) -> float:
        """Return -(y^T alpha + log det K + n log 2 pi) / 2, summed over targets.

        With a trend it is the restricted likelihood (Rasmussen and Williams, 2.45).
        """
        log_det, count = self.factor.built().log_det, len(Y)
        if trend := self.trend():
            log_det, count = log_det + trend.log_det, count - trend.G.shape[1]
            Y = Y - self.span.H @ self.beta  # type: ignore[union-attr]
        constant = log_det + count * math.log(2 * math.pi)
        return -0.5 * (np.vdot(Y, self.alpha) + Y.shape[1] * constant)
