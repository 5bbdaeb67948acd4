import warnings

import dask
import numpy as np
import pytest
import scipy.optimize
from hypothesis import given
from hypothesis import strategies as st
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as k
from sklearn.metrics import r2_score

from daskgp import DistributedExactGPRegressor as GP
from daskgp import Subsets
from daskgp._selection.blocks import local_blocks
from daskgp._selection.optimizer import _maximise_quadratic
from daskgp._selection.subsets import draw_subsets, extrapolate
from daskgp.linalg._tiled import TiledSolver
from tests.support import CLEAN_SINE, SINE_GRID, C, White, ard, close, sine, table

UNITS = [(86400, 1, 0), (1e-4, 1, 0), (1, 1e4, 0), (1, 1e-4, 0), (1, 1, 1000)]


def test_the_default_learns_the_signal_and_the_noise():
    model = GP().fit(*sine())
    assert model.score(SINE_GRID, CLEAN_SINE) > 0.99
    assert model.noise_variance_ == pytest.approx(0.01, rel=0.3)


@pytest.mark.parametrize(
    ("x_unit", "y_unit", "shift"), [*UNITS, (1e-30, 1e-100, 0), (1e30, 1e100, 0)]
)
def test_default_predictions_follow_the_units(x_unit, y_unit, shift):
    X, y = sine()
    base, model = GP().fit(X, y), GP().fit(X * x_unit, y * y_unit + shift)
    mean, std = model.predict(SINE_GRID * x_unit, return_std=True)
    close(((mean - shift) / y_unit, std / y_unit), base.predict(SINE_GRID, True), 1e-4)
    close(model.kernel_.length_scale, base.kernel_.length_scale * x_unit, 1e-3)
    close(model.noise_variance_, base.noise_variance_ * y_unit**2, 1e-3)


@pytest.mark.parametrize(
    ("units", "bound"),
    list(
        zip(
            UNITS,
            ["length_scale", None, "constant_value", "noise_level", "constant_value"],
            strict=True,
        )
    ),
)
def test_a_users_kernel_fits_within_its_bounds_or_names_one(units, bound):
    (X, y), (x_unit, y_unit, shift) = sine(), units
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = GP(C() * k.RBF() + White()).fit(X * x_unit, y * y_unit + shift)
    messages = [str(w.message) for w in caught if w.category is ConvergenceWarning]
    assert any(f"{bound}_bounds" in m for m in messages) if bound else not caught
    assert all(w.filename == __file__ for w in caught)
    if y_unit == 1:
        assert r2_score(CLEAN_SINE + shift, model.predict(SINE_GRID * x_unit)) > 0.95


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("init", ["auto", "kernel"])
def test_the_search_backs_off_from_an_indefinite_step(init):
    x = np.linspace(0, 1, 40)
    model = GP(C() * k.RBF(), normalize_y=True, init=init).fit(x[:, None], x)
    assert model.log_marginal_likelihood_value_ > 370


def test_noise_is_learned_from_repeated_rows():
    x = np.repeat(np.arange(5.0), 2)
    model = GP().fit(x[:, None], x + np.tile([0.1, -0.1], 5))
    assert 0.005 < model.noise_variance_ < 0.03
    assert model.predict([[2.0]], return_std=True)[1] > 0.08


@pytest.fixture(scope="module")
def optimum():
    X, y = table(700)
    model = GaussianProcessRegressor(ard(), normalize_y=True)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        return X, y, model.fit(X, y).log_marginal_likelihood_value_


@pytest.mark.parametrize(
    "init", ["auto", "local", "subsets", "kernel", Subsets(2, 2, 0.2, 0.4)]
)
def test_every_start_reaches_scikit_learns_optimum(optimum, init):
    X, y, best = optimum
    model = GP(init=init, random_state=0).fit(X, y)
    assert model.log_marginal_likelihood_value_ > best - 0.1
    exact = GaussianProcessRegressor(
        model.kernel_, optimizer=None, normalize_y=True
    ).fit(X, y)
    close(model.log_marginal_likelihood_value_, exact.log_marginal_likelihood_value_)
    close(model.predict(X[:9], True), exact.predict(X[:9], True))


@pytest.mark.parametrize("options", [{"init": "subsets"}, {"n_restarts_optimizer": 2}])
def test_equal_seeds_give_equal_results_wherever_they_run(cluster, options):
    X, y = table(2100, d=2)
    model = GP(random_state=3, block_size=700, max_iter=1, **options)
    with dask.config.set(num_workers=2):
        first, second = (model.fit(X, y).kernel_.theta for _ in range(2))
    np.testing.assert_array_equal(first, second)
    with cluster.as_current():
        close(model.fit(X, y).kernel_.theta, first, 1e-6)


