from itertools import product
from typing import ClassVar

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import gamma, kv
from sklearn.gaussian_process import kernels as k

from daskgp import DistributedExactGPRegressor as GP
from daskgp.kernels import AutoMatern, OnColumns, OnSphere, Periodic, _loops
from daskgp.kernels._covariance import Covariance
from tests.support import (
    C,
    Laplacian,
    SharedLetters,
    White,
    assert_same_model,
    close,
    pair,
    table,
)

LENGTHS = [0.8, 1.5, 2.5]


class HalvedRBF(k.RBF):
    def __call__(self, X, Y=None, eval_gradient=False):
        return super().__call__(X / 2, None if Y is None else Y / 2, eval_gradient)


class OwnWhite(White):
    pass


class OwnTheta(Laplacian):
    """Keeps a value that follows from theta up to date."""

    factor = 1.0

    @Laplacian.theta.setter
    def theta(self, theta):
        self.rate, self.factor = np.exp(theta[0]), 1.0 + (theta[0] > -0.65)

    def __call__(self, X, Y=None, eval_gradient=False):
        Y = None if Y is None else self.factor * Y
        return super().__call__(self.factor * X, Y, eval_gradient)


COMPILED = [
    k.RBF(1.2),
    k.RBF(LENGTHS),
    k.RBF(LENGTHS, "fixed") * C(2.0),
    *(
        k.Matern(scale, nu=nu)
        for nu in (0.5, 1.5, 2.5, np.inf)
        for scale in (1.1, LENGTHS)
    ),
    k.RationalQuadratic(1.3, 0.7),
    k.RationalQuadratic(1.3, 0.7, alpha_bounds="fixed"),
    k.DotProduct(0.7),
    k.DotProduct(0.7) ** 2 * C(0.1, "fixed"),
    C(2.0) + White(0.3),
    White(0.3) + C(2.0) * C(0.5) * k.RBF(),
    (k.RBF(2.0) + White(0.1)) * (k.DotProduct() + White(0.2)),
    (C(2.0) * k.RBF(2.0)) ** 0.5,
    (k.Matern() + White(0.1)) ** 3,
    AutoMatern(1.5, LENGTHS, 0.2),
    OnColumns(k.ExpSineSquared(1.2, 1.7), 1),
    OnColumns(k.ExpSineSquared(1.2, 1.7, periodicity_bounds="fixed"), [0]),
    OnColumns(k.RBF([1.0, 2.0]), [2, 0]) * OnColumns(k.DotProduct(), [-2]),
    Periodic(2.0, [1.5, 2.5, 3.5]),
    Periodic(LENGTHS, 3.0, periodicity_bounds="fixed"),
    OnColumns(OnSphere(C() * k.Matern(150.0)), [0, 1]),
]
# scikit-learn's own gradient of these is a finite difference.
DIFFERENCED = [
    k.Matern(LENGTHS, nu=0.8),
    k.Matern(1.2, nu=3.5),
    k.PairwiseKernel(0.3, metric="laplacian"),
    C(2.0) * k.PairwiseKernel(0.3, metric="rbf"),
    k.PairwiseKernel(0.3, "fixed", metric="rbf") * k.RBF(),
    k.PairwiseKernel(0.3, metric="poly") + k.RBF(),
]
USERS = [
    C(2.0) * Laplacian(),
    HalvedRBF(LENGTHS),
    C(2.0) * OwnTheta(),
    Laplacian() * k.RBF() + OwnWhite(0.2),
]


@pytest.mark.parametrize("block_size", ["auto", 19])
@pytest.mark.parametrize("kernel", COMPILED + USERS + DIFFERENCED, ids=str)
def test_every_kernel_gives_scikit_learns_model(kernel, block_size):
    X, y = table(50)
    X[-1] = X[0]
    models = pair(kernel, X, y, block_size, alpha=0.1, normalize_y=False)
    is_differenced = any(kernel is other for other in DIFFERENCED)
    assert_same_model(*models, table(9, seed=1)[0], 1e-4 if is_differenced else 1e-8)


@pytest.mark.parametrize("kernel", [COMPILED[-4], COMPILED[-10], USERS[-1]], ids=str)
def test_tiles_of_many_strips_give_the_same_model(kernel):
    assert_same_model(*pair(kernel, *table(700), 400, alpha=0.1), table(340, seed=1)[0])


