"""The search by estimates ends where the exact one does, at an exact model."""

import json
import weakref

import numpy as np
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF

from daskgp import DistributedExactGPRegressor as GP
from daskgp import plan
from daskgp._gaussian import estimate
from daskgp._selection import blocks
from daskgp.linalg._tiled import TiledFactor
from tests.support import C, Laplacian, White, ard, close

N, TOL = 520, 0.3


def table(n, targets=None):
    r = np.random.default_rng(0)
    X = r.normal(size=(n, 3))
    y = np.sin(2 * X[:, 0]) * np.cos(X[:, 1]) + np.sin(3 * X[:, 2])
    if targets:
        return X, y[:, None] + 0.2 * r.normal(size=(n, targets))
    return X, y + 0.2 * r.normal(size=n)


@pytest.fixture(autouse=True)
def small_thresholds(monkeypatch):
    monkeypatch.setattr(estimate, "_ROUNDED_ROWS", 300)
    monkeypatch.setattr(estimate, "_SAMPLED_ROWS", 200)
    monkeypatch.setattr(blocks, "_HALVED_ROWS", 512)


def full(model):
    return [entry for entry in model.history_ if entry["stage"] == "full"]


def fitted(X, y, kernel=None, fit=None, **options):
    model = GP(kernel or ard(), **{"tol": TOL, "block_size": 200} | options)
    return model.fit(X, y, **fit or {})


def test_estimates_lead_to_an_exact_model(any_backend):
    X, y = table(N)
    model = fitted(X, y)
    theirs = GaussianProcessRegressor(model.kernel_, optimizer=None).fit(X, y)
    *steps, last = full(model)
    assert steps
    assert not any(step["exact"] for step in steps)
    for step in steps:
        expected = theirs.log_marginal_likelihood(step["theta"])
        assert step["likelihood"] == pytest.approx(expected, abs=TOL / 6)
    assert last["exact"]
    assert last["likelihood"] == model.log_marginal_likelihood_value_
    close(last["likelihood"], theirs.log_marginal_likelihood_value_)
    close(model.alpha_, theirs.alpha_)
    close(model.predict(X[:9], return_std=True), theirs.predict(X[:9], True))
    theta = model.kernel_.theta + 0.1
    gradients = (m.log_marginal_likelihood(theta, True)[1] for m in (model, theirs))
    close(*gradients)


def with_repeats():
    X, Y = table(N, targets=2)
    return {"X": np.vstack([X, X[:100]]), "y": np.append(Y[:, 0], Y[:100, 1])}


def with_noise_by_target():
    X, y = table(N, targets=2)
    known = np.outer(np.linspace(0.001, 0.01, N), [1, 3])
    return {"X": X, "y": y, "fit": {"noise_variance": known}}


CASES = {
    "plain": dict,
    "targets": lambda: {"y": table(N, targets=3)[1], "normalize_y": True},
    "noise by target": with_noise_by_target,
    "trend": lambda: {"trend": "linear"},
    "prior": lambda: {"log_prior": lambda theta: -20 * np.sum(theta**2)},
    "repeats": with_repeats,
    "own kernel": lambda: {"kernel": C(1.0) * Laplacian() + White(0.1)},
}


@pytest.mark.parametrize("case", CASES)
def test_the_optimum_is_the_exact_search_s(case, monkeypatch):
    options = dict(zip("Xy", table(N), strict=True)) | CASES[case]()
    model = fitted(**options)
    assert not full(model)[0]["exact"]
    monkeypatch.setattr(estimate, "_SAMPLED_ROWS", np.inf)
    best = fitted(**options | {"kernel": model.kernel_, "init": "kernel", "tol": 1e-3})
    assert all(step["exact"] for step in full(best))
    gain = full(best)[-1]["likelihood"] - full(model)[-1]["likelihood"]
    assert -1e-6 < gain < 3 * TOL


@pytest.mark.parametrize("outside", [-np.inf, -1e9])
def test_the_search_ends_within_the_prior_s_support(outside):
    X, y = table(N)
    kernel = fitted(X, y, tol=1e-3).kernel_
    wall = kernel.theta[-1] - 0.05
    kernel.theta = np.append(kernel.theta[:-1], wall - 0.02)
    model = fitted(
        X, y, kernel, init="kernel", log_prior=lambda t: outside if t[-1] > wall else 0
    )
    assert model.kernel_.theta[-1] <= wall


