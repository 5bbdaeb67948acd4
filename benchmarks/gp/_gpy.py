"""GPy's side of the benchmarks, which runs in GPy's own environment."""

__lazy_modules__ = [
    "GPy",
    "GPy.inference.latent_function_inference",
    "GPy.inference.latent_function_inference.posterior",
]

import copy
import time
import warnings
from functools import cache
from types import SimpleNamespace

import GPy
import numpy as np
from GPy.inference.latent_function_inference import ExactGaussianInference
from GPy.inference.latent_function_inference.posterior import PosteriorExact
from scipy.linalg.lapack import dpotrf, dpotrs
from threadpoolctl import threadpool_limits

from ..harness.data import in_raw_units, standardise
from ._peers import NOISE, PRIOR_STD, QUERIES

ENVIRONMENT = "GPy"
_STRIP = 500  # Columns of K at a time, as GPy's kernels hold several copies of them.


def _model(X, y):
    """Return GPy's model. Building it evaluates the likelihood and its gradient."""
    kernel = GPy.kern.Matern52(X.shape[1], ARD=True)
    return GPy.models.GPRegression(X, y[:, None], kernel, noise_var=NOISE)


def fit_work(X, y):
    """Return GPy's least work for a posterior, which still includes the inverse."""

    def work():
        kernel = GPy.kern.Matern52(X.shape[1], ARD=True)
        likelihood = GPy.likelihoods.Gaussian(variance=NOISE)
        return ExactGaussianInference().inference(kernel, X, likelihood, y[:, None])[1]

    return work


def gradient_work(X, y):
    return lambda: _model(X, y).log_likelihood()


def predict_work(X, y):
    model = _model(X, y)

    def predict(queries, return_std=False):
        queries = queries.copy()  # GPy would answer the same array from its cache.
        if return_std:
            return model.predict(queries)
        return model.kern.K(queries, X) @ model.posterior.woodbury_vector

    return predict


def learn(X, y, X_test):
    """Fit GPy on standardised data, with its default optimiser."""
    warnings.simplefilter("ignore")
    _model(standardise(X[:50]), y[:50])
    start = time.perf_counter()
    model = _model(standardise(X), standardise(y))
    result = model.optimize()
    seconds = time.perf_counter() - start
    mean, variance = model.predict(standardise(X_test, X))
    return {
        "seconds": seconds,
        "evaluations": int(result.funct_eval),
        "likelihood": float(model.log_likelihood()),
        **in_raw_units(y, mean[:, 0], np.sqrt(variance[:, 0])),
    }


def _assembled(terms, X, y):
    """Return the posterior for a sum of kernels, in the memory of one matrix."""
    K = np.empty((len(X), len(X)), order="F")
    for start in range(0, len(X), _STRIP):
        strip = slice(start, start + _STRIP)
        K[:, strip] = sum(term.K(X, X[strip]) for term in terms)
    K[np.diag_indices_from(K)] += NOISE
    with threadpool_limits(1):  # OpenBLAS's threaded dpotrf crashes at 20,000 rows.
        L, _ = dpotrf(K, lower=True, overwrite_a=True)
    alpha, _ = dpotrs(L, y, lower=True)
    return PosteriorExact(woodbury_chol=L, woodbury_vector=alpha, K=np.empty((0, 0)))


def features(X, y, n):
    A, b, queries, d = X[:n], y[:n, None], X[-QUERIES:], X.shape[1]
    matern, rbf = GPy.kern.Matern52(d, ARD=True), GPy.kern.RBF(d, lengthscale=3.0)

    fresh = queries.copy  # GPy would answer the same array from its cache.

    posterior = cache(lambda: _assembled([matern, rbf], A, b))

    @cache
    def inverted():
        """Return what predict_jacobian reads, K^-1 included. It cannot take a Matern."""
        own = _assembled([rbf], A, b)
        assert own.woodbury_inv is not None
        return SimpleNamespace(posterior=own, output_dim=1, _predictive_variable=A)

    def leave_one_out():
        # GPy's fit does not keep K^-1, but its first use does: each run gets a new copy.
        return ExactGaussianInference().LOO(matern, A, b, None, copy.copy(posterior()))

    def map_fit():
        model = _model(A, b[:, 0])
        prior = GPy.priors.LogGaussian(0.0, PRIOR_STD)
        model.kern.lengthscale.set_prior(prior, warning=False)
        model.optimize()

    def means():
        alpha = posterior().woodbury_vector
        return [part.K(fresh(), A) @ alpha for part in (matern, rbf)]

    return {
        "MAP fit": (None, map_fit),
        "leave-one-out": (posterior, leave_one_out),
        "slopes": (
            posterior,
            lambda: matern.gradients_X(posterior().woodbury_vector.T, fresh(), A),
        ),
        "slopes with std": (
            inverted,
            lambda: GPy.core.GP.predict_jacobian(inverted(), fresh(), rbf),
        ),
        "components": (posterior, means),
        "components with std": (
            posterior,
            lambda: [posterior()._raw_predict(p, fresh(), A) for p in (matern, rbf)],
        ),
    }
