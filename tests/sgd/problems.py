"""Seeded regression problems, and their solutions by direct methods."""

import numpy as np
import scipy.sparse

from daskgp import ParallelSGDRegressor


def fit(X, y, sample_weight=None, **parameters):
    """Return a seeded model, fitted."""
    model = ParallelSGDRegressor(**{"random_state": 0} | parameters)
    return model.fit(X, y, sample_weight)


def dense_problem(n=600, d=4, seed=0):
    """Return correlated features in mixed units, far from zero, and a noisy target."""
    random = np.random.default_rng(seed)
    Z = random.normal(size=(n, d)) + random.normal(size=(n, 1))
    y = Z @ random.normal(size=d) + 3 + 0.3 * random.normal(size=n)
    return (Z + 5) * np.logspace(-2, 3, d), y


def plain_problem(n=2000, d=3):
    """Return independent features of unit size, and a target with unit noise."""
    random = np.random.default_rng(0)
    X = random.normal(size=(n, d))
    return X, X @ np.resize([1.0, 2.0, -1.0], d) + random.normal(size=n)


def skewed_problem(n=2000, d=3000, width=5, seed=0):
    """Return counts of columns drawn with Zipf's law, and a noisy target."""
    random = np.random.default_rng(seed)
    odds = np.arange(1, d + 1) ** -1.1
    columns = random.choice(d, size=n * width, p=odds / odds.sum())
    rows = np.repeat(np.arange(n), width)
    X = scipy.sparse.csr_array((np.ones(n * width), (rows, columns)), shape=(n, d))
    return X, X @ random.normal(size=d) + 2 + 0.3 * random.normal(size=n)


def long_tailed_problem():
    """Return dense rows, mostly of zeros, whose other values span several decades."""
    random = np.random.default_rng(0)
    X = np.exp(2 * random.normal(size=(2200, 30))) * (random.random((2200, 30)) < 0.1)
    return X, X @ random.normal(size=30) + 0.5 * random.normal(size=2200)


def exact(X, y, weights=None, alpha=0.0, fit_intercept=True):
    """Return the minimiser's coefficients and intercept, from LAPACK."""
    X = X.toarray() if scipy.sparse.issparse(X) else X
    s = np.ones(len(y)) if weights is None else weights
    s = s / s.sum()
    centre, offset = fit_intercept * (s @ X), fit_intercept * (s @ y)
    A, b = np.sqrt(s)[:, None] * (X - centre), np.sqrt(s) * (y - offset)
    if alpha and len(y) < X.shape[1]:
        coef = A.T @ np.linalg.solve(A @ A.T + alpha * np.eye(len(y)), b)
    else:
        A = np.vstack([A, np.sqrt(alpha) * np.eye(X.shape[1])])
        norms = np.linalg.norm(A, axis=0) + 1e-300
        coef = np.linalg.lstsq(A / norms, np.pad(b, (0, X.shape[1])))[0] / norms
    return coef, offset - centre @ coef


def objective(X, y, coef, intercept, weights=None, alpha=0.0):
    """Return the quantity that the estimator minimises."""
    errors = np.average((y - X @ coef - intercept) ** 2, weights=weights)
    return (errors + alpha * coef @ coef) / 2


def excess(model, X, y, weights=None):
    """Return how far a model's objective is above the least, as a fraction of it."""
    alpha = model.alpha if model.penalty else 0.0
    best = exact(X, y, weights, alpha, model.fit_intercept)
    reached = objective(X, y, model.coef_, model.intercept_, weights, alpha)
    return reached / objective(X, y, *best, weights, alpha) - 1


def stream(X, y, batch, model=None, **parameters):
    """Return a model after ``partial_fit`` on each batch of the rows."""
    model = model or ParallelSGDRegressor(random_state=0, **parameters)
    for first in range(0, len(y), batch):
        model.partial_fit(X[first : first + batch], y[first : first + batch])
    return model
