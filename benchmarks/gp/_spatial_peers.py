"""The peers for maps and time series, each of which runs in its own environment.

That holds only the one peer, so each function imports its own.
"""

import time
from importlib import import_module

import numpy as np

NEIGHBOURS = 30


def vecchia(X, y, queries):
    """Learn GPBoost's Vecchia approximation, Matern 1/2 with a linear trend, and predict."""
    gpboost = import_module("gpboost")
    start = time.perf_counter()
    model = gpboost.GPModel(
        gp_coords=X,
        cov_function="exponential",
        gp_approx="vecchia",
        num_neighbors=NEIGHBOURS,
    )
    H, H_queries = (
        np.column_stack([np.ones(len(A)), A - X.mean(axis=0)]) for A in (X, queries)
    )
    model.fit(y=y, X=H)
    made = model.predict(gp_coords_pred=queries, X_pred=H_queries, predict_var=True)
    seconds = time.perf_counter() - start
    std = np.sqrt(made["var"])
    return {"seconds": seconds, "mean": made["mu"].tolist(), "std": std.tolist()}


def hodlr(t, y, length, noise, tolerance):
    """Time george's HODLR solver on an RBF. It needs the times in order."""
    george = import_module("george")
    start, order = time.perf_counter(), t.argsort()
    kernel = george.kernels.ExpSquaredKernel(length**2)
    model = george.GP(kernel, solver=george.HODLRSolver, tol=tolerance, seed=0)
    model.compute(t[order], np.sqrt(noise))
    likelihood = float(model.log_likelihood(y[order]))
    return {"seconds": time.perf_counter() - start, "likelihood": likelihood}


def celerite(t, y, length, noise):
    """Time celerite2 on its own approximation of a Matern 3/2."""
    celerite2 = import_module("celerite2")
    start, order = time.perf_counter(), t.argsort()
    model = celerite2.GaussianProcess(
        celerite2.terms.Matern32Term(sigma=1, rho=length, eps=1e-5)
    )
    model.compute(t[order], diag=noise)
    likelihood = float(model.log_likelihood(y[order]))
    return {"seconds": time.perf_counter() - start, "likelihood": likelihood}
