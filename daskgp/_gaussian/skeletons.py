"""What the skeletons of a hierarchical factor give in near-linear time, beyond its solves.

Skeletons that give the change of K along each hyperparameter, as well as K, turn the
product of dK/dtheta with alpha, and its contraction with K^-1, into sums over the boxes.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from .._common.typing import Array
from ..kernels._covariance import Covariance
from ..kernels._nodes import Role
from ..linalg._factor import Border, Factor, Matrix, Solver
from ..linalg._hierarchical import HierarchicalFactor, HierarchicalSolver
from ..linalg._joint import product
from .factor_cache import FactorCache
from .hyperparameters import Hyperparameters
from .posterior import Posterior, kernel_matrices

# The relative change of K in a central difference. The skeletons' error in dK is their
# error in K over this, or else its square.
_CHANGE, _ROUGH_CHANGE = 1e-4, 1e-2
_TRIAL_STEP = 1e-9  # Small enough for a period that repeats a million times.
_ROWS = 32  # Both near rows and far ones, on which a step is tried.


def _difference(above: Covariance, below: Covariance, P: Array, Q: Array) -> Array:
    block = above.block(P, Q)
    block -= below.block(P, Q)
    return block


def _nearby(
    hyperparameters: Hyperparameters, X: Array, change: float
) -> list[Callable[..., Array]]:
    """Return the changes of the kernel's blocks that are more than a change of scale."""
    covariance, theta = hyperparameters.covariance, hyperparameters.theta
    theta = hyperparameters.template.theta if theta is None else theta
    some = np.concatenate([X[:_ROWS], X[:: -(-len(X) // _ROWS)]])
    blocks: list[Callable[..., Array]] = []
    K = covariance.cross(some, some)
    for role, axis in zip(covariance.roles, np.eye(len(theta)), strict=True):
        moved = covariance.at(theta + _TRIAL_STEP * axis).cross(some, some)
        slopes = (moved - K) / (_TRIAL_STEP * np.abs(K).max() or 1.0)
        only_scales = np.allclose(moved, np.exp(_TRIAL_STEP) * K, 1e-14, 0)
        if role is Role.NOISE or (role is Role.AMPLITUDE and only_scales):
            continue
        step = change / max(np.abs(slopes).max(), 1.0) * axis
        ends = covariance.at(theta + step), covariance.at(theta - step)
        blocks.append(partial(_difference, *ends))
    return blocks


def with_derivatives(
    matrix: Matrix, hyperparameters: Hyperparameters, solver: Solver
) -> Matrix:
    """Return K as the solver needs it for a factor that will serve derivatives too."""
    if not isinstance(solver, HierarchicalSolver):
        return matrix
    change = _ROUGH_CHANGE if solver.is_rough else _CHANGE
    return matrix._replace(nearby=tuple(_nearby(hyperparameters, matrix.X, change)))


def for_derivatives(cache: FactorCache, posterior: Posterior) -> Factor:
    """Return a posterior's factor, made anew if its skeletons lack the derivatives."""
    held, solver = cache.held(), posterior.solver
    if held is None or (
        isinstance(held, HierarchicalFactor) and not held.matrix.nearby
    ):
        matrix = with_derivatives(cache.matrix, posterior.hyperparameters, solver)
        if matrix.nearby:
            cache.release()
            cache.matrix = matrix
    return cache.factor()


def derivative_products(
    factor: Factor, covariance: Covariance, alpha: Array
) -> Array | None:
    """Return dK/dtheta times each column of alpha, if the factor has skeletons for it."""
    if not isinstance(factor, HierarchicalFactor):
        return None
    return factor.multiply(partial(_products, covariance), alpha)


def cross_product(
    posterior: Posterior, border: Border, queries: Array, weights: Array
) -> Array | None:
    """Return k(queries, X) weights, or None if that is better done entry by entry."""
    if not isinstance(posterior.solver, HierarchicalSolver):
        return None
    K = kernel_matrices(posterior.data, posterior.hyperparameters.covariance)[0]
    return product(K, border, queries, weights)


def _products(covariance: Covariance, X: Array, V: Array) -> Array:
    if not len(X):
        return np.empty((0, V.shape[1] * len(covariance.roles)))
    rows = slice(0, len(X))
    return np.hstack([covariance.multiply_derivatives(X, rows, v) for v in V.T])
