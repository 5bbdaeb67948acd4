"""Whole fits by daskgp and scikit-learn, with held-out predictions."""

import warnings

from sklearn.gaussian_process import GaussianProcessRegressor

from daskgp import DistributedExactGPRegressor

from ..harness import best_time
from ..harness.data import in_raw_units, standardise
from ._peers import sklearn_kernel


def _sklearn_style(model, X, y, repeats):
    seconds = best_time(lambda: model.fit(X, y), repeats)
    return {
        "seconds": seconds,
        "likelihood": float(model.log_marginal_likelihood_value_),
    }


def fit_sklearn(X, y, X_test, repeats=1):
    """Fit scikit-learn on standardised data, with its default optimiser."""
    warnings.simplefilter("ignore")
    model = GaussianProcessRegressor(sklearn_kernel(X.shape[1]))
    row = _sklearn_style(model, standardise(X), standardise(y), repeats)
    return row | in_raw_units(
        y, *model.predict(standardise(X_test, X), return_std=True)
    )


def fit_daskgp(X, y, X_test, repeats=1, **parameters):
    """Fit daskgp on raw data, once its compiled loops are loaded."""
    DistributedExactGPRegressor().fit(X[:300], y[:300])
    model = DistributedExactGPRegressor(**parameters)
    row = _sklearn_style(model, X, y, repeats)
    mean, std = model.predict(X_test, return_std=True)
    return row | {"mean": list(mean), "std": list(std)}


def one_evaluation(X, y):
    """Time daskgp's likelihood and gradient on all the rows."""
    model = DistributedExactGPRegressor(optimizer=None).fit(X, y)
    theta = model.kernel_.theta
    return {"seconds": best_time(lambda: model.log_marginal_likelihood(theta, True), 1)}


def sharing(model):
    """Return a copy that shares the factor, so that adding rows leaves the model as it is."""
    twin = object.__new__(type(model))
    vars(twin).update(vars(model))
    return twin
