"""Conditioning on the data: Rasmussen and Williams, algorithm 2.1 and section 2.7."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from .._common.typing import Array
from .._common.warnings import warn
from ..kernels._covariance import Covariance
from ..linalg._factor import Factor, Matrix, Solver
from .data import Data
from .factor_cache import FactorCache
from .hyperparameters import Hyperparameters
from .jitter import MOST_JITTER, evident_fault, mean_diagonal, with_jitter
from .spread import Spread, added_diagonal, row_noise
from .trend import Basis, TrendFactors


@dataclass(frozen=True)
class Posterior:
    """A GP given some data. With no rows, and so no factors, it is the prior."""

    data: Data
    hyperparameters: Hyperparameters
    solver: Solver
    factors: Sequence[FactorCache]  # One for each of ``data.groups()``.
    alpha: Array  # K^-1 (Y - H beta), of shape (n, targets)
    beta: Array | None  # The trend's coefficients, by generalised least squares.
    log_likelihood: float  # Summed over targets.

    def alpha_as_given(self) -> Array:
        """Return the alpha of the rows before they were merged."""
        if (merge := self.data.merge) is None:
            return self.alpha.copy()
        data, (given, group) = self.data, merge
        share = (given.counts / data.counts[group])[:, None]
        deviations = given.counts[:, None] * (given.Y - data.Y[group])
        noise = row_noise(data, self.hyperparameters.covariance)[group]
        return share * self.alpha[group] + deviations / np.where(deviations, noise, 1.0)

    def factors_as_given(self) -> Sequence[FactorCache]:
        """Return the factors of the rows before they were merged, at their full cost."""
        if self.data.merge is None:
            return self.factors
        return lazy_factors(
            self.data.given, self.hyperparameters.covariance, self.solver
        )

    def release(self) -> None:
        """Free the factors. They come back when they are next needed."""
        for cache in self.factors:
            cache.release()


def kernel_matrices(data: Data, covariance: Covariance) -> list[Matrix]:
    """Return ``K = k(X) + diag(noise)`` for each of ``data.groups()``."""
    diagonals = added_diagonal(data, covariance).T
    return [
        Matrix(covariance.block, data.X, diagonal, covariance.precision)
        for diagonal in diagonals
    ]


def lazy_factors(
    data: Data, covariance: Covariance, solver: Solver
) -> list[FactorCache]:
    """Return the factors of ``kernel_matrices``, to be made when they are needed."""
    return [
        FactorCache(K, covariance, solver) for K in kernel_matrices(data, covariance)
    ]


def _solve(
    factor: Factor, Y: Array, basis: Basis | None
) -> tuple[Array, Array | None, TrendFactors | None, float]:
    """Return alpha, beta, the trend's factors, and the log marginal likelihood.

    That is ``-(y^T alpha + log det K + n log 2 pi) / 2``, and with a trend the restricted
    likelihood of equation 2.45.
    """
    (count, t), log_det = Y.shape, factor.log_determinant
    if basis is None:
        alpha, beta, trend = factor.solve(Y), None, None
    else:
        # Taking out ordinary least squares first spares a cancellation later.
        ordinary = basis.Q.T @ Y
        residuals = Y - basis.Q @ ordinary
        solved = factor.solve(np.hstack([residuals, basis.Q]))
        trend = TrendFactors.of(basis, solved[:, t:])
        z = trend.G.T @ residuals
        alpha, beta = solved[:, :t] - trend.G @ z, basis.T @ ordinary + trend.C @ z
        Y, log_det, count = Y - basis.H @ beta, log_det + trend.log_det, count - len(z)
    constant = log_det + count * math.log(2 * math.pi)
    return alpha, beta, trend, -0.5 * (np.vdot(Y, alpha) + t * constant)


def condition(
    data: Data,
    hyperparameters: Hyperparameters,
    solver: Solver,
    factors: Iterable[Factor] | None = None,
) -> Posterior:
    """Return the posterior. Raises ``LinAlgError`` unless K is positive definite.

    ``factors`` are those of ``kernel_matrices``, if they are made in some other way.
    """
    matrices = kernel_matrices(data, hyperparameters.covariance)
    spread = Spread.of(data, hyperparameters.covariance)
    factors = map(solver.factorise, matrices) if factors is None else factors
    caches, alphas, betas, total = [], [], [], spread.value if spread else 0.0
    for K, factor, targets in zip(matrices, factors, data.groups(), strict=True):
        alpha, beta, trend, value = _solve(factor, data.Y[:, targets], data.basis)
        caches.append(FactorCache(K, hyperparameters.covariance, solver, factor, trend))
        alphas.append(alpha)
        betas += [] if beta is None else [beta]
        total += value
    if not math.isfinite(total):
        raise np.linalg.LinAlgError("The likelihood is not finite.")
    alpha, beta = np.concatenate(alphas, axis=1), np.hstack(betas) if betas else None
    return Posterior(data, hyperparameters, solver, caches, alpha, beta, total)


def condition_with_jitter(
    data: Data, hyperparameters: Hyperparameters, solver: Solver
) -> Posterior:
    """Return the posterior with the least jitter that works, where none has failed."""

    def attempt(jitter: float) -> Posterior:
        return condition(data.with_jitter(jitter), hyperparameters, solver)

    covariance = hyperparameters.covariance
    K = kernel_matrices(data, covariance)[0]
    size = mean_diagonal(K, covariance)
    if (cause := evident_fault(K, size)) is None:
        if posterior := with_jitter(attempt, len(data), size):
            warn(
                "Rounding made the kernel matrix lose positive definiteness, so "
                f"{posterior.data.jitter - data.jitter:.3g} was added to its diagonal (see "
                "jitter_). Rows that repeat, or nearly so, cause this when there is no "
                "noise: add a WhiteKernel or raise alpha.",
                RuntimeWarning,
            )
            return posterior
        cause = (
            f"Adding {MOST_JITTER:g} of its diagonal did not help, so rounding is not the "
            "cause. Check that the kernel is a valid covariance for these inputs."
        )
    raise np.linalg.LinAlgError(
        f"The kernel {hyperparameters.to_kernel()} does not give a positive definite "
        f"matrix. {cause}"
    )