def test_the_search_is_deterministic():
    first, second = (fitted(*table(N)) for _ in range(2))
    assert np.array_equal(first.kernel_.theta, second.kernel_.theta)


def test_a_tight_tolerance_ends_with_exact_gradients():
    model = fitted(*table(N), tol=1e-8)
    assert not full(model)[0]["exact"]
    gradient = model.log_marginal_likelihood(model.kernel_.theta, True)[1]
    assert np.abs(gradient).max() < 0.01


def test_noise_free_data_gives_float32_up():
    X = np.sort(np.random.default_rng(0).uniform(0, 10, N))[:, None]
    model = GP(tol=TOL).fit(X, np.sin(X[:, 0]))
    assert all(step["exact"] for step in full(model))
    close(model.predict(X + 0.01), np.sin(X[:, 0] + 0.01), 1e-3)


def test_copied_rows_cost_one_exact_factor(monkeypatch):
    X, y = table(N)
    X, y = np.vstack([X, X[:20]]), np.append(y, y[:20])
    made = watch_factors(monkeypatch)
    model = fitted(X, y)
    assert [dtype for dtype, _ in made].count(np.float64) == 1
    close(model.history_[-1]["theta"], model.kernel_.theta)
    theirs = GaussianProcessRegressor(model.kernel_, optimizer=None).fit(X, y)
    close(model.log_marginal_likelihood_value_, theirs.log_marginal_likelihood_value_)


def watch_factors(monkeypatch):
    """Record each whole factor's type, and how many others are held when it is made."""
    made, alive, make = [], weakref.WeakSet(), TiledFactor.__init__

    def watched(self, solver, backend, X, triangle, *rest):
        if len(X) >= N:
            made.append((triangle.dtype, len(alive)))
            alive.add(self)
        make(self, solver, backend, X, triangle, *rest)

    monkeypatch.setattr(TiledFactor, "__init__", watched)
    return made


@pytest.mark.parametrize("options", [{}, {"tol": 1e-6}, {"max_iter": 0}])
def test_a_large_search_holds_one_factor(options, monkeypatch):
    monkeypatch.setattr(estimate, "_SPARE_BYTES", 0)
    made = watch_factors(monkeypatch)
    model = fitted(*table(N), **options)
    assert {held for _, held in made} == {0}
    count = len(made)
    model.predict(table(5)[0], return_std=True)
    assert len(made) == count


@pytest.mark.parametrize("tol", [1.0, 0.1, 1e-2, 1e-3, 1e-4])
def test_the_probes_are_small_beside_a_large_factor_at_any_tolerance(tol):
    n, small = 100_000, fitted(*table(9), optimizer=None)._posterior
    data = small.data.subset(np.zeros(n, int))
    likelihood = estimate.SearchLikelihood(data, small.hyperparameters, small.solver)
    m = likelihood.within(tol).n_probes
    assert m > 0 or tol < 0.1
    assert 8 * n * m < 0.01 * 4 * n**2


def test_the_plan_has_one_large_factor():
    sizes = plan(30_000, 8)
    assert 1 < (sizes.memory + sizes.disk) / (4 * 30_000**2) < 1.25


def test_a_checkpoint_keeps_which_values_are_estimates(tmp_path):
    path = tmp_path / "search.json"
    first = fitted(*table(N), checkpoint=path, init="kernel", max_iter=2)
    saved = json.loads(path.read_text())["history"]
    assert [e["exact"] for e in saved] == [e["exact"] for e in first.history_]
    resumed = fitted(*table(N), checkpoint=path, init="kernel")
    assert not resumed.history_[0]["exact"]
    assert resumed.log_marginal_likelihood_value_ == pytest.approx(
        fitted(*table(N)).log_marginal_likelihood_value_, abs=3 * TOL
    )


def test_a_finished_checkpoint_gives_the_same_model_from_one_factor(
    tmp_path, monkeypatch
):
    first = fitted(*table(N), checkpoint=tmp_path / "search.json")
    made = watch_factors(monkeypatch)
    again = fitted(*table(N), checkpoint=tmp_path / "search.json")
    close(again.kernel_.theta, first.kernel_.theta)
    assert len(made) == 1


def test_hopeless_values_of_the_user_s_are_not_tried_on_all_the_rows(monkeypatch):
    made = watch_factors(monkeypatch)
    fitted(*table(N), C(1.0) * RBF(np.full(3, 1e-3)) + White(1.0), max_iter=0)
    assert len(made) == 1
