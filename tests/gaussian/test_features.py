"""Known noise, leave-one-out, new rows, slopes, trends and components."""

import gc
import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.gaussian_process import kernels as k
from sklearn.model_selection import KFold, cross_val_score

from daskgp import DistributedExactGPRegressor as GP
from daskgp.kernels import OnColumns, OnSphere, Periodic
from tests.support import (
    C,
    Laplacian,
    SharedLetters,
    White,
    ard,
    close,
    pair,
    sine,
    table,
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


def test_known_noise_is_in_ys_units_for_each_target(any_factor):
    (X, Y), queries = table(50, targets=2), table(5, seed=1)[0]
    noise = np.linspace(0.1, 2, 50)
    model = fixed(normalize_y=True).fit(X, Y, noise_variance=noise)
    mean, std = model.predict(queries, return_std=True)
    total = 0.0
    for t, y in enumerate(Y.T):
        one = pair(ard(), X, y, alpha=noise / y.var() + 1e-10, normalize_y=True)[1]
        close((mean[:, t], std[:, t]), one.predict(queries, return_std=True))
        total += np.hstack(one.log_marginal_likelihood(ard().theta, True))
    close(np.hstack(model.log_marginal_likelihood(ard().theta, True)), total)
    assert model.L_.shape == (2, 50, 50)


@pytest.mark.parametrize("routing", [False, True])
def test_known_noise_is_split_with_the_folds(routing):
    X, y = sine()
    noise, folds = np.linspace(0.01, 0.5, 60), KFold(3, shuffle=True, random_state=0)
    with sklearn.config_context(enable_metadata_routing=routing):
        model = fixed(k.RBF())
        if routing:
            model.set_fit_request(noise_variance=True)
        scores = cross_val_score(
            model, X, y, cv=folds, params={"noise_variance": noise}
        )
    expected = [
        pair(k.RBF(), X[a], y[a], alpha=noise[a])[1].score(X[b], y[b])
        for a, b in folds.split(X)
    ]
    close(scores, expected)


@pytest.mark.parametrize(
    "noise", [-np.ones(60), np.full(60, np.nan), np.ones(59), "small"]
)
def test_known_noise_is_validated(noise):
    with pytest.raises(ValueError, match="noise_variance"):
        GP().fit(*sine(), noise_variance=noise)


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


@pytest.mark.parametrize("trend", [None, "linear"])
def test_leave_one_out_equals_refitting_without_each_row(any_factor, trend):
    X, Y = table(40, targets=2)
    noise = np.linspace(0.0, 0.3, 40)
    model = fixed(trend=trend, block_size=9).fit(X, Y, noise_variance=noise)
    mean, std = model.loo_predict(return_std=True)
    for i in range(40):
        rest = np.arange(40) != i
        expected = kriging(ard(), X[rest], Y[rest], X[[i]], noise[rest], trend)
        close(mean[i], expected[0][0], 1e-7)
        close(std[i] ** 2, expected[1][0].repeat(2), 1e-7)
    close(model.loo_predict(True, include_noise=False)[1] ** 2, std**2 - 0.05)


def test_leave_one_out_is_in_ys_units():
    X, y = sine()
    small, large = (
        GP().fit(X, scale * y + 5 * scale).loo_predict(True) for scale in (1, 100)
    )
    close(100 * np.array(small), large, 1e-4)
    assert np.abs(small[0] - 5 - y).mean() < 0.12


@pytest.mark.parametrize("trend", [None, "linear"])
def test_new_rows_give_the_model_of_all_rows(any_factor, trend):
    (X, Y), queries = table(110, targets=2), table(5, seed=1)[0]
    noise = np.linspace(0.1, 1, 110) * (np.arange(110) >= 40)
    model = fixed(trend=trend, normalize_y=True).partial_fit(X[:40], Y[:40])
    for rows in map(slice, [40, 41, 42, 47, 85], [41, 42, 47, 85, 110], strict=False):
        if rows.start == 85:
            model = pickle.loads(pickle.dumps(model))
        model.partial_fit(X[rows], Y[rows], noise_variance=noise[rows])
        mean, std = model.predict(queries, return_std=True)
        for t, y in enumerate(Y[: rows.stop].T):
            centre, variance = y[:40].mean(), y[:40].var()
            own = noise[: rows.stop] / variance + 1e-10
            expected = kriging(ard(), X[: rows.stop], y - centre, queries, own, trend)
            close(mean[:, t], centre + expected[0])
            close(std[:, t] ** 2, variance * np.diag(expected[1]))
    close(
        model.log_marginal_likelihood(ard().theta), model.log_marginal_likelihood_value_
    )


def test_single_new_rows_keep_the_tiles_large_and_extend_the_same_factor():
    X, y = table(150)
    model = fixed(block_size=32).fit(X[:50], y[:50])
    for i in range(50, 150):
        model.partial_fit(X[[i]], y[[i]])
    assert model.L_.chunks[0] == (32, 32, 32, 32, 22)
    theirs = pair(ard(), X, y)[1]
    close(model.L_.compute(), theirs.L_)
    close(model.log_marginal_likelihood_value_, theirs.log_marginal_likelihood_value_)


def test_new_rows_warn_once_at_tenfold_and_refuse_alpha_per_row():
    X, y = table(320, d=1)
    model = GP().partial_fit(X[:30], y[:30]).partial_fit(X[30:299], y[30:299])
    theta = model.kernel_.theta
    with pytest.warns(UserWarning, match="learned on 30 rows"):
        model.partial_fit(X[299:300], y[299:300])
    model.partial_fit(X[300:], y[300:])
    np.testing.assert_array_equal(model.kernel_.theta, theta)
    with pytest.raises(ValueError, match="noise_variance"):
        GP(alpha=np.ones(320)).partial_fit(X, y)


@pytest.mark.parametrize(
    ("kernel", "trend"),
    [
        (ard(), "linear"),
        (k.RBF(1.5) * k.DotProduct() + k.RationalQuadratic() + C(), quadratic),
        (k.DotProduct() ** 3 + k.Matern(2.0, nu=3.5), "constant"),
        (Periodic(2.0, [3.0, 4.0, 5.0]) + OnColumns(k.Matern(3.0, nu=1.5), 1), None),
        (OnColumns(OnSphere(k.RBF(200.0)), [2, 0]), None),
    ],
    ids=str,
)
def test_slopes_equal_differences_of_the_dense_posterior(kernel, trend):
    (X, Y), queries = table(40, targets=2), table(4, seed=1)[0]
    model = fixed(kernel, trend=trend, alpha=0.1).fit(X, Y)
    mean, std = model.predict_gradient(queries, return_std=True)
    assert mean.shape == std.shape == (4, 3, 2)
    for f, step in enumerate(3e-4 * np.eye(3)):
        both = np.vstack([queries + step, queries - step])
        values, cov = kriging(kernel, X, Y, both, 0.1, trend)
        cov -= kernel(both) - kernel(both, both)
        difference = np.hstack([np.eye(4), -np.eye(4)]) / 6e-4
        np.testing.assert_allclose(mean[:, f], difference @ values, atol=1e-5)
        variance = np.diag(difference @ cov @ difference.T)
        np.testing.assert_allclose(std[:, f, 1] ** 2, variance, rtol=2e-3, atol=1e-5)


def test_slopes_and_components_are_alike_on_every_backend(any_factor):
    (X, y), queries = table(700), table(200, seed=1)[0]
    tiled = fixed(normalize_y=True, block_size=200).fit(X, y)
    whole = fixed(normalize_y=True, block_size=700).fit(X, y)
    for method in (GP.predict_gradient, GP.predict_components):
        close(method(tiled, queries, True), method(whole, queries, True))
        lazy = method(tiled, da.from_array(queries, chunks=70), True)
        close(da.compute(*lazy), method(whole, queries, True))
    step = np.array([1e-5, 0, 0])
    difference = whole.predict(queries + step) - whole.predict(queries - step)
    close(tiled.predict_gradient(queries)[:, 0], difference / 2e-5, 1e-6)


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (C() * k.Matern(nu=0.5), "not differentiable"),
        (Laplacian(), "Laplacian.*not known"),
    ],
)
def test_slopes_need_a_differentiable_kernel(kernel, message):
    X, y = table(10)
    with pytest.raises(ValueError, match=message):
        fixed(kernel).fit(X, y).predict_gradient(X)


