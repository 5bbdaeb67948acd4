"""Merged rows against dense algebra, and scikit-learn, on the rows as they were given."""

import pickle

import dask.array as da
import numpy as np
import pytest
from scipy.stats import norm
from sklearn.gaussian_process import kernels as k

from daskgp import DistributedExactGPRegressor as GP
from daskgp._common.equal_rows import equal_rows
from daskgp._gaussian.likelihood import Evaluation
from daskgp.kernels import OnColumns
from tests.gaussian.support import BASES, fixed, kriging
from tests.support import (
    C,
    Laplacian,
    SharedLetters,
    White,
    ard,
    assert_same_model,
    close,
    pair,
    table,
)

QUERIES = table(5, seed=1)[0]


class OwnWhite(White):
    """White noise that only its own code can evaluate."""


def repeated(n=70, targets=None):
    r = np.random.default_rng(0)
    X, y = table(30, targets=targets)
    rows = r.integers(30, size=n)
    return X[rows], y[rows] + 0.2 * r.normal(size=y[rows].shape)


def size(model):
    return len(model._posterior.alpha)


@pytest.mark.parametrize(
    "kernel",
    [
        ard(),
        k.RBF(),
        k.RBF() + C(0.3) * White(0.2) + White(0.1, "fixed"),
        (k.RBF() + White(0.1)) * k.DotProduct(),
        (k.Matern() + White(0.1)) ** 2,
        OnColumns(k.RBF() + White(0.1) * k.DotProduct(), [0]),
        Laplacian() * C() + OwnWhite(0.2),
    ],
    ids=str,
)
@pytest.mark.parametrize("block_size", [8, "auto"])
def test_merged_rows_give_scikit_learns_model(kernel, block_size):
    X, Y = repeated(targets=2)
    ours, theirs = pair(kernel, X, Y, block_size, alpha=0.01, normalize_y=True)
    assert size(ours) == len(np.unique(X, axis=0)) < 30
    assert_same_model(ours, theirs, np.vstack([QUERIES, X[:2]]))
    close(ours.L_.compute(), theirs.L_)
    close(ours.X_train_, X)
    close(ours.y_train_, theirs.y_train_)
    K, dK = kernel(X, eval_gradient=True)
    U = np.einsum("ijp,jt->tip", dK, theirs.alpha_)
    point = Evaluation(ours._posterior, ours._posterior.hyperparameters.covariance)
    information = sum(u.T @ np.linalg.solve(K + 0.01 * np.eye(70), u) for u in U) / 2
    close(point.curvature(), information)


def restricted_likelihood(theta, X, Y, noise):
    H, total = BASES["linear"](X), 0.0
    for y, own in zip(Y.T, noise.T, strict=True):
        K = ard().clone_with_theta(theta)(X) + np.diag(own)
        system = np.block([[K, H], [H.T, np.zeros((4, 4))]])
        y = np.append(y, np.zeros(4))
        constant = np.linalg.slogdet(system)[1] + (len(X) - 4) * np.log(2 * np.pi)
        total -= (y @ np.linalg.solve(system, y) + constant) / 2
    return total


def test_merging_combines_with_a_trend_known_noise_new_rows_and_saving(any_factor):
    X, Y = repeated(targets=2)
    noise = np.outer(1 + (np.arange(70) % 7 == 0), [0.1, 0.3])
    model, theta = fixed(trend="linear").fit(X[:60], Y[:60], noise[:60]), ard().theta
    model.partial_fit(X[60:63], Y[60:63], noise[60:63])
    model = pickle.loads(pickle.dumps(model)).partial_fit(X[63:], Y[63:], noise[63:])
    model = pickle.loads(pickle.dumps(model))
    assert size(model) < 50
    value, gradient = model.log_marginal_likelihood(theta, eval_gradient=True)
    close(value, restricted_likelihood(theta, X, Y, noise))
    close(model.log_marginal_likelihood_value_, value)
    above, below = (
        np.array([restricted_likelihood(t, X, Y, noise) for t in theta + h * np.eye(5)])
        for h in (1e-5, -1e-5)
    )
    close(gradient, (above - below) / 2e-5, 1e-6)
    mean, cov = model.predict(QUERIES, return_cov=True)
    held_out = np.array(model.loo_predict(return_std=True))
    for t, (y, own) in enumerate(zip(Y.T, noise.T, strict=True)):
        expected = kriging(ard(), X, y, QUERIES, own, "linear")
        close(mean[:, t], expected[0])
        close(cov[..., t], expected[1])
        for i in range(0, 70, 3):
            rest = np.arange(70) != i
            m, v = kriging(ard(), X[rest], y[rest], X[[i]], own[rest], "linear")
            close(held_out[:, i, t], [m[0], np.sqrt(v[0, 0] + own[i])])


def test_a_stream_of_repeats_keeps_the_factor_small():
    X, y = repeated(150)
    model = fixed().fit(X[:50], y[:50])
    for i in range(50, 150, 2):
        model.partial_fit(X[i : i + 2], y[i : i + 2])
        assert size(model) <= 1.25 * 30
    assert_same_model(model, pair(ard(), X, y)[1], QUERIES)


