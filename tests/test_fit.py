"""New rows, and all the features of a fit together."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.gaussian_process import kernels as k

from daskgp import DistributedExactGPRegressor as GP
from daskgp.kernels import OnColumns, OnSphere, Periodic
from tests.gaussian.support import fixed, kriging
from tests.support import (
    C,
    SharedLetters,
    ard,
    close,
    pair,
    table,
)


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


def test_new_rows_remember_an_alpha_per_row():
    X, y = table(20)
    model = fixed(alpha=np.linspace(1, 2, 20)).fit(X, y).set_params(alpha=0.1)
    with pytest.raises(ValueError, match="per row"):
        model.partial_fit(X, y)


def test_a_growing_model_moves_to_the_cluster(on_cluster):
    X, y = table(24)
    model = fixed().fit(X[:16], y[:16]).partial_fit(X[16:], y[16:])
    assert model._posterior.factors[0].factor().backend.is_cluster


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
        close(held_out, [left_out[0], np.sqrt(variance[0, 0] + noise[-1, t])])