@pytest.mark.parametrize("trend", [None, "linear"])
def test_components_equal_the_dense_posterior_of_each_term(trend):
    (X, Y), queries = table(50, targets=2), table(6, seed=1)[0]
    terms = [C(2.0) * k.RBF(3.0), Laplacian(), White(0.1)]
    model = fixed(terms[0] + terms[1] + terms[2], trend=trend).fit(X, Y)
    mean, std = model.predict_components(queries, return_std=True)
    assert model.component_names_ == [*map(str, terms), "mean function"]
    close(mean.sum(axis=1), model.predict(queries))
    # A flat prior on the trend is the limit of a broad one.
    H, h = BASES[trend](X), BASES[trend](queries)
    K = model.kernel_(X) + 1e7 * H @ H.T
    crosses = [*(term(queries, X) for term in terms), 1e7 * h @ H.T]
    priors = [*(term.diag(queries) for term in terms), 1e7 * (h * h).sum(axis=1)]
    for c, (cross, prior) in enumerate(zip(crosses, priors, strict=True)):
        variance = prior - (cross * np.linalg.solve(K, cross.T).T).sum(axis=1)
        np.testing.assert_allclose(mean[:, c], cross @ np.linalg.solve(K, Y), atol=1e-4)
        np.testing.assert_allclose(std[:, c, 0] ** 2, variance, atol=1e-4)


