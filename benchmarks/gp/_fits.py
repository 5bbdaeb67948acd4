"""Whole fits by daskgp and scikit-learn, with held-out predictions."""

import warnings

from dask.system import CPU_COUNT
from sklearn.base import clone
from sklearn.gaussian_process import GaussianProcessRegressor

from daskgp import DistributedExactGPRegressor

from ..harness import PeakMemory, best_time
from ..harness.data import in_raw_units, standardise
from ..harness.workers import running
from ._peers import sklearn_kernel

_WARM_ROWS = 2700  # Enough to load every compiled loop, at any workers too.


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


def fit_like_peers(X, y, X_test, place="threads"):
    """Fit daskgp as the peers are fitted, and give its peak memory in this process."""
    model = DistributedExactGPRegressor(sklearn_kernel(X.shape[1]))
    warnings.simplefilter("ignore")
    with running(place, CPU_COUNT):
        model.fit(standardise(X[:_WARM_ROWS]), standardise(y[:_WARM_ROWS]))
        model = clone(model)
        with PeakMemory() as peak:
            row = _sklearn_style(model, standardise(X), standardise(y), 1)
        predicted = model.predict(standardise(X_test, X), return_std=True)
    return row | {"bytes": peak.bytes} | in_raw_units(y, *predicted)


def sharing(model):
    """Return a copy that shares the factor, so that adding rows leaves the model as it is."""
    twin = object.__new__(type(model))
    vars(twin).update(vars(model))
    return twin
