"""Optima that a climb from the data's spread misses, in several sizes, seeds and units."""

import numpy as np
import pytest
import scipy.signal
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as k

from daskgp import DistributedExactGPRegressor as GP
from daskgp._selection import optimizer
from daskgp._selection.periodogram import likely_periods
from daskgp._selection.profile import _diagonal, _grid, _tridiagonal
from daskgp.kernels import AutoMatern, OnColumns, Periodic
from daskgp.linalg._tiled import TiledSolver
from tests.support import C, White, close

VARIED = pytest.mark.parametrize(
    ("n", "seed", "unit"), [(120, 0, 1.0), (250, 1, 86400.0), (480, 2, 1e-3)]
)


def rmse(a, b):
    return np.sqrt(np.mean((a - b) ** 2))


def data(n, d=3, seed=0):
    r = np.random.default_rng(seed)
    X = r.uniform(size=(n, d))
    clean = np.sin(6 * X[:, 0]) + X[:, 1] ** 2
    return X, clean + 0.1 * r.normal(size=n), clean


@VARIED
def test_seasons_on_a_trend_are_not_taken_for_noise(n, seed, unit):
    r, years = np.random.default_rng(seed), np.arange(n) / 12
    y = 315 + years + 0.012 * years**2 + 3 * np.sin(2 * np.pi * years)
    X, y = unit * (1958 + years[:, None]), unit * (y + 0.3 * r.normal(size=n))
    told = GP(AutoMatern(length_scale=unit), init="kernel").fit(X, y)
    model = GP().fit(X, y)
    assert model.noise_variance_ < (0.4 * unit) ** 2
    assert (
        model.log_marginal_likelihood_value_ > told.log_marginal_likelihood_value_ - 0.1
    )


@VARIED
@pytest.mark.parametrize("n_others", [0, 4])
def test_a_signal_far_finer_than_the_range_is_found(n, seed, unit, n_others):
    r, t = np.random.default_rng(seed), np.arange(n)
    X = unit * np.column_stack([r.uniform(size=(n, n_others)), t])
    clean = np.sin(2 * np.pi * t / 7)
    model = GP().fit(X, clean + 0.1 * r.normal(size=n))
    assert rmse(model.predict(X), clean) < 0.12