def test_the_budget_counts_steps_and_no_point_is_factorised_twice(monkeypatch):
    X, y = table(300)
    assert GP(ard(), init="kernel", max_iter=0).fit(
        X, y
    ).kernel_.theta == pytest.approx(ard().theta)
    built, build = [], TiledSolver.factorise
    monkeypatch.setattr(
        TiledSolver,
        "factorise",
        lambda *args: built.append(build(*args)) or built[-1],
    )
    model = GP(ard(), init="kernel", max_iter=3).fit(X, y)
    model.predict(X, return_std=True)
    assert len({factor.log_determinant for factor in built}) == len(built)
    assert model.n_iter_ == 3
    values = [step["likelihood"] for step in model.history_]
    assert len(values) == 4
    assert values == sorted(values)
    assert values[-1] == model.log_marginal_likelihood_value_


def test_tol_is_in_nats():
    X, y = table(300)
    loose, strict = (GP(init="kernel", tol=tol).fit(X, y) for tol in (0.2, 1e-8))
    assert loose.n_iter_ < strict.n_iter_
    assert (
        0
        < strict.log_marginal_likelihood_value_ - loose.log_marginal_likelihood_value_
        < 1
    )


def test_history_lists_each_stage():
    model = GP().fit(*table(1100))
    stages = list(
        dict.fromkeys((step["stage"], step["rows"]) for step in model.history_)
    )
    assert stages[0] == ("local", 138)
    assert stages[-1] == ("full", 1100)
    last = model.history_[-1]
    assert set(last) == {"stage", "rows", "theta", "likelihood", "exact", "seconds"}
    close(last["theta"], model.kernel_.theta)
    assert 0 < model.history_[0]["seconds"] < last["seconds"]


def test_history_ends_with_a_callable_optimizers_result():
    def first_of_two(loss, theta, bounds):
        value = loss(theta, False)
        loss(theta + 1, False)
        return theta, value

    model = GP(optimizer=first_of_two).fit(*table(40))
    close(model.history_[-1]["theta"], model.kernel_.theta)


def test_a_warm_start_continues_from_the_learned_kernel():
    X, y = table(300)
    model = GP(init="kernel", max_iter=2, warm_start=True).fit(X, y)
    theta, value = model.kernel_.theta, model.log_marginal_likelihood_value_
    model.set_params(init="auto").fit(X, y)
    close(model.history_[0]["theta"], theta)
    assert model.log_marginal_likelihood_value_ > value
    with pytest.raises(ValueError, match="warm_start"):
        model.fit(X[:, :2], y)


@pytest.mark.parametrize("init", ["auto", "subsets"])
def test_a_period_longer_than_the_blocks_is_kept(init):
    r = np.random.default_rng(0)
    x = r.uniform(0, 100, 1200)
    y = np.sign(np.sin(2 * np.pi * x / 31)) + 0.3 * r.normal(size=1200)
    kernel = C() * k.ExpSineSquared(0.5, 31.2) + White(0.1)
    model = GP(kernel, init=init, random_state=0).fit(x[:, None], y)
    assert model.kernel_.k1.k2.periodicity == pytest.approx(31, abs=0.3)


def awkward(kind):
    r = np.random.default_rng(0)
    X, y = table(400)
    match kind:
        case "irrelevant and constant columns":
            return np.column_stack([X, r.normal(size=400), np.full(400, 7.0)]), y
        case "no noise":
            return table(400, d=2, noise=0.0)
        case "no noise and linear":
            return X, X @ [1.0, 2.0, 0.0]
        case "repeated rows":
            return np.vstack([X[:200]] * 2), np.tile(y[:200], 2)
        case "one-hot columns":
            group = r.integers(5, size=400)
            return np.column_stack([X, np.eye(5)[group]]), y + group % 2
        case "100 features":
            return table(400, d=100)
        case "fewer rows than features":
            X = r.normal(size=(40, 1)) + 0.3 * r.normal(size=(40, 60))
            return X, X.mean(axis=1)


@pytest.mark.parametrize(
    "kind",
    [
        "irrelevant and constant columns",
        "no noise",
        "no noise and linear",
        "repeated rows",
        "one-hot columns",
        "100 features",
        "fewer rows than features",
    ],
)
def test_awkward_data_fits_with_no_warning(kind):
    X, y = awkward(kind)
    test = np.arange(len(y)) % 5 == 0
    assert GP().fit(X[~test], y[~test]).score(X[test], y[test]) > 0.85


