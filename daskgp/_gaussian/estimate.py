"""The likelihood as the search sees it: no more accurate than its tolerance needs."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from .._common.typing import Array
from ..linalg._hierarchical import HierarchicalSolver
from ..linalg._layout import factor_bytes
from ..linalg._rounded import in_float32, rounding
from .likelihood import Evaluation, Likelihood
from .posterior import Posterior, kernel_matrices

# With m probes, the optimum of p hyperparameters moves by about p / (2 m) nats.
_SAMPLING_SHARE = 1 / 3  # Of the tolerance.
_FEWEST_PROBES = 16  # Fewer are no faster.
_ROWS_PER_PROBE = 5  # With fewer, the exact inverse costs about as little.
_SAMPLED_ROWS = 640  # Up to here the kernel's entries cost more than the inverse.
_ROUNDED_ROWS = 2500  # Up to here checking a float32 factor costs what it saves.
_COARSEST = 4.0  # |E| over the tolerance. Each target's error is about a sixth of |E|.
_SPARE_BYTES = 2**28  # A second factor, or many probes, must be smaller than this.
_MANY_PROBES = 256  # Fewer take less room than a column of tiles, whatever the rows.
_PROBE_BYTES = 24  # For each entry, with the copies that solving for them makes.


def n_factors_in_search(n: int) -> int:
    """Return how many factors of n rows a search holds at once."""
    return 2 if factor_bytes(n) < _SPARE_BYTES else 1


@dataclass(frozen=True)
class SearchLikelihood(Likelihood):
    """Frees each large factor before it makes the next, so that a search holds only one."""

    _latest: list[Posterior] = field(default_factory=list)

    def __call__(self, theta: Array) -> Evaluation | None:
        while self._latest:
            self._latest.pop().release()
        point = super().__call__(theta)
        if point and n_factors_in_search(len(self.X)) == 1:
            self._latest.append(point.posterior)
        return point

    def within(self, tol: float) -> SearchLikelihood:
        """Return exact values, with gradients that find the optimum to within ``tol``."""
        p, n = len(self.covariance.roles), len(self.X)
        m = max(p / (2 * _SAMPLING_SHARE * tol), _FEWEST_PROBES) if tol else math.inf
        is_cheaper = n > _SAMPLED_ROWS and n > _ROWS_PER_PROBE * m
        # Every worker holds all the probes, whereas the inverse is spread over them.
        is_cheaper &= m < _MANY_PROBES or _PROBE_BYTES * n * m < _SPARE_BYTES
        # One tile reuses a user's kernel, which a sample's blocks would call again.
        if n <= (self.solver.block_size or 0):
            is_cheaper &= not self.covariance.with_cache(self.X).is_cached
        if not is_cheaper:
            return self
        # After rough factors, an exact one is seldom asked for a gradient.
        expects = self.expects_gradients and not isinstance(
            self.solver, HierarchicalSolver
        )
        return replace(self, n_probes=math.ceil(m), expects_gradients=expects)

    def estimator(self, tol: float) -> Callable[[Array], Evaluation | Estimate | None]:
        """As ``within``, but values too are estimates for as long as float32 will do."""
        exact = self.within(tol)
        if exact.n_probes and isinstance(self.solver, HierarchicalSolver):
            loose = replace(self.solver, is_rough=True)
            rough = replace(exact, solver=loose, expects_gradients=True)
            return lambda theta: (
                (point := rough(theta))
                and _Rough(point.posterior, point.covariance, point.n_probes)
            )
        solver = in_float32(self.solver)
        if not (solver and exact.n_probes and len(self.X) > _ROUNDED_ROWS):
            return exact
        rounded = replace(exact, solver=solver)
        is_fine = True

        def estimate(theta: Array) -> Evaluation | Estimate | None:
            nonlocal is_fine
            if is_fine and (point := _checked(rounded(theta), tol)):
                return point
            is_fine = False
            return exact(theta)

        return estimate


@dataclass(frozen=True)
class Estimate:
    """A point whose factor was float32, and is gone."""

    value: float
    g: Array
    H: Array
    is_estimate = True

    def gradient(self) -> Array:
        return self.g

    def curvature(self) -> Array:
        return self.H


class _Rough(Evaluation):
    """A point whose hierarchical factor is right to a few digits only."""

    is_estimate = True


def _checked(point: Evaluation | None, tol: float) -> Estimate | None:
    """Correct a point for its rounding, or return None if that is too coarse."""
    if point is None:
        return None
    posterior, value = point.posterior, point.value
    with np.errstate(all="ignore"):  # It comes first, as the check reuses its probes.
        gradient = point.gradient()
    data = posterior.data
    Y = data.Y - data.basis.H @ posterior.beta if data.basis else data.Y
    matrices = kernel_matrices(data, point.covariance)
    for K, cache, own in zip(matrices, posterior.factors, data.groups(), strict=True):
        with np.errstate(all="ignore"):
            error = rounding(cache.factor(), K, Y[:, own], posterior.alpha[:, own])
        if not error.size * Y[:, own].shape[1] <= _COARSEST * tol:
            return None
        value -= error.correction / 2
    return Estimate(value, gradient, point.curvature())