def test_stock_kernels_are_fused_and_subclasses_are_not():
    X = np.zeros((1, 3))
    assert all(Covariance.of(kernel, X).is_compiled for kernel in COMPILED)
    assert not any(Covariance.of(kernel, X).is_compiled for kernel in USERS)


def expressions():
    leaves = st.sampled_from(
        [
            C(0.7),
            White(0.2),
            k.RBF(LENGTHS),
            k.Matern(),
            k.RationalQuadratic(),
            Laplacian(),
        ]
    )
    return st.recursive(
        leaves,
        lambda parts: (
            st.builds(k.Sum, parts, parts)
            | st.builds(k.Product, parts, parts)
            | st.builds(k.Exponentiation, parts, st.sampled_from([2, 3]))
        ),
        max_leaves=5,
    )


@given(expressions())
def test_derivative_products_equal_the_dense_tensor(kernel):
    X, v = table(30)
    products = Covariance.of(kernel, X).multiply_derivatives(X, slice(5, 22), v)
    dense = np.einsum("ijp,j->ip", kernel(X, eval_gradient=True)[1], v)
    close(products, dense[5:22], 1e-12)


@pytest.mark.parametrize("block_size", ["auto", 7])
def test_kernels_on_strings_work(block_size):
    r = np.random.default_rng(0)
    words = ["".join(r.choice(list("abcdefgh"), r.integers(1, 7))) for _ in range(30)]
    y = np.array([("a" in w) + 0.1 * r.normal() for w in words])
    kernel = C() * SharedLetters() + White(0.1)
    assert_same_model(*pair(kernel, words, y, block_size), ["abc", "h"])
    learned = GP(kernel, block_size=block_size).fit(words, y)
    assert learned.predict(["abc"])[0] > 0.8 > 0.2 > learned.predict(["bc"])[0]


def test_compiled_exponential_is_accurate_to_rounding():
    x = np.concatenate([[0.0], np.geomspace(1e-20, 699, 20001)])
    values = 2 * x
    _loops.matern_values(values, np.inf, 1.0)
    np.testing.assert_allclose(values, np.exp(-x), rtol=5e-16)


@pytest.mark.parametrize("nu", [0.5, 1.5, 2.5, np.inf])
def test_distant_points_give_zero_and_nan_stays_nan(nu):
    values = np.array([1e6, 1e300, np.inf, np.nan])
    _loops.matern_values(values, nu, 1.0)
    np.testing.assert_array_equal(values, [0, 0, 0, np.nan])


@pytest.mark.parametrize("alpha", [1e-5, 0.3, 1.0, 1e5])
def test_rational_quadratic_is_accurate_to_rounding_at_any_distance(alpha):
    r2 = np.concatenate([[0.0, np.inf, np.nan], np.geomspace(1e-30, 1e200, 20001)])
    expected = np.exp(-alpha * np.log1p(r2 / (2 * alpha)))
    _loops.rational_values(r2, alpha, 1.0)
    np.testing.assert_allclose(r2, expected, rtol=0, atol=5e-16)


def test_timestamps_cost_no_accuracy():
    r = np.random.default_rng(0)
    x = np.round(r.uniform(0, 10, (60, 1)) * 1024) / 1024  # The shift is then exact.
    kernel, y = k.RBF(0.7) + White(0.01), np.sin(x[:, 0])
    near, far = (GP(kernel, optimizer=None).fit(x + shift, y) for shift in (0, 1.7e9))
    close(far.predict(x + 1.7e9 + 0.25, True), near.predict(x + 0.25, True), 1e-13)
    close(far.predict_gradient(x + 1.7e9), near.predict_gradient(x), 1e-11)


@pytest.mark.parametrize("nu", [0.2, 1.0, 2.0, 3.5, 12.0, 20.5])
def test_materns_of_any_order_equal_the_bessel_function_to_rounding(nu):
    r = np.geomspace(1e-8, 1e8, 20001)[:, None]  # Beyond the tables at both ends.
    a = np.sqrt(2 * nu) * r[:, 0]
    expected = 2 ** (1 - nu) / gamma(nu) * a**nu * kv(nu, a)
    values = Covariance.of(k.Matern(nu=nu), r).cross(np.zeros((1, 1)), r)[0]
    # SciPy's own values scatter by about this much.
    np.testing.assert_allclose(values, expected, rtol=0, atol=2e-13)
    assert np.median(np.abs(values - expected)[expected > 0.1]) < 2e-15
    assert values.min() >= 0


