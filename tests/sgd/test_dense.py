"""ParallelSGDRegressor on dense data in memory."""

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_breast_cancer, load_diabetes
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import SGDRegressor
from sklearn.preprocessing import PolynomialFeatures

from daskgp import ParallelSGDRegressor
from tests.sgd.problems import (
    dense_problem,
    exact,
    excess,
    fit,
    objective,
    plain_problem,
)


@settings(max_examples=60)
@given(
    n=st.integers(30, 400),
    d=st.integers(1, 8),
    seed=st.integers(0, 1000),
    weighted=st.booleans(),
    alpha=st.sampled_from([0.0, 1e-4, 0.1, 100.0]),
    n_partitions=st.integers(1, 7),
    sync_every=st.sampled_from(["auto", 7, 50]),
    batch_size=st.sampled_from([1, 5, 1000]),
    shuffle=st.booleans(),
    learning_rate=st.sampled_from(["adaptive", "constant", "invscaling"]),
)
def test_any_settings_reach_the_minimum(n, d, seed, weighted, **parameters):
    X, y = dense_problem(n, d, seed)
    weights = np.random.default_rng(seed).exponential(size=n) if weighted else None
    model = fit(X, y, weights, penalty="l2", **parameters)
    assert excess(model, X, y, weights) < 1e-3


@pytest.mark.parametrize(
    ("scale", "shift", "weight"),
    [([500, 1], [2000, 0], None), (1e-3, 0, None), (1, 0, 1000.0), (1, 1.7e9, None)],
)
def test_units_of_features_and_weights_do_not_matter(scale, shift, weight):
    random = np.random.default_rng(0)
    Z = random.normal(size=(1000, 2))
    y = Z @ [2, -1] + 0.1 * random.normal(size=1000)
    X = Z * scale + shift
    model = fit(X, y, weight and np.full(1000, weight))
    assert model.score(X, y) > 0.99
    assert_allclose(model.coef_ * scale, exact(Z, y)[0], atol=1e-3)


@pytest.mark.parametrize("factor", [1e-30, 1e30])
def test_tolerance_is_relative(factor):
    X, y = dense_problem()
    plain, scaled = fit(X, y), fit(X, y * factor)
    assert scaled.n_iter_ == plain.n_iter_
    assert_allclose(scaled.coef_ / factor, plain.coef_, rtol=1e-8)


@pytest.mark.parametrize("sync_every", ["auto", 50, 100, 1000])
@pytest.mark.parametrize("shuffle", [True, False])
@pytest.mark.parametrize("order", ["sorted", "reversed", "random"])
def test_partitions_with_different_local_fits_agree_on_least_squares(
    order, shuffle, sync_every
):
    x = np.linspace(-1.7, 1.7, 2000)
    x = {"sorted": x, "reversed": x[::-1]}.get(
        order, np.random.default_rng(0).permutation(x)
    )
    model = fit(
        x[:, None], x**2, n_partitions=4, shuffle=shuffle, sync_every=sync_every
    )
    assert_allclose([*model.coef_, *model.intercept_], [0, 0.964], atol=0.005)


def test_penalty_means_what_it_does_in_scikit_learn():
    random = np.random.default_rng(0)
    X = random.normal(size=(2000, 2)) * [1.0, 0.3]
    y = X @ [2, -3] + 1
    peer = SGDRegressor(alpha=0.5, tol=None, max_iter=200, eta0=0.002, random_state=0)
    assert_allclose(
        fit(X, y, penalty="l2", alpha=0.5).coef_, peer.fit(X, y).coef_, 0.02
    )
    assert_allclose(fit(X, y, alpha=0.5).coef_, [2, -3], 1e-6)


def test_without_an_intercept():
    X, y = dense_problem()
    model = fit(X, y, fit_intercept=False)
    assert_array_equal(model.intercept_, [0.0])
    assert excess(model, X, y) < 1e-4


def test_weights_equal_repeated_rows():
    X, y = dense_problem(80)
    counts = np.random.default_rng(0).integers(0, 5, size=80)
    common = {"penalty": "l2", "alpha": 0.01, "tol": 1e-12, "n_partitions": 3}
    weighted = fit(X, y, counts, **common)
    repeated = fit(X.repeat(counts, axis=0), y.repeat(counts), **common)
    assert_allclose(weighted.predict(X), repeated.predict(X), atol=1e-5)


def test_rows_of_zero_weight_are_ignored_even_as_a_whole_partition():
    X, y = dense_problem()
    weights = (np.arange(len(y)) >= 250).astype(float)
    model = fit(X, np.where(weights, y, 1e9), weights, n_partitions=4)
    assert excess(model, X[250:], y[250:]) < 1e-4


def awkward_columns():
    random = np.random.default_rng(0)
    a, b = random.normal(size=(2, 3000))
    return {
        "constant": np.c_[a, np.full(3000, 0.1)],
        "duplicate": np.c_[a, b, a],
        "all dummies": np.c_[a, np.eye(3)[random.integers(3, size=3000)]],
        "nearly collinear": np.c_[a, a + 0.001 * b],
        "outlier": np.c_[a, np.append(b[1:], 1e6)],
        "heavy tails": random.standard_cauchy(size=(3000, 5)),
        "rare": np.c_[a, np.arange(3000) % 1000 == 0],
        "powers": np.linspace(0, 10, 3000)[:, None] ** [1, 2, 3, 4],
    }


