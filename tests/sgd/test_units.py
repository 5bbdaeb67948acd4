"""Columns and targets whose squares overflow or vanish."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

from tests.sgd.problems import exact, fit, plain_problem, skewed_problem, stream

CONTAINERS = pytest.mark.parametrize("container", [np.asarray, scipy.sparse.csr_array])
UNITS = pytest.mark.parametrize(
    ("x_unit", "y_unit"),
    [(1e-160, 1), (1e160, 1), (1, 1e-170), (1e200, 1e200), ([1e-300, 1, 1e300], 1)],
)


@CONTAINERS
@UNITS
@pytest.mark.parametrize("weight", [1, 1e-200])
def test_a_fit_in_any_units(x_unit, y_unit, weight, container):
    X, y = plain_problem(300)
    weights = np.random.default_rng(0).exponential(size=300)
    model = fit(container(X * x_unit), y * y_unit, weights * weight, tol=1e-10)
    coef, intercept = exact(X, y, weights)
    assert_allclose(model.coef_ * x_unit / y_unit, coef, atol=1e-4)
    assert_allclose(model.intercept_ / y_unit, intercept, atol=1e-4)


@CONTAINERS
@UNITS
def test_a_stream_in_any_units(x_unit, y_unit, container):
    X, y = plain_problem(500)
    model = stream(container(X * x_unit), y * y_unit, 100)
    plain = stream(container(X), y, 100)
    assert_allclose(model.coef_ * x_unit / y_unit, plain.coef_, atol=1e-6)


@pytest.mark.parametrize("unit", [1e-160, 1e160])
def test_rare_columns_in_any_units(unit):
    X, y = skewed_problem(500, 50)
    model = fit(X * unit, y, tol=1e-10, n_partitions=3)
    coef, intercept = exact(X, y)
    assert_allclose(model.predict(X * unit), X @ coef + intercept, atol=1e-3)


@CONTAINERS
def test_the_penalty_stays_in_the_callers_units(container):
    X, y = plain_problem(300)
    units = np.array([1e-160, 1, 1e160])
    model = fit(container(X * units), y, penalty="l2", alpha=1.0, tol=1e-10)
    # Beside the penalty, 1e-8 is as good as nothing, and 1e8 as good as unlimited.
    mild = np.array([1e-8, 1, 1e8])
    assert_allclose(
        model.coef_ * units, exact(X * mild, y, alpha=1.0)[0] * mild, atol=1e-4
    )


@CONTAINERS
@pytest.mark.parametrize("tiny", [slice(100), slice(900, None)])
def test_a_column_that_is_tiny_in_only_some_rows(tiny, container):
    X, y = plain_problem(1000)
    y[tiny] -= X[tiny, 0]
    X[tiny, 0] *= 1e-200
    coef = exact(X, y)[0]
    assert_allclose(fit(container(X), y, n_partitions=10).coef_, coef, atol=0.01)
    assert_allclose(stream(container(X), y, 100).coef_, coef, atol=0.25)