def test_a_row_that_alone_fixes_a_coefficient_has_no_held_out_prediction():
    X, y = sine()
    model = fixed(ard(2), trend="linear").fit(np.c_[X, np.arange(60) == 7], y)
    with pytest.warns(RuntimeWarning, match=r"Rows \[7\]"):
        mean, std = model.loo_predict(return_std=True)
    assert (
        list(np.flatnonzero(np.isnan(mean)))
        == list(np.flatnonzero(np.isinf(std)))
        == [7]
    )


def test_a_column_that_varies_only_by_rounding_has_no_slope():
    X, y = sine()
    X = np.c_[X, np.tile([0.1 + 0.2, 0.3], 30)]
    assert fixed(ard(2), trend="linear").fit(X, y).trend_coef_[2] == pytest.approx(0)


def test_new_rows_remember_an_alpha_per_row():
    X, y = table(20)
    model = fixed(alpha=np.linspace(1, 2, 20)).fit(X, y).set_params(alpha=0.1)
    with pytest.raises(ValueError, match="per row"):
        model.partial_fit(X, y)


def test_a_growing_model_moves_to_the_cluster(on_cluster):
    X, y = table(24)
    model = fixed().fit(X[:16], y[:16]).partial_fit(X[16:], y[16:])
    assert model._posterior.factors[0].factor().backend.is_cluster


def test_components_are_named_by_the_columns_that_the_user_gave():
    X, y = table(20)
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    terms = [
        OnColumns(k.RBF(), "c"),
        C(2.0) * OnColumns(OnColumns(k.RBF(), ["a"]), ["b", "a"]),
        OnColumns(k.DotProduct(), [1]),
    ]
    model = fixed(terms[0] + terms[1] + terms[2]).fit(frame, y)
    for each in model, pickle.loads(pickle.dumps(model)):
        assert each.component_names_ == [*map(str, terms), "mean function"]
        assert each.kernel_.k1.k1.columns == [2]