@pytest.mark.parametrize("n_partitions", [1, 4])
@pytest.mark.parametrize("name", awkward_columns())
def test_awkward_columns(name, n_partitions):
    X = awkward_columns()[name]
    random = np.random.default_rng(1)
    basis = np.linalg.svd(X - X.mean(axis=0), full_matrices=False)[0]
    y = 50 * basis.sum(axis=1) + 0.1 * random.normal(size=len(X))
    if name == "constant":
        y = X[:, 0] + 0.1 * random.normal(size=len(X))
    model = fit(X, y, n_partitions=n_partitions)
    assert excess(model, X, y) < 1e-3
    assert np.abs(model.coef_).max() < 1e4


@pytest.mark.parametrize("load", [load_breast_cancer, load_diabetes])
def test_slow_progress_on_ill_conditioned_data_is_not_taken_for_convergence(load):
    X, y = load(return_X_y=True)
    X = PolynomialFeatures().fit_transform(X) if load is load_diabetes else X
    assert excess(fit(X, y, n_partitions=8), X, y) < 1e-4


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_rounding_errors_in_a_constant_are_not_a_feature(dtype, method):
    X, y = dense_problem()
    constant = np.resize([dtype(0.3), np.nextafter(dtype(0.3), dtype(1))], len(y))
    X = np.c_[X, constant].astype(dtype)
    dense, sparse = (ParallelSGDRegressor(random_state=0) for _ in range(2))
    for rows in (slice(300), slice(300, None)):
        getattr(dense, method)(X[rows], y[rows])
        getattr(sparse, method)(scipy.sparse.csr_array(X[rows]), y[rows])
    assert dense.coef_[-1] == 0
    assert_allclose(sparse.predict(X), dense.predict(X), atol=0.05)
    assert abs(sparse.coef_[-1]) < 10


def test_whole_numbers_are_not_taken_for_rounded_ones():
    X, y = plain_problem(500, 2)
    X = np.c_[np.rint(X[:, 0]) + 1e7, X[:, 1]]
    assert excess(fit(X, y), X, y) < 1e-4


@pytest.mark.parametrize("shape", [(1, 3), (5, 20), (300, 3)])
@pytest.mark.parametrize("tol", [1e-5, None])
def test_exact_fits_stop_by_themselves(shape, tol):
    X = np.random.default_rng(0).normal(size=shape)
    y = X[:, :3] @ [1, 2, 3] + 4
    model = fit(X, y, tol=tol, n_partitions=2)
    assert_allclose(model.predict(X), y, atol=1e-6)
    assert model.n_iter_ < 100


def test_loss_curve_is_the_objective_after_each_epoch():
    X, y = dense_problem()
    common = {"penalty": "l2", "alpha": 0.1, "tol": None, "n_partitions": 3}
    models = [fit(X, y, max_iter=n, **common) for n in (1, 2, 3, 4)]
    losses = [objective(X, y, m.coef_, m.intercept_, alpha=0.1) for m in models]
    assert models[-1].n_iter_ == 4
    assert_allclose(models[-1].loss_curve_, losses, rtol=1e-10)
    assert np.all(np.diff(losses) < 0)


def test_one_epoch_of_sgd_does_most_of_the_work():
    X, y = dense_problem(50_000, 10)
    model = fit(X, y, max_iter=1, tol=None)
    assert excess(model, X, y) < 0.1
    # With vanishing steps, what is left is a gradient step and the search.
    assert excess(fit(X, y, max_iter=1, tol=None, eta0=1e-12), X, y) > 10


def test_seed_fixes_the_result_and_matters_only_when_shuffling():
    X, y = dense_problem()
    assert_array_equal(fit(X, y).coef_, fit(X, y).coef_)
    assert not np.array_equal(fit(X, y).coef_, fit(X, y, random_state=1).coef_)
    ordered = [fit(X, y, shuffle=False, random_state=seed).coef_ for seed in (0, 1)]
    assert_array_equal(*ordered)


@pytest.mark.parametrize("eta0", [3.0, 1e6, 1e300])
def test_a_step_that_diverges_is_lowered_or_reported(eta0):
    X, y = dense_problem()
    assert excess(fit(X, y, eta0=eta0, n_partitions=2), X, y) < 1e-4
    with pytest.raises(ValueError, match=r"diverged in epoch 1.*Lower eta0"):
        fit(X, y, eta0=eta0, learning_rate="constant")


def test_running_out_of_epochs_warns():
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        assert fit(*dense_problem(), max_iter=2).n_iter_ == 2


