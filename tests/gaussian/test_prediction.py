"""Means, stds and covariances."""

from datetime import timedelta

import numpy as np
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as k

from daskgp import DistributedExactGPRegressor as GP
from tests.support import (
    White,
    ard,
    assert_same_model,
    close,
    pair,
    sine,
    table,
)


def test_large_queries_on_every_backend(any_factor):
    assert_same_model(*pair(ard(), *table(900), 250), table(1100, seed=1)[0])


def test_white_noise_is_predicted_and_alpha_is_not():
    X, y = sine()
    white = GP(k.RBF(1) + White(0.25), optimizer=None, block_size=16).fit(X, y)
    alpha = GP(k.RBF(1), alpha=0.25, optimizer=None).fit(X, y)
    assert white.predict([[5]], True)[1] == pytest.approx(0.5516492)
    assert alpha.predict([[5]], True)[1] == pytest.approx(0.23305974)
    assert white.predict([[5]], True, include_noise=False)[1] == pytest.approx(
        0.23305974
    )
    quiet = white.predict(X, return_cov=True, include_noise=False)[1]
    close(quiet, alpha.predict(X, return_cov=True)[1])


def test_spread_is_never_negative_where_rounding_dominates():
    X = np.linspace(0, 5, 10)[:, None]
    model = GP(1e8 * k.RBF(0.7), optimizer=None).fit(X, np.sin(X[:, 0]))
    std, cov = (
        model.predict(X, return_std=True)[1],
        model.predict(X, return_cov=True)[1],
    )
    assert (std >= 0).all()
    np.testing.assert_array_equal(std, np.sqrt(np.diag(cov)))
    close(model.sample_y(X, 3), np.sin(X).repeat(3, axis=1), 0.02)


def test_several_targets_have_the_documented_shapes():
    X, y = sine()
    model = GP().fit(X, np.column_stack([y, 100 * y]))
    mean, std = model.predict(X[:4], return_std=True)
    assert mean.shape == std.shape == (4, 2)
    close(std[:, 1], 100 * std[:, 0])
    assert model.predict(X[:4], return_cov=True)[1].shape == (4, 4, 2)
    assert model.sample_y(X[:4], 3).shape == (4, 2, 3)


@pytest.mark.parametrize("kernel", [None, ard()])
@pytest.mark.parametrize("n_targets", [None, 2])
def test_the_prior_is_scikit_learns(kernel, n_targets):
    X = table(6)[0]
    ours, theirs = (
        cls(kernel, n_targets=n_targets) for cls in (GP, GaussianProcessRegressor)
    )
    close(ours.predict(X, return_std=True), theirs.predict(X, return_std=True))
    close(ours.predict(X, return_cov=True)[1], theirs.predict(X, return_cov=True)[1])
    assert ours.sample_y(X, 4).shape == theirs.sample_y(X, 4).shape


def test_the_prior_reads_durations_as_days_and_checks_its_parameters():
    X, kernel = table(6)[0], 2.0 * k.RBF(timedelta(hours=36))
    close(GP(kernel).predict(X, return_cov=True)[1], 2.0 * k.RBF(1.5)(X))
    assert kernel.k2.length_scale == timedelta(hours=36)
    for name in ("kernel", "n_targets", "verbose"):
        with pytest.raises(ValueError, match=f"{name} must be"):
            GP(**{name: "rbf"}).predict(X)


@pytest.mark.parametrize("m", [1, 7, 300])
def test_few_queries_on_many_tiles_equal_scikit_learn(m):
    ours, theirs = pair(ard(), *table(203), 29)
    queries = table(m, seed=1)[0]
    for asked in ("return_std", "return_cov"):
        both = (model.predict(queries, **{asked: True}) for model in (ours, theirs))
        for mine, expected in zip(*both, strict=True):
            close(mine, expected)
    std = ours.predict(queries, return_std=True)[1]
    covariance = ours.predict(queries, return_cov=True)[1]
    np.testing.assert_array_equal(std, np.sqrt(covariance.diagonal()))


def test_more_queries_than_one_graph_takes_come_back_in_order():
    ours, theirs = pair(ard(), *table(40), 16)
    queries = table(2 * 65_536 + 7, seed=1)[0]
    close(
        ours.predict(queries, return_std=True), theirs.predict(queries, return_std=True)
    )
