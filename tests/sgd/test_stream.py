"""ParallelSGDRegressor.partial_fit, on dense and sparse batches."""

import dask.array as da
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from daskgp import ParallelSGDRegressor
from tests.sgd.problems import (
    dense_problem,
    excess,
    fit,
    long_tailed_problem,
    plain_problem,
    skewed_problem,
    stream,
)

CONTAINERS = pytest.mark.parametrize("container", [np.asarray, scipy.sparse.csr_array])


@pytest.mark.parametrize(("batch", "limit"), [(1, 0.5), (20, 0.1), (1000, 0.1)])
def test_partial_fit_learns_from_a_stream(batch, limit):
    X, y = dense_problem(min(3000 * batch, 20_000))
    model = stream(X, y, batch)
    assert excess(model, X, y) < limit
    assert model.n_iter_ == 1
    assert len(model.loss_curve_) == len(y) // batch


def test_partial_fit_on_the_same_rows_converges_to_the_fit():
    X, y = dense_problem()
    weights = np.random.default_rng(0).exponential(size=len(y))
    model = ParallelSGDRegressor(
        penalty="l2", alpha=0.01, n_partitions=2, random_state=0
    )
    for _ in range(60):
        model.partial_fit(X, y, weights)
    assert excess(model, X, y, weights) < 1e-3


def test_one_more_row_does_not_erase_a_fit():
    X, y = dense_problem(5000)
    model = fit(X, y)
    before = model.predict(X[:1])
    model.partial_fit(X[:1], before + 1)
    assert 0 < model.predict(X[:1]) - before < 0.2
    assert model.loss_curve_[-1] == pytest.approx(0.5)


@CONTAINERS
@pytest.mark.parametrize("outlier", [[9999, 0, 0], [999_999] * 3])
@pytest.mark.parametrize("target_follows", [False, True])
@pytest.mark.parametrize("row", [5, 150, 1500])
def test_an_outlier_leaves_a_stream_near_least_squares(
    row, target_follows, outlier, container
):
    X, y = plain_problem()
    X[row] = outlier
    if target_follows:
        y[row] = X[row] @ [1, 2, -1]
    assert excess(stream(container(X), y, 100), X, y) < 0.1


def test_an_outlier_among_single_rows():
    X, y = plain_problem(1000)
    X[150] = [9999, 0, 0]
    assert excess(stream(X, y, 1), X, y) < 0.1


@CONTAINERS
def test_an_outlier_in_the_first_batch_after_a_fit(container):
    X, y = plain_problem()
    X[1050] = [9999, 0, 0]
    model = fit(container(X[:1000]), y[:1000])
    assert excess(stream(container(X[1000:]), y[1000:], 100, model), X, y) < 0.1


@CONTAINERS
@pytest.mark.parametrize("batch", [1, 10, 100])
def test_small_values_do_not_wreck_a_sparse_fit(batch, container):
    X, y = long_tailed_problem()
    model = fit(scipy.sparse.csr_array(X[:2000]), y[:2000], n_partitions=2)
    new = slice(2000, 2000 + min(20 * batch, 200))
    assert excess(stream(container(X[new]), y[new], batch, model), X, y) < 0.2


def test_a_stream_after_a_one_hot_fit_goes_on_as_after_a_first_batch():
    X, y = skewed_problem(3000, 200)
    X.data[:] = 1.0
    first = ParallelSGDRegressor(random_state=0).partial_fit(X[:2000], y[:2000])
    fitted = fit(X[:2000], y[:2000], n_partitions=3)
    fitted.coef_, fitted.intercept_ = first.coef_, first.intercept_
    for model in (first, fitted):
        stream(X[2000:], y[2000:], 100, model.set_params(n_partitions=1))
    assert_allclose(fitted.predict(X), first.predict(X), atol=0.02)


@CONTAINERS
@pytest.mark.parametrize(("scale", "shift"), [(1e-4, 0), (0, 0), (1, -1e4), (1e4, 0)])
def test_a_column_may_change_its_spread_or_level(scale, shift, container):
    X, y = plain_problem()
    change = X[:500, 0] * (scale - 1) + shift
    X[:500, 0] += change
    y[:500] += change
    assert excess(stream(container(X), y, 100), X, y) < 0.1