def test_warm_start_continues_from_the_last_fit():
    X, y = dense_problem()
    model = fit(X, y, warm_start=True)
    last = model.loss_curve_[-1]
    assert model.loss_curve_[0] > 1.01 * last
    assert model.fit(X, y).loss_curve_[0] <= last * (1 + 1e-12)
    assert excess(model.fit(X, y * 1e-12), X, y * 1e-12) < 1e-4
    with pytest.raises(ValueError, match="expecting 4 features"):
        model.fit(X[:, :2], y)


def test_verbose_shows_the_epoch_and_the_default_is_quiet(capsys):
    fit(*dense_problem())
    assert capsys.readouterr() == ("", "")
    fit(*dense_problem(), verbose=1)
    assert "Epoch 1, loss" in capsys.readouterr().err


def test_large_data_with_nearly_equal_timestamps_is_solved():
    r = np.random.default_rng(0)
    start, length = 1.7e9 + r.uniform(0, 3e7, 100_000), r.exponential(900, 100_000)
    others = r.normal(size=(100_000, 10))
    X = np.column_stack([start, start + length, others])
    y = length / 300 + others.sum(axis=1) + r.normal(size=100_000)
    model = ParallelSGDRegressor(random_state=0).fit(X, y)
    assert np.mean((model.predict(X) - y) ** 2) < 1.02  # The noise alone gives 1.


@pytest.mark.parametrize("kind", ["narrow", "wide", "sparse"])
@pytest.mark.parametrize("coarse", ["latitude", "quarter"])
def test_a_coarse_column_does_not_end_the_search_in_finer_ones(coarse, kind):
    random, n = np.random.default_rng(0), 3000
    start, duration = 1.7e9 + random.uniform(0, 3e7, n), random.exponential(10, n)
    column = {
        "latitude": random.normal(40.7, 0.03, n).astype(np.float32),
        "quarter": 2020 + random.integers(0, 8, n) / 4,
    }[coarse]
    others = random.normal(size=(n, 130 * (kind == "wide")))
    X = np.c_[start, start + duration, column, others]
    y = duration / 10 + 0.1 * random.normal(size=n)
    model = fit(scipy.sparse.csr_array(X) if kind == "sparse" else X, y)
    assert excess(model, X, y) < 1e-3


@pytest.mark.parametrize("seed", range(12))
def test_a_fit_stops_on_the_true_loss_however_its_running_sums_drift(seed):
    random, n = np.random.default_rng(seed), 1000
    start, duration = 1.7e9 + random.uniform(0, 3e7, n), random.exponential(10, n)
    quarter = 2020 + random.integers(0, 8, n) / 4
    X = np.c_[start, start + duration, quarter, random.normal(size=(n, 130))]
    y = duration / 10 + 0.1 * random.normal(size=n)
    model = fit(X, y, random_state=seed)
    reached = objective(X, y, model.coef_, model.intercept_)
    assert model.loss_curve_[-1] == pytest.approx(reached, rel=1e-4)
    assert excess(model, X, y) < 1e-4


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_a_sparse_timestamp_beside_short_decimals_is_no_constant(method):
    random = np.random.default_rng(0)
    X = np.c_[random.integers(1, 11, 1500) / 10, random.uniform(0, 60, 1500) + 1.7e9]
    X[:, 0] = X[:, 0].astype(np.float32)
    y = X[:, 0] + (X[:, 1] - 1.7e9) / 20 + 0.1 * random.normal(size=1500)
    model = ParallelSGDRegressor(random_state=0)
    assert excess(getattr(model, method)(scipy.sparse.csr_array(X), y), X, y) < 0.01


@pytest.mark.parametrize("d", [2, 150])
def test_a_feature_in_the_sixth_digit_is_found(d):
    X, y = plain_problem(2000, d)
    X[:, 1] = X[:, 0] + 2e-6 * X[:, 1]
    assert excess(fit(X, y), X, y) < 1e-4


@pytest.mark.parametrize("tol", [1e-4, None])
@pytest.mark.parametrize(
    "convert", [np.asarray, np.float64, scipy.sparse.csr_array], ids=str
)
@pytest.mark.parametrize(("n", "d"), [(200, 2), (20_000, 2), (2000, 150)])
def test_rounding_to_float32_is_not_a_feature(n, d, convert, tol):
    X, y = plain_problem(n, d)
    total, kelvin = X[:, 0] + X[:, 1], 5 * X[:, 0] + 290
    rounded = np.c_[X, total, kelvin].astype(np.float32)
    model = fit(convert(rounded), y, tol=tol, n_partitions=2)
    assert np.abs(model.coef_).max() < 5
    least = objective(X, y, *exact(X, y))
    assert objective(rounded, y, model.coef_, model.intercept_) < 1.0002 * least


def test_a_feature_just_above_float32_rounding_is_found():
    X, y = plain_problem(2000, 2)
    X[:, 1] = X[:, 0] + 1e-5 * X[:, 1]
    X = X.astype(np.float32)
    assert excess(fit(X, y), X.astype(float), y) < 1e-4


def test_well_conditioned_data_takes_few_epochs():
    X, y = dense_problem(50_000, 6)
    model = fit(X, y, n_partitions=2)
    assert model.n_iter_ <= 3
    assert excess(model, X, y) < 1e-4