@pytest.mark.parametrize("seed", range(6))
def test_an_unknown_period_is_found(seed):
    r, unit = np.random.default_rng(seed), [1.0, 0.01, 24.0][seed % 3]
    x = r.uniform(0, 30, [160, 60, 700][seed // 2])
    y = np.sin(2 * np.pi * x / 5) + 0.25 * r.normal(size=len(x))
    model = GP(1.0 * Periodic() + White()).fit(unit * x[:, None], y)
    assert model.kernel_.k1.k2.periodicity == pytest.approx(5 * unit, rel=0.02)


def test_each_term_finds_a_period_of_its_own_beside_a_trend():
    r = np.random.default_rng(0)
    X = np.column_stack([r.uniform(size=200), r.uniform(0, 200, 200)])
    waves = np.sin(2 * np.pi * X[:, 1:] / [7, 30.4]).sum(axis=1)
    seasons = OnColumns(C() * k.ExpSineSquared() + C() * k.ExpSineSquared(), 1)
    y = waves + 0.1 * X[:, 1] + 0.2 * r.normal(size=200)
    terms = GP(seasons + White(), trend="linear").fit(X, y).kernel_.k1.kernel
    found = sorted([terms.k1.k2.periodicity, terms.k2.k2.periodicity])
    assert found == pytest.approx([7, 30.4], rel=0.01)


def test_the_first_period_is_the_peak_of_scipys_periodogram():
    r = np.random.default_rng(0)
    t = np.append(r.uniform(0, 40, 60), r.uniform(70, 100, 40))
    y = np.sin(t / 0.9) + 0.8 * np.sin(t / 2.1) + r.normal(size=100)
    periods = np.geomspace(2, 50, 5000)
    power = scipy.signal.lombscargle(t, y - y.mean(), 2 * np.pi / periods)
    found = likely_periods(y[:, None], t, 0.5, 50.0)[0]
    assert found == pytest.approx(periods[power.argmax()], rel=0.005)


def test_the_profile_is_the_likelihood_at_the_best_amplitude():
    X, y, clean = data(40)
    Y, ratios = np.column_stack([y, clean]), np.array([1e-4, 0.1, 3.0])
    T = _tridiagonal(k.RBF(0.4)(X), Y)
    for value, a, s in _grid(T, ratios, 0.0, True, True):
        dense = GaussianProcessRegressor(C(a) * k.RBF(0.4) + White(s), alpha=0.0)
        dense.set_params(optimizer=None).fit(X, Y)
        exact, slope = dense.log_marginal_likelihood(dense.kernel_.theta, True)
        close(value - 40 * np.log(2 * np.pi), exact, 1e-6)
        assert slope[0] + slope[2] == pytest.approx(0, abs=1e-5)


def test_the_profile_of_a_kernel_with_no_amplitude_or_noise_is_its_likelihood():
    X, y, clean = data(40)
    Y, K = np.column_stack([y, clean]), k.RBF(0.4)(X)
    values = [
        _grid(_diagonal(M, Y, 0.1), np.ones(1), 0.1, False, False)[0, 0]
        for M in (-K, K)
    ]
    dense = GaussianProcessRegressor(k.RBF(0.4), alpha=0.1, optimizer=None).fit(X, Y)
    assert values[0] == -np.inf
    close(values[1] - 40 * np.log(2 * np.pi), dense.log_marginal_likelihood_value_)


def branin(X):
    u, v = 15 * X[:, 0] - 5, 15 * X[:, 1]
    return (v - 0.1292 * u**2 + 1.5915 * u - 6) ** 2 + 9.602 * np.cos(u) + 10


@pytest.mark.parametrize(("n", "seed", "unit"), [(60, 1, 1.0), (300, 2, 1e4)])
def test_a_warm_start_leaves_a_degenerate_fit(n, seed, unit):
    X = np.random.default_rng(seed).random((n + 40, 2))
    X, y = unit * X, branin(X)
    model = GP(AutoMatern(length_scale=[1e-5 * unit] * 2), init="kernel", max_iter=0)
    stuck = model.set_params(warm_start=True).fit(X[:5], y[:5]).kernel_.theta
    model.set_params(kernel=None, init="auto")
    close(model.fit(X[:n], y[:n]).kernel_.theta, stuck)
    model.set_params(max_iter=None).fit(X[:n], y[:n])
    assert model.score(X[n:], y[n:]) > 0.999


@pytest.mark.parametrize("n", [100, 700])
def test_a_good_warm_start_is_the_only_climb(n, monkeypatch):
    X, y, _ = data(n)
    model, sizes, build = GP(warm_start=True).fit(X, y), [], TiledSolver.factorise
    monkeypatch.setattr(
        TiledSolver,
        "factorise",
        lambda solver, K: sizes.append(len(K.X)) or build(solver, K),
    )
    model.fit(X, y)
    assert sizes in ([n], [n, n])


@VARIED
@pytest.mark.parametrize("fill", [1e20, -9.97e36])
def test_a_fill_value_does_not_hide_its_feature(n, seed, unit, fill):
    X, y, clean = data(n + 100, seed=seed)
    X *= unit
    X[3, 0] = fill
    assert rmse(GP().fit(X[:n], y[:n]).predict(X[n:]), clean[n:]) < 0.08


@pytest.mark.parametrize(("n", "d"), [(30, 300), (15, 200)])
def test_a_step_with_many_features_takes_few_solves(n, d, monkeypatch):
    solves, solve = [], optimizer.dposv
    monkeypatch.setattr(optimizer, "dposv", lambda *a: solves.append(1) or solve(*a))
    model = GP().fit(*data(n, d)[:2])
    assert len(solves) < d / 5 * len(model.history_)


def test_a_prior_that_rules_out_the_scans_peaks_leaves_the_kernels_own_start():
    X, y, _ = data(60)
    start = GP(optimizer=None).fit(X, y).kernel_.theta

    def log_prior(theta):
        return 0.0 if np.abs(theta - start).max() < 0.01 else -np.inf

    close(GP(log_prior=log_prior).fit(X, y).kernel_.theta, start, 0.011)


@pytest.mark.parametrize("seed", range(4))
def test_features_that_matter_only_together_are_found_among_many(seed):
    r = np.random.default_rng(seed)
    X = r.uniform(-1, 1, (220, 25))
    y = X[:, 0] * X[:, 1] + X[:, 2] * X[:, 3] + 0.02 * r.normal(size=220)
    assert GP().fit(X[:160], y[:160]).score(X[160:], y[160:]) > 0.95


@pytest.mark.parametrize("fill", [1e300, -1.7e308])
def test_a_fill_value_that_overflows_is_refused_by_feature(fill):
    X = np.random.default_rng(0).uniform(size=(50, 3))
    X[3, 1] = fill
    with pytest.raises(ValueError, match=r"Feature 1 .* fill value"):
        GP().fit(X, X[:, 0])
