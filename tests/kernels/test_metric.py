"""Categories and gaps in the kernels' distances."""

from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import approx_fprime
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as k

from daskgp import DistributedExactGPRegressor as GP
from daskgp import metrics
from daskgp.kernels import AutoMatern, Categorical, OnColumns, Periodic
from daskgp.kernels._imputation import normal_fit
from tests.support import C, Laplacian, White, close, mixed_table, table

FRAME, y = mixed_table(50)
SMALL = FRAME[["x", "town", "size"]]
NEW = SMALL[:8].assign(town=["Oz", None, "b", "Oz"] * 2, x=[0.5, 1.0, np.nan, 0] * 2)
KERNELS = {
    "Matern": C(2.0) * k.Matern([1.0, 2.0, 3.0], nu=2.5),
    "rough and shared": k.Matern(1.5, nu=0.5) + k.Matern(2.0, nu=1.2),
    "rational": k.RationalQuadratic(1.2, 0.7) ** 2,
    "periodic": OnColumns(Periodic(1.0, 3.0), "x") * OnColumns(Categorical(), "town"),
    "dot": OnColumns(k.DotProduct(), ["x", "size"]),
    "user's": OnColumns(Laplacian(), "x"),
    "per level": OnColumns(Categorical(per_level=True, odds=[0.2, 3, 9]), "town")
    * OnColumns(k.RBF(), "x"),
}


def regression(x, known, at):
    """Return x's mean and std where the other column is ``at``, from the fitted normal."""
    X = np.column_stack([x, known])
    mean, precision = normal_fit((X - np.nanmean(X, 0)) / (unit := np.nanstd(X, 0)))
    mean, S = (
        np.nanmean(X, 0) + mean * unit,
        np.linalg.inv(precision) * np.outer(unit, unit),
    )
    slope = S[0, 1] / S[1, 1]
    return mean[0] + slope * (at - mean[1]), np.sqrt(S[0, 0] - slope * S[0, 1])


def embedded(frame, training):
    """Return points whose Euclidean distances are those in the metric's docstring."""
    n, x, town = len(frame), frame["x"].to_numpy(), frame["town"]
    order, own = frame["size"].cat.codes.to_numpy()[:, None], np.eye(n)
    mean, std = regression(training["x"], training["size"].cat.codes, order)
    gap = np.isnan(x)[:, None]
    number = np.column_stack(
        [np.where(gap, mean, x[:, None]), gap * std, gap * std * own]
    )
    apart = 1 - (training["town"].value_counts(normalize=True, dropna=False) ** 2).sum()
    gap = town.isna().to_numpy()[:, None]
    level = [pd.get_dummies(town), gap * (1 - apart) ** 0.5, gap * apart**0.5 * own]
    return np.hstack([number, np.hstack(level) / 2**0.5 / 2.0, order / 3.0])


@pytest.mark.parametrize("block_size", ["auto", 16])
def test_the_model_is_scikit_learns_on_the_embedded_points(block_size):
    model = GP(KERNELS["Matern"] + White(0.1), optimizer=None, block_size=block_size)
    model.fit(SMALL[:40], y[:40]).partial_fit(NEW, y[:8])
    points = embedded(pd.concat([SMALL[:40], NEW, NEW]), SMALL[:40])
    for noise in (0.0, 0.1):
        oracle = GaussianProcessRegressor(
            C(2.0) * k.Matern(nu=2.5) + White(noise + 1e-20),
            alpha=0.1 - noise,
            optimizer=None,
        ).fit(points[:48], np.append(y[:40], y[:8]))
        for option in ({"return_std": True}, {"return_cov": True}):
            found = model.predict(NEW, include_noise=noise > 0, **option)
            for pair in zip(found, oracle.predict(points[48:], **option), strict=True):
                close(*pair, 1e-7)


@pytest.mark.parametrize("name", KERNELS)
def test_any_kernel_stays_valid_and_has_the_right_gradient(name):
    model = GP(KERNELS[name] + White(0.1), optimizer=None, block_size=32).fit(SMALL, y)
    theta = model.partial_fit(NEW, y[:8]).kernel_.theta + 0.1
    expected = approx_fprime(theta, model.log_marginal_likelihood, 1e-7)
    close(model.log_marginal_likelihood(theta, True)[1], expected, 1e-4)
    L = model.L_.compute()
    assert np.linalg.eigvalsh(L @ L.T)[0] > 0.1 - 1e-9
    close(model.predict_components(NEW).sum(axis=1), model.predict(NEW))


@pytest.mark.parametrize("name", ["Matern", "periodic", "dot", "per level"])
def test_only_numbers_have_slopes(name):
    model = GP(KERNELS[name] + White(0.1), optimizer=None).fit(SMALL, y)
    above, below = (model.predict(NEW.assign(x=NEW["x"] + h)) for h in (1e-5, -1e-5))
    slopes, std = model.predict_gradient(NEW, return_std=True)
    close(slopes[:, 0], (above - below) / 2e-5, 1e-6)
    close(model.predict_gradient(NEW), slopes)
    assert not slopes[:, 1].any()
    assert not std[:, 1].any()
    assert np.array_equal(std[:, 0] > 0, NEW["x"].notna())


