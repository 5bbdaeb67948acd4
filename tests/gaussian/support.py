"""Dense formulas, and a small tiled model, for the tests of the algebra."""

import numpy as np

from daskgp import DistributedExactGPRegressor as GP
from tests.support import (
    ard,
)


def quadratic(X):
    return np.column_stack([X[:, 0], X[:, 1] ** 2])


BASES = {
    None: lambda X: np.empty((len(X), 0)),
    "constant": lambda X: np.ones((len(X), 1)),
    "linear": lambda X: np.column_stack([np.ones(len(X)), X]),
    quadratic: quadratic,
}


def kriging(kernel, X, y, queries, noise=1e-10, trend=None):
    """Mean and covariance of one target, from the bordered system of universal kriging."""
    H = BASES[trend](X)
    K = kernel(X) + np.diag(np.broadcast_to(noise, len(X)))
    system = np.block([[K, H], [H.T, np.zeros((H.shape[1],) * 2)]])
    right = np.vstack([kernel(X, queries), BASES[trend](queries).T])
    weights = np.linalg.solve(system, right)
    return weights[: len(X)].T @ y, kernel(queries) - right.T @ weights


def fixed(kernel=None, **options):
    return GP(kernel or ard(), optimizer=None, **{"block_size": 16} | options)
