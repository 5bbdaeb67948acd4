"""Trends against universal kriging."""

import pickle

import dask.array as da
import numpy as np
import pytest

from daskgp import DistributedExactGPRegressor as GP
from tests.gaussian.support import BASES, fixed, kriging, quadratic
from tests.support import ard, close, sine, table


@pytest.mark.parametrize("trend", ["constant", "linear", quadratic])
def test_trend_equals_universal_kriging(any_factor, trend):
    (X, Y), queries = table(50, targets=2), 2 * table(6, seed=1)[0]
    Y = Y + 40 + 3 * X[:, :1]
    model = fixed(trend=trend, normalize_y=True).fit(X, Y)
    mean, cov = model.predict(queries, return_cov=True)
    std = model.predict(da.from_array(queries, chunks=4), return_std=True)[1].compute()
    H, inverse = BASES[trend](X), np.linalg.inv(ard()(X))
    close(
        model.trend_coef_, np.linalg.solve(H.T @ inverse @ H, H.T @ inverse @ Y), 1e-7
    )
    for t, y in enumerate(Y.T):
        expected = kriging(ard(), X, y, queries, trend=trend)
        close(mean[:, t], expected[0])
        close(cov[..., t], y.var() * expected[1])
        close(std[:, t] ** 2, np.diag(cov[..., t]))


def test_trend_has_the_restricted_likelihood_and_its_gradient(any_factor):
    X, y = table(50)
    H = BASES["linear"](X)

    def likelihood(theta):
        K = ard().clone_with_theta(theta)(X)
        solved = np.linalg.solve(K, H)
        P = np.linalg.inv(K) - solved @ np.linalg.solve(H.T @ solved, solved.T)
        log_dets = np.linalg.slogdet(K)[1] + np.linalg.slogdet(H.T @ solved)[1]
        return -0.5 * (y @ P @ y + log_dets + 46 * np.log(2 * np.pi))

    theta = ard().theta
    value, gradient = (
        fixed(trend="linear").fit(X, y).log_marginal_likelihood(theta, True)
    )
    close(value, likelihood(theta))
    differences = [
        likelihood(theta + s) - likelihood(theta - s) for s in 1e-5 * np.eye(5)
    ]
    close(gradient, np.array(differences) / 2e-5, 1e-6)


def test_linear_trend_is_learned_on_timestamps_and_dependent_columns():
    r = np.random.default_rng(0)
    days, group = r.uniform(0, 100, 700), r.integers(2, size=700)
    X = np.column_stack([1.7e9 + 86400 * days, group, 1 - group, np.ones(700)])
    y = 0.5 * days + np.sin(days / 3) + 2 * group + 0.1 * r.normal(size=700)
    model = GP(trend="linear").fit(X, y)
    assert model.trend_coef_[1] * 86400 == pytest.approx(0.5, abs=0.05)
    assert model.noise_variance_ == pytest.approx(0.01, rel=0.2)


def test_a_column_that_varies_only_by_rounding_has_no_slope():
    X, y = sine()
    X = np.c_[X, np.tile([0.1 + 0.2, 0.3], 30)]
    assert fixed(ard(2), trend="linear").fit(X, y).trend_coef_[2] == pytest.approx(0)


@pytest.mark.parametrize("trend", ["constant", "linear", quadratic])
@pytest.mark.parametrize("noise", [0.0, 0.3])
def test_standard_errors_are_those_of_generalised_least_squares(trend, noise):
    X, Y = table(40, targets=2)
    X = np.vstack([X[:30], X[:10]]) + 5
    model = fixed(trend=trend, normalize_y=True).fit(X, Y, noise_variance=noise)
    H, loaded = BASES[trend](X), pickle.loads(pickle.dumps(model))
    for t, y in enumerate(Y.T):
        K = y.var() * ard()(X) + noise * np.eye(40)
        expected = np.sqrt(np.linalg.inv(H.T @ np.linalg.solve(K, H)).diagonal())
        close(model.trend_coef_std_[:, t], expected)
        close(loaded.trend_coef_std_[:, t], expected)
    assert model.fit(X, y).trend_coef_std_.shape == model.trend_coef_.shape
    assert not hasattr(fixed().fit(X, y), "trend_coef_std_")