@pytest.mark.parametrize("share", [0.0, 0.2])
def test_a_gap_or_a_new_level_widens_the_band_if_the_feature_matters(share):
    r = np.random.default_rng(0)
    x, idle = r.normal(size=(2, 600))
    town, other = r.integers(6, size=(2, 600))
    y = x + np.sin(2 * town) + 0.1 * r.normal(size=600)
    frame = pd.DataFrame({"x": x, "idle": idle, "town": town, "other": other})
    frame = frame.astype({"town": "category", "other": "category"})
    training, test = frame[:300].mask(r.random((300, 4)) < share), frame[300:]
    model = GP().fit(training, y[:300])
    usual = model.predict(test, return_std=True)[1].mean()
    for name, value in [(c, None) for c in frame] + [("town", 9), ("other", 9)]:
        mean, std = model.predict(test.assign(**{name: value}), return_std=True)
        ratio = std.mean() / usual
        assert ratio > 3 if name in ("x", "town") else ratio < 1.3
        assert metrics.coverage(y[300:], mean, std) > 0.88


def test_a_model_of_complete_arrays_takes_gaps_later():
    X, y = table(40)
    model, gappy = GP().fit(X, y), np.where(X > 1, np.nan, X)
    is_whole = ~np.isnan(gappy).any(axis=1)
    before, after = model.predict(X, True), model.predict(gappy, True)
    close(np.array(after)[:, is_whole], np.array(before)[:, is_whole])
    assert (after[1] > before[1])[np.isnan(gappy[:, 0])].all()
    assert model.partial_fit(gappy, y).score(X, y) > 0.9


def test_a_kernel_on_numbers_refuses_a_category_by_name():
    for kernel in (k.DotProduct(), Periodic(), Laplacian()):
        with pytest.raises(ValueError, match="column 'town' of X is a category"):
            GP(kernel).fit(SMALL, y)


@pytest.mark.parametrize(
    "kernel",
    [
        Categorical(2.0),
        Categorical(per_level=True, levels=[0, 1, 2], std=[1, 2, 3], odds=[4, 0.3, 2]),
    ],
    ids=["shared", "per level"],
)
def test_categorical_works_in_scikit_learn_too(kernel):
    X = np.column_stack([np.arange(50) % 4, FRAME["x"].fillna(0)])
    kernel = OnColumns(kernel, 0) * OnColumns(k.RBF(), 1) + White(0.1)
    ours = GP(kernel, optimizer=None).fit(X, y)
    theirs = GaussianProcessRegressor(kernel, optimizer=None).fit(X, y)
    close(ours.predict(X + 1, True), theirs.predict(X + 1, True))
    theta = kernel.theta + 0.2
    close(*(m.log_marginal_likelihood(theta, True)[1] for m in (ours, theirs)))


def test_cokriging_learns_signs_and_units_and_fills_in_the_rare_quantity():
    r = np.random.default_rng(0)
    site, metal = (
        r.uniform(0, 30, 130),
        np.repeat(["iron", "lead", "zinc"], [60, 60, 10]),
    )
    gain = np.repeat([1.0, 100.0, -5.0], [60, 60, 10])
    y = gain * (np.sin(site) + 0.01 * r.normal(size=130))
    levels = OnColumns(Categorical(per_level=True), "metal")
    noise = (
        OnColumns(Categorical(per_level=True, odds_bounds="fixed"), "metal") * White()
    )
    model = GP(
        1.0 * levels * OnColumns(k.RBF(), "site") + noise,
        normalize_y=True,
        trend=["metal"],
    )
    model.fit(pd.DataFrame({"site": site, "metal": metal}), y)
    zinc = model.predict(pd.DataFrame({"site": site, "metal": "zinc"}))
    close(zinc, -5 * np.sin(site), 0.05)
    learned = model.kernel_params_
    assert learned["k1__k1__k2__kernel__correlation"]["iron"]["zinc"] < -0.95
    assert "('iron', 'zinc'): -" in str(model.kernel_)


def test_length_scales_and_periods_are_given_and_read_as_durations():
    frame, week = FRAME[["day", "x"]].dropna(), pd.Timedelta(weeks=1)
    targets, hours = y[frame.index], np.timedelta64(36, "h")

    def kernel(period, length, bounds):
        season = OnColumns(k.ExpSineSquared(1.0, period, "fixed", bounds), "day")
        return season * AutoMatern(length_scale=[length, 2.0])

    given = GP(kernel(week, hours, (week / 2, 2 * week)), optimizer=None, alpha=0.1)
    plain = GP(kernel(7.0, 1.5, (3.5, 14.0)), optimizer=None, alpha=0.1)
    close(given.fit(frame, targets).alpha_, plain.fit(frame, targets).alpha_)
    close(given.kernel_.bounds, plain.kernel_.bounds)
    assert repr(given) == repr(plain)
    assert "length_scale={'day': 1.5 days, 'x': 2}" in str(given.kernel_)
    assert given.kernel_params_["k1__kernel__periodicity"] == week
    assert given.kernel_params_["k2__length_scale"] == {"day": timedelta(1.5), "x": 2}
    with pytest.raises(ValueError, match="column 'x' of X is not a date"):
        GP(k.RBF(week)).fit(frame, targets)
    with pytest.raises(ValueError, match="length_scale of Periodic has no unit"):
        GP(Periodic(week)).fit(frame[["day"]], targets)