@pytest.mark.parametrize(
    "batches",
    [
        ([[1, 2], [2, 3], [4, 5]], [[1], [2, 3, 6]]),
        ([[1], [2, 3, 6], [4, 5]], [[1, 2], [2, 3]]),
        ([[1, 2], [2, 3], [4, 5]], [[1, 5, 6], [2, 3, 6]]),
        (["ab", "bc", "de"], [["a", "f"], ["b", "c", "f"]]),
    ],
)
def test_new_rows_may_be_sequences_of_other_lengths(batches):
    (first, second), y = batches, np.arange(5.0)
    model = fixed(SharedLetters(), alpha=0.1).fit(first, y[:3])
    model.partial_fit(second, y[3:])
    rows = [*first, *second]
    K = SharedLetters()(rows)
    close(model.predict(rows), K @ np.linalg.solve(K + 0.1 * np.eye(5), y))


def test_slopes_over_many_pieces_equal_the_closed_form():
    (X, Y), queries = table(1100, targets=2), table(60, seed=1)[0]
    model = fixed(C(2.0) * k.RBF(1.5), alpha=0.1, block_size=1100).fit(X, Y)
    D = model.kernel_(queries, X)[:, None] * (X.T - queries[..., None]) / 1.5**2
    inverse = np.linalg.inv(model.kernel_(X) + 0.1 * np.eye(1100))
    close(model.predict_gradient(queries), D @ (inverse @ Y))
    variance = 2.0 / 1.5**2 - ((D @ inverse) * D).sum(axis=2)
    close(model.predict_gradient(queries, True)[1][..., 0] ** 2, variance)


def near_zero(theta):
    return -0.5 * theta @ theta


def test_all_the_features_combine_and_survive_saving(any_factor):
    (X, Y), queries = table(45, targets=2), table(4, seed=1)[0]
    frame, asked = (pd.DataFrame(A, columns=["lat", "lon", "t"]) for A in (X, queries))
    noise = np.outer(np.linspace(0.1, 0.5, 45), [1.0, 4.0])
    place = OnColumns(OnSphere(k.RBF(200.0, "fixed")), ["lat", "lon"])
    season = OnColumns(Periodic(2.0, 5.0, "fixed", "fixed"), "t")
    model = GP(C() * place + season, trend="linear", log_prior=near_zero, block_size=16)
    model.fit(frame[:30], Y[:30], noise_variance=noise[:30])
    model.partial_fit(frame[30:], Y[30:], noise_variance=noise[30:])
    model, step = pickle.loads(pickle.dumps(model)), np.array([0, 0, 1e-4])
    for t, y in enumerate(Y.T):

        def dense(points, rows=slice(None), y=y, own=noise[:, t] + 1e-10):
            return kriging(model.kernel_, X[rows], y[rows], points, own[rows], "linear")

        (mean, cov), (left_out, variance) = dense(queries), dense(X[-1:], slice(44))
        close(model.predict(asked, return_cov=True)[1][..., t], cov)
        close(model.predict_components(asked)[..., t].sum(axis=1), mean)
        slope = (dense(queries + step)[0] - dense(queries - step)[0]) / 2e-4
        close(model.predict_gradient(asked)[:, 2, t], slope, 1e-6)
        held_out = np.array(model.loo_predict(return_std=True))[:, -1, t]
        close(held_out, [left_out[0], np.sqrt(variance[0, 0])])


@pytest.mark.parametrize("block_size", ["auto", 16])
def test_lazy_draws_equal_eager_ones_on_every_backend(any_factor, block_size):
    (X, y), queries = table(40), table(9, seed=1)[0]
    model = fixed(block_size=block_size).fit(X, y)
    draws = model.sample_y(da.from_array(queries, chunks=(4, 3)), 3)
    gc.collect()
    close(draws.compute(), model.sample_y(queries, 3))
