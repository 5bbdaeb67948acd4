import tracemalloc

import dask
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as k

from daskgp import DistributedExactGPRegressor as GP
from daskgp._gaussian.likelihood import Evaluation
from daskgp._runtime.placement import MATRIX
from tests.support import C, White, ard, assert_same_model, close, pair, sine, table


@pytest.mark.parametrize("targets", [None, 1, 3])
def test_every_backend_gives_scikit_learns_model(any_factor, targets):
    X, y = table(151, targets=targets)
    noise = np.linspace(0.01, 0.2, 151)
    ours, theirs = pair(ard(), X, y, 24, alpha=noise, normalize_y=True)
    assert_same_model(ours, theirs, table(11, seed=1)[0])
    close(ours.L_.compute(), theirs.L_)
    close(ours.y_train_, theirs.y_train_)


def test_large_queries_on_every_backend(any_factor):
    assert_same_model(*pair(ard(), *table(900), 250), table(1100, seed=1)[0])


@pytest.mark.parametrize("n", [1, 2, 15, 16, 17, 31, 33, 97])
def test_sizes_around_the_tile_size(n):
    assert_same_model(*pair(ard(), *table(n), 16), table(5, seed=1)[0])


@pytest.mark.parametrize("n", [MATRIX.inline, MATRIX.inline + 1])
@pytest.mark.parametrize("m", [1, 31, 32, 257])
def test_sizes_around_the_internal_thresholds(n, m):
    assert_same_model(*pair(ard(), *table(n)), table(m, seed=1)[0])


@given(st.integers(1, 30), st.integers(1, 8), st.integers(1, 32), st.integers(0, 99))
def test_any_shape_and_tile_size(n, d, block_size, seed):
    assert_same_model(
        *pair(ard(d), *table(n, d, seed), block_size), table(3, d, 100)[0]
    )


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


def test_equal_rows_in_different_tiles_share_no_noise():
    X, y = sine()
    X, y = np.vstack([X, X]), np.concatenate([y, y + 1])
    assert_same_model(*pair(k.RBF(1) + White(0.25), X, y, 60), np.vstack([X] * 3))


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


@pytest.mark.parametrize("include_noise", [True, False])
def test_draws_have_the_predicted_mean_and_covariance(include_noise):
    X, Y = table(40, targets=2)
    model = GP(ard(), optimizer=None, normalize_y=True).fit(X, Y)
    queries = np.vstack([X[:2], X[:2] + 0.3, X[:1]])
    mean, cov = model.predict(queries, return_cov=True, include_noise=include_noise)
    draws = model.sample_y(queries, 40_000, include_noise=include_noise)
    close(draws.mean(axis=2), mean, 0.01)
    for t in range(2):
        close(np.cov(draws[:, t]), cov[..., t], 0.03)
    assert abs(np.corrcoef(draws[0])[0, 1]) < 0.02
    np.testing.assert_array_equal(
        model.sample_y(queries, 2, 7), model.sample_y(queries, 2, 7)
    )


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


def test_an_invalid_kernel_is_named_and_not_hidden_by_jitter(any_factor):
    X = np.indices((4, 4)).reshape(2, -1).T / 3
    model = GP(k.ExpSineSquared(), optimizer=None, block_size=5)
    with pytest.raises(
        np.linalg.LinAlgError, match=r"ExpSineSquared.*eigenvalue of -1\.46"
    ):
        model.fit(X, X[:, 0])


@pytest.mark.parametrize("scale", [1e-6, 1.0, 1e8])
def test_rounding_is_met_with_jitter_relative_to_the_diagonal(scale):
    X = np.linspace(0, 1, 200)[:, None]
    y, kernel = np.sqrt(scale) * np.sin(X[:, 0]), C(scale) * k.RBF(1.0)
    with pytest.warns(RuntimeWarning, match="jitter_"):
        model = GP(kernel, alpha=0.0, optimizer=None, block_size=64).fit(X, y)
    assert 0 < model.jitter_ <= 1e-10 * scale
    close(model.predict(X), y, 1e-5)
    again = GP(kernel, alpha=model.jitter_, optimizer=None, block_size=64).fit(X, y)
    assert again.jitter_ == 0
    close(again.log_marginal_likelihood_value_, model.log_marginal_likelihood_value_)


def test_likelihood_is_minus_infinity_where_there_is_no_factor():
    X, y = sine()
    model = GP(k.RBF(0.01), alpha=0.0, optimizer=None).fit(X, y)
    value, gradient = model.log_marginal_likelihood([5.0], eval_gradient=True)
    assert (value, list(gradient)) == (-np.inf, [0.0])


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


def peak_bytes(work):
    tracemalloc.start()
    try:
        with dask.config.set(num_workers=2):
            work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_prediction_memory_does_not_grow_with_the_queries():
    model = GP(ard(), optimizer=None).fit(*table(700))
    few, many = table(5000)[0], table(50_000)[0]
    peaks = [
        peak_bytes(lambda q=q: model.predict(q, return_std=True)) for q in (few, many)
    ]
    assert peaks[1] < 1.5 * peaks[0] + 100 * len(many)


def test_neither_the_full_matrix_nor_its_gradient_is_ever_held():
    X, y = table(2400, d=30)
    model, triangle = GP(ard(30), optimizer=None, block_size=120), 4 * 2400**2
    model.fit(X[:300], y[:300]).log_marginal_likelihood(ard(30).theta, True)
    assert peak_bytes(lambda: model.fit(X, y)) < 1.3 * triangle
    assert (
        peak_bytes(lambda: model.log_marginal_likelihood(ard(30).theta, True))
        < 1.7 * triangle
    )


def test_no_feature_holds_a_dense_matrix():
    X, y = table(2420)
    model, triangle = GP(ard(), optimizer=None, block_size=120), 4 * 2400**2
    works = [
        lambda: model.loo_predict(return_std=True),
        lambda: model.predict_gradient(X[:20], return_std=True),
        lambda: model.predict_components(X[:20], return_std=True),
        lambda: model.partial_fit(X[2400:], y[2400:]),
    ]
    model.fit(X[:300], y[:300])
    for work in works:  # Loads the compiled loops.
        work()
    model.fit(X[:2400], y[:2400])
    assert max(map(peak_bytes, works)) < 0.6 * triangle