def test_harmless_bounds_of_a_users_kernel_draw_no_warning():
    X, y = table(150, noise=0.0)
    model = GP(C() * k.RBF([1.0] * 3, (1e-2, 1e3)) + White()).fit(X, y)
    assert model.kernel_.k1.k2.length_scale[1] == pytest.approx(1e3)
    assert model.kernel_.k2.noise_level == pytest.approx(1e-5)


def test_a_search_with_no_feasible_start_gets_jitter_and_goes_on():
    x = np.repeat(np.linspace(0, 5, 20), 3)
    with pytest.warns(RuntimeWarning, match="jitter_"):
        model = GP(k.Matern(0.1), alpha=0.0).fit(x[:, None], np.sin(x))
    assert model.kernel_.length_scale > 1


def test_a_callable_optimizer_has_scikit_learns_contract():
    starts = []

    def optimizer(objective, theta, bounds):
        starts.append(theta)
        assert objective(theta, eval_gradient=False) == objective(theta)[0]
        return lbfgs(objective, theta, bounds)

    options = {"optimizer": optimizer, "n_restarts_optimizer": 1, "random_state": 0}
    ours = GP(ard(1), **options).fit(*sine())
    theirs = GaussianProcessRegressor(ard(1), **options).fit(*sine())
    close(starts[:2], starts[2:])
    close(ours.kernel_.theta, theirs.kernel_.theta, 1e-4)


@pytest.mark.parametrize("n", [60, 700])
def test_a_prior_gives_the_map_estimate(n):
    X, y = table(n, d=1)

    def log_prior(theta):
        return -0.5 * ((theta[1] - np.log(0.2)) / 0.1) ** 2

    model = GP(ard(1), log_prior=log_prior, tol=1e-7).fit(X, y)
    dense = GaussianProcessRegressor(ard(1), optimizer=None).fit(X, y)
    theta = model.kernel_.theta
    value, gradient = dense.log_marginal_likelihood(theta, eval_gradient=True)
    assert gradient[1] > 5
    gradient[1] -= (theta[1] - np.log(0.2)) / 0.01
    np.testing.assert_allclose(gradient, 0, atol=0.02)
    close(model.log_marginal_likelihood_value_, value)


@given(st.integers(1, 8), st.integers(0, 999))
def test_the_step_is_the_best_within_its_box(p, seed):
    r = np.random.default_rng(seed)
    A, b = r.normal(size=(p + 2, p)), 3 * r.normal(size=p + 2)
    low, high = -r.uniform(size=p) * r.integers(2, size=p), r.uniform(size=p)
    expected = scipy.optimize.lsq_linear(A, b, (low, high), method="bvls").x
    np.testing.assert_allclose(
        _maximise_quadratic(A.T @ A, A.T @ b, low, high), expected, atol=1e-6
    )


def test_local_blocks_are_even_runs_of_neighbours():
    x = np.random.default_rng(0).permutation(103).astype(float)
    blocks = local_blocks(np.column_stack([x, 0.5 * x]), 3)
    assert sorted(np.concatenate(blocks)) == list(range(103))
    assert {len(rows) for rows in blocks} == {12, 13}
    assert all(np.ptp(x[rows]) == len(rows) - 1 for rows in blocks)


def test_subsets_repeat_no_row_and_follow_a_power_law():
    subsets = draw_subsets(50_000, Subsets(3, 2), np.random.RandomState(0))
    assert [len(set(rows)) for rows in subsets] == [6000, 6000, 3500, 3500, 1000, 1000]
    sizes = np.array([100, 200, 400])
    thetas = np.log(np.column_stack([3 * sizes**-0.2, np.full(3, 5.0)]))
    close(np.exp(extrapolate(sizes, thetas, 10_000)), [3 * 10_000**-0.2, 5.0])
    with pytest.raises(ValueError, match="k1 <= k2"):
        Subsets(k1=0.5, k2=0.2)


@pytest.mark.parametrize("kind", ["two sessions a year apart", "a sentinel value"])
def test_gaps_and_outliers_in_a_feature_do_not_hide_the_signal(kind):
    r = np.random.default_rng(0)
    t = r.uniform(0, 300, 400)
    y = np.sin(t / 10) + 0.1 * r.normal(size=400)
    if kind == "a sentinel value":
        t[0] = 2**31 - 1
    else:
        t += 1.7e9 + 365 * 86400 * (np.arange(400) % 2)
    assert GP().fit(t[:300, None], y[:300]).score(t[300:, None], y[300:]) > 0.95


def test_a_steep_trend_does_not_hide_the_signal():
    X, y = sine()
    model = GP(trend="linear").fit(X, y + 1e4 * X[:, 0])
    assert model.noise_variance_ == pytest.approx(0.01, rel=0.3)


