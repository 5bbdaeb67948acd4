"""Slopes and components against dense formulas."""

import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from sklearn.gaussian_process import kernels as k

from daskgp import DistributedExactGPRegressor as GP
from daskgp.kernels import OnColumns, OnSphere, Periodic
from tests.gaussian.support import BASES, fixed, kriging, quadratic
from tests.support import (
    C,
    Laplacian,
    White,
    ard,
    close,
    table,
)


@pytest.mark.parametrize(
    ("kernel", "trend"),
    [
        (ard(), "linear"),
        (k.RBF(1.5) * k.DotProduct() + k.RationalQuadratic() + C(), quadratic),
        (k.DotProduct() ** 3 + k.Matern(2.0, nu=3.5), "constant"),
        (Periodic(2.0, [3.0, 4.0, 5.0]) + OnColumns(k.Matern(3.0, nu=1.5), 1), None),
        (OnColumns(OnSphere(k.RBF(200.0)), [2, 0]), None),
    ],
    ids=lambda value: getattr(value, "__name__", str(value)),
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


def test_slopes_over_many_pieces_equal_the_closed_form():
    (X, Y), queries = table(1100, targets=2), table(60, seed=1)[0]
    model = fixed(C(2.0) * k.RBF(1.5), alpha=0.1, block_size=1100).fit(X, Y)
    D = model.kernel_(queries, X)[:, None] * (X.T - queries[..., None]) / 1.5**2
    inverse = np.linalg.inv(model.kernel_(X) + 0.1 * np.eye(1100))
    close(model.predict_gradient(queries), D @ (inverse @ Y))
    variance = 2.0 / 1.5**2 - ((D @ inverse) * D).sum(axis=2)
    close(model.predict_gradient(queries, True)[1][..., 0] ** 2, variance)
