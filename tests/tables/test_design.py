"""Linear models of tables: SGD's, and the GP's trend."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.gaussian_process.kernels import RBF, WhiteKernel
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression

from daskgp import DistributedExactGPRegressor as GP
from daskgp import ParallelSGDRegressor
from tests.support import close, mixed_table, table

FRAME, y = mixed_table(200)


def sgd():
    return ParallelSGDRegressor(random_state=0, tol=1e-12)


def least_squares(X, y):
    return LinearRegression().fit(X, y).predict(X)


def test_sgd_is_least_squares_on_indicators_and_days():
    day = pd.Timedelta(days=1)
    numbers = FRAME.assign(
        day=(FRAME["day"] - FRAME["day"].min()) / day, wait=FRAME["wait"] / day
    )
    X = pd.get_dummies(numbers, dummy_na=True).astype(float)
    X = SimpleImputer(add_indicator=True).fit_transform(X)
    model = sgd().fit(FRAME, y)
    close(model.predict(FRAME), least_squares(X, y), 1e-5)
    coef = dict(zip(model.coef_names_, model.coef_, strict=True))
    assert coef["town=c"] - coef["town=a"] == pytest.approx(2, abs=0.2)
    assert coef["day"] == pytest.approx(0.01, abs=0.002)


@pytest.mark.parametrize("n_levels", [3, 60])  # The second is stored sparsely.
def test_a_new_level_has_the_average_effect(n_levels):
    codes = np.random.default_rng(0).geometric(1 / n_levels, 900) % n_levels
    frame = pd.DataFrame({"k": [f"k{code}" for code in codes]})
    for model in (sgd(), GP(WhiteKernel(), trend="linear", optimizer=None)):
        close(model.fit(frame, 5 + codes).predict(frame), 5.0 + codes, 1e-4)
        new = model.predict(pd.DataFrame({"k": ["new", None]}))
        close(new, np.full(2, 5 + codes.mean()), 1e-4)


@pytest.mark.parametrize(
    "form",
    [np.array, pd.DataFrame, da.from_array, lambda X: dd.from_array(X, 30)],
    ids=["array", "frame", "Dask array", "Dask frame"],
)
def test_gaps_among_numbers_take_the_training_mean(form):
    X, y = table(90)
    gappy = np.where(X > 1.5, np.nan, X)
    filled = np.where(X > 1.5, X.mean(axis=0), X)
    model = sgd().fit(form(X), y)
    close(np.asarray(model.predict(form(gappy))), model.predict(filled))
    twin = sgd().fit(form(X), y).partial_fit(form(filled), y)
    close(model.partial_fit(form(gappy), y).coef_, twin.coef_)
    expected = least_squares(SimpleImputer(add_indicator=True).fit_transform(gappy), y)
    close(sgd().fit(form(gappy), y).predict(gappy), expected, 1e-5)


@pytest.mark.parametrize("form", [pd.DataFrame, dd.from_pandas], ids=["pandas", "Dask"])
def test_what_a_trend_does_not_know_adds_its_spread_to_the_band(form):
    frame = FRAME.dropna()[["x", "town"]]
    effects = 3 * frame["x"], frame["town"].map({"a": 0.0, "b": 1.0, "c": 5.0})
    model = GP(RBF() * WhiteKernel(1e-10), optimizer=None, trend="linear")
    new = pd.DataFrame({"x": [np.nan, 0, 0], "town": ["a", "Oz", "a"]})
    std = model.fit(frame, sum(effects)).predict(form(new), return_std=True)[1]
    close(np.asarray(std), [*map(np.std, effects), 0], 1e-4)
    model.fit(frame[["x"]], effects[0])
    covariance = model.predict(form(new[["x"]]), return_cov=True)[1]
    close(np.diag(np.asarray(covariance)), [np.var(effects[0]), 0, 0], 1e-4)


def test_a_trend_takes_names_and_is_least_squares_under_white_noise():
    frame = FRAME.dropna()
    model = GP(WhiteKernel(), optimizer=None, trend=["x", "town"]).fit(
        frame, y[frame.index]
    )
    X = pd.get_dummies(frame[["x", "town"]], drop_first=True, prefix_sep="=")
    oracle = LinearRegression().fit(X, y[frame.index])
    found = pd.Series(model.trend_coef_, model.trend_names_)
    close(found[["intercept", *X]], np.append(oracle.intercept_, oracle.coef_))
    close(
        model.predict_gradient(frame[:1])[0], oracle.coef_[0] * (frame.columns == "x")
    )
    with pytest.raises(ValueError, match="trend has 'city'"):
        GP(trend=["city"]).fit(FRAME, y)