@pytest.mark.parametrize("size", [200.0, 300.0])
def test_a_row_known_to_be_wild_does_not_hide_the_signal(size):
    (X, y), noise = sine(), np.full(60, 0.01)
    y[5], noise[5] = size, size**2
    assert GP().fit(X, y, noise_variance=noise).score(SINE_GRID, CLEAN_SINE) > 0.98


def test_constant_targets_and_single_rows_teach_nothing():
    X, y = sine()
    both = GP().fit(X, np.column_stack([y, np.ones((60, 3))]))
    close(both.noise_variance_[0], GP().fit(X, y).noise_variance_, 1e-3)
    assert GP().fit(X[:1], y[:1]).predict([[100.0]], return_std=True)[1] > 0.3


def test_a_warm_start_refuses_a_rearranged_kernel():
    model = GP(C() * k.RBF() + White(), warm_start=True).fit(*sine())
    with pytest.raises(ValueError, match="warm_start"):
        model.set_params(kernel=White() + C() * k.RBF()).fit(*sine())


def copied(n, n_copies):
    X, y = table(n, noise=0.3)
    rows = np.arange(n + n_copies) % n
    return X[rows], y[rows]


@pytest.mark.parametrize("init", ["auto", "subsets"])
@pytest.mark.parametrize("rows", [(100, 200), (300, 300)])
def test_copied_rows_do_not_drive_the_noise_to_zero(rows, init):
    model = GP(init=init, random_state=0).fit(*copied(*rows))
    assert 0.02 < model.noise_variance_ < 0.15


@pytest.mark.parametrize("rows", [(100, 200), (300, 300)])
def test_warm_starts_count_copies_once(rows):
    model = GP(warm_start=True)
    first, *later = (model.fit(*copied(*rows)).noise_variance_ for _ in range(4))
    assert later == pytest.approx([first] * 3, rel=0.15)


def test_a_resumed_search_counts_copies_once(tmp_path):
    X, y = copied(300, 300)
    GP(checkpoint=tmp_path / "search.json", max_iter=0).fit(X, y)
    resumed = GP(checkpoint=tmp_path / "search.json").fit(X, y)
    assert resumed.noise_variance_ == pytest.approx(
        GP().fit(X, y).noise_variance_, 0.15
    )


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_the_kernels_own_start_follows_copies_as_scikit_learn_does():
    X, y = copied(60, 60)
    ours = GP(ard(), init="kernel", warm_start=True).fit(X, y).fit(X, y)
    theirs = GaussianProcessRegressor(ard()).fit(X, y)
    close(ours.noise_variance_, theirs.kernel_.k2.noise_level, 1e-3)
    assert ours.noise_variance_ < 1e-4


def lbfgs(objective, theta, bounds):
    result = scipy.optimize.minimize(objective, theta, jac=True, bounds=bounds)
    return result.x, result.fun


@pytest.mark.parametrize("optimizer", ["fmin_l_bfgs_b", lbfgs])
def test_detail_that_subsets_take_for_noise_is_found_among_copies(optimizer):
    r = np.random.default_rng(0)
    X = r.uniform(0, 5, (400, 2))
    y = X.sum(axis=1) + np.sin(3 * X).prod(axis=1) + 0.01 * r.normal(size=400)
    X, y = np.vstack([X, X[:5]]), np.append(y, y[:5])
    model = GP(init=Subsets(2, 2, 0.06, 0.08), optimizer=optimizer, random_state=0)
    best = GP().fit(X, y).log_marginal_likelihood_value_
    assert model.fit(X, y).log_marginal_likelihood_value_ > best - 1


def test_a_second_climb_wins_back_a_feature_that_the_start_ignored(monkeypatch):
    r = np.random.default_rng(0)
    x, z = (axis.ravel() for axis in np.meshgrid(*[np.linspace(0, 1, 18)] * 2))
    X = np.column_stack([x, z])
    # With no slope in z, ignoring it is a local optimum.
    y = np.sin(6 * x) + 0.3 * np.cos(2 * np.pi * z) + 0.2 * r.normal(size=len(X))
    best = GP().fit(X, y).log_marginal_likelihood_value_
    start = np.log([1.0, 0.4, 1e4, 0.2])
    monkeypatch.setattr(
        "daskgp._selection.search.choose_starts",
        lambda problem, _: [[start]],
    )
    assert GP(max_iter=100).fit(X, y).log_marginal_likelihood_value_ < best - 50
    model = GP().fit(X, y)
    assert model.log_marginal_likelihood_value_ == pytest.approx(best, abs=0.01)
    assert model.history_[-1]["likelihood"] == model.log_marginal_likelihood_value_