def test_repeats_that_together_fix_a_coefficient_predict_each_other():
    X, y = table(12, d=1)
    X = np.c_[np.vstack([X[:11], X[10]]), np.arange(12) >= 10]
    mean, std = fixed(ard(2), trend="linear").fit(X, y).loo_predict(return_std=True)
    close(mean[10:], y[:9:-1])
    close(std[10:] ** 2, [0.1, 0.1])


@pytest.mark.parametrize(
    "container", [list, lambda words: np.array(words, dtype=object)]
)
def test_equal_strings_are_merged(container):
    words, y = container(["ab", "bc", "ab", "de", "bc"]), np.arange(5.0)
    ours, theirs = pair(SharedLetters() + White(0.1), words, y)
    assert size(ours) == 3
    assert_same_model(ours, theirs, ["ad"])


def test_gaps_and_other_objects_are_never_equal():
    X = np.array([[1, np.nan], [1, 2], [1, np.nan], [0, 2], [1, 2]])
    assert [list(part) for part in equal_rows(X)] == [[0, 1, 2, 3], [0, 1, 2, 3, 1]]
    assert len(equal_rows(np.array([1, True, 1.0], dtype=object))[0]) == 3


def test_the_memory_guard_counts_distinct_rows():
    x = np.arange(1_000_000) % 10.0
    y = np.sin(x) + 0.5 * np.random.default_rng(0).normal(size=len(x))
    model = fixed(ard(1)).fit(da.from_array(x[:, None]), y)
    close(model.predict(x[:10, None]), np.sin(x[:10]), 0.01)


def test_the_search_on_merged_rows_reaches_the_dense_optimum():
    X, y = repeated(150)
    model = GP(ard()).fit(X, y)
    dense = pair(model.kernel_, X, y)[1]
    gradient = dense.log_marginal_likelihood(model.kernel_.theta, True)[1]
    np.testing.assert_allclose(gradient, 0, atol=0.02)


@pytest.mark.parametrize("options", [{"optimizer": None}, {"trend": "linear"}, {}])
def test_a_whole_weight_repeats_or_drops_its_row(options):
    X, Y = repeated(targets=2)
    weights, noise = np.arange(70) % 4, 0.01 * (X[:, 0] > 0)
    rows = np.repeat(np.arange(70), weights)
    weighted = GP(**options).fit(X, Y, noise, weights).partial_fit(X, Y, None, weights)
    copied = GP(**options).fit(X[rows], Y[rows], noise[rows])
    copied.partial_fit(X[rows], Y[rows]).partial_fit(X, Y, sample_weight=0)
    weighted = pickle.loads(pickle.dumps(weighted))
    close(weighted.predict(QUERIES, True), copied.predict(QUERIES, True), 1e-6)
    close(weighted.log_marginal_likelihood(), copied.log_marginal_likelihood(), 1e-6)
    assert len(weighted.X_train_) == len(weighted.loo_predict()) == 2 * 52


def test_a_weight_is_a_power_of_its_rows_density():
    X, y = repeated()
    weights = np.random.default_rng(0).uniform(0.1, 3, 70)
    model = fixed(alpha=0.01).fit(X, y, sample_weight=weights)
    theirs = pair(ard().k1, X, y, alpha=0.06 / weights)[1]
    close(model.alpha_, theirs.alpha_)
    close(model.L_.compute(), theirs.L_)
    ratios = weights * norm.logpdf(0, 0, 0.06**0.5) - norm.logpdf(
        0, 0, (0.06 / weights) ** 0.5
    )
    expected = theirs.log_marginal_likelihood_value_ + ratios.sum()
    close(model.log_marginal_likelihood_value_, expected)
    mean, std = model.loo_predict(return_std=True)
    rest = fixed(alpha=0.01).fit(X[1:], y[1:], sample_weight=weights[1:])
    close((mean[:1], std[:1]), rest.predict(X[:1], return_std=True))


@pytest.mark.parametrize("tiny", [1e-12, 1e-320])
def test_a_tiny_weight_hides_an_outlier(tiny):
    X, y = table(60)
    y[0], weights = 30.0, np.append(tiny, np.ones(59))
    model = GP().fit(X, y, sample_weight=weights)
    close(
        model.predict(QUERIES, True),
        GP().fit(X[1:], y[1:]).predict(QUERIES, True),
        1e-3,
    )


@pytest.mark.parametrize(
    "weights", [[1, -1, 1], [1, np.nan, 1], [0, 0, 0], [1, 1], 1e308, 1e-320]
)
def test_bad_weights_are_named(weights):
    with pytest.raises(ValueError, match="sample_weight"):
        GP().fit(*table(3), sample_weight=weights)


@pytest.mark.parametrize("unit", [1e-60, 1e60])
def test_repeats_are_learned_alike_in_extreme_units(unit):
    X, y = repeated()
    plain, scaled = (GP(normalize_y=False, alpha=0).fit(X, s * y) for s in (1, unit))
    close(scaled.noise_variance_ / unit**2, plain.noise_variance_, 1e-3)


def test_a_huge_weight_pins_its_row_and_leaves_the_noise_as_it_was():
    X, y = table(60)
    model = GP().fit(X, y, sample_weight=np.append(1e12, np.ones(59)))
    close(model.predict(X[:1]), y[:1], 1e-6)
    close(model.noise_variance_, GP().fit(X, y).noise_variance_, 0.2)
