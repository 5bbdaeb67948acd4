"""Gaps are informed by their row's other numbers."""

import pickle

import numpy as np
import pytest
from sklearn.gaussian_process.kernels import RBF

from daskgp import DistributedExactGPRegressor as GP
from daskgp import metrics
from daskgp.kernels import OnColumns
from daskgp.kernels._imputation import impute, normal_fit
from tests.support import White, close

COVARIANCE = 0.9 ** np.abs(np.arange(4) - np.arange(4)[:, None])


def with_gaps(X, share):
    return np.where(np.random.default_rng(1).random(X.shape) < share, np.nan, X)


def normal_rows(n):
    return np.random.default_rng(0).multivariate_normal(np.zeros(4), COVARIANCE, n)


def test_gaps_take_their_conditional_mean_and_variance():
    Z, S, expected = with_gaps(normal_rows(30), 0.5), COVARIANCE, np.zeros((4, 4))
    variances, total = impute(filled := Z.copy(), np.linalg.inv(S))
    for z, found, variance in zip(Z, filled, variances, strict=True):
        known = ~np.isnan(z)
        gain = np.linalg.solve(S[np.ix_(known, known)], S[known]).T
        close(found, gain @ z[known])
        assert variance == pytest.approx(np.diag(S - gain @ S[known]))
        expected += S - gain @ S[known]
    close(total, expected)


def test_gaps_in_training_do_not_weaken_the_correlations():
    Z = with_gaps(normal_rows(4000), 0.3)
    Z[Z[:, 1] > 0.5, 0] = np.nan
    mean, precision = normal_fit(Z)
    assert np.abs(mean).max() < 0.06
    assert np.abs(np.linalg.inv(precision) - COVARIANCE).max() < 0.06


def test_few_rows_never_seem_to_determine_a_column():
    precision = normal_fit(np.random.default_rng(0).normal(size=(20, 30)))[1]
    assert (1 / precision.diagonal()).min() > 0.6


@pytest.mark.parametrize("share", [0.0, 0.15])
@pytest.mark.parametrize("trend", [None, "linear", [0]], ids=str)
def test_a_gap_that_the_other_columns_predict_costs_little(trend, share):
    r = np.random.default_rng(0)
    size = r.normal(size=500)
    X = size[:, None] * [1, 30, -2] + r.normal(size=(500, 3)) * [0.02, 4, 0.3] + 50
    y = 2 * size + np.sin(size) + 0.05 * r.normal(size=500)
    model = GP(trend=trend).fit(with_gaps(X[:250], share), y[:250])
    queries, usual = X[250:] * [np.nan, 1, 1], model.predict(X[250:], True)[1]
    mean, std = model.predict(queries, return_std=True)
    assert metrics.smse(y[250:], mean) < 0.03
    assert metrics.coverage(y[250:], mean, std) > 0.9
    assert 1.5 * usual.mean() < std.mean() < y.std() / 2
    assert (model.predict(queries * np.nan, True)[1] > 2 * std).all()
    close(pickle.loads(pickle.dumps(model)).predict(queries, True), (mean, std))


@pytest.mark.parametrize("trend", [None, "linear", [0], np.sin], ids=str)
def test_a_gap_follows_the_other_columns_in_the_gradient(trend):
    X, kernel = normal_rows(50), RBF(2.0) + OnColumns(RBF(), [3, 0, -3]) + White(0.1)
    model = GP(kernel, optimizer=None, trend=trend).fit(X[:40], np.sin(X[:40]).sum(1))
    queries = with_gaps(X[40:], 0.4)
    slopes = model.predict_gradient(queries)
    for f, step in enumerate(1e-5 * np.eye(4)):
        change = model.predict(queries + step) - model.predict(queries - step)
        close(slopes[:, f], change / 2e-5, 1e-6)


def test_a_gap_stays_in_the_training_range():
    X = np.exp(normal_rows(50) / 3)
    model = GP(RBF() + White(0.1), optimizer=None, trend=lambda X: np.log(X[:, 0]))
    far = np.array([[np.nan, -3, 1, 1]])
    assert np.isfinite(model.fit(X, X[:, 1]).predict(far, return_std=True)).all()
    change = model.predict(far * [1, 1 + 1e-6, 1, 1]) - model.predict(far)
    assert model.predict_gradient(far)[:, 1] == pytest.approx(change / -3e-6, abs=1e-6)
