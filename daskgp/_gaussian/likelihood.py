"""The log marginal likelihood as a function of theta, with its gradient and curvature."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np

from .._common.jit import compiled
from .._common.typing import Array
from .._runtime import INLINE
from .._runtime.placement import MATRIX, place
from .._runtime.rowwise import map_rows
from .._runtime.workarounds import one_blas_thread
from ..kernels._covariance import Covariance
from ..kernels._strips import Points
from ..linalg._factor import Solver
from .data import Data
from .hyperparameters import Hyperparameters
from .posterior import Posterior, condition, kernel_matrices
from .skeletons import derivative_products, for_derivatives, with_derivatives
from .spread import Spread

_CURVATURE_TARGETS = 4  # Curvature only guides the search, so a few targets will do.


@dataclass(frozen=True)
class Likelihood:
    """What the search maximises. Each call costs a factorisation."""

    data: Data
    hyperparameters: Hyperparameters
    solver: Solver
    expects_gradients: bool = True  # Then a user's kernel is called once for both.
    n_probes: int = 0  # If any, gradients are estimated from so many random vectors.

    @property
    def X(self) -> Array:
        return self.data.X

    @property
    def covariance(self) -> Covariance:
        return self.hyperparameters.covariance

    @cached_property
    def _points(self) -> Points:
        return Points(self.X)

    @property
    def most_block_rows(self) -> float:
        """The rows in local blocks that would together cost as much as all the rows do."""
        return self.solver.factor_bytes(len(self.data)) / (8 * len(self.data))

    def subset(self, rows: Array) -> Self:
        """Return the likelihood of some rows, few enough for one task to factorise."""
        data, solver = self.data.subset(rows), self.solver.for_subsets()
        return type(self)(data, self.hyperparameters, solver, self.expects_gradients)

    def __call__(self, theta: Array) -> Evaluation | None:
        """Return the likelihood at theta, or None if K is not positive definite."""
        data = self.data
        solver = self.solver
        hyperparameters = self.hyperparameters.at(theta)
        covariance = hyperparameters.covariance
        if self.expects_gradients:
            covariance = covariance.with_cache(data.X, self._points)
        matrices = kernel_matrices(data, covariance)
        if self.expects_gradients:
            matrices = [with_derivatives(K, hyperparameters, solver) for K in matrices]
        factors = map(solver.factorise, matrices)
        try:
            posterior = condition(data, hyperparameters, solver, factors)
            return Evaluation(posterior, covariance, self.n_probes)
        except np.linalg.LinAlgError:
            return None


@dataclass(frozen=True)
class Evaluation:
    """The likelihood at one theta. Any cache in ``covariance`` goes when this does."""

    posterior: Posterior
    covariance: Covariance
    n_probes: int = 0
    is_estimate = False

    @property
    def value(self) -> float:
        return self.posterior.log_likelihood

    @cached_property
    def _spread(self) -> Spread | None:
        return Spread.of(self.posterior.data, self.covariance)

    def gradient(self) -> Array:
        """Return tr((alpha alpha^T - K^-1) dK/dtheta) / 2, summed over targets.

        This is equation 5.9 of Rasmussen and Williams, in 2 n^3 / 3 flops.
        """
        posterior, total = self.posterior, np.zeros(len(self.covariance.roles))
        for cache, targets in zip(
            posterior.factors, posterior.data.groups(), strict=True
        ):
            alpha = posterior.alpha[:, targets]
            U = alpha / math.sqrt(alpha.shape[1])
            # The restricted likelihood has K^-1 - G G^T for K^-1.
            if basis := posterior.data.basis:
                U = np.hstack([U, cache.trend(basis).G])
            term = partial(_contract, self.covariance)
            if self._spread:
                term = partial(_contract_with_diagonal, term, U.shape[1])
                U = np.hstack([U, self._spread.diagonal_derivatives()])
            factor = for_derivatives(cache, posterior)
            total += alpha.shape[1] * factor.contract_inverse(term, U, self.n_probes)
        return total + self._spread.gradient() if self._spread else total

    def curvature(self) -> Array:
        """Return the average information matrix, which estimates minus the Hessian.

        H = V^T V / 2 with V = L^-1 [dK_1 alpha, ..., dK_p alpha], in O(p n^2).
        """
        posterior, data = self.posterior, self.posterior.data
        p = len(self.covariance.roles)
        H = self._spread.curvature() if self._spread else np.zeros((p, p))
        backend = INLINE if self.covariance.is_cached else place(MATRIX, len(data))
        for cache, targets in zip(posterior.factors, data.groups(), strict=True):
            alpha = posterior.alpha[:, targets]
            chosen = alpha[:, :: -(-alpha.shape[1] // _CURVATURE_TARGETS)]
            factor = for_derivatives(cache, posterior)
            if (B := derivative_products(factor, self.covariance, chosen)) is None:
                products = partial(
                    _derivative_products, self.covariance, data.X, chosen
                )
                rows = np.arange(len(data))
                B = map_rows("derivatives", products, (), rows, backend=backend)
            if self._spread:
                derivatives = self._spread.diagonal_derivatives()
                B += np.hstack([a[:, None] * derivatives for a in chosen.T])
            # BLAS's threads would go on spinning while the next graph runs.
            with nullcontext() if backend is INLINE else one_blas_thread():
                V = factor.whiten(B).reshape(-1, p)
                H += V.T @ V * (0.5 * alpha.shape[1] / chosen.shape[1])
        return H


def _derivative_products(
    covariance: Covariance, X: Array, alpha: Array, rows: Array
) -> Array:
    run = slice(rows[0], rows[-1] + 1)
    products = [covariance.multiply_derivatives(X, run, a) for a in alpha.T]
    return np.concatenate(products, axis=1)


@compiled()
def _weights(
    inverse: Array, U: Array, Vt: Array, first: int, on_diagonal: bool
) -> Array:
    """Return rows of U V^T - inverse, from row ``first`` on, as weights of a triangle.

    In a diagonal tile the rows start at column ``first``, entries below the diagonal
    count for nothing, and those on it count half.
    """
    start = first if on_diagonal else 0
    W = np.empty((len(U), Vt.shape[1] - start))
    for i in range(len(U)):
        row, source = W[i], inverse[first + i, start:]
        for j in range(len(row)):
            row[j] = -source[j]
        for t in range(len(Vt)):
            u, v = U[i, t], Vt[t, start:]
            for j in range(len(row)):
                row[j] += u * v[j]
        if on_diagonal:
            for j in range(i):
                row[j] = 0.0
            row[i] *= 0.5
    return W


def _contract(
    covariance: Covariance,
    inverse: Array,
    A: Array,
    B: Array | None,
    U: Array,
    V: Array,
) -> Array:
    """Return one tile's part of the gradient. B is None on the diagonal."""
    inverse = inverse.T if B is None else inverse
    inverse = inverse if inverse.flags.carray else np.array(inverse, order="C")
    U, Vt = np.array(U, order="C"), np.array(V.T, order="C")
    return covariance.contract(
        A, B, lambda rows: _weights(inverse, U[rows], Vt, rows.start, B is None)
    )


def _contract_with_diagonal(
    term: Callable[..., Array],
    width: int,
    inverse: Array,
    A: Array,
    B: Array | None,
    U: Array,
    V: Array,
) -> Array:
    """Return ``term`` of U's first columns. The others are more of dK's diagonal."""
    U, derivatives = U[:, :width], U[:, width:]
    part = term(inverse, A, B, U, V[:, :width])
    if B is not None:
        return part
    return part + 0.5 * ((U * U).sum(axis=1) - inverse.diagonal()) @ derivatives
