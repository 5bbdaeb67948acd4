"""Rows of sentinels leave a fit or a stream at least squares on the same rows."""

import pickle

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning

from tests.sgd.problems import (
    dense_problem,
    exact,
    excess,
    fit,
    objective,
    plain_problem,
    skewed_problem,
    stream,
)

CONTAINERS = pytest.mark.parametrize("container", [np.asarray, scipy.sparse.csr_array])


@CONTAINERS
@pytest.mark.parametrize("penalty", [None, "l2"])
@pytest.mark.parametrize("sentinel", [9_999_999, 1e12])
@pytest.mark.parametrize(("n", "d"), [(6, 2), (300, 3), (1000, 20), (2000, 150)])
def test_a_fit_with_a_row_of_sentinels(n, d, sentinel, penalty, container):
    X, y = plain_problem(n, d)
    X[0] = sentinel
    assert excess(fit(container(X), y, penalty=penalty), X, y) < 1e-4


@CONTAINERS
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_sentinels_in_several_rows_and_columns_with_weights(fit_intercept, container):
    X, y = dense_problem()
    X[3::50], X[7::100, 1:3], X[9, :2], y[9] = -1e9, 1e8, 1e7, 1e7
    X = np.c_[X, np.where(X[:, 0] == -1e9, -1e9, 0.0)]
    weights = np.random.default_rng(0).exponential(size=len(y))
    options = {"penalty": "l2", "alpha": 0.1, "fit_intercept": fit_intercept}
    model = fit(container(X), y, weights, n_partitions=3, **options)
    assert excess(model, X, y, weights) < 1e-4
    reached = objective(X, y, model.coef_, model.intercept_, weights, 0.1)
    assert model.loss_curve_[-1] == pytest.approx(reached)


@CONTAINERS
def test_a_column_that_varies_only_in_a_row_of_sentinels_fits_that_row(container):
    X, y = plain_problem(300)
    X[:, 2], X[5] = 0.0, 1e9
    assert excess(fit(container(X), y), X, y) < 1e-4


@CONTAINERS
@pytest.mark.parametrize(
    ("sentinel", "dtype"),
    [(1e15, float), (9.96921e36, float), (1e300, float), (1e10, np.float32)],
)
def test_sentinels_beyond_the_precision_of_the_data(sentinel, dtype, container):
    X, y = plain_problem(1000)
    X = X.astype(dtype)
    others, target = X[2:].astype(float), y[2:]
    X[0, 0] = sentinel
    expected = np.append(0.0, exact(X[1:, 1:].astype(float), y[1:])[0])
    assert_allclose(fit(container(X), y).coef_, expected, atol=0.01)
    # In the limit, such rows make the coefficients sum to zero.
    X[:2], coef = sentinel, exact(others[:, 1:] - others[:, :1], target)[0]
    assert_allclose(fit(container(X), y).coef_, [-coef.sum(), *coef], atol=0.01)


@CONTAINERS
@pytest.mark.parametrize(
    ("sentinel", "batch", "rows"),
    [
        (1e12, 100, [5]),
        (1e12, 100, [150]),
        (1e12, 50, range(100, 150)),
        (-9999, 4, [0]),
        (-9999, 4, [41, 200]),
        (1e12, 1, [0, 50]),
    ],
)
def test_a_stream_with_rows_of_sentinels(sentinel, batch, rows, container):
    X, y = plain_problem(min(2000, 150 * batch))
    X[rows] = sentinel
    assert excess(stream(container(X), y, batch), X, y) < 0.1


@CONTAINERS
@pytest.mark.parametrize("sentinel", [1e12, 9.96921e36, 1e200])
@pytest.mark.parametrize("row", [5, 1950])
def test_a_stream_with_a_sentinel_in_one_column(row, sentinel, container):
    X, y = plain_problem()
    X[row, 0] = sentinel
    model, others = stream(container(X), y, 100), np.arange(len(y)) != row
    assert_allclose(model.coef_, [0, *exact(X[others, 1:], y[others])[0]], atol=0.25)


@CONTAINERS
def test_a_stream_goes_on_learning_after_a_fit_with_sentinels(container):
    X, y = plain_problem()
    X[5] = 1e12
    model = fit(container(X[:10]), y[:10])
    assert excess(stream(container(X[10:]), y[10:], 100, model), X, y) < 0.1


def test_too_many_rows_of_sentinels_to_factor_draw_a_warning():
    X, y = plain_problem(3200, 1000)
    X[1::3] = 1e12
    with pytest.warns(ConvergenceWarning, match="sentinel"):
        fit(X, y, max_iter=1, tol=None, n_partitions=1)


def test_sentinels_among_rare_columns():
    X, y = skewed_problem(4000, 100)
    X = X.tolil()
    X[150] = np.full(100, 1e9)
    X = X.tocsr()
    assert excess(fit(X, y, n_partitions=3, sync_every=300), X, y) < 1e-4
    assert excess(stream(X, y, 100), X, y) < 0.2


@CONTAINERS
def test_sentinels_and_units_give_the_same_model_on_a_cluster(cluster, container):
    X, y = plain_problem(400)
    X[[5, 300]] = 1e12
    X = container(X * 1e-160)
    here = stream(X, y, 200, n_partitions=2, max_iter=2)
    with cluster.as_current():
        remote = stream(X, y, 200, n_partitions=2, max_iter=2)
    assert_array_equal(remote.coef_, here.coef_)


def test_many_sentinels_beside_one_hot_columns_keep_the_model_small():
    r, n = np.random.default_rng(0), 40_000
    numbers = np.where(r.random((n, 1)) < 0.02, -9999.0, r.normal(size=(n, 2)))
    hot = scipy.sparse.csr_array((np.ones(n), (np.arange(n), r.integers(5000, size=n))))
    X, y = scipy.sparse.hstack([hot, numbers], format="csr"), r.normal(size=n)
    for model in fit(X, y, n_partitions=8, max_iter=2, tol=None), stream(X, y, 2000):
        assert len(pickle.dumps(model)) < 1.5e6
