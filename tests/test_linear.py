"""ParallelSGDRegressor as a scikit-learn estimator: inputs, errors and saving."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import skops.io
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures
from sklearn.utils.estimator_checks import parametrize_with_checks

from daskgp import ParallelSGDRegressor
from tests.sgd.problems import dense_problem, excess, fit, skewed_problem

# This check asks for seven digits of a problem with many minimisers. Weights are tested
# against repeated rows, with a penalty, in sgd/test_sparse.py.
MANY_MINIMISERS = {"check_sample_weight_equivalence_on_sparse_data": "many minimisers"}


@parametrize_with_checks(
    [ParallelSGDRegressor()], expected_failed_checks=lambda _: MANY_MINIMISERS
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_grid_search_over_a_pipeline_scores_like_ridge():
    random = np.random.default_rng(0)
    X = random.uniform(0, 10, size=(300, 2))
    y = X[:, 0] * X[:, 1] + random.normal(size=300)

    def scores(model, name, alphas):
        pipeline = make_pipeline(PolynomialFeatures(include_bias=False), model)
        search = GridSearchCV(pipeline, {f"{name}__alpha": alphas}, cv=3).fit(X, y)
        return search.cv_results_["mean_test_score"]

    alphas = np.array([1e-3, 10, 1000])
    ours = scores(
        ParallelSGDRegressor(penalty="l2", random_state=0),
        "parallelsgdregressor",
        alphas,
    )
    assert_allclose(ours, scores(Ridge(), "ridge", 200 * alphas), atol=1e-3)


@pytest.mark.parametrize(
    "convert",
    [
        np.asfortranarray,
        np.ndarray.tolist,
        pd.DataFrame,
        lambda X: X.astype(np.float32),
    ],
)
def test_containers_give_the_same_model(convert):
    X, y = dense_problem()
    X = X.astype(np.float32).astype(float)
    model = fit(convert(X), pd.Series(y), n_partitions=3)
    assert_array_equal(model.coef_, fit(X, y, n_partitions=3).coef_)


def test_the_callers_arrays_are_left_as_they_were():
    arrays = *dense_problem(), np.linspace(1, 2, 600)
    copies = [array.copy() for array in arrays]
    model = fit(*arrays, n_partitions=2)
    coef, kept = model.coef_, model.coef_.copy()
    model.partial_fit(*arrays)
    for array, copy in zip((*arrays, coef), (*copies, kept), strict=True):
        assert_array_equal(array, copy)
        assert array.flags.writeable


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (np.inf, "Column 'c' of X contains infinity"),
        ("lost", "Column 'c' of X (holds text|seems to hold numbers)"),
    ],
)
def test_a_bad_value_is_named_and_the_last_fit_survives(value, message):
    X, y = dense_problem()
    table = pd.DataFrame(X, columns=list("abcd"))
    model = fit(table, y, n_partitions=3)
    before = model.predict(table)
    bad = table.assign(c=[*X[:-1, 2], value])
    for method in (model.fit, model.partial_fit):
        with pytest.raises(ValueError, match=message):
            method(bad, y)
    assert_array_equal(model.predict(table), before)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, -1, 1], "negative"),
        ([1, np.nan, 1], "sample_weight contains NaN"),
        ([1, 1], "each of the 3 rows"),
        ([1e308] * 3, "sample_weight has values so large"),
        ([0, 0, 0], "Every sample_weight is zero"),
    ],
)
def test_bad_weights_are_refused(weights, message):
    with pytest.raises(ValueError, match=message):
        fit(np.eye(3), np.arange(3), weights)


@pytest.mark.parametrize(
    "parameters",
    [
        {"penalty": "l1"},
        {"alpha": -1},
        {"alpha": np.nan},
        {"max_iter": 0},
        {"tol": "auto"},
        {"learning_rate": "optimal"},
        {"eta0": 0},
        {"n_partitions": 2.5},
        {"batch_size": None},
        {"sync_every": 0},
        {"fit_intercept": "yes"},
        {"parameter_management": "relocate"},
        {"sampling": "conform", "shuffle": False},
        {"sample_reuse": 0},
        {"verbose": "loud"},
    ],
)
def test_a_bad_parameter_is_named(parameters):
    model = ParallelSGDRegressor(**parameters)
    with pytest.raises(ValueError, match=f"^{next(iter(parameters))}"):
        model.fit(*dense_problem())
    assert not hasattr(model, "coef_")


def test_the_optimal_schedule_is_refused_with_the_reason():
    with pytest.raises(ValueError, match=r"does not apply.*variance-reduced.*adaptive"):
        fit(*dense_problem(), learning_rate="optimal")


def through_skops(model):
    trusted = ["daskgp._linear.ParallelSGDRegressor", "sklearn.utils._bunch.Bunch"]
    return skops.io.loads(skops.io.dumps(model), trusted=trusted)


@pytest.mark.parametrize(
    "copy", [lambda m: pickle.loads(pickle.dumps(m)), through_skops]
)
@pytest.mark.parametrize(("unit", "sentinel"), [(1, []), (1e-160, [2])])
@pytest.mark.parametrize(("method", "n"), [("fit", 300), ("partial_fit", 10)])
def test_a_saved_model_goes_on_learning_as_the_original_does(
    copy, unit, sentinel, method, n
):
    X, y = dense_problem()
    X[sentinel] = 1e12
    X *= unit
    model = getattr(ParallelSGDRegressor(random_state=0), method)(X[:n], y[:n])
    loaded = copy(model)
    assert loaded.communication_.parameter_bytes == 0
    for each in (model, loaded):
        each.partial_fit(X[300:], y[300:])
    assert_array_equal(loaded.coef_, model.coef_)


def fixture(name):
    return pickle.loads((Path(__file__).parent / "fixtures" / name).read_bytes())


def test_a_model_saved_in_format_1_still_loads():
    # Saved from fit(*dense_problem(), penalty="l2", alpha=0.01). Never regenerate it.
    model = fixture("linear-format-1.pickle")
    X, y = dense_problem()
    assert model.alpha == 0.01
    assert excess(model, X, y) < 1e-4
    assert excess(model.partial_fit(X[:5], y[:5]), X, y) < 0.1
    X[0, 0] = 1e4  # The old model's spreads tell that this is an outlier.
    before = abs(model.predict(X[:1]) - y[0])
    assert abs(model.partial_fit(X[:5], y[:5]).predict(X[:1]) - y[0]) < 1e-6 * before


@pytest.mark.parametrize("container", [np.asarray, scipy.sparse.csr_array])
def test_a_small_value_does_not_wreck_a_sparse_model_in_format_1(container):
    model, (X, y) = fixture("linear-sparse-format-1.pickle"), skewed_problem(3000, 50)
    before, row = model.score(X, y), X[[1000]].toarray()
    row[0, row[0] == 0] = 1e-3
    for _ in range(3):
        model.partial_fit(container(row), y[1000:1001])
    assert model.score(X, y) > before - 0.01


@pytest.mark.parametrize("version", [1, 2])
def test_a_saved_sparse_stream_goes_on_learning(version):
    # Saved after partial_fit on rows 0 to 999, 100 at a time. Never regenerate them.
    model = fixture(f"linear-sparse-format-{version}.pickle")
    X, y = skewed_problem(3000, 50)
    first = model.score(X, y)
    assert first > 0.9
    assert model.partial_fit(X[1000:1001], y[1000:1001]).score(X, y) > first - 0.005
    for rows in np.split(np.arange(1000, 3000), 20):
        model.partial_fit(X[rows], y[rows])
    assert excess(model, X, y) < 0.1
