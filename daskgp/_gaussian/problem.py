"""A regression problem, and its exact solution at given hyperparameters."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from .._common.typing import Array
from ..kernels._covariance import Covariance
from ..linalg._factor import TiledFactor
from ..linalg._tiles import total
from . import derivatives
from .matrix import TrainingCovariance
from .solution import Solution
from .trend import Span


@dataclass(frozen=True)
class Problem:
    """Data in the model's own units, and a kernel."""

    covariance: Covariance
    X: Array
    Y: Array  # (n, targets)
    noise: Array  # (n, 1) if the targets share their known noise, else (n, targets)
    span: Span | None = None  # Of the trend's basis.
    block_size: int | None = None
    inline: bool = False  # True for the small problems that are themselves tasks.
    for_gradients: bool = False  # True if a gradient follows each solve at a new theta.

    def __len__(self) -> int:
        return len(self.X)

    def subset(self, rows: Array) -> Problem:
        """Return the problem on some rows, to be solved within one task."""
        X, Y, noise = self.X[rows], self.Y[rows], self.noise[rows]
        span = self.span and Span.of(self.span.H[rows])
        return replace(
            self, X=X, Y=Y, noise=noise, span=span, block_size=None, inline=True
        )

    def with_jitter(self, jitter: float) -> Problem:
        """Return the problem with more on the diagonal."""
        return replace(self, noise=self.noise + jitter)

    def groups(
        self, theta: Array | None = None
    ) -> list[tuple[TrainingCovariance, slice]]:
        """Return each distinct matrix K, and the targets that it serves."""
        covariance = self.covariance if theta is None else self.covariance.at(theta)
        if self.for_gradients and theta is not None:
            covariance = covariance.remembering(self.X)
        is_shared = self.noise.shape[1] == 1
        return [
            (
                TrainingCovariance(covariance, self.X, noise),
                slice(None) if is_shared else slice(t, t + 1),
            )
            for t, noise in enumerate(self.noise.T)
        ]

    def solve(
        self, theta: Array | None = None, earlier: Sequence[Solution] = ()
    ) -> Evaluation | None:
        """Factorise and solve, or return None if K is not positive definite.

        ``earlier`` solves the problem's first rows, and its factors are extended.
        """
        solutions, value = [], 0.0
        for g, (K, targets) in enumerate(self.groups(theta)):
            try:
                if earlier:
                    factor = earlier[g % len(earlier)].factor.extended(K)
                else:
                    factor = TiledFactor(K, self.block_size, self.inline)
                solutions.append(Solution.of(K, factor, self.span, self.Y[:, targets]))
            except np.linalg.LinAlgError:
                return None
            value += solutions[-1].log_likelihood(self.Y[:, targets])
        return Evaluation(value, solutions) if np.isfinite(value) else None

    def reopen(self, alpha: Array, beta: Array | None) -> list[Solution]:
        """Return the solutions that have these weights, factorising nothing yet."""
        return [
            Solution(
                K,
                TiledFactor(K, self.block_size, exists=True),
                self.span,
                alpha[:, targets],
                None if beta is None else beta[:, targets],
            )
            for K, targets in self.groups()
        ]


@dataclass(frozen=True)
class Evaluation:
    """The log marginal likelihood at one theta, with the factors that gave it."""

    value: float
    solutions: list[Solution]

    def gradient(self) -> Array:
        """Return the exact gradient with respect to theta."""
        return total(*map(derivatives.gradient, self.solutions))

    def curvature(self) -> Array:
        """Return a positive semi-definite estimate of minus the Hessian."""
        return total(*map(derivatives.curvature, self.solutions))
