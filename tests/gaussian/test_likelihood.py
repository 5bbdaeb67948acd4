"""The likelihood as the search sees it."""

from unittest import mock

import numpy as np
import pytest
from sklearn.gaussian_process import kernels as k

from daskgp import DistributedExactGPRegressor as GP
from daskgp._gaussian.likelihood import Evaluation
from daskgp.kernels import _loops
from tests.support import (
    ard,
    close,
    sine,
    table,
)


def test_likelihood_is_minus_infinity_where_there_is_no_factor():
    X, y = sine()
    model = GP(k.RBF(0.01), alpha=0.0, optimizer=None).fit(X, y)
    value, gradient = model.log_marginal_likelihood([5.0], eval_gradient=True)
    assert (value, list(gradient)) == (-np.inf, [0.0])


@pytest.mark.parametrize("trend", [None, "linear"])
def test_any_factor_learns_the_same_hyperparameters(any_factor, trend):
    X, y = sine()
    Y = np.column_stack([y, y[::-1]])
    model = GP(ard(1), trend=trend, block_size=40, tol=1e-9).fit(X, Y)
    value, gradient = model.log_marginal_likelihood(model.kernel_.theta, True)
    np.testing.assert_allclose(gradient, 0, atol=1e-3)
    assert value > model.log_marginal_likelihood(ard(1).theta) + 5


def test_curvature_is_the_average_information_matrix(any_factor):
    X, Y = table(90, targets=2)
    posterior = GP(ard(), optimizer=None, block_size=25).fit(X, Y)._posterior
    K, dK = ard()(X, eval_gradient=True)
    U = np.einsum("ijp,jt->tip", dK, np.linalg.solve(K, Y))
    close(
        Evaluation(posterior, posterior.hyperparameters.covariance).curvature(),
        sum(u.T @ np.linalg.solve(K, u) for u in U) / 2,
        1e-7,
    )


def test_a_small_search_measures_its_distances_once(monkeypatch):
    spy = mock.Mock(wraps=_loops.squared_distances)
    monkeypatch.setattr(_loops, "squared_distances", spy)
    kernel = k.RBF() + k.RationalQuadratic()
    model = GP(kernel, alpha=0.1, init="kernel").fit(*table(30))
    assert (spy.call_count, model.n_iter_ > 2) == (1, True)