@pytest.mark.parametrize("batch", [20, 500])
@pytest.mark.parametrize("kind", ["income", "year", "tiny", "mostly zero"])
def test_a_sparse_stream_learns_beside_a_column_in_raw_units(kind, batch):
    Z, y = skewed_problem(4000, 200)
    random = np.random.default_rng(0)
    z = random.normal(size=len(y))
    column = {
        "income": 5e4 * np.exp(z),
        "year": 2000 + 10 * z,
        "tiny": 1e-6 * z,
        "mostly zero": 1e4 * z * (random.random(len(y)) < 0.2),
    }[kind]
    X = scipy.sparse.hstack([Z, column[:, None]]).tocsr()
    y = y + (column - column.mean()) / column.std()
    assert excess(stream(X, y, batch), X, y) < 0.2


def test_a_rare_column_that_first_has_a_tiny_value_gets_no_huge_weight():
    X, y = skewed_problem(1000, 50)
    rare = scipy.sparse.csr_array(([1e-4], ([700], [0])), shape=(1000, 1))
    model = stream(scipy.sparse.hstack([X, rare]).tocsr(), y, 100)
    assert abs(model.coef_[-1]) < 0.1


@pytest.mark.parametrize("problem", [dense_problem, skewed_problem])
@pytest.mark.parametrize("factor", [1e-200, 1e200])
def test_only_the_ratios_of_a_streams_weights_matter(factor, problem):
    X, y = problem(600)
    plain, scaled = (ParallelSGDRegressor(random_state=0, max_iter=2) for _ in range(2))
    for rows in (slice(300), slice(300, None)):
        plain.partial_fit(X[rows], y[rows], np.ones(300))
        scaled.partial_fit(X[rows], y[rows], np.full(300, factor))
    assert_allclose(scaled.predict(X), plain.predict(X), atol=0.01)


@pytest.mark.parametrize("level", ["conform", "bounded", "long_term"])
def test_a_stream_works_at_every_sampling_level(level):
    X, y = plain_problem()
    X[1500] = [9999, 0, 0]
    model = stream(X, y, 200, n_partitions=2, sampling=level, sample_reuse=2)
    assert excess(model, X, y) < 0.1


def test_dense_and_sparse_batches_can_alternate():
    X, y = dense_problem(4000)
    model = ParallelSGDRegressor(random_state=0)
    for i, rows in enumerate(np.split(np.arange(4000), 40)):
        model.partial_fit(
            scipy.sparse.csr_array(X[rows]) if i % 2 else X[rows], y[rows]
        )
    assert_allclose(model.predict(X), stream(X, y, 100).predict(X), atol=0.1)
    assert excess(model, X, y) < 0.1


@pytest.mark.parametrize("problem", [dense_problem, skewed_problem])
def test_a_stream_is_the_same_on_a_cluster(cluster, problem):
    X, y = problem(600)
    here = stream(X, y, 300, n_partitions=2, max_iter=2)
    with cluster.as_current():
        remote = stream(X, y, 300, n_partitions=2, max_iter=2)
    assert_array_equal(remote.coef_, here.coef_)


@pytest.mark.parametrize(
    "container", [np.asarray, scipy.sparse.csr_array, da.from_array]
)
@pytest.mark.parametrize("n_rows", [0, 10])
def test_a_batch_without_rows_or_weight_changes_nothing(n_rows, container):
    X, y = dense_problem()
    plain, model = (ParallelSGDRegressor(random_state=0) for _ in range(2))
    for rows in (slice(300), slice(300, None)):
        model.partial_fit(container(X[:n_rows]), y[:n_rows], np.zeros(n_rows))
        assert hasattr(model, "coef_") == hasattr(plain, "coef_")
        for each in (plain, model):
            each.partial_fit(container(X[rows]), y[rows])
    assert_array_equal(model.predict(X), plain.predict(X))
    assert model.loss_curve_ == plain.loss_curve_
    with pytest.raises(ValueError, match="expecting 4 features"):
        model.partial_fit(container(X[:n_rows, :2]), y[:n_rows], np.zeros(n_rows))