@pytest.mark.parametrize("nu", [60.0, 1000.0])
def test_materns_of_high_order_equal_their_power_series(nu):
    r = np.linspace(0, 1.5, 200)[:, None]
    m = np.arange(1, 19)
    series = 1 + np.cumprod(-nu * r**2 / (2 * m * (nu - m)), axis=1).sum(axis=1)
    values = Covariance.of(k.Matern(nu=nu), r).cross(np.zeros((1, 1)), r)[0]
    np.testing.assert_allclose(values, series, rtol=0, atol=1e-14)
    model = GP(k.Matern(nu=nu), alpha=0.1, optimizer=None).fit(*table(50))
    below, above = (model.log_marginal_likelihood([h]) for h in (-1e-5, 1e-5))
    gradient = model.log_marginal_likelihood([0.0], eval_gradient=True)[1]
    np.testing.assert_allclose(gradient, (above - below) / 2e-5, rtol=1e-6)


class Counted(Laplacian):
    calls: ClassVar[list[bool]] = []

    def __call__(self, X, Y=None, eval_gradient=False):
        self.calls.append(eval_gradient)
        return super().__call__(X, Y, eval_gradient)


def test_a_users_kernel_is_called_once_for_a_small_gradient_or_spread():
    X, y = table(400)
    ours, theirs = pair(C(2.0) * OnColumns(Counted(), [0, 2]) + White(0.1), X, y)
    theta = ours.kernel_.theta + 0.1
    Counted.calls.clear()
    gradient = ours.log_marginal_likelihood(theta, eval_gradient=True)[1]
    ours.predict(X[:50], return_std=True)
    assert Counted.calls == [True, False]
    close(gradient, theirs.log_marginal_likelihood(theta, eval_gradient=True)[1])


def test_an_optimizer_without_gradients_asks_the_kernel_for_none():
    def optimizer(objective, theta, bounds):
        return theta, objective(theta, eval_gradient=False)

    Counted.calls.clear()
    GP(Counted(), alpha=0.1, optimizer=optimizer).fit(*table(30))
    assert Counted.calls
    assert not any(Counted.calls)


def test_cached_derivative_products_equal_the_dense_tensor():
    (X, v), kernel = table(30), USERS[-1]
    covariance = Covariance.of(kernel, X).with_cache(X)
    dense = np.einsum("ijp,j->ip", kernel(X, eval_gradient=True)[1], v)
    close(covariance.multiply_derivatives(X, slice(0, 30), v), dense, 1e-12)


@pytest.mark.parametrize(("m", "n", "d"), list(product([1, 5], [1, 7], [1, 3])))
def test_dot_products_are_right_for_one_row_or_feature(m, n, d):
    (A, _), (B, v), kernel = table(m, d), table(n, d, seed=1), k.DotProduct(0.7)
    covariance, W = Covariance.of(kernel, A), np.outer(np.arange(1.0, m + 1), v)
    close(covariance.cross(A, B), kernel(A, B), 1e-14)
    close(covariance.multiply(A, B, v[:, None])[:, 0], kernel(A, B) @ v, 1e-14)
    scaled = Covariance.of(C(2.0) * kernel, A).contract(A, B, W.__getitem__)
    close(scaled, 2 * np.array([np.sum(W * kernel(A, B)), 2 * 0.49 * W.sum()]), 1e-14)


@pytest.mark.parametrize(
    "kernel", [k.RBF(1e-150), k.RationalQuadratic(1e-150)], ids=str
)
def test_distances_that_overflow_add_nothing_to_a_gradient(kernel):
    X = np.array([[0.0, 0.0], [1e10, 1e10]])
    sums = Covariance.of(kernel, X).contract(X, None, np.ones((2, 2)).__getitem__)
    np.testing.assert_array_equal(sums, 0.0)


def test_a_users_kernel_is_called_once_for_each_point_of_a_one_tile_search():
    Counted.calls.clear()
    model = GP(Counted(), alpha=0.1, init="kernel", max_iter=2, block_size=700)
    model.fit(*table(700))
    assert sum(Counted.calls) <= 2 * len(model.history_)
